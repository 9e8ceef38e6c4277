"""The user's own images: a folder per class, with or without train/, val/ and test/ above them."""

from __future__ import annotations

import unicodedata
from functools import cached_property
from pathlib import Path

from vlprompt.data.dataset import Dataset, Sample
from vlprompt.data.listing import images_in, locate, subfolders
from vlprompt.engine.registry import register
from vlprompt.errors import require, some
from vlprompt.files import digest

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
ByClass = dict[str, list[str]]


def _by_class(folder: Path) -> ByClass:
    # macOS stores accents decomposed; the composed form gives one label order everywhere.
    found = {unicodedata.normalize("NFC", name): images_in(folder / name) for name in subfolders(folder)}
    classes = {name: found[name] for name in sorted(found) if found[name]}
    require(classes, f"Expected a folder of images per class in {folder}, and found none.")
    return classes


def _divide(classes: ByClass) -> dict[str, ByClass]:
    """Half of each class trains, a fifth validates and the rest tests. File names decide, not the seed."""
    parts: dict[str, ByClass] = {"train": {}, "val": {}, "test": {}}
    for name, paths in classes.items():
        paths = sorted(paths, key=lambda path: digest(unicodedata.normalize("NFC", Sample(path, 0).key)))
        train = (len(paths) + 1) // 2
        val = train + len(paths) // 5
        parts["train"][name], parts["val"][name], parts["test"][name] = (
            paths[:train],
            paths[train:val],
            paths[val:],
        )
    return parts


@register
class Folder(Dataset):
    key = "folder"
    as_seen = True

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        locate(root, ["."], "With this dataset, --root is the folder of class folders.")
        names = subfolders(root)
        given = {SPLIT_NAMES[name.lower()]: root / name for name in names if name.lower() in SPLIT_NAMES}
        # A class may be called "train" too: a split's folder holds folders.
        self._given = given if "train" in given and subfolders(given["train"]) else {}
        if len(self._given) == 2:
            self._given["test"] = self._given.get("test") or self._given.pop("val")
            self.splits = ("train", "test")

    @property
    def title(self) -> str:
        return f"Folder {self.root.name}"

    @cached_property
    def _parts(self) -> dict[str, ByClass]:
        if len(self._given) < 2:
            return _divide(_by_class(self._given.get("train", self.root)))
        parts = {split: _by_class(folder) for split, folder in self._given.items()}
        for split, classes in parts.items():
            unseen = [name for name in classes if name not in parts["train"]]
            require(not unseen, f"{self._given[split]} has classes without training images: {some(unseen)}.")
        return parts

    def classnames(self) -> list[str]:
        return list(self._parts["train"])

    def read(self, split: str) -> list[Sample]:
        classes = self._parts[split]
        return [Sample(p, label) for label, name in enumerate(self.classnames()) for p in classes.get(name, [])]
