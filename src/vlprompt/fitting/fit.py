"""The course of `vlprompt fit`, and what it says."""

from __future__ import annotations

import argparse
import random
import shlex
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from tabulate import tabulate
from torch import Tensor

from vlprompt.backbone.clip import load_clip
from vlprompt.config.schema import Settings
from vlprompt.data.sample import Sample
from vlprompt.engine.devices import pick_device
from vlprompt.engine.tasks import LEAST_CLASSES, Library
from vlprompt.errors import require, some
from vlprompt.files import user_path, write_json
from vlprompt.fitting import evidence
from vlprompt.fitting.candidates import Candidate, Places, cross_validated, families
from vlprompt.fitting.pool import Pool, settings_for
from vlprompt.runs import checkpoint
from vlprompt.runs.record import Json

REPORT = "fit.json"
STARTING_AND_ENDING = 20  # seconds
ENCODING = 0.6  # of the time, at most
MOST_IMAGES, SHOWN = 50_000, 10


def _options(args: argparse.Namespace) -> Settings:
    options = {"DATASET.ROOT": str(user_path(args.images)), "MODEL.BACKBONE.NAME": args.backbone, "SEED": args.seed}
    options |= {"DATASET.LAYOUT": args.layout, "DATASET.LABEL_COLUMN": args.label_column, "USE_CUDA": not args.device}
    return options | {"DATASET.TEMPLATE": args.template, "TEST.NO_TEST": True, "DATASET.NUM_SHOTS": -1}


def fit(args: argparse.Namespace) -> None:
    output, options = user_path(args.output), _options(args)
    require(args.minutes > 0 and args.seed >= 0, "--minutes must be above 0, and --seed 0 or more.")
    require(
        not output.exists() or (output.is_dir() and not any(output.iterdir())),
        f"{output} is not empty. Choose another --output.",
    )
    require(not output.is_relative_to(options["DATASET.ROOT"]), "Choose an --output outside of the images' folder.")
    options["INPUT.SIZE"] = [load_clip(args.backbone, pick_device(not args.device)).image.resolution] * 2
    began = time.monotonic()  # a download is not counted
    seconds = max(60 * args.minutes - STARTING_AND_ENDING, 30 * args.minutes)
    task = Library(print).task(settings_for("ZeroshotCLIP", options))
    require(
        len(task.classnames) >= LEAST_CLASSES,
        f"This needs 2 or more classes, and there is only {some(task.classnames)}.",
    )
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        pool = Pool(task, options, Path(scratch))
        usable, given = _encoded(pool, random.Random(args.seed), time.monotonic(), began + ENCODING * seconds)
        held = given or evidence.held_out(usable, pool.labels)
        chosen_on = sorted({*usable} - {*held})
        folds = evidence.folds(chosen_on, pool.labels)
        best, scores, tried = _choose(pool, chosen_on, folds, began + seconds)
        scored = [place for fold in folds for place in fold]
        if not folds:  # nothing was chosen or trained, so every image can test
            held, usable = held or usable, usable if held else []
        if held:
            scores = torch.cat([scores, pool.scores(best.trained(pool, chosen_on), held)])
        report = _findings(pool, [*scored, *held], scores, len(held))
        report = {
            "method": best.title,
            "candidates": tried,
            **report,
            "trained_on": len(usable) * (best.trainer != "ZeroshotCLIP"),
        }
        trainer = best.trained(pool, usable)
        model, epochs = trainer.model, max(1, trainer.model.trained.epoch or 0)
        model.trained = replace(model.trained, temperature=report["temperature"], epoch=epochs, epochs=epochs)
        write_json(output / REPORT, report)
        saved = model.checkpoint() | {"seen": trainer.experiment.seen.images}
        checkpoint.write_epoch(output / model.method.checkpoint_folder, saved, keep_every=0)
    print(_summary(report, refitted=bool(held and not given and report["trained_on"])))
    print(f"Done in {time.monotonic() - began:.0f} s. To use it: vlprompt predict {shlex.quote(args.output)} IMAGE")


def _encoded(pool: Pool, generator: random.Random, began: float, deadline: float) -> tuple[list[int], list[int]]:
    """The places of the images to learn from, and of those of a test set that the folder has."""

    def in_turns(*splits: str) -> list[Sample]:
        samples = [sample for split in splits if split in pool.task.splits for sample in pool.task.read(split)]
        return [samples[place] for place in evidence.in_turns([s.label for s in samples], generator)]

    own, test, names = in_turns("train", "val"), in_turns("test"), pool.task.classnames
    print(f"Encoding {len(own) + len(test):,} images with {pool.reference.model.clip.name}")
    until = deadline - (deadline - began) * min(0.25, len(test) / (len(own) + len(test)))
    usable = pool.encode(own[:MOST_IMAGES], lambda: time.monotonic() > until and len({*pool.labels}) == len(names))
    taken = len(pool.samples)
    given = pool.encode(test[:MOST_IMAGES], lambda: time.monotonic() > deadline and len(pool.samples) > taken)
    print(*(f"Left out: {fault}\n" for fault in pool.faults), sep="", end="")
    if pool.copies:
        print(f"Left out: {pool.copies:,} copies of other images")
    if left := len(own) + len(test) - len(pool.samples) - len(pool.faults) - pool.copies:
        print(f"Left out for lack of time: {left:,} images of the largest classes. More --minutes would use them.")
    empty = sorted({*names} - {names[pool.samples[place].label] for place in usable})
    require(not empty, f"These classes have no image that can be read: {some(empty)}.")
    return usable, given


