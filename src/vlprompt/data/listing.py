"""Finding things in folders, in an order that does not depend on the file system."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path

from vlprompt.errors import Refusal, some

# JPEG XL is listed though Pillow needs a plugin for it: such a photo is then named, not skipped.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".webp", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif", ".hif", ".jxl"),
    *(".tga", ".pcx", ".pnm", ".j2k", ".jpx", ".mpo", ".dib", ".apng", ".psd", ".sgi", ".qoi", ".dds"),
)
CLUTTER = (".", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((e for e in entries if not e.name.startswith(CLUTTER)), key=lambda e: e.name)


def subfolders(folder: Path) -> list[str]:
    return [entry.name for entry in entries(folder) if entry.is_dir()]


def images_in(folder: str | Path, *, deep: bool = True) -> list[str]:
    """The paths of the images in a folder and, with `deep`, in the folders below it."""
    paths = []
    for entry in entries(folder):
        if not entry.is_dir():
            if entry.name.lower().endswith(IMAGE_SUFFIXES):
                paths.append(entry.path)
        elif deep:
            paths += images_in(entry.path)
    return paths


def shared_start(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """How many of two paths' first parts are the same."""
    return sum(takewhile(bool, map(eq, ours, theirs)))


def nearest(written: str, paths: Sequence[str]) -> list[str]:
    """Of files that have its name, those that share the most folders with a path from any system."""

    def folders(path: str) -> list[str]:
        return path.replace("\\", "/").split("/")[-2::-1]

    shared = [shared_start(folders(written), folders(path)) for path in paths]
    most = max(shared, default=0)
    return [path for path, count in zip(paths, shared) if count == most]


def locate(base: Path, places: Iterable[str], cure: str) -> Path:
    """The first of `places` that exists under `base`, or a refusal that shows expected beside found."""
    paths = [base / place for place in places]
    for path in paths:
        if path.exists():
            return path
    there = next(folder for folder in paths[0].parents if folder.is_dir())
    found = some([entry.name for entry in entries(there)], 12) or "nothing"
    raise Refusal(f"Expected {paths[0]}, but {there} holds: {found}. {cure}")
