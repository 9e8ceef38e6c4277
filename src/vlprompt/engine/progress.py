"""Following a training run: log lines, a bar and TensorBoard curves."""

from __future__ import annotations

import datetime
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from vlprompt.errors import Refusal


class Progress:
    """Figures stay on the device until a line is due, so that a step does not wait for the GPU."""

    def __init__(
        self,
        folder: Path,
        log: Callable[[str], None],
        first: int,
        costs: Sequence[float],
        steps: int,
        every: int,
        views: int,
    ) -> None:
        """`costs` has each epoch's `Method.epoch_cost`. `views` is INPUT.VIEWS."""
        self._log, self._costs, self._epochs, self._every = log, costs, len(costs), every
        self.steps, self._first_reuse = steps, first + (views or len(costs))
        self._writer = SummaryWriter(str(folder / "tensorboard"), purge_step=steps + 1)
        layout = "{l_bar}{bar}| epoch {n:.1f}/{total} [{elapsed}{postfix}]"
        self._bar = tqdm(total=len(costs), initial=first, bar_format=layout, leave=False, disable=None)
        self._began = time.monotonic()
        self._stepping = 0.0  # seconds of this epoch in steps
        self._other: float | None = None  # and of the last one outside of them
        self._epoch = -1

    def start_epoch(self, epoch: int, batches: int, rate: Callable[[], float]) -> None:
        now = time.monotonic()
        self._other = None if self._epoch < 0 else now - self._began - self._stepping
        self._began, self._stepping = now, 0.0
        self._epoch, self._batches, self._rate, self._batch = epoch, batches, rate, 0
        self._waiting: list[dict[str, Tensor]] = []
        self._sums: dict[str, float] = defaultdict(float)

    def step(self, forward_backward: Callable[[Any], dict[str, Tensor]], batch: Any) -> None:
        began = time.monotonic()
        self._waiting.append(forward_backward(batch))
        self._stepping += time.monotonic() - began
        if len(self._waiting) == self._every or self._batch + len(self._waiting) == self._batches:
            self._report()

    def _report(self) -> None:
        names = list(self._waiting[0])
        rows = torch.stack([torch.stack(list(figures.values())) for figures in self._waiting]).tolist()
        self._waiting = []
        for row in rows:
            self._batch += 1
            self.steps += 1
            if not all(map(math.isfinite, row)):
                raise self.diverged("The loss is")
            for name, value in zip(names, row):
                self._sums[name] += value
        self.curves("train", dict(zip(names, rows[-1]), lr=self._rate()))
        done = self._epoch + self._batch / self._batches
        self._bar.n = done
        left = datetime.timedelta(seconds=int(self.seconds_left()))
        self._bar.set_postfix_str(f"{left} left")
        means = " ".join(f"{n} {v:.4f} ({self._sums[n] / self._batch:.4f})" for n, v in zip(names, rows[-1]))
        self._log(f"{self._place()} {means} lr {self._rate():.4e} eta {left}")

    def seconds_left(self) -> float:
        """Steps are priced by their epochs' costs. Loading takes as long in each epoch, until views are reused."""
        share, later = self._batch / self._batches, self._costs[self._epoch + 1 :]
        steps = self._stepping / share * (1 - share + sum(later) / self._costs[self._epoch])
        other = (time.monotonic() - self._began - self._stepping) / share if self._other is None else self._other
        end = self._epochs if self._epoch > self._first_reuse else min(self._first_reuse, self._epochs)
        return steps + other * max(0, end - self._epoch - share)

    def _place(self) -> str:
        return f"epoch [{self._epoch + 1}/{self._epochs}] batch [{self._batch}/{self._batches}]"

    def diverged(self, what: str) -> Refusal:
        return Refusal(
            f"{what} NaN or infinite at {self._place()}. The last good checkpoint, if any, is kept. "
            "Try a lower OPTIM.LR."
        )

    def means(self) -> dict[str, float]:
        return {name: total / self._batch for name, total in self._sums.items()}

    def curves(self, group: str, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(f"{group}/{name}", value, self.steps)

    def close(self) -> None:
        self._bar.close()
        self._writer.close()
