"""Placing each result in a protocol and a row, by what its run says that it is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from vlprompt.config.labels import Label
from vlprompt.config.protocols import SHOTS, SOURCE, TRANSFER, recipes_of
from vlprompt.config.schema import BACKBONE, SCORING, Settings
from vlprompt.data.registry import find_dataset, lookup_dataset
from vlprompt.report.identities import Identities, image_sets, versions
from vlprompt.report.tables import Basis, grouped
from vlprompt.runs.record import PUBLISHED_BACKBONE, Result

SOURCE_PART = "source"


class Variant(NamedTuple):
    """A row. `changes` are keys with their values as text."""

    trainer: str
    ablation: str = ""
    version: str = ""
    changes: tuple[tuple[str, str], ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def method(self) -> str:
        return f"{self.trainer} {self.ablation}".strip()

    @property
    def altered(self) -> str:
        """How it departs from the published protocol."""
        return "; ".join([*(f"{key} {value}" for key, value in self.changes), *self.remarks])

    def noting(self, *remarks: str) -> Variant:
        return self._replace(remarks=tuple(dict.fromkeys((*self.remarks, *remarks))))


@dataclass(frozen=True)
class Entry:
    """`part` is its column: base, new, all, `SOURCE_PART`, or a number of shots."""

    protocol: str
    variant: Variant
    dataset: str
    part: str | int
    basis: Basis
    label: Label
    result: Result

    @property
    def settings(self) -> Settings:
        """The model's, with those that its evaluation may change."""
        run = self.result.run
        return run.model.settings | {k: v for k, v in run.settings.items() if k in SCORING and v}

    @property
    def seed(self) -> int:
        seed = self.result.run.model.settings.get("SEED")
        return seed if isinstance(seed, int) else -1


def place(results: Sequence[Result], notes: list[str]) -> list[Entry]:
    identities = Identities(results)
    entries = [_entry(result, result.run.protocol, identities) for result in _with_sources(results, identities)]
    entries = _on_other_images(_as_sources(_with_own_wording(entries, notes), identities))
    return _of_one_model(_widen(_versioned(_equal_settings_together(entries))), notes)


