"""Following a training run: log lines, a bar and TensorBoard curves."""

from __future__ import annotations

import datetime
import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from vlprompt.errors import Refusal


class Progress:
    """Figures stay on the device until a line is due, so that a step does not wait for the GPU."""

    def __init__(
        self, folder: Path, log: Callable[[str], None], first: int, epochs: int, steps: int, every: int
    ) -> None:
        self._log, self._first, self._epochs, self._every = log, first, epochs, every
        self.steps = steps
        self._writer = SummaryWriter(str(folder / "tensorboard"), purge_step=steps + 1)
        layout = "{l_bar}{bar}| epoch {n:.1f}/{total} [{elapsed}<{remaining}]"
        self._bar = tqdm(total=epochs, initial=first, bar_format=layout, leave=False, disable=None)
        self._began = time.monotonic()

    def start_epoch(self, epoch: int, batches: int, rate: float) -> None:
        self._epoch, self._batches, self._rate, self._batch = epoch, batches, rate, 0
        self._waiting: list[dict[str, Tensor]] = []
        self._sums: dict[str, float] = defaultdict(float)

    def step(self, figures: dict[str, Tensor]) -> None:
        self._waiting.append(figures)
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
        self.curves("train", dict(zip(names, rows[-1]), lr=self._rate))
        done = self._epoch + self._batch / self._batches
        self._bar.n = done
        self._bar.refresh()
        left = (time.monotonic() - self._began) * (self._epochs - done) / (done - self._first)
        means = " ".join(f"{n} {v:.4f} ({self._sums[n] / self._batch:.4f})" for n, v in zip(names, rows[-1]))
        self._log(f"{self._place()} {means} lr {self._rate:.4e} eta {datetime.timedelta(seconds=int(left))}")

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
