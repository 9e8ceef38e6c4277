"""Prompt tuning of CLIP. Importing the package does not import torch."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from vlprompt.errors import Refusal

if TYPE_CHECKING:
    from vlprompt.predict import Classifier

__version__ = "0.1.0"
__all__ = ["Refusal", "load"]


def load(
    run_dir: str | PathLike[str],
    classes: list[str] | None = None,
    *,
    template: str | list[str] | None = None,
    epoch: int | None = None,
    backbone: str | None = None,
    device: str | None = None,
) -> Classifier:
    """The classifier that a run trained.

    Args:
        run_dir: the run's output folder, wherever it is now.
        classes: names to choose among, in place of the training classes.
        template: such as "a photo of a {}." or a list of them, in place of the run's, for methods that read one.
        epoch: a kept checkpoint, in place of the final model.
        backbone: where the run's CLIP weights are now, if they were a file that has moved.
        device: such as "cpu" or "cuda:1"; by default a GPU if there is one.
    """
    from vlprompt.predict import Classifier

    return Classifier(run_dir, classes, template=template, epoch=epoch, backbone=backbone, device=device)
