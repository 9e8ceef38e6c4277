"""One training step. It reads and writes no file, and never waits for the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vlprompt.engine.batches import PADDING, Batch, Losses
from vlprompt.engine.classes import Classes
from vlprompt.engine.images import Images, Inputs
from vlprompt.engine.model import Model
from vlprompt.engine.optim import Optimization

Figures = dict[str, Tensor]


class Fed(NamedTuple):
    """A `Draw` on the device."""

    inputs: Inputs
    labels: Tensor
    plan: Any = None
    update: bool = True
    rate: float | None = None


class Step:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.optimization = Optimization(model.method, model.device, model.encoder.dtype)
        self._compiled: Callable[..., tuple[Images, Losses, Figures]] | None = None
        self._traceable: dict[object, bool] = {}  # by the kind of step
        if model.cfg.TRAIN.COMPILE:
            model.clip.prepare(model.encoder.dtype)
            mode = "reduce-overhead" if model.device.type == "cuda" else None  # CUDA graphs
            self._compiled = torch.compile(self._forward, mode=mode, dynamic=False)

    def start_epoch(self, epoch: int) -> None:
        before = [*map(id, self.optimization.trainable)], self.optimization.optimizer
        self._model.start_epoch(epoch)
        self.optimization.start_epoch(epoch)
        if before != ([*map(id, self.optimization.trainable)], self.optimization.optimizer):
            self._traceable.clear()

    def _forward(self, inputs: Inputs, labels: Tensor, classes: Classes, plan: Any) -> tuple[Images, Losses, Figures]:
        images = self._model.images(inputs, training=True)
        losses, logits, targets = self._model.method(Batch(images, labels, classes, plan))
        parts = {name: loss.detach() for name, loss in losses.items()}
        accuracy = 100 * (logits.argmax(-1) == targets).sum() / (targets != PADDING).sum()
        total = torch.stack([*parts.values()]).sum()
        return images, losses, {"loss": total, **(parts if len(parts) > 1 else {}), "acc": accuracy}

    def __call__(self, fed: Fed, classes: Classes) -> Figures:
        """Returns figures for the log."""
        optimization, encoder = self.optimization, self._model.encoder
        if fed.rate is not None:
            optimization.set_rate(fed.rate)
        held = [parameter.grad for parameter in optimization.trainable]

        def gradients() -> tuple[Batch, Figures]:
            for parameter, gradient in zip(optimization.trainable, held):
                parameter.grad = None if gradient is None else gradient.clone()
            # The first step of a kind runs as it is written, and leaves the texts and masks that later ones reuse.
            kind, replays = (type(fed.plan), encoder.budget), encoder.replays
            forward = self._compiled if self._compiled and self._traceable.get(kind) else self._forward
            if forward is self._compiled:
                torch.compiler.cudagraph_mark_step_begin()
            images, losses, figures = forward(fed.inputs, fed.labels, classes, fed.plan)
            self._traceable.setdefault(kind, encoder.replays == replays)
            optimization.backward(losses)
            return Batch(images, fed.labels, classes, fed.plan), figures

        batch, figures = encoder.retrying(gradients)
        if self._compiled:  # a CUDA graph writes its outputs to the same memory each time
            figures = {name: figure.clone() for name, figure in figures.items()}
            for parameter in [] if fed.update else optimization.trainable:
                parameter.grad = None if parameter.grad is None else parameter.grad.clone()
        if fed.update:
            optimization.update()
            self._model.method.after_update(batch, optimization)
        return figures
