"""How a run's settings stand to the shipped recipe. A run records this, so that later recipes do not relabel it."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from vlprompt.config import quirks
from vlprompt.config.merging import coerce
from vlprompt.config.protocols import SHOTS, SOURCE
from vlprompt.config.recipes import Recipes
from vlprompt.config.schema import DECISIVE, Settings, is_decisive, is_for_training
from vlprompt.errors import Refusal
from vlprompt.files import read_json

NOT_OF_A_RECIPE = ("SEED", "TRAINER.NAME", "DATASET.NAME")


@dataclass(frozen=True)
class Label:
    """`edition` names the recipes that the run was compared with, and is empty if there were none.

    `release` counts a trainer's released editions from 1. It is 0 for a user's trainer, and -1 for an edited file.
    """

    edition: str = ""
    release: int = 0
    ablation: str = ""
    departures: Settings = field(default_factory=dict)

    def scored_with(self, changes: Settings, defaults: Settings, ablations: dict[str, Settings]) -> Label:
        """The label of an evaluation that has changed some settings."""
        named = next((name for name, own in ablations.items() if own == changes), "")
        if named and not self.ablation:
            return replace(self, ablation=named)
        departures = {k: v for k, v in (self.departures | changes).items() if k not in changes or v != defaults[k]}
        return replace(self, departures=departures)


@cache
def releases() -> dict[str, list[list[str]]]:
    """For each shipped trainer and each release of its recipes, the editions that were new in it."""
    return dict(read_json(Path(__file__).with_name("editions.json")))


def same_value(key: str, actual: Any, written: Any) -> bool:
    if key.endswith(quirks.WORDS):
        return quirks.same_words(actual, written)
    with suppress(Refusal, KeyError):
        written = coerce(key, written, actual)
    return bool(actual == written)


def labels_of(
    settings: Settings,
    defaults: Settings,
    dataset: str,
    recipes: Recipes,
    *,
    learned: bool = True,
    ablation: str = "",
    idle: Collection[str] = (),
) -> dict[str, Label]:
    """A training's label under each recipe that its model may be reported with.

    Args:
        settings: the run's. Keys that it lacks are not compared.
        defaults: its method's.
        dataset: the key of the one that it was trained on.
        ablation: its name if it is known. Otherwise the settings decide.
        idle: keys that have no effect.
    """
    keys = [key for key in DECISIVE | defaults if key not in idle and (learned or not is_for_training(key))]
    keys = [key for key in keys if learned or not key.startswith("TRAINER.")]
    expected = {key: (DECISIVE | defaults)[key] for key in keys}
    halves = learned and settings.get("DATASET.SUBSAMPLE_CLASSES", "all") != "all"
    protocols = ["base2new"] if halves else ["few-shot", "transfer"] + ([] if learned else ["base2new"])
    return {
        protocol: _label(settings, expected, protocol, SOURCE if protocol == "transfer" else dataset, recipes, ablation)
        for protocol in protocols
    }


def _label(settings: Settings, defaults: Settings, protocol: str, dataset: str, recipes: Recipes, named: str) -> Label:
    trainer = settings["TRAINER.NAME"]
    written = recipes.settings(trainer, protocol, dataset, settings.get("DATASET.NUM_SHOTS", SHOTS))
    recipe = {quirks.canonical(key): value for key, value in (written or {}).items()}
    expected = defaults | recipe | {"DATASET.SUBSAMPLE_CLASSES": "base" if protocol == "base2new" else "all"}
    expected["DATASET.NUM_SHOTS"] = settings.get("DATASET.NUM_SHOTS") if protocol == "few-shot" else SHOTS
    keys = [key for key in defaults if key in settings and key not in NOT_OF_A_RECIPE and is_decisive(key)]
    keys = [key for key in keys if not quirks.length_follows_words(key, settings, recipe)]

    def departures(ablation: Settings) -> Settings:
        # An ablation's schedule is the paper's, for ImageNet. Elsewhere, or when overridden, the recipe's counts too.
        return {
            key: settings[key]
            for key in keys
            if not same_value(key, settings[key], ablation.get(key, expected[key]))
            and (key.startswith("TRAINER.") or not same_value(key, settings[key], expected[key]))
        }

    ablations = {"": {}, **(recipes.ablations(trainer) if protocol == "base2new" else {})}
    fitting = [name for name, changes in ablations.items() if _has(settings, changes)]
    ablation = named if protocol == "base2new" else ""
    ablation = ablation or min(fitting, key=lambda name: len(departures(ablations[name])))
    if written is None:
        return Label(ablation=ablation, departures=departures({}))
    edition, released = recipes.edition(trainer, protocol, ablation), releases().get(trainer, [])
    release = next((number for number, new in enumerate(released, 1) if edition in new), -1 if released else 0)
    return Label(edition, release, ablation, departures(ablations.get(ablation, {})))


def _has(settings: Settings, changes: Settings) -> bool:
    """Whether these are an ablation's settings: those of the method, or of the schedule if it changes no others."""
    own = [key for key in changes if key.startswith("TRAINER.")] or [key for key in changes if is_decisive(key)]
    return all(same_value(key, settings.get(key), changes[key]) for key in own)
