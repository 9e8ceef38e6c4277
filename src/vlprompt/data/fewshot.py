"""CoOp's few-shot sampling and its base/new rule."""

from __future__ import annotations

import json
import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from vlprompt import pickles
from vlprompt.data.dataset import Sample
from vlprompt.data.listing import nearest
from vlprompt.errors import Refusal, require, some
from vlprompt.files import read_json, read_lines


def draw_shots(samples: Sequence[Sample], shots: int, generator: random.Random) -> list[Sample]:
    """Classes draw in order of first appearance. One with too few images is kept whole and draws nothing."""
    groups: dict[int, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.label, []).append(sample)
    return [
        sample
        for group in groups.values()
        for sample in (generator.sample(group, shots) if len(group) >= shots else group)
    ]


def kept_labels(count: int, classes: str) -> range:
    """The labels of "all", "base" or "new" classes. Base gets the odd one."""
    half = (count + 1) // 2
    return {"all": range(count), "base": range(half), "new": range(half, count)}[classes]


def keep(samples: Sequence[Sample], labels: Sequence[int]) -> list[Sample]:
    """The samples with these labels, renumbered from 0."""
    numbers = {label: number for number, label in enumerate(labels)}
    return [Sample(path, numbers[label]) for path, label in samples if label in numbers]


def shots_file(folder: Path, split: str, shots: int, seed: int) -> Path | None:
    """CoOp's pickle for these shots, or the JSON lines that later projects publish."""
    names = (f"shot_{shots}-seed_{seed}.pkl", f"shot_{shots}-seed_{seed}_{split}.jsonl")
    return next((folder / name for name in names if (folder / name).is_file()), None)


def listed_shots(path: Path, split: str, samples: Sequence[Sample]) -> list[Sample]:
    """The shots that a file lists, found again among this machine's `samples`, whose labels they take."""
    cure = "Move it away, or unset DATASET.SHOTS_FILE, to draw the shots again."
    here = defaultdict[str, dict[str, Sample]](dict)
    for sample in samples:
        here[sample.key][sample.path] = sample
    shots, missing = [], []
    for written, label in _listed(path, split, cure):
        alike = here[Sample(written, 0).key]
        found = [alike[image] for image in nearest(written, [*alike])]
        shots += found[:1]
        if len(found) != 1 or label not in (None, found[0].label):
            missing.append(Sample(written, 0).key)
    require(not missing, f"{path} lists images that are not in the {split} split: {some(missing)}. {cure}")
    return shots


def _listed(path: Path, split: str, cure: str) -> list[tuple[str, int | None]]:
    require(path.is_file(), f"There is no file of shots at {path}.")
    try:
        if path.suffix == ".json":  # a run's own, whose labels may count within one half of the classes
            return [(str(written), None) for written, _ in read_json(path)]
        if path.suffix == ".jsonl":
            rows = [json.loads(line) for line in read_lines(path)]
        else:
            with path.open("rb") as file:
                rows = [datum.state for datum in pickles.load(file)[split]]
        return [(str(row["_impath"]), int(row["_label"])) for row in rows]
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise Refusal(f"{path} is not one of CoOp's few-shot files or a shots.json ({error!r}). {cure}") from None
