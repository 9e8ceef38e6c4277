"""The shipped configs, and which of them serves a trainer on a protocol and dataset."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from vlprompt.config import merging
from vlprompt.config.schema import Settings
from vlprompt.errors import unknown
from vlprompt.files import read_yaml, user_path, write_atomically

DEFAULT_RECIPE = "vit_b16"


def shipped(folder: str) -> Path:
    """Where "configs" or "scripts" is installed."""
    return Path(import_module(f"vlprompt.{folder}").__path__[0])


def find_config(name: str) -> Path:
    """The user's file. A path under configs/ that is not here means the shipped one."""
    path, top = user_path(name), shipped("configs").parent
    if path.exists():
        return path
    files = {file.relative_to(top).as_posix(): file for file in top.glob("configs/*/**/*.yaml")}
    if Path(name).as_posix() in files:
        return files[Path(name).as_posix()]
    raise unknown("config file", name, [*files, *map(str, Path(name).parent.glob("*.yaml"))])


@dataclass(frozen=True)
class Recipe:
    """A trainer's YAML file, and what its authors changed for one dataset."""

    path: Path
    overrides: Settings

    def settings(self) -> Settings:
        return _read(self.path) | self.overrides


_read = cache(merging.from_file)


@cache
def index(name: str) -> dict[str, Any]:
    """One of the tables at the top of configs/."""
    return dict(read_yaml(shipped("configs") / f"{name}.yaml"))


def recipe_path(trainer: str, name: str) -> Path:
    return shipped("configs") / "trainers" / trainer / f"{name}.yaml"


def recipe_for(trainer: str, protocol: str, dataset: str, shots: int) -> Recipe:
    """`protocol` is "base2new", "few-shot" or "transfer"; `dataset` is the key of the one trained on."""
    rules = index("recipes").get(trainer, {})
    cases = (f"{protocol} {dataset}", f"{protocol} {shots}", protocol, "default")
    name = next((rules[case] for case in cases if case in rules), DEFAULT_RECIPE)
    overrides = rules.get("overrides", {})
    return Recipe(recipe_path(trainer, name), overrides.get(cases[0], overrides.get(dataset, {})))


@cache
def ablations(trainer: str) -> dict[str, Settings]:
    """What each of a trainer's ablations changes in a recipe."""
    if trainer not in index("ablations"):
        return {}
    path = recipe_path(trainer, index("ablations")[trainer]["base"])
    base = _read(path)
    return {
        file.stem: {key: value for key, value in _read(file).items() if base.get(key) != value}
        for file in sorted(path.parent.glob("ablations/*.yaml"))
    }


def copy_out(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copy the configs and scripts under `folder`, overwriting nothing. Returns the written and the kept."""
    written, kept = [], []
    for name, pattern in (("configs", "*/**/*.yaml"), ("scripts", "*.sh")):
        for source in sorted(shipped(name).glob(pattern)):
            target = folder / name / source.relative_to(shipped(name))
            if name == "scripts" and "vlprompt run" not in source.read_text():
                continue  # the others work in a checkout only
            if os.path.lexists(target):
                kept.append(target)
            else:
                write_atomically(target, source.read_bytes(), durable=False)
                written.append(target)
    return written, kept
