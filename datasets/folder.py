"""The user's own images, in any of the layouts that docs/data.md shows."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from pathlib import Path

from vlprompt.data import content
from vlprompt.data.dataset import Dataset, Options, Sample
from vlprompt.data.listing import locate
from vlprompt.data.own.layout import read_layout
from vlprompt.data.own.tree import ByClass, Reading, composed
from vlprompt.engine.registry import register
from vlprompt.errors import some
from vlprompt.files import digest


def _divide(classes: ByClass, held_out: tuple[str, ...]) -> tuple[dict[str, ByClass], int]:
    """Half of each class trains, a fifth validates and the rest tests. File names decide, not the seed.

    A split that is not `held_out` trains too. Copies go where their original does, and their number is returned.
    """
    parts: dict[str, ByClass] = {split: {} for split in ("train", *held_out)}
    compared, copies = sum(map(len, classes.values())) <= content.MAX_COMPARED, 0
    for name, paths in classes.items():
        same = content.originals(paths) if compared else {}
        paths = sorted(paths, key=lambda path: digest(composed(Sample(path, 0).key)))
        distinct = [path for path in paths if same.get(path, path) == path]
        train = (len(distinct) + 1) // 2
        val = train + len(distinct) // 5
        split_of = dict.fromkeys(distinct[train:val], "val") | dict.fromkeys(distinct[val:], "test")
        for path in paths:
            split = split_of.get(same.get(path, path), "train")
            parts[split if split in parts else "train"].setdefault(name, []).append(path)
        copies += len(paths) - len(distinct)
    return parts, copies


@register
class Folder(Dataset):
    key = "folder"
    as_seen = own = True

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        locate(root, ["."], "With this dataset, --root is the folder of your images.")
        self._options = Options()

    def configure(self, options: Options) -> None:
        self._options = options

    @property
    def title(self) -> str:
        return self._options.title or f"Folder {self.root.name}"

    @cached_property
    def _found(self) -> tuple[Reading, list[str]]:
        reading, passed_over = read_layout(self.root, self._options)
        lines = [f"Reading {self.root} by {reading.title}", *passed_over]
        if len(reading.parts) == 1:
            reading.parts, copies = _divide(reading.parts["train"], self._options.held_out)
            lines += [f"{copies:,} files are copies of others, and stay in the split of their original"] * bool(copies)
        return reading, lines

    @property
    def splits(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._found[0].parts)

    def classnames(self) -> list[str]:
        return list(self._found[0].order or [])

    def read(self, split: str) -> list[Sample]:
        labels = {name: label for label, name in enumerate(self.classnames())}
        return [Sample(path, labels[name]) for name, paths in self._found[0].parts[split].items() for path in paths]

    def remarks(self) -> list[str]:
        names, totals = self.classnames(), [f"{len(self.samples(split)):,} {split}" for split in self.splits]
        counts = [Counter(sample.label for sample in self.samples(split)) for split in self.splits]
        each = [f"{name} ({' / '.join(str(count[label]) for count in counts)})" for label, name in enumerate(names)]
        found = f"{len(names):,} classes, with {' / '.join(totals)} images: {some(each, 40)}"
        return [*self._found[1], *super().remarks(), found]
