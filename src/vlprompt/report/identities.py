"""Telling which results share a dataset, a backbone or a version of a method, and naming those that differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vlprompt.config.labels import Label
from vlprompt.config.schema import BACKBONE
from vlprompt.runs.record import PUBLISHED_BACKBONE, PUBLISHED_FINGERPRINT, Data, Result, Trained


class Identities:
    def __init__(self, results: Sequence[Result]) -> None:
        self._titles = _titles([result.run.scored for result in results])
        self._backbones = _backbones([result.run.model for result in results])

    def dataset(self, scored: Data) -> str:
        return self._titles.get(scored.place, scored.title)

    def backbone(self, model: Trained) -> str:
        return self._backbones.get(model.fingerprint) or str(model.settings.get(BACKBONE, PUBLISHED_BACKBONE))


def _titles(scored: Sequence[Data]) -> dict[str, str]:
    """By place. Two places are one dataset if the same images were scored in both."""
    own = [data for data in dict.fromkeys(scored) if data.place]
    first = {data.place: data for data in reversed(own)}
    for data in own:
        for other in own:
            if (
                data.listing
                and (data.listing, data.classes) == (other.listing, other.classes)
                and data.same_images(other)
            ):
                kept, merged = sorted((first[data.place], first[other.place]), key=own.index)
                first = {place: kept if found == merged else found for place, found in first.items()}
    titles = {}
    for place, data in first.items():
        others = [Path(o.place).parts for o in first.values() if o.title == data.title and o != data]
        parts = Path(data.place).parts
        count = next((n for n in range(1, len(parts)) if all(o[-n:] != parts[-n:] for o in others)), len(parts))
        titles[place] = f"{data.title} ({Path(*parts[-count:]).as_posix()})" if others else data.title
    return titles


def _backbones(models: Sequence[Trained]) -> dict[str, str]:
    """By fingerprint, so that a file may move, and another may take its name."""
    names = {model.fingerprint: str(model.settings[BACKBONE]) for model in reversed(models) if model.fingerprint}
    names[PUBLISHED_FINGERPRINT] = PUBLISHED_BACKBONE
    shared = [name for name in names.values() if [*names.values()].count(name) > 1]
    return {
        f: f"{name} ({f[:6]})" if name in shared and f != PUBLISHED_FINGERPRINT else name for f, name in names.items()
    }


def versions(found: Sequence[tuple[Trained, Label]]) -> list[str]:
    """What follows each one's name, among runs of one row. The oldest released recipe and code have nothing."""
    recipes = sorted({(label.release, label.edition) for _, label in found if label.release >= 0}, key=lambda r: r[0])
    recipe_names = {
        edition: f"recipe {release or edition}" for release, edition in recipes if (release, edition) != recipes[0]
    }
    # Other projects' runs of a shipped method count as its first revision.
    revisions = ["" if model.revision == "1" else model.revision for model, _ in found]
    several = len({*revisions}) > 1
    return [
        ", ".join(filter(None, (recipe_names.get(label.edition), f"code {revision}" if several and revision else "")))
        for (_, label), revision in zip(found, revisions)
    ]


def image_sets(results: Sequence[Result]) -> list[int]:
    """For results that should have scored the same images, which set each did, from 0."""
    sets: dict[tuple[str, str], list[Data]] = defaultdict(list)
    numbers = []
    for result in results:
        scored, split = result.run.scored, result.run.settings.get("TEST.SPLIT", "test")
        known = sets[scored.subset, split]
        same = (number for number, other in enumerate(known) if scored.same_images(other))
        # Validation images are drawn for each seed, and other projects do not record theirs.
        numbers.append(next(same, len(known)) if scored.listing and split == "test" else 0)
        if scored.listing and numbers[-1] == len(known):
            known.append(scored)
    return numbers
