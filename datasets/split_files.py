"""The nine benchmarks whose images, labels and names are listed in one of CoOp's split files."""

from __future__ import annotations

import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from vlprompt.data.dataset import Dataset, Sample
from vlprompt.data.listing import locate
from vlprompt.data.split_file import Listed, class_names, read_rows
from vlprompt.engine.registry import register


class SplitFile(Dataset):
    """`image_folders` has CoOp's place first, then where the original archives unpack to."""

    image_folders: ClassVar[tuple[str, ...]] = ("images",)
    sha256: ClassVar[str] = ""

    @cached_property
    def split_file(self) -> Path:
        name = f"split_zhou_{type(self).__name__}.json"
        cure = f"{self.how_to_get()} The split file alone is linked from DATASETS.md in github.com/KaiyangZhou/CoOp."
        return locate(self.directory, (name, f"{self.folder}/{name}"), cure)

    @cached_property
    def _rows(self) -> dict[str, list[Listed]]:
        return read_rows(self.split_file)

    def classnames(self) -> list[str]:
        return class_names(self._rows, self.split_file)

    def read(self, split: str) -> list[Sample]:
        places = [f"{inside}{folder}" for inside in ("", f"{self.folder}/") for folder in self.image_folders]
        images = os.path.join(locate(self.directory, places, self.how_to_get()), "")
        return [Sample(images + path, label) for path, label, _ in self._rows[split]]

    @cached_property
    def official(self) -> bool:
        paths = [{row.path for row in rows} for rows in self._rows.values()]
        return sum(map(len, paths)) == len(set().union(*paths)) and len(self._rows["test"]) == self.test_sizes[0]

    def doubts(self) -> list[str]:
        content = self.split_file.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        if self.sha256 and hashlib.sha256(content).hexdigest() != self.sha256:
            return [*super().doubts(), f"{self.split_file.name} differs from CoOp's (SHA-256)"]
        return super().doubts()


@register
class Caltech101(SplitFile):
    key, folder, archive = "caltech101", "caltech-101", "caltech-101.zip"
    image_folders = ("101_ObjectCategories",)
    test_sizes = 2465, 1549, 916
    sha256 = "52ce83205ff8ff8a1a18119aad6376120ae35c36e783a984bc560cbf10e73fa5"


@register
class OxfordPets(SplitFile):
    key, folder, archive = "oxford_pets", "oxford_pets", "oxford_pets.zip"
    template = "a photo of a {}, a type of pet."
    test_sizes = 3669, 1881, 1788
    sha256 = "d7f3ffe65b3919f95132e51422894ae18686b83c331fd8c0adcdc3dc2de6301e"


@register
class StanfordCars(SplitFile):
    key, folder, archive = "stanford_cars", "stanford_cars", "stanford_cars.zip"
    image_folders = (".",)
    test_sizes = 8041, 4002, 4039
    sha256 = "40acee7aa65c8e4727a32d90e884b7c3f8960b523422317e163f7af65432959d"


@register
class OxfordFlowers(SplitFile):
    key, folder, archive = "oxford_flowers", "oxford_flowers", "oxford_flowers.zip"
    image_folders = ("jpg",)
    template = "a photo of a {}, a type of flower."
    test_sizes = 2463, 1053, 1410
    sha256 = "2f50c42fc1a17ca13c271cb4269b1347bdb43d2be672e34f74a4e4cbfbcca794"


@register
class Food101(SplitFile):
    key, folder, archive = "food101", "food-101", "food101.zip"
    template = "a photo of {}, a type of food."
    test_sizes = 30300, 15300, 15000


@register
class SUN397(SplitFile):
    key, folder, archive = "sun397", "sun397", "sun397.zip"
    image_folders = ("SUN397",)
    test_sizes = 19850, 9950, 9900


@register
class DescribableTextures(SplitFile):
    key, folder, archive = "dtd", "dtd", "dtd.zip"
    template = "{} texture."
    test_sizes = 1692, 864, 828
    sha256 = "f26ebeccd2b58e68d70f07a0dc39fe49bf7b69024bac34396b954dfd87969c38"


@register
class EuroSAT(SplitFile):
    key, folder, archive = "eurosat", "eurosat", "eurosat.zip"
    image_folders = ("2750", "EuroSAT_RGB")
    template = "a centered satellite photo of {}."
    test_sizes = 8100, 4200, 3900
    sha256 = "541503a77d0b26b735d85ec7a3e672804fe0aa466c2e5f07da772cc6c0af8ad2"


@register
class UCF101(SplitFile):
    key, folder, archive = "ucf101", "ucf101", "ucf101.zip"
    image_folders = ("UCF-101-midframes",)
    template = "a photo of a person doing {}."
    test_sizes = 3783, 1934, 1849
    sha256 = "d78cb834f7c5792ceaff2c5ee2d7c76a9e4086e48a3a6b01232989d29cbefdd8"
