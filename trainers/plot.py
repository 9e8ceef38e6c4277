"""PLOT: Chen et al., "PLOT: Prompt Learning with Optimal Transport for Vision-Language Models", ICLR 2023.

Official code: github.com/CHENGY12/PLOT.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt import Method, Outcome, Prompts, register
from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.config.validate import require_choice
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images, unit
from vlprompt.engine.method import Batch

from .common import random_vectors

EPSILON, SETTLED = 0.1, 0.01
ROUNDS = 20  # at most. A GPU runs them all, since asking whether it may stop would make it wait


@torch.no_grad()
def transport(similarity: Tensor, together: bool) -> Tensor:
    """Sinkhorn's plans for [images, places, prompts, classes], with uniform marginals.

    An image's rounds end once its scalings have settled. With `together`, as in the official code, the batch's do.
    """
    kernel, (_, places, prompts, _) = ((similarity - 1) / EPSILON).exp(), similarity.shape
    by_place, by_prompt = torch.ones_like(kernel[:, :, :1]), torch.ones_like(kernel[:, :1])
    moving = torch.ones_like(kernel[:, :1, :1, :1], dtype=torch.bool)
    for _ in range(ROUNDS):
        before, by_place = by_place, (1 / places / (kernel * by_prompt).sum(2, keepdim=True)).where(moving, by_place)
        by_prompt = 1 / prompts / (kernel * by_place).sum(1, keepdim=True)
        moving = moving & ((by_place - before).abs().mean((0, 1, 3) if together else (1, 3), keepdim=True) >= SETTLED)
        if kernel.is_cpu and not torch.compiler.is_compiling() and not moving.any():
            break
    return kernel * by_place * by_prompt


class Transported(Method):
    """A logit is the similarity of an image's several features to a class's, weighted by their transport plan."""

    pooled = False  # the similarity of their means is added

    def raw_text(self, classes: Classes) -> Tensor:
        """[prompts, classes, dim], not normalised."""
        return classes.encode(self.text_prompts(classes), normalise=False)

    def parts(self, images: Images) -> tuple[Tensor, Tensor]:
        """The unit features [images, places, dim], and those of the whole images."""
        raise NotImplementedError

    def _scores(self, images: Images, text: Tensor) -> Tensor:
        local, whole = self.parts(images)
        similarity = (local @ unit(text).flatten(0, 1).T).unflatten(2, text.shape[:2])
        plan = transport(similarity, together=self.training)
        scores: Tensor = self.clip.logit_scale * (plan * similarity).sum((1, 2))
        return scores + self.logits(whole, unit(text.mean(0))) if self.pooled else scores

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        text = self.raw_text(classes)
        return lambda images: self._scores(images, text)

    def text_features(self, classes: Classes) -> Tensor:
        return unit(self.raw_text(classes))

    def forward(self, batch: Batch) -> Outcome:
        logits = self._scores(batch.images, self.raw_text(batch.classes))
        return Outcome({"ce": F.cross_entropy(logits, batch.labels)}, logits, batch.labels)


@register
class PLOT(Transported):
    """Several contexts, each of which may match other places of the image."""

    settings = {"N": 4, "N_CTX": 16, "CLASS_TOKEN_POSITION": "end", "POOLED": False}
    unread_settings = {"TRAINER.PLOT.CSC": False, "TRAINER.PLOT.CTX_INIT": ""}  # the official code fails with others
    ignores_template = True

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("N", 1)
        self.require_range("N_CTX", 1)
        require_choice(self.key("CLASS_TOKEN_POSITION"), self.opt.CLASS_TOKEN_POSITION, ("end", "middle", "front"))
        self.ctx = nn.Parameter(random_vectors(self.opt.N, self.opt.N_CTX, clip.text.width))
        self.pooled = self.opt.POOLED

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return tokens.context_row(self.opt.N_CTX, name, self.opt.CLASS_TOKEN_POSITION)

    def text_prompts(self, classes: Classes) -> Prompts:
        return Prompts.each(self.ctx)

    def image_prompts(self) -> Prompts:
        return Prompts(patches=True)

    def parts(self, images: Images) -> tuple[Tensor, Tensor]:
        assert images.patch_outputs is not None
        return unit(self.clip.image.project(images.patch_outputs)), images.features
