"""ImageNet and its four test-only variants. A class is known by its WordNet id, never by its position."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from vlprompt.data.dataset import Dataset, Sample
from vlprompt.data.listing import images_in, locate, subfolders
from vlprompt.engine.registry import register
from vlprompt.errors import require, some
from vlprompt.files import read_lines


class WordNetFolders(Dataset):
    """One folder per class under `images`, named in classnames.txt."""

    splits: tuple[str, ...] = ("test",)
    images: ClassVar[str] = "images"

    @cached_property
    def names(self) -> dict[str, str]:
        """WordNet id to name, in the file's order."""
        path = locate(self.directory, ("classnames.txt", "../imagenet/classnames.txt"), self.how_to_get())
        names = {}
        for line in read_lines(path):
            parts = line.split(maxsplit=1)
            require(
                len(parts) == 2 and re.fullmatch(r"n\d+", parts[0]) and parts[0] not in names,
                f"{path} should have one `wnid name` line per class, and has {line!r}.",
            )
            names[parts[0]] = parts[1]
        return names

    def class_folders(self) -> dict[str, str]:
        """Folder to class name, in label order."""
        return dict(sorted(self.names.items()))

    def image_folder(self, split: str) -> Path:
        return locate(self.directory, (self.images,), self.how_to_get())

    def classnames(self) -> list[str]:
        return list(self.class_folders().values())

    def read(self, split: str) -> list[Sample]:
        base = self.image_folder(split)
        present = set(subfolders(base))
        require(present, f"Expected a folder per class in {base}, but it has none. {self.how_to_get()}")
        listed = {name: images_in(base / name) if name in present else [] for name in self.class_folders()}
        missing = [name for name, paths in listed.items() if not paths]
        require(not missing, f"{base} has no images of {some(missing)}. Restore these class folders.")
        extra = sorted(name for name in present - listed.keys() if re.fullmatch(r"n\d+", name))
        require(not extra, f"classnames.txt has no line for {some(extra)} of {base}. Restore the file.")
        return [Sample(path, label) for label, paths in enumerate(listed.values()) for path in paths]


@register
class ImageNet(WordNetFolders):
    key, folder = "imagenet", "imagenet"
    splits = ("train", "test")
    test_sizes = 50000, 25000, 25000

    def image_folder(self, split: str) -> Path:
        name = "train" if split == "train" else "val"
        return locate(self.directory, (f"images/{name}", name), self.how_to_get())

    @classmethod
    def how_to_get(cls) -> str:
        return "`vlprompt data download imagenet --source YOUR_COPY --root ROOT` arranges a copy, flat val and all."


@register
class ImageNetV2(WordNetFolders):
    key, folder, archive = "imagenetv2", "imagenetv2", "imagenetv2.zip"
    images = "imagenetv2-matched-frequency-format-val"
    test_sizes = (10000,)

    def class_folders(self) -> dict[str, str]:
        return {str(index): name for index, name in enumerate(super().class_folders().values())}


@register
class ImageNetSketch(WordNetFolders):
    key, folder, archive = "imagenet_sketch", "imagenet-sketch", "imagenet-sketch.zip"
    test_sizes = (50889,)


class Subset(WordNetFolders):
    """200 of ImageNet's classes, scored among themselves."""

    def class_folders(self) -> dict[str, str]:
        base = self.image_folder("test")
        wnids = [name for name in subfolders(base) if name in self.names]
        expected = min(200, len(self.names))
        require(
            len(wnids) == expected,
            f"{base} has {len(wnids)} class folders that classnames.txt knows, not {expected}. {self.how_to_get()}",
        )
        return {wnid: self.names[wnid] for wnid in wnids}


@register
class ImageNetA(Subset):
    key, folder, archive = "imagenet_a", "imagenet-adversarial", "imagenet-adversarial.zip"
    images = "imagenet-a"
    test_sizes = (7500,)


@register
class ImageNetR(Subset):
    key, folder, archive = "imagenet_r", "imagenet-rendition", "imagenet-rendition.zip"
    images = "imagenet-r"
    test_sizes = (30000,)
