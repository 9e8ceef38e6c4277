"""What a dataset reader provides. Nothing here, or in a reader, imports torch."""

from __future__ import annotations

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

from vlprompt.data import content
from vlprompt.data.sample import Sample as Sample
from vlprompt.errors import require

DEFAULT_TEMPLATE = "a photo of a {}."
SPLITS = ("train", "val", "test")


class Options(NamedTuple):
    """How the user's own images are to be read."""

    layout: str = ""  # DATASET.LAYOUT
    label_column: str = ""  # DATASET.LABEL_COLUMN
    held_out: tuple[str, ...] = ("val", "test")  # the splits to cut from images that come undivided
    title: str = ""
    folder: str = ""  # DATASET.FOLDER


def class_key(name: str) -> str:
    """What CLIP reads of a class's name. Names with one key are one class."""
    visible = "".join(c for c in name if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    return " ".join(unicodedata.normalize("NFKC", visible).replace("_", " ").lower().split()).removesuffix(".")


class Dataset(ABC):
    """One dataset under a data root. A subclass that sets `key` is registered under its class name.

    Attributes:
        key: its name in scripts and output folders, and of its file in configs/datasets.
        folder: where CoOp keeps it under the root.
        template: its hand-written prompt.
        splits: those that it has. Without "val", validation would be on test images and is refused.
        as_seen: read images as a viewer shows them, not as CoOp does.
        own: its root is the user's own folder, and another root is another dataset.
        test_sizes: test images in the published protocols, for all, base and new classes.
        archive: its file in the download repository, if it is there.
    """

    key: ClassVar[str]
    folder: ClassVar[str] = ""
    template: ClassVar[str] = DEFAULT_TEMPLATE
    splits: tuple[str, ...] = SPLITS
    as_seen: ClassVar[bool] = False
    own: ClassVar[bool] = False
    test_sizes: ClassVar[tuple[int, ...]] = ()
    archive: ClassVar[str] = ""

    def __init__(self, root: Path) -> None:
        self.root = root

    def configure(self, options: Options) -> None:
        for key, value in (("LAYOUT", options.layout), ("LABEL_COLUMN", options.label_column)):
            require(not value, f"DATASET.{key} is for your own images, and {self.title} has a fixed layout. Unset it.")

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

    @cached_property
    def _listed(self) -> Callable[[str], list[Sample]]:
        return cache(self.read)

    @cached_property
    def official(self) -> bool:
        """Whether it has a benchmark's published test set, which stays as it is whatever copies it holds."""
        return bool(self.test_sizes) and len(self._listed("test")) == self.test_sizes[0]

    @cached_property
    def _disjoint(self) -> tuple[dict[str, list[Sample]], list[str]]:
        splits = {} if self.official else {split: self._listed(split) for split in self.splits}
        return content.disjoint(splits) if sum(map(len, splits.values())) <= content.MAX_COMPARED else ({}, [])

    def samples(self, split: str) -> list[Sample]:
        """What `read` gives, less the images that another split has."""
        return self._disjoint[0][split] if self._disjoint[0] else self._listed(split)

    def remarks(self) -> list[str]:
        """What the user should know of how it was read."""
        return self._disjoint[1]

    def doubts(self) -> list[str]:
        """Signs that this copy, though usable, is not the published one."""
        if self.test_sizes and (count := len(self._listed("test"))) != self.test_sizes[0]:
            return [f"{count:,} test images, where the published protocol has {self.test_sizes[0]:,}"]
        return []

    @classmethod
    def published_size(cls, subset: str) -> int | None:
        """The test images of "all", "base" or "new" classes in the published protocols."""
        return dict(zip(("all", "base", "new"), cls.test_sizes)).get(subset)

    @classmethod
    def how_to_get(cls) -> str:
        return f"`vlprompt data download {cls.key} --root ROOT` fetches it."
