"""Finding things in folders, in an order that does not depend on the file system."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from vlprompt.errors import Refusal, some

# HEIC and JPEG XL are listed though Pillow needs plugins for them: such a photo is then named, not skipped.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".webp", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif", ".jxl"),
)
CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((e for e in entries if not e.name.startswith(CLUTTER)), key=lambda e: e.name)


def subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in _entries(folder) if entry.is_dir()]


def images_in(folder: str | Path, *, deep: bool = True) -> list[str]:
    """The paths of the images in a folder and, with `deep`, in the folders below it."""
    paths = []
    for entry in _entries(folder):
        if not entry.is_dir():
            if entry.name.lower().endswith(IMAGE_SUFFIXES):
                paths.append(entry.path)
        elif deep:
            paths += images_in(entry.path)
    return paths


def locate(base: Path, places: Iterable[str], cure: str) -> Path:
    """The first of `places` that exists under `base`, or a refusal that shows expected beside found."""
    paths = [base / place for place in places]
    for path in paths:
        if path.exists():
            return path
    nearest = next(folder for folder in paths[0].parents if folder.is_dir())
    found = some([entry.name for entry in _entries(nearest)], 12) or "nothing"
    raise Refusal(f"Expected {paths[0]}, but {nearest} holds: {found}. {cure}")
