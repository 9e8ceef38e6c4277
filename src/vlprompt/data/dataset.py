"""What a dataset reader provides. Nothing here, or in a reader, imports torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, NamedTuple

DEFAULT_TEMPLATE = "a photo of a {}."
SPLITS = ("train", "val", "test")


class Sample(NamedTuple):
    path: str
    label: int

    @property
    def key(self) -> str:
        """The folder and file name: what stays the same when a dataset moves to another root or system."""
        return "/".join(self.path.replace("\\", "/").rsplit("/", 2)[-2:])


class Dataset(ABC):
    """One dataset under a data root. A subclass that sets `key` is registered under its class name.

    Attributes:
        key: its name in scripts and output folders, and of its file in configs/datasets.
        folder: where CoOp keeps it under the root.
        template: its hand-written prompt.
        splits: those that it has. Without "val", validation would be on test images and is refused.
        as_seen: read images as a viewer shows them, not as CoOp does.
        test_sizes: test images in the published protocols, for all, base and new classes.
        archive: its file in the download repository, if it is there.
    """

    key: ClassVar[str]
    folder: ClassVar[str] = ""
    template: ClassVar[str] = DEFAULT_TEMPLATE
    splits: tuple[str, ...] = SPLITS
    as_seen: ClassVar[bool] = False
    test_sizes: ClassVar[tuple[int, ...]] = ()
    archive: ClassVar[str] = ""

    def __init__(self, root: Path) -> None:
        self.root = root

    @property
    def title(self) -> str:
        """Its name in results."""
        return type(self).__name__

    @property
    def directory(self) -> Path:
        return self.root / self.folder

    @abstractmethod
    def classnames(self) -> list[str]:
        """In label order."""

    @abstractmethod
    def read(self, split: str) -> list[Sample]:
        """All samples of one of `splits`, in an order that is the same on every machine."""

    def doubts(self) -> list[str]:
        """Signs that this copy, though usable, is not the published one."""
        if self.test_sizes and (count := len(self.read("test"))) != self.test_sizes[0]:
            return [f"{count:,} test images, where the published protocol has {self.test_sizes[0]:,}"]
        return []

    @classmethod
    def how_to_get(cls) -> str:
        return f"`vlprompt data download {cls.key} --root ROOT` fetches it."
