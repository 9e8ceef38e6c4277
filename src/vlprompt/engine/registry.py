"""Finding methods and datasets by name."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from vlprompt.config.schema import CORE, Settings
from vlprompt.data.dataset import Dataset
from vlprompt.errors import unknown

if TYPE_CHECKING:
    from vlprompt.engine.method import Method

T = TypeVar("T", bound=type)
_METHODS: dict[str, type[Method]] = {}
_DATASETS: dict[str, type[Dataset]] = {}


def register(cls: T) -> T:
    """Make a `Method` or a `Dataset` available under its class name."""
    (_DATASETS if issubclass(cls, Dataset) else _METHODS)[cls.__name__] = cls
    return cls


@cache
def _discover(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


def methods() -> dict[str, type[Method]]:
    """This imports torch; `datasets` does not."""
    _discover("vlprompt.trainers")
    return _METHODS


def datasets() -> dict[str, type[Dataset]]:
    _discover("vlprompt.datasets")
    return _DATASETS


def _loose(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def find_method(name: str) -> type[Method]:
    for known, method in methods().items():
        if _loose(name) == _loose(known):
            return method
    raise unknown("trainer", name, methods())


def lookup_dataset(name: str) -> type[Dataset] | None:
    """By its DATASET.NAME (DescribableTextures) or its key (dtd)."""
    matches = (d for known, d in datasets().items() if _loose(name) in (_loose(known), _loose(d.key)))
    return next(matches, None)


def find_dataset(name: str) -> type[Dataset]:
    if dataset := lookup_dataset(name):
        return dataset
    raise unknown("dataset", name, (dataset.key for dataset in datasets().values()))


def all_defaults() -> Settings:
    """Every key that a config may set."""
    defaults = dict(CORE)
    for method in methods().values():
        defaults |= method.defaults() | method.unread_settings
    return defaults
