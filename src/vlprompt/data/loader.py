"""Decoding images ahead of the model.

The workers are threads: Pillow releases the GIL while it decodes and resizes, and threads need no pickling or
shared memory, work alike on every system and cannot outlive the run.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from vlprompt.backbone.layers import upload
from vlprompt.data.views import Pixels

T = TypeVar("T")
IMAGES_AHEAD = 256


class Loader:
    def __init__(self, workers: int, device: torch.device) -> None:
        self._pool = ThreadPoolExecutor(max(1, workers), "decode")
        self._device = device

    def stream(
        self, view: Callable[[T], Pixels], batches: Sequence[Sequence[T]], shown: bool = False
    ) -> Iterator[Tensor]:
        """Each batch's views, stacked on the device, in order. A long stream that is `shown` has a progress bar."""
        waiting: deque[list[Future[Pixels]]] = deque()
        bar = tqdm(total=sum(map(len, batches)), unit="image", leave=False, disable=None if shown else True, delay=1)

        def oldest() -> Tensor:
            bar.update(len(waiting[0]))
            return upload(torch.from_numpy(np.stack([future.result() for future in waiting.popleft()])), self._device)

        try:
            for batch in batches:
                waiting.append([self._pool.submit(view, item) for item in batch])
                if len(waiting) > 2 and sum(map(len, waiting)) > IMAGES_AHEAD:
                    yield oldest()
            while waiting:
                yield oldest()
        finally:
            bar.close()
            for futures in waiting:
                for future in futures:
                    future.cancel()
