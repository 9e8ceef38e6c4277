"""An image with its label."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Sample(NamedTuple):
    path: str
    label: int

    @property
    def key(self) -> str:
        """The folder and file name: what stays the same when a dataset moves to another root or system."""
        return "/".join(self.path.replace("\\", "/").rsplit("/", 2)[-2:])


def batched(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
