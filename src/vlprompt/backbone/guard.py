"""Noticing that a method has changed the CLIP which runs and the feature cache share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

SAMPLES = 61  # rows of a matrix. `tensor.data` hides an edit from torch's own counter, so values are compared too


class Guard:
    """Holds every attribute below `root`, and each tensor's state, as they are now."""

    def __init__(self, root: object) -> None:
        self._slots = [slot for slot in attributes(root) if slot[1] != "training"]
        self._tensors = [value for _, _, value in self._slots if isinstance(value, Tensor)]
        self._versions, self._values = self._state()

    def _state(self) -> tuple[list[tuple[int, bool]], list[Tensor]]:
        values = defaultdict(list)
        for tensor in self._tensors:
            part = tensor.detach()
            if part.dim() > 1:  # a larger copy would wake torch's threads, which is slow on a busy machine
                steps = [len(part) // SAMPLES, *(size // 2 for size in part.shape[1:])]
                part = part[tuple(slice(None, None, max(1, step)) for step in steps)]
            values[part.device, part.dtype].append(part.reshape(-1))
        return [(t._version, t.requires_grad) for t in self._tensors], [torch.cat(parts) for parts in values.values()]

    def intact(self) -> bool:
        if not all(owner[key] is value for owner, key, value in self._slots):
            return False
        versions, values = self._state()
        return versions == self._versions and all(map(torch.equal, values, self._values))

    def shares_memory_with(self, tensors: Iterable[Tensor]) -> bool:
        ours = {tensor.untyped_storage().data_ptr() for tensor in self._tensors}
        return any(tensor.numel() and tensor.untyped_storage().data_ptr() in ours for tensor in tensors)


def attributes(node: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each container, key and value."""
    if type(node).__module__.startswith(__package__ or __name__) and not isinstance(node, tuple):
        node = vars(node)
    if isinstance(node, dict | list):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield node, key, value
            yield from attributes(value)
