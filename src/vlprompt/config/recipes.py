"""Which recipe serves a trainer on a protocol and dataset: the shipped one, or the user's in its place."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from vlprompt import plugins
from vlprompt.config.files import read_config, shipped, standalone
from vlprompt.config.merging import literal
from vlprompt.config.quirks import canonical
from vlprompt.config.schema import Settings, is_decisive
from vlprompt.errors import require
from vlprompt.files import digest, read_text, read_yaml, write_atomically

DEFAULT_RECIPE = "vit_b16"
TABLES = ("recipes.yaml", "ablations.yaml")


class Recipe(NamedTuple):
    """A trainer's file, by its path under configs/, and what its authors changed for one dataset."""

    file: str
    overrides: Settings


class Loan(NamedTuple):
    """Whose recipes a trainer takes while it has none, and which of their keys it spells otherwise."""

    trainer: str
    keys: dict[str, str]


BORROWED: dict[str, Loan] = {}


class Recipes:
    """The files of `folders`, of which the first that has one wins, then the shipped ones, then the included ones."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        self._edited = bool(folders)
        self.folders = [*folders, shipped("configs"), *(folder / "configs" for folder in plugins.included)]
        self.read, self.table, self.ablations = cache(self._read), cache(self._table), cache(self._ablations)
        self.files_in, self.edition = cache(self._files_in), cache(self._edition)

    def path(self, file: str) -> Path | None:
        return next((folder / file for folder in self.folders if (folder / file).is_file()), None)

    def _read(self, file: str) -> Settings | None:
        path = self.path(file)
        return read_config(path) if path else None

    def _files_in(self, folder: str) -> set[str]:
        return {f"{folder}/{path.name}" for top in self.folders for path in (top / folder).glob("*.yaml")}

    def _table(self, file: str) -> dict[str, Any]:
        """One of `TABLES`. A user's takes the place of the shipped one trainer by trainer."""
        merged: dict[str, Any] = {}
        for path in (folder / file for folder in reversed(self.folders) if (folder / file).is_file()):
            table = read_yaml(path) or {}
            fits = isinstance(table, dict) and all(isinstance(entry, dict) for entry in table.values())
            require(fits, f"{path} should hold a block for each trainer, as the shipped {file} does.")
            merged |= table
        return merged

    def owner(self, trainer: str) -> str:
        """The trainer whose files serve this one."""
        lender = BORROWED.get(trainer)
        return self.owner(lender.trainer) if lender and not self.files_in(f"trainers/{trainer}") else trainer

    def rules(self, trainer: str) -> dict[str, Any]:
        return dict(self.table("recipes.yaml").get(self.owner(trainer), {}))

    def recipe(self, trainer: str, protocol: str, dataset: str, shots: int) -> Recipe:
        """`protocol` is "base2new", "few-shot" or "transfer"; `dataset` is the key of the one trained on."""
        if self.owner(trainer) != trainer:
            lender, keys = BORROWED[trainer]
            file, overrides = self.recipe(lender, protocol, dataset, shots)
            theirs = {canonical(key): value for key, value in ((self.read(file) or {}) | overrides).items()}
            return Recipe(file, overrides | {keys[key]: value for key, value in theirs.items() if key in keys})
        rules = self.rules(trainer)
        cases = (f"{protocol} {dataset}", f"{protocol} {shots}", protocol, "default")
        name = next((rules[case] for case in cases if case in rules), self._usual(trainer))
        overrides = rules.get("overrides", {})
        return Recipe(f"trainers/{trainer}/{name}.yaml", overrides.get(cases[0], overrides.get(dataset, {})))

    def _usual(self, trainer: str) -> str:
        files = self.files_in(f"trainers/{trainer}")
        return Path(min(files)).stem if len(files) == 1 else DEFAULT_RECIPE

    def settings(self, trainer: str, protocol: str, dataset: str, shots: int) -> Settings | None:
        file, overrides = self.recipe(trainer, protocol, dataset, shots)
        values = self.read(file)
        return None if values is None else values | overrides

    def _ablations(self, trainer: str) -> dict[str, Settings]:
        """What each of a trainer's ablations changes in a recipe."""
        folder = f"trainers/{trainer}"
        base = f"{folder}/{self.table('ablations.yaml').get(trainer, {}).get('base', DEFAULT_RECIPE)}.yaml"
        ours = shipped_recipes() if self._edited else self
        found = {}
        for file in sorted(self._files_in(f"{folder}/ablations")):
            name = Path(file).stem
            # A whole copy of an ablation repeats the shipped base, which must not undo an edit of the user's base.
            bases = [_plain(each.read(base) or {}) for each in (self, ours)]
            meant = ours.ablations(trainer).get(name, {}) if ours is not self else {}
            found[name] = {
                key: value
                for key, value in (self.read(file) or {}).items()
                if key in meant or all(values.get(canonical(key)) != _value(value) for values in bases)
            }
        return found

    def _edition(self, trainer: str, protocol: str, ablation: str = "") -> str:
        """A name for all that decides results in a trainer's recipes for one protocol."""
        rules, trainer = self.rules(trainer), self.owner(trainer)
        cases = {case: name for case, name in rules.items() if case.split()[0] == protocol}
        cases.setdefault(protocol, rules.get("default", self._usual(trainer)))
        files = {case: _plain(self.read(f"trainers/{trainer}/{name}.yaml") or {}) for case, name in cases.items()}
        decisive = {case: {k: v for k, v in values.items() if is_decisive(k)} for case, values in files.items()}
        return digest(decisive, rules.get("overrides", {}), _plain(self.ablations(trainer).get(ablation, {})))[:8]


def _value(written: Any) -> Any:
    value = literal(written)
    return list(value) if isinstance(value, tuple) else value


def _plain(written: Settings) -> Settings:
    """The same, however the keys and values are spelt."""
    return {canonical(key): _value(value) for key, value in written.items()}


def shipped_recipes() -> Recipes:
    """With the included ones."""
    return _kept(tuple(plugins.included))


@cache
def _kept(included: tuple[Path, ...]) -> Recipes:
    return Recipes()


def require_configs(folder: Path) -> Path:
    """A user's folder of configs, which must hold something that takes the place of a shipped file."""
    require(
        any(folder.glob("trainers/*/**/*.yaml")) or any(folder.glob("datasets/*.yaml")) or _tables(folder),
        f"{folder} is not a folder of configs: it should hold trainers/<Name>/*.yaml, datasets/*.yaml or "
        f"recipes.yaml. `vlprompt configs DIR` writes one, as DIR/configs.",
    )
    return folder


def _tables(folder: Path) -> list[Path]:
    return [folder / name for name in TABLES if (folder / name).is_file()]


def copy_out(folder: Path) -> tuple[list[Path], list[Path]]:
    """Write whole configs and the scripts under `folder`, overwriting nothing. Returns the written and the kept."""
    configs, written, kept = shipped("configs"), [], []
    files = [*_tables(configs), *configs.glob("datasets/*.yaml"), *configs.glob("trainers/**/*.yaml")]
    texts = {Path("configs", path.relative_to(configs)): standalone(path) for path in files}
    scripts = {Path("scripts", path.name): read_text(path) for path in shipped("scripts").glob("*.sh")}
    texts |= {name: text for name, text in scripts.items() if "vlprompt run" in text}  # the others need a checkout
    for name, text in sorted(texts.items()):
        if os.path.lexists(folder / name):
            kept.append(folder / name)
        else:
            write_atomically(folder / name, text, durable=False)
            written.append(folder / name)
    return written, kept
