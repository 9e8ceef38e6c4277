"""Scoring a set of images, and printing the result in Dassl's words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vlprompt.engine.classes import Classes
from vlprompt.engine.feed import Feed, ImageSet
from vlprompt.engine.model import Model
from vlprompt.errors import Refusal, require
from vlprompt.runs.record import Record

MAX_CONFUSION_CLASSES = 20_000  # the matrix is dense


@dataclass(frozen=True)
class Predictions:
    classnames: Sequence[str]
    labels: Tensor
    predicted: Tensor

    def _count(self, labels: Tensor) -> Tensor:
        return labels.bincount(minlength=len(self.classnames))

    def figures(self, per_class: bool = False) -> Record:
        total, correct = self._count(self.labels), self._count(self.labels[self.labels == self.predicted])
        f1 = (2 * correct.double() / (total + self._count(self.predicted)))[total > 0]
        figures: Record = {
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
        count = len(self.classnames)
        matrix = (self.labels * count + self.predicted).bincount(minlength=count * count).view(count, count)
        return matrix.double() / matrix.sum(1, keepdim=True).clamp(min=1)


@torch.no_grad()
def predict(model: Model, feed: Feed, images: ImageSet, classes: Classes, evaluator: Any = None) -> Predictions:
    """`evaluator` is a Dassl evaluator that is shown every batch too."""
    labels, score = torch.tensor(images.labels), model.method.scorer(classes)
    predicted, invalid, done = [], [], 0
    for batch in feed.testing(images):
        scores = score(batch)
        predicted.append(scores.argmax(1))
        invalid.append(~scores.amax(1).isfinite())
        if evaluator is not None:
            evaluator.process(scores, labels[done : done + len(scores)].to(scores.device))
        done += len(scores)
    if len(bad := torch.cat(invalid).nonzero()):
        raise Refusal(
            f"The scores of {len(bad):,} images are NaN, first for {images.samples[int(bad[0])].path}. "
            "The weights are damaged or have diverged."
        )
    return Predictions(classes.listed.names, labels, torch.cat(predicted).cpu())


def require_confusion_fits(count: int) -> None:
    require(count <= MAX_CONFUSION_CLASSES, f"TEST.COMPUTE_CMAT is limited to {MAX_CONFUSION_CLASSES:,} classes.")


def result_lines(figures: Record) -> Iterator[str]:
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
