"""Importing the modules that register methods and datasets."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from pathlib import Path
from typing import NamedTuple


@cache
def discover(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


class Revision(NamedTuple):
    number: int
    path: Path


@cache
def shipped_revisions() -> dict[str, Revision]:
    """By module, for the trainers that come with the package."""
    package = importlib.import_module("vlprompt.trainers")
    folder = Path(package.__path__[0])
    return {f"{package.__name__}.{name}": Revision(n, folder / f"{name}.py") for name, n in package.REVISIONS.items()}


def loose(name: str) -> str:
    """A name without what users vary when they type it."""
    return name.lower().replace("_", "").replace("-", "")