def _groups(entries: Iterable[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    return list(grouped(entries, key).values())


def _with_sources(results: Sequence[Result], identities: Identities) -> Iterator[Result]:
    """Where an evaluation's training is at hand, it names the source best. Format 1 did not record it at all."""
    trainings = {r.run.weights: identities.dataset(r.run.scored) for r in results if r.run.kind == "train"}
    for result in results:
        run, here = result.run, identities.dataset(result.run.scored)
        source = trainings.get(run.weights, here) if run.weights and run.kind == "test" else here
        if source != here and (run.source or (run.protocol == "few-shot" and not run.model.data.title)):
            run = replace(run, source=source, protocol="cross-dataset" if run.protocol == "few-shot" else run.protocol)
        yield replace(result, run=run)


def _entry(result: Result, protocol: str, identities: Identities) -> Entry:
    run, model = result.run, result.run.model
    label = run.labels.get(recipes_of(protocol)) or next(iter(run.labels.values()))
    departures, backbone = dict(label.departures), identities.backbone(model)
    departures.pop(BACKBONE, None)
    departures |= {} if backbone == PUBLISHED_BACKBONE else {BACKBONE: backbone}
    split, known = run.settings.get("TEST.SPLIT", "test"), lookup_dataset(run.scored.name)
    size = known and known.published_size(run.scored.subset)
    usual_source = find_dataset(SOURCE).__name__ if protocol in TRANSFER else ""
    unlike = {
        f"trained on {run.source}": run.source not in ("", usual_source),
        f"trained on {model.data.subset} classes": recipes_of(protocol) not in run.labels,
        "not the published test set": split == "test" and size and result.total not in (None, size),
    }
    last = model.epochs or model.settings.get("OPTIM.MAX_EPOCH")
    last = last if model.settings.get("TEST.FINAL_MODEL") != "best_val" else None
    remarks = {
        **unlike,
        "no shipped recipe to compare with": not label.edition,
        f"an edited recipe ({label.edition})": label.release < 0,
        f"scored at epoch {model.epoch}": model.learned and None not in (model.epoch, last) and model.epoch != last,
        "trained by other code, with settings that its checkpoint does not record": model.assumed,
        **dict.fromkeys(run.remarks, True),
    }
    changes = tuple(sorted((key, repr(value)) for key, value in departures.items()))
    variant = Variant(model.trainer, label.ablation, "", changes, tuple(r for r, holds in remarks.items() if holds))
    shots = model.settings.get("DATASET.NUM_SHOTS", SHOTS) if model.learned else None
    by_shots = protocol == "few-shot"
    conditions = (backbone, split, *(remark for remark, holds in unlike.items() if holds))
    return Entry(
        protocol,
        variant,
        identities.dataset(run.scored),
        run.scored.subset if shots is None or not by_shots else shots if shots > 0 else -1,
        Basis(conditions, None if by_shots else shots),
        label,
        result,
    )


def _with_own_wording(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """The template that all runs on a user's dataset share is that dataset's, and no departure of their rows.

    Descriptions are known by what they say, so runs from before and after an edit are never one row.
    """
    placed = []
    for group in _groups(entries, lambda entry: (entry.protocol, entry.dataset)):
        for key in ("DATASET.TEMPLATE", "DATASET.DESCRIPTIONS") if group[0].result.run.scored.place else ():
            given = [(entry.variant.method, dict(entry.variant.changes).get(key)) for entry in group]
            values, readers = {value for _, value in given if value}, {method for method, value in given if value}
            if len(values) == 1 and all(value for method, value in given if method in readers):
                notes.append(f"{group[0].dataset} has {key} {values.pop()}")
                kept = ((e, tuple(change for change in e.variant.changes if change[0] != key)) for e in group)
                group = [replace(entry, variant=entry.variant._replace(changes=changes)) for entry, changes in kept]
        editions: dict[Hashable, list[str]] = defaultdict(list)
        for entry in group:
            known, own = editions[entry.variant, entry.part], entry.result.run.descriptions
            known += [] if own in known else [own]
            remark = [f"descriptions {own[:6]}"] if known.index(own) else []
            placed.append(replace(entry, variant=entry.variant.noting(*remark)) if remark else entry)
    return placed


def _as_sources(entries: list[Entry], identities: Identities) -> list[Entry]:
    """A model's result on its own dataset heads the tables of its transfers. ImageNet's may be there for that alone."""
    transfers = [entry for entry in entries if entry.protocol in TRANSFER]
    rows = {(entry.protocol, entry.variant): entry for entry in transfers}
    by_weights: dict[str | None, dict[tuple[str, Variant], Entry]] = defaultdict(dict)
    for entry in transfers:
        by_weights[entry.result.run.weights][entry.protocol, entry.variant] = entry
    placed, doubtful = list[Entry](), list[Entry]()
    for entry in entries:
        run, served = entry.result.run, {}
        of_imagenet = run.scored.name == find_dataset(SOURCE).__name__
        if entry.protocol == "few-shot":
            served = dict(by_weights[run.weights]) if run.weights else {}
            for protocol in TRANSFER if of_imagenet else ():
                row = protocol, _entry(entry.result, protocol, identities).variant
                served |= {row: rows[row]} if row in rows else {}
        for target in served.values():
            placed.append(replace(target, dataset=entry.dataset, part=SOURCE_PART, result=entry.result))
        (doubtful if served and of_imagenet else placed).append(entry)
    few_shot = {entry.variant for entry in placed if entry.protocol == "few-shot"}
    return placed + [entry for entry in doubtful if entry.variant in few_shot]


def _on_other_images(entries: list[Entry]) -> list[Entry]:
    """Runs from before and after a dataset changed are never one row."""
    placed = []
    for group in _groups(entries, lambda entry: entry.dataset):
        sets: dict[Hashable, set[str]] = defaultdict(set)
        for entry, number in zip(group, image_sets([entry.result for entry in group])):
            sets[entry.variant, entry.seed, entry.result.run.weights] |= (
                {f"{entry.part} set {number + 1}"} if number else set()
            )
        for entry in group:
            if other := sorted(sets[entry.variant, entry.seed, entry.result.run.weights]):
                remark = f"scored on other images than earlier rows ({', '.join(other)})"
                basis = entry.basis._replace(conditions=(*entry.basis.conditions, remark))
                entry = replace(entry, variant=entry.variant.noting(remark), basis=basis)
            placed.append(entry)
    return placed


def _equal_settings_together(entries: list[Entry]) -> list[Entry]:
    """A seed that was added under a later recipe, with the settings of an earlier one, joins its row."""

    def computed(entry: Entry) -> Hashable:
        model = entry.result.run.model
        settings = {key: value for key, value in entry.settings.items() if key not in ("SEED", BACKBONE)}
        scoring = {key: value for key, value in entry.result.run.settings.items() if key in model.defaults}
        own = (model.fingerprint, model.revision, entry.variant.remarks, entry.variant.ablation)
        return (entry.protocol, entry.dataset, *own, repr(sorted((settings | scoring).items())))

    placed = []
    for group in _groups(entries, computed):
        first = min(group, key=lambda entry: (entry.label.release < 1, entry.label.release))
        for entry in group:
            later = entry.label.release > first.label.release and entry.variant.changes
            placed.append(replace(entry, variant=first.variant, label=first.label) if later else entry)
    return placed


def _versioned(entries: list[Entry]) -> list[Entry]:
    placed = []
    for group in _groups(entries, lambda entry: (entry.protocol, entry.variant.method)):
        names = versions([(entry.result.run.model, entry.label) for entry in group])
        placed += [replace(e, variant=e.variant._replace(version=name)) for e, name in zip(group, names)]
    return placed


def _widen(entries: list[Entry]) -> list[Entry]:
    """Keep a sweep in one row when one of its overrides is what some dataset's recipe says anyway."""
    placed = []
    for family in _groups(entries, lambda entry: (entry.protocol, entry.variant._replace(changes=()))):
        variants = dict.fromkeys(entry.variant for entry in family)
        for entry in family:
            own, settings = {*entry.variant.changes}, entry.settings
            wider = [variant for variant in variants if {*variant.changes} > own]
            fits = [v for v in wider if all(repr(settings.get(key)) == value for key, value in {*v.changes} - own)]
            placed += [replace(entry, variant=variant) for variant in fits]
            placed += [] if fits and own else [entry]
    return placed


def _of_one_model(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """The figures of one seed in one row come from one model: that of its training, where that is there."""
    placed = []
    for group in _groups(
        entries, lambda e: (e.protocol, e.variant, e.seed, "" if e.protocol in TRANSFER else e.dataset)
    ):
        own = [e.result.run for e in group if e.part in ("base", SOURCE_PART)]
        weights = next((run.weights for run in sorted(own, key=lambda run: run.kind != "train")), None)
        for entry in sorted(group, key=lambda entry: entry.result.run.weights != weights):
            run = entry.result.run
            if weights and run.weights not in (None, weights) and entry.seed >= 0 and run.kind == "test":
                notes.append(f"Left out, as it scored other weights than its training has now: {entry.result.folder}")
            else:
                placed.append(entry)
    return placed
