"""Which folders of an output tree a sweep's runs take: CoOp's, or beside them where other runs have those."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from vlprompt.config.recipes import Recipes, shipped_recipes
from vlprompt.config.schema import Settings
from vlprompt.data.content import ImageSet
from vlprompt.engine.registry import code_of, methods
from vlprompt.engine.tasks import Library, halved
from vlprompt.errors import Refusal
from vlprompt.files import digest
from vlprompt.runs.folder import RUN, RunFolder
from vlprompt.runs.record import Data, Run


def _records(paths: Iterable[Path]) -> Iterator[Run]:
    for path in paths:
        with suppress(Refusal):  # the checks name it
            if run := RunFolder(path.parent).record():
                yield run


def own_dataset_label(output: Path, name: str, settings: Settings, library: Library) -> str:
    """`name`, or with as many of the folders above the images as keep them apart from another dataset's runs."""
    task = library.task(settings)
    above = Path(task.place).parent.parts[1:]
    labels = ["_".join([name, *above[len(above) - count :]]) for count in range(len(above) + 1)]
    free = []
    for label in labels:
        tops = [output / label, *(output / "base2new" / half / label for half in ("train_base", "test_new"))]
        scored = {run.scored: run for run in _records(chain(*(top.rglob(RUN) for top in tops))) if run.scored.place}
        if any(_is_of(run, settings, library, task.place) for run in scored.values()):
            return label
        free += [] if scored else [label]
    return free[0] if free else f"{name}_{digest(task.place)[:6]}"


def _is_of(run: Run, settings: Settings, library: Library, place: str) -> bool:
    """Whether a run was on this folder, here or before it was moved."""
    if os.path.realpath(run.scored.place) == place:
        return True
    drawing = ("DATASET.NUM_SHOTS", "DATASET.VAL_SHOTS", "SEED")
    with suppress(Refusal):
        task = halved(library.task(settings | {key: run.settings[key] for key in drawing}), run.scored.subset)
        images = ImageSet(task.samples(run.settings["TEST.SPLIT"]), task.as_seen)
        if images.listing == run.scored.listing:
            return run.scored.same_images(Data(contents=digest(images.contents)))
    return False


def beside_earlier_releases(folder: Path, trainer: str, protocol: str, ablation: str, recipes: Recipes) -> str:
    """A suffix for the name of `folder`, if the seeds in it are of another release's recipe or code."""
    ours, code = shipped_recipes(), code_of(methods()[trainer]) if trainer in methods() else None
    edition = ours.edition(trainer, protocol, ablation)
    revision = code.revision if code and not code.source else ""  # a user's edit is refused, to be named
    as_shipped = recipes.edition(trainer, protocol, ablation) == edition
    suffix = f"_r{digest(edition, revision)[:5]}"
    for run in _records(folder.glob(f"seed*/{RUN}")):
        label = run.model.labels.get(protocol)
        other_recipe = label and label.edition not in ("", ours.edition(trainer, protocol, label.ablation))
        if (as_shipped and other_recipe) or (revision and run.model.revision != revision):
            return suffix
    return suffix if folder.with_name(folder.name + suffix).is_dir() else ""
