"""Each scored image's prediction, as an evaluation keeps it."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vlprompt.errors import Refusal
from vlprompt.files import replacing

FILE = "predictions.npz"


class Kept(NamedTuple):
    images: NDArray[np.str_]  # paths under the data root
    classes: NDArray[np.str_]
    labels: NDArray[np.integer]
    predicted: NDArray[np.integer]


def write(folder: Path, kept: Kept) -> None:
    smallest = np.min_scalar_type(len(kept.classes))
    images, classes = (np.char.encode(names, "utf-8", "surrogateescape") for names in (kept.images, kept.classes))
    with replacing(folder / FILE) as file:
        np.savez_compressed(
            file,
            images=images,
            classes=classes,
            labels=kept.labels.astype(smallest),
            predicted=kept.predicted.astype(smallest),
        )


def read(folder: Path) -> Kept | None:
    """None for a run that kept none."""
    if not (folder / FILE).is_file():
        return None
    try:
        with np.load(folder / FILE) as stored:
            images, classes = (
                np.char.decode(stored[name], "utf-8", "surrogateescape") for name in ("images", "classes")
            )
            return Kept(images, classes, stored["labels"], stored["predicted"])
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise Refusal(f"{folder / FILE} is damaged. Restore it, or move it away.") from None
