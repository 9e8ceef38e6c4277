"""MetaPrompt: Zhao et al., "Learning Domain Invariant Prompt for Vision-Language Models", TIP 2024.

Official code: github.com/Vill-Lab/2024-TIP-MetaPrompt, whose trainer is Meta_B2N.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt import Draw, Method, Outcome, Prompts, register
from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.engine.batches import Optimizer
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images
from vlprompt.engine.method import Batch, State

from .common import random_vectors
from .zeroshot import ENSEMBLE


class Half(NamedTuple):
    """Half of the classes, and a batch's images of them with their places among those."""

    classes: Tensor
    images: Tensor
    labels: Tensor


@register
class MetaPrompt(Method):
    """Deep prompts in both towers, each scored against the other tower's frozen features."""

    namespace = "META"
    settings = {"N_CTX": 2, "N_PRO": 2, "LAYERS": 12, "META_STEP": 0.2}
    unread_settings = {"TRAINER.META.MODE": "D"}
    templates = {"Food101": "a photo of a {}, a type of food."}
    needs_frozen_images = scores_frozen_images = True
    checkpoint_folder = "model"

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("LAYERS", 1, min(clip.text.depth, clip.vit.depth))
        self.require_range("N_CTX", 1)
        self.require_range("N_PRO", 1)
        self.context_length = self.opt.N_CTX
        self.text = nn.Parameter(random_vectors(self.opt.LAYERS, self.opt.N_CTX, clip.text.width))
        self.image = nn.Parameter(random_vectors(self.opt.LAYERS, self.opt.N_PRO, clip.vit.width))

    def anchor_templates(self, classes: ClassList) -> list[str]:
        if classes.custom_template:
            return classes.templates
        general = ENSEMBLE if classes.dataset.startswith("ImageNet") else []
        return [template.removesuffix(".") for template in (*general, *super().anchor_templates(classes))]

    def anchor_row(self, template: str, name: str) -> tokens.Row:
        return tokens.row(tokens.encode(template.replace("{}", name)))  # underscores and all

    def text_prompts(self, classes: Classes) -> Prompts:
        return _deep(self.text)

    def image_prompts(self) -> Prompts:
        return _deep(self.image)

    def _both(self, images: Images, text: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        assert images.frozen is not None
        return self.logits(images.features, anchors), self.logits(images.frozen, text)

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        text, anchors = self.text_features(classes), classes.anchors
        return lambda images: torch.add(*self._both(images, text, anchors)) / 2

    def forward(self, batch: Batch) -> Outcome:
        image, text = self._both(batch.images, self.text_features(batch.classes), batch.classes.anchors)
        logits = {"ce": (image + text) / 2, "image": image, "text": text}
        return Outcome(
            {name: F.cross_entropy(x, batch.labels) for name, x in logits.items()}, logits["ce"], batch.labels
        )

    def after_update(self, batch: Batch, optimizer: Optimizer) -> None:
        """For each half: a step on the other, and then the gradient on this one. Those are applied together.

        As in the official code, the first of these steps is undone, and neither the second nor the momentum is.
        """

        def loss(half: Half) -> Tensor:
            assert batch.images.frozen is not None
            text = batch.classes.encode(_deep(self.text), half.classes)
            return F.cross_entropy(self.logits(batch.images.frozen[half.images], text), half.labels)

        start, gradients, halves = self.text.detach().clone(), list[Tensor](), batch.plan or []
        for own, other in zip(halves, halves[::-1]):
            if len(own.classes) > 1:
                optimizer.step({"support": loss(other)})
                gradients.append(optimizer.gradient(loss(own), self.text))
                if len(gradients) == 1:
                    self.text.detach().copy_(start)
        for gradient in gradients:
            self.text.detach().sub_(gradient, alpha=optimizer.rate * self.opt.META_STEP)

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        count = max(labels) + 1
        return [
            draw._replace(plan=halves_of([labels[i] for i in draw.indices], generator.sample(range(count), count)))
            for draw in super().draws(epoch, labels, generator)
        ]

    def from_official(self, state: State, classes: ClassList) -> State:
        return {"text": state["prompt_learner.ctx"], "image": state["vision_prompt_learner.ctx"]}


def halves_of(labels: Sequence[int], shuffled: Sequence[int]) -> list[Half]:
    """Nothing, unless the batch has images of both."""
    halves, middle = [], (len(shuffled) + 1) // 2
    for classes in (shuffled[:middle], shuffled[middle:]):
        places = {label: place for place, label in enumerate(classes)}
        if not (found := [(image, places[label]) for image, label in enumerate(labels) if label in places]):
            return []
        halves.append(Half(*map(torch.tensor, (classes, *zip(*found)))))
    return halves


def _deep(vectors: Tensor) -> Prompts:
    first, *later = vectors.unbind()
    return Prompts(first, dict(enumerate(later, 1)))
