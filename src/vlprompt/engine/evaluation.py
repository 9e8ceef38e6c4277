"""Scoring a set of images, and printing the result in Dassl's words."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlprompt.data.content import ImageSet
from vlprompt.engine.cost import Meter
from vlprompt.engine.experiment import Experiment
from vlprompt.errors import Refusal, require
from vlprompt.files import replacing, user_path
from vlprompt.runs import predictions as kept
from vlprompt.runs.folder import RunFolder
from vlprompt.runs.record import FAR_BELOW, Json

ZERO_SHOT_IMAGES = 128  # encoded for the comparison, where frozen features are not at hand
MAX_CONFUSION_CLASSES = 20_000  # the matrix is dense


@dataclass(frozen=True)
class Predictions:
    classnames: Sequence[str]
    labels: Tensor
    predicted: Tensor

    def _count(self, labels: Tensor) -> Tensor:
        return labels.bincount(minlength=len(self.classnames))

    def figures(self, per_class: bool = False) -> Json:
        total, correct = self._count(self.labels), self._count(self.labels[self.labels == self.predicted])
        f1 = (2 * correct.double() / (total + self._count(self.predicted)))[total > 0]
        figures: Json = {
            "total": len(self.labels),
            "correct": int(correct.sum()),
            "accuracy": 100 * int(correct.sum()) / len(self.labels),
            "macro_f1": 100 * f1.mean().item(),
        }
        if per_class:
            rows = zip(self.classnames, total.tolist(), correct.tolist())
            figures["per_class"] = [{"name": name, "total": t, "correct": c} for name, t, c in rows]
        return figures

    def confusion(self) -> Tensor:
        """[true, predicted], each row as shares of its class."""
        matrix = torch.zeros(len(self.classnames), len(self.classnames))
        matrix.index_put_((self.labels, self.predicted), torch.ones(()), accumulate=True)
        return matrix.div_(self._count(self.labels).clamp(min=1)[:, None])


def evaluate(experiment: Experiment, split: str, evaluator: Any, folder: RunFolder, log: Callable[[str], None]) -> Json:
    """Score the run's classes and print the result, or have a Dassl `evaluator` print it."""
    log(f"Evaluate on the *{split}* set")
    options, images = experiment.model.cfg.TEST, experiment.scored(experiment.subset, split)
    meter, root = Meter(experiment), os.path.join(user_path(experiment.settings["DATASET.ROOT"]), "")
    predictions = predict(experiment, experiment.subset, images, evaluator, meter)
    paths = np.array([sample.path.removeprefix(root) for sample in images.samples])
    kept.write(
        folder.path,
        kept.Kept(paths, np.array(predictions.classnames), predictions.labels.numpy(), predictions.predicted.numpy()),
    )
    folder.record_cost("testing", meter.cost)
    figures = predictions.figures(options.PER_CLASS_RESULT)
    if evaluator is None:
        log("\n".join(result_lines(figures)))
        if options.COMPUTE_CMAT:
            with replacing(folder.path / "cmat.pt") as file:
                torch.save(predictions.confusion(), file)
            log(f"Confusion matrix is saved to {folder.path / 'cmat.pt'}")
    else:
        with redirect_stdout(io.StringIO()) as printed:
            metrics = evaluator.evaluate()
        log(printed.getvalue().rstrip())
        figures["evaluator"] = {name: float(v) for name, v in (metrics or {}).items() if isinstance(v, int | float)}
    if left_out := len(experiment.offered(experiment.subset, split)) - len(images):
        figures["left_out"] = left_out
    if (better := zero_shot_if_better(experiment, images, predictions)) is not None:
        figures["zero_shot"] = better
        log(f"This is far below zero-shot CLIP, which gets about {better:.1f}% on these classes. Training did harm.")
    return figures


@torch.no_grad()
def zero_shot_if_better(experiment: Experiment, images: ImageSet, ours: Predictions) -> float | None:
    """Frozen CLIP's accuracy on the model's own classes, if it is ahead by far and by more than chance."""
    model, classes = experiment.model, experiment.classes(experiment.subset)
    if not (model.method.learns and classes.trained):
        return None
    some = slice(None, None, 1 if model.stored_depth() is None else math.ceil(len(images) / ZERO_SHOT_IMAGES))
    images = images if some.step == 1 else ImageSet(images.samples[some], images.as_seen)
    features = experiment.feed.frozen(images, model.views(images.as_seen))
    predicted = torch.cat([(part @ classes.anchors.T).argmax(1) for part in features.split(1024)]).cpu()
    theirs = (predicted == ours.labels[some]).float()
    gains = theirs - (ours.predicted == ours.labels)[some].float()
    far = 100 * gains.mean() > FAR_BELOW and gains.sum() > 2 * gains.abs().sum().sqrt()
    return 100 * theirs.mean().item() if far else None


@torch.no_grad()
def predict(
    experiment: Experiment, subset: str, images: ImageSet, evaluator: Any = None, meter: Meter | None = None
) -> Predictions:
    """`evaluator` is a Dassl evaluator that is shown every batch too."""
    model, classes = experiment.model, experiment.classes(subset)
    labels, score = torch.tensor(images.labels), model.scorer(classes)
    predicted, invalid, done = [], [], 0
    with meter.measured(len(images)) if meter else nullcontext():
        for batch in experiment.feed.testing(images):
            scores = model.encoder.retrying(partial(score, batch))
            predicted.append(scores.argmax(1))
            invalid.append(~scores.amax(1).isfinite())
            if evaluator is not None:
                evaluator.process(scores, labels[done : done + len(scores)].to(scores.device))
            done += len(scores)
    model.clip.require_intact()
    if len(bad := torch.cat(invalid).nonzero()):
        raise Refusal(
            f"The scores of {len(bad):,} images are NaN, first for {images.samples[int(bad[0])].path}. "
            "The weights are damaged or have diverged."
        )
    return Predictions(classes.listed.names, labels, torch.cat(predicted).cpu())


def require_confusion_fits(count: int) -> None:
    require(count <= MAX_CONFUSION_CLASSES, f"TEST.COMPUTE_CMAT is limited to {MAX_CONFUSION_CLASSES:,} classes.")


def result_lines(figures: Json) -> Iterator[str]:
    yield "=> result"
    yield f"* total: {figures['total']:,}"
    yield f"* correct: {figures['correct']:,}"
    yield f"* accuracy: {figures['accuracy']:.2f}%"
    yield f"* error: {100 - figures['accuracy']:.2f}%"
    yield f"* macro_f1: {figures['macro_f1']:.2f}%"
    if "per_class" in figures:
        yield "=> per-class result"
        accuracies = []
        for label, row in enumerate(figures["per_class"]):
            if row["total"]:
                accuracies.append(100 * row["correct"] / row["total"])
                counts = f"total: {row['total']:,}\tcorrect: {row['correct']:,}"
                yield f"* class: {label} ({row['name']})\t{counts}\tacc: {accuracies[-1]:.2f}%"
        yield f"* average: {sum(accuracies) / len(accuracies):.2f}%"