def _choose(
    pool: Pool, places: Places, folds: list[list[int]], deadline: float
) -> tuple[Candidate, Tensor, list[Json]]:
    """Of those that are as accurate as zero-shot CLIP, that with the least loss, which is steadier than accuracy."""
    if not folds:
        print("No class has a second image to check a method on, so zero-shot CLIP is kept.")
        return next(families(pool, places, deadline)).candidates[0], torch.empty(0, len(pool.text)), []
    labels, tried = pool.labels_at([place for fold in folds for place in fold]), []
    print(f"Comparing methods by {len(folds)}-fold cross-validation on {len(labels):,} images")
    for family in families(pool, places, deadline):
        if (found := cross_validated(family, places, folds, deadline)) is None:
            print(f"Not tried, as it does not fit the time or the backbone: {family.candidates[0].title}")
            continue
        tried += [(each, scores, evidence.merit(scores, labels)) for each, scores in zip(family.candidates, found)]
    best, scores, _ = min(
        (each for each in tried if each[2].accuracy >= tried[0][2].accuracy), key=lambda each: each[2].loss
    )
    return (
        best,
        scores,
        [{"method": each.title, "trainer": each.trainer, **merit._asdict()} for each, _, merit in tried],
    )


def _findings(pool: Pool, places: Sequence[int], scores: Tensor, held: int) -> Json:
    """`scores` are by models that had not seen those images. The last `held` took no part in the choice either."""
    names, labels, sizes = pool.task.classnames, pool.labels_at(places), Counter(s.label for s in pool.task.pool())
    temperature = evidence.temperature(scores, labels)
    probabilities, predicted = (scores / temperature).softmax(1), scores.argmax(1)
    wrong, own = (predicted != labels).nonzero()[:, 0].tolist(), probabilities.gather(1, labels[:, None])[:, 0].tolist()
    confused = Counter((int(labels[i]), int(predicted[i])) for i in wrong).most_common(SHOWN)
    counts = [sizes[label] for label in range(len(names))]
    accuracy = evidence.estimates((predicted == labels)[-held:], labels[-held:], counts) if held else {}
    return {
        "classes": dict(zip(names, counts)),
        "held_out": held,
        "accuracy": {name: estimate._asdict() for name, estimate in accuracy.items()},
        "temperature": temperature,
        "confused": [{"class": names[a], "taken_for": names[b], "images": n} for (a, b), n in confused],
        "doubtful": [
            {
                "image": pool.samples[places[i]].path,
                "label": names[labels[i]],
                "looks_like": names[predicted[i]],
                "probability": own[i],
            }
            for i in sorted(wrong, key=own.__getitem__)[:SHOWN]
        ],
    }


def _summary(report: Json, refitted: bool) -> str:
    of_each = {
        row["trainer"]: row
        for row in sorted(report["candidates"], key=lambda row: (row["method"] == report["method"], -row["loss"]))
    }
    rows = [
        [row["method"], row["accuracy"], row["loss"]] for row in sorted(of_each.values(), key=lambda row: row["loss"])
    ]
    lines = ["", tabulate(rows, ["Method", "Accuracy", "Loss"], floatfmt=("", ".1f", ".3f"))] if rows else []
    lines += ["", f"Kept: {report['method']}."]
    if report["held_out"]:
        lines.append(f"On {report['held_out']:,} images that took no part in the choice, with 95% intervals:")
        for name, text in (
            ("balanced", "with every class as common"),
            ("overall", "with the classes as common as they are here"),
        ):
            lines.append("  {accuracy:.1f}% ({low:.1f} to {high:.1f}) ".format(**report["accuracy"][name]) + text)
        lines += ["The saved model has then learned from those too."] * refitted
    else:
        lines.append(f"No accuracy is given, since that needs classes of {evidence.LEAST_TO_HOLD_OUT} or more images.")
    if report["confused"]:
        lines += [
            "",
            "Most confused:",
            *("  {class} taken for {taken_for}: {images}".format(**row) for row in report["confused"][:5]),
        ]
        lines += ["", "Most likely to be mislabelled:"]
        lines += ["  {image}: {label}, but looks like {looks_like}".format(**row) for row in report["doubtful"][:5]]
    return "\n".join([*lines, ""])
