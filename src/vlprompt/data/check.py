"""Saying what a dataset has, what it lacks, and how to mend it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from vlprompt.data.content import stat_images
from vlprompt.data.dataset import Dataset, Options, Sample
from vlprompt.data.registry import lookup_dataset, open_dataset
from vlprompt.errors import Refusal, require


def inventory(dataset: Dataset, decode: bool = False) -> str:
    """The counts of a dataset whose every listed image is there. Any other is refused."""
    counts = [f"{len(dataset.classnames()):,} classes"]
    for split in dataset.splits:
        samples = dataset.samples(split)
        require(samples or split != "test", "\n".join(["No test image is left.", *dataset.remarks()]))
        stat_images(samples)
        if decode:
            _decode_all(samples, dataset.as_seen)
        counts.append(f"{len(samples):,} {split}")
    return ", ".join(counts)


def _decode_all(samples: Sequence[Sample], as_seen: bool) -> None:
    from vlprompt.data.images import faults_in

    faults = [*filter(None, faults_in([sample.path for sample in samples], as_seen))]
    require(not faults, "\n".join(faults))


def check_all(names: Sequence[str], root: Path, options: Options, decode: bool, all_needed: bool) -> bool:
    """Print each dataset's state. Unless `all_needed`, one that is wholly absent is no failure."""
    states = []
    for name in names:
        kind = lookup_dataset(name)
        try:
            dataset = open_dataset(name, root, options)
            state, text = "ok", "; but ".join([inventory(dataset, decode), *dataset.doubts()])
            text = "\n".join([text, *dataset.remarks()])
        except (Refusal, OSError) as error:
            state, text = "BROKEN", str(error)
            if kind and not kind.own and not (root / kind.folder).exists():
                state, text = "absent", f"no {root / kind.folder}. {kind.how_to_get()}"
        states.append(state)
        print(f"{kind.key if kind else name:<16} {state:<7}", text.replace("\n", "\n" + " " * 25))
    return "ok" in states and "BROKEN" not in states and not (all_needed and "absent" in states)
