"""The training set as a whole, for the methods that fit something to all of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from vlprompt.backbone.prompts import Prompts
from vlprompt.engine.classes import Classes
from vlprompt.engine.images import Images, Inputs, joined

if TYPE_CHECKING:
    from vlprompt.engine.experiment import Experiment


class TrainingSet:
    """The engine's `Shots`."""

    def __init__(self, experiment: Experiment) -> None:
        assert experiment.shots
        self._experiment, self._images = experiment, experiment.shots
        self.labels = experiment.shots.labels

    @property
    def classes(self) -> Classes:
        return self._experiment.classes(self._experiment.subset)

    @property
    def other_names(self) -> Sequence[str]:
        own = {*self.classes.listed.names}
        return [name for name in self._experiment.task("all").classnames if name not in own]

    @torch.no_grad()
    def images(self, view: int | None = None, frozen: bool = False) -> Images:
        feed, model = self._experiment.feed, self._experiment.model
        views = model.views(self._images.as_seen) if view is None else feed.training_views(self._images, view)
        if frozen:
            return model.encoder.images(Inputs(frozen=feed.frozen(self._images, views)), Prompts())
        return _together(feed.testing(self._images, views))

    @torch.no_grad()
    def validation(self) -> tuple[Images, Tensor] | None:
        experiment = self._experiment
        if experiment.settings["TEST.FINAL_MODEL"] != "best_val":
            return None
        images = experiment.scored(experiment.subset, "val", True)
        return _together(experiment.feed.testing(images)), self.classes.indices(images.labels)


def _together(batches: Iterable[Images]) -> Images:
    """The features alone, since pixels and tokens would not fit the memory."""
    parts = [{name: getattr(batch, name) for name in ("features", "frozen", "raw")} for batch in batches]
    return Images(**{name: joined([part[name] for part in parts], -2) for name, t in parts[0].items() if t is not None})
