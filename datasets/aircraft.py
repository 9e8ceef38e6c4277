"""FGVC-Aircraft, read from its own lists."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from vlprompt.data.dataset import Dataset, Sample
from vlprompt.data.listing import locate
from vlprompt.engine.registry import register
from vlprompt.errors import require
from vlprompt.files import read_lines


@register
class FGVCAircraft(Dataset):
    key, folder, archive = "fgvc_aircraft", "fgvc_aircraft", "fgvc_aircraft.zip"
    template = "a photo of a {}, a type of aircraft."
    test_sizes = 3333, 1666, 1667

    @cached_property
    def _data(self) -> Path:
        original = "fgvc-aircraft-2013b/data"
        places = (self.folder, f"{self.folder}/data", f"{self.folder}/{original}", original)
        return locate(self.root, (f"{place}/variants.txt" for place in places), self.how_to_get()).parent

    def classnames(self) -> list[str]:
        return read_lines(self._data / "variants.txt")

    def read(self, split: str) -> list[Sample]:
        labels = {name: label for label, name in enumerate(self.classnames())}
        listing, samples = self._data / f"images_variant_{split}.txt", []
        for line in read_lines(listing):
            image, name = line.split()[0], line.split(maxsplit=1)[-1]
            require(name in labels, f"{listing} has the line {line!r}, whose variant is not in variants.txt.")
            samples.append(Sample(str(self._data / "images" / f"{image}.jpg"), labels[name]))
        return samples
