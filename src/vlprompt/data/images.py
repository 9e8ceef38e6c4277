"""Image files to RGB."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image, ImageOps
from pillow_heif import register_heif_opener
from tqdm import tqdm

from vlprompt.errors import Refusal

register_heif_opener()
MAX_ASPECT = 1000  # the short side is scaled up before the crop, so a sliver would take gigabytes
Source = str | os.PathLike[str] | Image.Image


class Unreadable(Refusal):
    """An image file is damaged, or of a kind that cannot be decoded."""


class Decoded:
    """Keeps the images that it reads, for as long as they fit so many bytes."""

    def __init__(self, room: float) -> None:
        self._room, self._lock = room, threading.Lock()
        self._images: dict[tuple[str, bool], Image.Image] = {}

    def read(self, path: str, as_seen: bool) -> Image.Image:
        if (image := self._images.get((path, as_seen))) is None:
            image = read_rgb(path, as_seen)
            with self._lock:
                if (size := 4 * image.width * image.height) <= self._room:  # Pillow pads RGB to four bytes
                    self._room -= size
                    self._images[path, as_seen] = image
        return image


def faults_in(paths: Sequence[str], as_seen: bool) -> list[str]:
    """For each file, why it cannot be read, or nothing."""

    def fault(path: str) -> str:
        try:
            read_rgb(path, as_seen)
        except Unreadable as refusal:
            return str(refusal)
        return ""

    with ThreadPoolExecutor() as pool:
        return list(tqdm(pool.map(fault, paths), total=len(paths), leave=False, disable=None, delay=1))


def read_rgb(source: Source, as_seen: bool) -> Image.Image:
    """With `as_seen`, what a viewer shows. Without, what CoOp reads: no rotation, and alpha dropped."""
    try:
        if isinstance(source, Image.Image):
            return _convert(source, as_seen)
        with Image.open(source) as image:
            return _convert(image, as_seen)
    except (OSError, EOFError, RuntimeError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Unreadable(f"Cannot read the image {source}: {error}. Replace or remove it.") from None


def _convert(image: Image.Image, as_seen: bool) -> Image.Image:
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise ValueError(f"one side is more than {MAX_ASPECT} times the other")
    image.load()
    if as_seen:
        if image.getexif().get(0x0112, 1) != 1:
            image = ImageOps.exif_transpose(image) or image
        if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
            values = np.asarray(image, np.float32)
            white = 65535 if image.mode.startswith("I;16") or values.max() > 255 else 255
            white = 1 if image.mode == "F" and values.max() <= 1 else white
            image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
        if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
