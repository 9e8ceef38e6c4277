"""What a run's work took, for `report --efficiency`."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from vlprompt.engine.devices import SHARED_BY
from vlprompt.engine.experiment import Experiment
from vlprompt.runs.record import Cost


class Meter:
    """Adds up the spans that it has `measured`."""

    def __init__(self, experiment: Experiment, so_far: Cost | None = None) -> None:
        self._stores, self._device = experiment.feed.stores, experiment.model.device
        self.cost = so_far or Cost()
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)

    @contextmanager
    def measured(self, images: int) -> Iterator[None]:
        on_gpu, reused, began = self._device.type == "cuda", self._stores.reused, time.perf_counter()
        yield
        if on_gpu:
            torch.cuda.synchronize(self._device)
        memory = torch.cuda.max_memory_allocated(self._device) if on_gpu else psutil.Process().memory_info().rss
        name = torch.cuda.get_device_name(self._device) if on_gpu else f"CPU, {torch.get_num_threads()} threads"
        name += f", shared by {jobs} jobs" if (jobs := int(os.environ.get(SHARED_BY, 1))) > 1 else ""
        self.cost = Cost(
            images=self.cost.images + images,
            seconds=self.cost.seconds + time.perf_counter() - began,
            cached=self.cost.cached or self._stores.reused > reused,
            peak_bytes=max(self.cost.peak_bytes, memory),
            devices=list(dict.fromkeys([*self.cost.devices, name])),
        )
