"""The handwritten digits that scikit-learn ships (Alpaydin and Kaynak, UCI), for the demo."""

from __future__ import annotations

import io
from pathlib import Path

from vlprompt.data.cache import cache_folder
from vlprompt.data.dataset import Dataset, Sample
from vlprompt.engine.registry import register
from vlprompt.files import write_atomically

PER_CLASS = {"train": range(0, 80), "val": range(80, 120), "test": range(120, 170)}


@register
class Digits(Dataset):
    """It needs no root: the images are written to the cache folder."""

    key = "digits"
    template = "a photo of the handwritten digit {}."

    @property
    def directory(self) -> Path:
        return cache_folder() / "digits"

    def classnames(self) -> list[str]:
        return [str(digit) for digit in range(10)]

    def read(self, split: str) -> list[Sample]:
        from PIL import Image
        from sklearn.datasets import load_digits

        digits, samples = load_digits(), []
        for label in range(10):
            for index in PER_CLASS[split]:
                path = self.directory / str(label) / f"{index}.png"
                if not path.is_file():
                    ink, content = digits.images[digits.target == label][index], io.BytesIO()
                    Image.fromarray((255 - ink * 255 / 16).astype("uint8")).save(content, "PNG")
                    write_atomically(path, content.getvalue(), durable=False)
                samples.append(Sample(str(path), label))
        return samples
