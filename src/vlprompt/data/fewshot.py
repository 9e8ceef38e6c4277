"""CoOp's few-shot sampling and its base/new rule."""

from __future__ import annotations

import random
from collections.abc import Sequence
from pathlib import Path

from vlprompt.data import pickles
from vlprompt.data.dataset import Sample
from vlprompt.errors import Refusal, require, some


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


def keep(samples: Sequence[Sample], labels: range) -> list[Sample]:
    """The samples with these labels, renumbered from 0."""
    return [Sample(path, label - labels.start) for path, label in samples if label in labels]


def pickled_shots(path: Path, split: str, samples: Sequence[Sample]) -> list[Sample]:
    """The shots in one of CoOp's `split_fewshot` pickles, found again among this machine's `samples`."""
    cure = "Move it away to draw the shots again."
    try:
        with path.open("rb") as file:
            wanted = [Sample(d.state["_impath"], d.state["_label"]) for d in pickles.load(file)[split]]
        keys = [(sample.key, sample.label) for sample in wanted]
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise Refusal(f"{path} is not one of CoOp's few-shot files ({error!r}). {cure}") from None
    here = {(sample.key, sample.label): sample for sample in samples}
    missing = [key[0] for key in keys if key not in here]
    require(not missing, f"{path} lists images that are not in the {split} split: {some(missing)}. {cure}")
    return [here[key] for key in keys]
