"""Decoding images ahead of the model.

The workers are threads: Pillow releases the GIL while it decodes and resizes, and threads need no pickling or
shared memory, work alike on every system and cannot outlive the run.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from vlprompt.data.views import Pixels

T = TypeVar("T")
IMAGES_AHEAD = 256


class Loader:
    def __init__(self, workers: int, device: torch.device) -> None:
        self._pool = ThreadPoolExecutor(max(1, workers), "decode")
        self._device = device

    def stream(self, view: Callable[[T], Pixels], batches: Iterable[Sequence[T]]) -> Iterator[Tensor]:
        """Each batch as uint8 [images, side, side, 3] on the device, in order."""
        waiting: deque[list[Future[Pixels]]] = deque()
        try:
            for batch in batches:
                waiting.append([self._pool.submit(view, item) for item in batch])
                if len(waiting) > 2 and sum(map(len, waiting)) > IMAGES_AHEAD:
                    yield self._collect(waiting.popleft())
            while waiting:
                yield self._collect(waiting.popleft())
        finally:
            for futures in waiting:
                for future in futures:
                    future.cancel()

    def _collect(self, futures: list[Future[Pixels]]) -> Tensor:
        return upload(torch.from_numpy(np.stack([future.result() for future in futures])), self._device)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued on it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor
