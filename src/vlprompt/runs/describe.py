"""The rules by which a run gets its protocol and its labels."""

from __future__ import annotations

from collections.abc import Collection

from vlprompt.config.labels import Label, labels_of
from vlprompt.config.protocols import VARIANTS
from vlprompt.config.recipes import Recipes
from vlprompt.config.schema import BACKBONE, DECISIVE, SCORING, Settings
from vlprompt.data.registry import name_and_key
from vlprompt.runs.record import PUBLISHED_BACKBONE, PUBLISHED_FINGERPRINT, Data, Trained

_LABELS: dict[tuple[Recipes, str], dict[str, Label]] = {}  # a report asks for the same ones for each seed


def protocol_of(scored: Data, transferred: bool) -> str:
    if name_and_key(scored.name)[1] in VARIANTS:
        return "domain-gen"
    return "base2new" if scored.subset != "all" else "cross-dataset" if transferred else "few-shot"


def model_labels(model: Trained, recipes: Recipes, ablation: str = "", idle: Collection[str] = ()) -> dict[str, Label]:
    # The published weights count under whatever file name, and no others do.
    published = model.fingerprint == PUBLISHED_FINGERPRINT
    settings = model.settings | ({BACKBONE: PUBLISHED_BACKBONE} if published else {})
    dataset = name_and_key(str(settings["DATASET.NAME"]))[1]
    key = recipes, repr((settings | {"SEED": 0}, model.defaults, model.learned, ablation, idle))
    if key not in _LABELS:
        _LABELS[key] = labels_of(
            settings, model.defaults, dataset, recipes, learned=model.learned, ablation=ablation, idle=idle
        )
    return dict(_LABELS[key])


def evaluation_labels(model: Trained, settings: Settings, recipes: Recipes) -> dict[str, Label]:
    """The model's labels, with what the evaluation has set otherwise."""
    keys = [key for key in (*SCORING, *model.defaults) if key in settings and key in model.settings]
    changes = {key: settings[key] for key in keys if settings[key] != model.settings[key]}
    for key in ("DATASET.TEMPLATE", "DATASET.DESCRIPTIONS"):
        if not settings.get(key):  # the model's then holds
            changes.pop(key, None)
    if model.settings.get("TEST.FINAL_MODEL") == "best_val":
        changes.pop("DATASET.VAL_SHOTS", None)
    ablations = recipes.ablations(model.trainer)
    return {
        protocol: label.scored_with(changes, DECISIVE | model.defaults, ablations if protocol == "base2new" else {})
        if changes
        else label
        for protocol, label in model.labels.items()
    }
