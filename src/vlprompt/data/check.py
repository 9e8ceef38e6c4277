"""Saying what a dataset has, what it lacks, and how to mend it."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vlprompt.data.dataset import Dataset, Sample
from vlprompt.data.task import stat_images
from vlprompt.errors import Refusal, require


def inventory(dataset: Dataset, decode: bool = False) -> str:
    """The counts of a dataset whose every listed image is there. Any other is refused."""
    counts = [f"{len(dataset.classnames()):,} classes"]
    for split in dataset.splits:
        samples = dataset.read(split)
        stat_images(samples)
        if decode:
            _decode_all(samples, dataset.as_seen)
        counts.append(f"{len(samples):,} {split}")
    return ", ".join(counts)


def _decode_all(samples: Sequence[Sample], as_seen: bool) -> None:
    from tqdm import tqdm

    from vlprompt.data.images import read_rgb

    def fault(sample: Sample) -> str:
        try:
            read_rgb(sample.path, as_seen)
        except Refusal as refusal:
            return str(refusal)
        return ""

    with ThreadPoolExecutor() as pool:
        faults = [f for f in tqdm(pool.map(fault, samples), total=len(samples), leave=False, disable=None) if f]
    require(not faults, "\n".join(faults))


def check_all(datasets: Sequence[type[Dataset]], root: Path, decode: bool, all_needed: bool) -> bool:
    """Print each dataset's state. Unless `all_needed`, one that is wholly absent is no failure."""
    states = []
    for kind in datasets:
        try:
            dataset = kind(root)
            state, text = "ok", "; but ".join([inventory(dataset, decode), *dataset.doubts()])
        except (Refusal, OSError) as error:
            state, text = "BROKEN", str(error)
            if not (root / kind.folder).exists():
                state, text = "absent", f"no {root / kind.folder}. {kind.how_to_get()}"
        states.append(state)
        print(f"{kind.key:<16} {state:<7}", text.replace("\n", "\n" + " " * 25), flush=True)
    return "ok" in states and "BROKEN" not in states and not (all_needed and "absent" in states)
