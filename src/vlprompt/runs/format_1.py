"""Reading format 1, which did not record a run's protocol or recipe. They are derived as that release derived them."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from vlprompt.config.files import BASE, read_config
from vlprompt.config.recipes import Recipes, shipped_recipes
from vlprompt.config.schema import PREPROCESSING, Settings
from vlprompt.data.registry import lookup_dataset, name_and_key
from vlprompt.errors import Refusal
from vlprompt.files import digest, read_json, user_path
from vlprompt.runs.describe import evaluation_labels, model_labels, protocol_of
from vlprompt.runs.record import Data, Json, Run, Trained

ADDED: Settings = {"INPUT.VIEWS": 0, "DATASET.DESCRIPTIONS": "", "DATASET.WITHIN_BASE": False}
# Where a sweep put its transfers. Nothing else tells a zero-shot transfer from a few-shot run.
TRANSFER_FOLDER = r"(^|[/\\])evaluation[/\\]{}[/\\][^/\\]+_\d+shots[/\\][^/\\]+[/\\]seed\d+$"


class _ItsRecipes(Recipes):
    """The recipes that were shipped with it."""

    def __init__(self) -> None:
        super().__init__()
        self._files: Json = read_json(Path(__file__).with_name("format_1_recipes.json"))

    def _read(self, file: str) -> Settings | None:
        if file not in self._files:
            return None
        own = dict(self._files[file])
        base = own.pop(BASE, None)
        return ((base and self.read(os.path.normpath(Path(file).parent / base).replace(os.sep, "/"))) or {}) | own

    def _files_in(self, folder: str) -> set[str]:
        return {file for file in self._files if file.rpartition("/")[0] == folder}

    def _table(self, file: str) -> dict[str, Any]:
        return dict(self._files[file])

    def has(self, trainer: str) -> bool:
        return bool(self._files_in(f"trainers/{trainer}"))


recipes = cache(_ItsRecipes)


def _beside(folder: Path, name: str) -> Json:
    """A file of the run's that may have been removed."""
    with suppress(Refusal):
        return dict(read_config(folder / name) if name.endswith(".yaml") else read_json(folder / name))
    return {}


def data_root(folder: Path) -> Path:
    return user_path(_beside(folder, "config.yaml").get("DATASET.ROOT") or "")


def _data(settings: Settings, title: str = "", root: Path | None = None) -> Data:
    name, known = name_and_key(settings["DATASET.NAME"])[0], lookup_dataset(settings["DATASET.NAME"])
    own = bool(known and known.own)
    halved = not known or own or "train" in known.splits
    return Data(
        name=name,
        title=title or ("" if own else name),
        place=os.path.realpath(root) if own and root else "",
        official=bool(known and known.test_sizes),
        subset=settings["DATASET.SUBSAMPLE_CLASSES"] if halved else "all",
    )


def _recipes_of(trainer: str) -> Recipes:
    return recipes() if recipes().has(trainer) else shipped_recipes()


def trained(description: Json, folder: Path | None, learned: bool = True) -> Trained:
    """`folder` is that of the training, if the description comes from there."""
    settings, assumed = ADDED | description["settings"], description.get("assumed", False)
    identity, result = (_beside(folder, name) if folder else {} for name in ("run.json", "result.json"))
    data = _data(settings, result.get("dataset", ""), folder and data_root(folder)) if learned else Data()
    if assumed and data.subset == "new":
        settings["DATASET.SUBSAMPLE_CLASSES"], data = "base", replace(data, subset="base")
    model = Trained(
        settings=settings,
        **{name: description[name] for name in ("defaults", "backbone", "fingerprint", "classes", "epoch")},
        revision="1" if recipes().has(settings["TRAINER.NAME"]) else "",
        learned=learned,
        assumed=assumed,
        precision=_beside(folder, "environment.json").get("products", "") if folder else "",
        data=replace(data, listing=identity.get("training images", "")),
    )
    return replace(model, labels=model_labels(model, _recipes_of(model.trainer)))


def run(folder: Path, identity: Json, result: Json) -> Run:
    """From run.json, result.json or both."""
    settings, weights = ADDED | (result or identity)["settings"], (result or identity).get("weights")
    kind = identity.get("kind") or ("train" if result["history"] else "test")
    own = {key: value for key, value in settings.items() if key.startswith("TRAINER.") and key != "TRAINER.NAME"}
    description = result.get("model") or {
        **{"settings": settings, "defaults": own, "classes": {}, "epoch": 0},
        **{"backbone": settings["MODEL.BACKBONE.NAME"], "fingerprint": identity["backbone"]},
    }
    # Its evaluations preprocessed as they were configured, and not as the model was.
    description = description | {"settings": description["settings"] | {key: settings[key] for key in PREPROCESSING}}
    model = trained(description, folder if kind == "train" else None, learned=kind == "train" or bool(weights))
    scored = _data(settings, result.get("dataset", ""), data_root(folder))
    scored = replace(scored, classes=identity.get("classes", ""), listing=identity.get("test images", ""))
    if model.learned:
        other_classes = kind == "test" and model.classes and scored.classes not in ("", digest(model.classes["names"]))
        transferred = model.data.name != scored.name or bool(other_classes and model.data.subset == scored.subset)
    else:
        output = str(_beside(folder, "config.yaml").get("OUTPUT_DIR", ""))
        transferred = bool(re.search(TRANSFER_FOLDER.format(re.escape(model.trainer)), output))
    return Run(
        kind=kind,
        protocol=protocol_of(scored, transferred),
        settings=settings,
        model=model,
        scored=scored,
        labels=evaluation_labels(model, settings, _recipes_of(model.trainer)),
        weights=weights,
        precision=_beside(folder, "environment.json").get("products", ""),
        source=(model.data.title or "another folder") if transferred and model.learned else "",
    )
