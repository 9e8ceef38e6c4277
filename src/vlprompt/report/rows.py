"""Placing each result in a protocol and a row. A run that departs from its recipe gets a row of its own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from vlprompt.config import merging, recipes
from vlprompt.config.protocols import SHOTS, VARIANTS
from vlprompt.config.schema import DECISIVE, WORDS, WORDS_ALIAS, Settings, is_decisive
from vlprompt.engine.registry import lookup_dataset
from vlprompt.errors import Refusal
from vlprompt.report.results import TEST_KEYS, Result

ZERO_SHOT_KEYS = (*TEST_KEYS, "MODEL.BACKBONE.NAME", "DATASET.TEMPLATE", "TEST.EVALUATOR")
COOP_WORDS = "TRAINER.COOP.CTX_INIT"
Changes = tuple[tuple[str, str], ...]  # a key with its value, or a remark with ""


@dataclass(frozen=True)
class Variant:
    trainer: str
    ablation: str = ""
    changes: Changes = ()

    @property
    def method(self) -> str:
        return f"{self.trainer} {self.ablation}".strip()


@dataclass(frozen=True)
class Entry:
    protocol: str
    variant: Variant
    result: Result

    @property
    def part(self) -> str:
        """Its column: base, new, a number of shots, or all."""
        if self.protocol == "few-shot" and self.result.learned:
            return str(self.result.settings.get("DATASET.NUM_SHOTS"))
        return self.result.classes


def _key(dataset: str) -> str:
    known = lookup_dataset(dataset.split(" ")[0])
    return known.key if known else dataset


@cache
def _recipe(trainer: str, protocol: str, dataset: str, shots: int) -> Settings | None:
    recipe = recipes.recipe_for(trainer, protocol, dataset, shots)
    if not recipe.path.is_file():
        return None
    return {key.replace(WORDS_ALIAS, WORDS): value for key, value in recipe.settings().items()}


def _equal(key: str, actual: Any, expected: Any) -> bool:
    if key == COOP_WORDS:
        return (actual or "") == expected or (actual is True and expected in ("a photo of a", "template"))
    with suppress(Refusal, KeyError):
        expected = merging.coerce(key, expected, actual)
    return bool(actual == expected)


def variant_of(result: Result, protocol: str) -> Variant:
    """`protocol` is "base2new", "few-shot" or "transfer"."""
    settings, trained_on = result.settings, _key(str(result.settings["DATASET.NAME"]))
    recipe = _recipe(result.trainer, protocol, trained_on, settings.get("DATASET.NUM_SHOTS", SHOTS))
    expected = DECISIVE | result.defaults | (recipe or {})
    expected |= {
        "DATASET.SUBSAMPLE_CLASSES": "base" if protocol == "base2new" else "all",
        "DATASET.NUM_SHOTS": SHOTS,
    }
    if any(key.startswith("TRAINER.COOP.") for key in recipe or {}):
        expected.setdefault(COOP_WORDS, "")
    free = [
        "SEED",
        "TRAINER.NAME",
        "DATASET.NAME",
        *(["DATASET.NUM_SHOTS"] if protocol == "few-shot" else []),
    ]
    if settings.get(COOP_WORDS) and result.trainer != "ProGrad":
        free.append("TRAINER.COOP.N_CTX")  # the words decide the length
    keys = [key for key in expected if key in settings and key not in free and is_decisive(key)]
    keys = [key for key in keys if result.learned or key in ZERO_SHOT_KEYS]
    changed = {key: repr(settings[key]) for key in keys if not _equal(key, settings[key], expected[key])}
    # Of the ablations whose settings it has, the one that explains the most.
    fitting: dict[str, list[str]] = {"": []}
    fitting |= {
        name: [key for key in changes if key in changed]
        for name, changes in (recipes.ablations(result.trainer) if protocol == "base2new" else {}).items()
        if all(_equal(k, settings.get(k), v) for k, v in changes.items() if k.startswith("TRAINER."))
        and (any(k.startswith("TRAINER.") for k in changes) or _tracked(result, changes))
    }
    ablation = max(fitting, key=lambda name: len(fitting[name]))
    for key in fitting[ablation]:
        if _equal(key, settings[key], recipes.ablations(result.trainer)[ablation][key]):
            del changed[key]
    changed |= dict.fromkeys(_remarks(result, protocol, recipe is not None), "")
    return Variant(result.trainer, ablation, tuple(sorted(changed.items())))


def _tracked(result: Result, changes: Settings) -> bool:
    """For an ablation that changes only the schedule."""
    return all(_equal(key, result.settings.get(key), value) for key, value in changes.items() if is_decisive(key))


def _remarks(result: Result, protocol: str, has_recipe: bool) -> Iterator[str]:
    if result.caveat:
        yield result.caveat
    if not has_recipe:
        yield "no shipped recipe to compare with"
    if result.learned and result.epoch not in (None, result.settings.get("OPTIM.MAX_EPOCH", result.epoch)):
        yield f"scored at epoch {result.epoch}"
    source = _key(str(result.settings["DATASET.NAME"]))
    if result.learned and source != ("imagenet" if protocol == "transfer" else _key(result.dataset)):
        yield f"trained on {source}"
    known = lookup_dataset(result.dataset)
    sizes = dict(zip(("all", "base", "new"), known.test_sizes if known else ()))
    if result.settings.get("TEST.SPLIT", "test") == "test" and result.total not in (
        None,
        sizes.get(result.classes, result.total),
    ):
        yield "not the published test set"


def place(results: Sequence[Result]) -> list[Entry]:
    entries, sources = [], []
    for result in results:
        key, trained_on = _key(result.dataset), _key(str(result.settings["DATASET.NAME"]))
        transferred = key != trained_on if result.learned else "evaluation" in result.folder.parts
        if key in VARIANTS:
            entries.append(Entry("domain-gen", variant_of(result, "transfer"), replace(result, classes="all")))
        elif result.classes != "all":
            entries.append(Entry("base2new", variant_of(result, "base2new"), result))
        elif key == "imagenet" and trained_on == key:
            sources.append(result)
        else:
            protocol, recipe = ("cross-dataset", "transfer") if transferred else ("few-shot", "few-shot")
            entries.append(Entry(protocol, variant_of(result, recipe), result))
    # A model of all ImageNet is the source of the transfer tables, a few-shot run, or both.
    transfers = {(e.protocol, e.variant.trainer) for e in entries if e.protocol in ("cross-dataset", "domain-gen")}
    targets = {(e.protocol, e.variant) for e in entries}
    few_shot = {e.variant for e in entries if e.protocol == "few-shot"}
    for result in sorted(sources, key=lambda result: result.settings.get("DATASET.NUM_SHOTS") == SHOTS):
        as_source, as_few_shot = variant_of(result, "transfer"), variant_of(result, "few-shot")
        served = [p for p, trainer in sorted(transfers) if trainer == result.trainer and (p, as_source) in targets]
        entries += [Entry(protocol, as_source, result) for protocol in served]
        if not served or as_few_shot in few_shot:
            entries.append(Entry("few-shot", as_few_shot, result))
            few_shot.add(as_few_shot)
    return _widen(entries)


def _widen(entries: list[Entry]) -> list[Entry]:
    """Keep a sweep in one row when one of its overrides is what some dataset's recipe says anyway."""
    groups: dict[tuple[str, Variant], list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.protocol, entry.variant].append(entry)
    placed = []
    for (protocol, variant), group in groups.items():
        wider = [
            v for p, v in groups if (p, v.method) == (protocol, variant.method) and {*v.changes} > {*variant.changes}
        ]
        for entry in group:
            settings = entry.result.settings
            fits = [v for v in wider if all(repr(settings.get(k)) == x for k, x in {*v.changes} - {*variant.changes})]
            placed += [replace(entry, variant=v) for v in fits]
            placed += [] if fits and variant.changes else [entry]
    return placed
