"""What passes between the engine and a method in training."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from vlprompt.engine.classes import Classes
from vlprompt.engine.images import Images

Losses = dict[str, Tensor]
PADDING = -100  # the label of an image that only fills a batch up. cross_entropy ignores it


class Draw(NamedTuple):
    """One training batch.

    Attributes:
        indices: places in the training set.
        plan: whatever the method wants handed back. Tensors in it, and in its lists and tuples, go to the device.
        update: False adds its gradient to the next draw's.
        rate: the learning rate, if it is not the epoch's.
    """

    indices: Sequence[int]
    plan: Any = None
    update: bool = True
    rate: float | None = None


class Batch(NamedTuple):
    images: Images
    labels: Tensor
    classes: Classes
    plan: Any = None


class Outcome(NamedTuple):
    """Weighted losses, whose sum is minimised, and each image's predicted and true label, for the log."""

    losses: Losses
    logits: Tensor
    labels: Tensor


class Optimizer(Protocol):
    """For a method that takes further steps on a batch."""

    rate: float

    def step(self, losses: Losses) -> None: ...

    def gradient(self, loss: Tensor, parameter: Tensor) -> Tensor: ...


class Shots(Protocol):
    """The whole training set."""

    @property
    def classes(self) -> Classes: ...

    @property
    def labels(self) -> Sequence[int]: ...

    @property
    def other_names(self) -> Sequence[str]:
        """The dataset's classes that are not trained on. A method that reads them must say so in a setting."""

    def images(self, view: int | None = None, frozen: bool = False) -> Images:
        """All of them, as the model now encodes them or `frozen`: that epoch's training view, or the test view."""

    def validation(self) -> tuple[Images, Tensor] | None:
        """The images and labels to choose on, if TEST.FINAL_MODEL is best_val."""
