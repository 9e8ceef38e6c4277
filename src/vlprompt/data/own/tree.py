"""What a folder holds, and what the names in it say."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from vlprompt.data.listing import IMAGE_SUFFIXES, entries

ByClass = dict[str, list[str]]  # a class's name to the paths of its images
# "eval" is the test set unless there is another, and "unlabelled" is never used.
ROLES = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "tst"), "test"),
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), "eval"),
    **dict.fromkeys(("pred", "predict", "prediction", "unlabeled", "unlabelled", "inference"), "unlabelled"),
}
SYSTEM_FILES = ("thumbs.db", "desktop.ini")


@dataclass
class Tree:
    path: Path
    images: list[str] = field(default_factory=list)  # here and below
    others: list[str] = field(default_factory=list)  # the other files, here and below
    children: dict[str, Tree] = field(default_factory=dict)  # the folders that hold images

    @classmethod
    def of(cls, path: Path) -> Tree:
        tree = cls(path)
        for entry in entries(path):
            if entry.is_dir():
                child = cls.of(Path(entry.path))
                tree.images += child.images
                tree.others += child.others
                if child.images:
                    tree.children[entry.name] = child
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                tree.images.append(entry.path)
            elif entry.name.lower() not in SYSTEM_FILES:
                tree.others.append(entry.path)
        return tree

    def unwrapped(self) -> Tree:
        """Past the single folders that unpacking an archive leaves around the real ones."""
        only = next(iter(self.children.values()), None)
        wraps = only and len(self.children) == 1 and only.children
        return only.unwrapped() if only and wraps else self


@dataclass
class Reading:
    """One way to read a folder. With only a "train" part, the images have not been divided."""

    title: str
    choice: str  # the DATASET.LAYOUT that asks for it
    parts: dict[str, ByClass]
    files: list[str] = field(default_factory=list)  # those that it was read from
    order: list[str] | None = None  # of the labels, if it is not that of the names


def role_of(name: str) -> str | None:
    """The split that a name such as seg_train, TestSet or val2017 speaks of."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    stems = (re.sub(r"(?<=.)(sets?|data(set)?|images?|imgs?|s)$", "", word.lower()) for word in words)
    found = {ROLES[stem] for stem in stems if stem in ROLES}
    if "unlabelled" in found:
        return "unlabelled"
    return "train" if found == {"train", "val"} else found.pop() if len(found) == 1 else None


def composed(name: str) -> str:
    """macOS stores accents decomposed; the composed form gives one label order everywhere."""
    return unicodedata.normalize("NFC", name)


def with_test(parts: dict[str, ByClass]) -> dict[str, ByClass]:
    """Parts by role, as splits. A single one beside "train" is the test set."""
    parts = dict(parts)
    if "eval" in parts:
        parts.setdefault("val" if "test" in parts else "test", parts.pop("eval"))
    if "val" in parts and "test" not in parts:
        parts["test"] = parts.pop("val")
    return {split: parts[split] for split in ("train", "val", "test") if split in parts}
