"""Tip-Adapter: Zhang et al., "Tip-Adapter: Training-free Adaption of CLIP for Few-shot Classification", ECCV 2022.

Official code: github.com/gaopengcuhk/Tip-Adapter. Unlike it, this never chooses anything on test images.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt import Method, Outcome, register
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images, unit
from vlprompt.engine.method import Batch

from .schedules import Fitted, Stepped
from .zeroshot import ENSEMBLE

LEAST, BETAS, ALPHAS = 0.1, 200, 20  # of the search
AT_ONCE = 1 << 18  # affinities in it, on a CPU. A GPU takes 256 times as many


def votes(affinity: Tensor, labels: Tensor, classes: int, beta: Tensor | float) -> Tensor:
    """From the images' cosines to the keys [images, keys], each class's sum [images, classes]."""
    weights = ((affinity - 1) * beta).exp()
    return weights.new_zeros(weights.shape[0], classes).scatter_add(1, labels.expand_as(weights), weights)


class Cached(Method):
    """Zero-shot logits, plus votes of the training images. TEST.FINAL_MODEL best_val searches their weights."""

    namespace = "TIP"
    settings = {"ALPHA": 1.0, "BETA": 1.0, "MAX_ALPHA": 10.0, "MAX_BETA": 12.0, "KEY_VIEWS": 10}
    class_specific = True
    labels: Tensor
    alpha: Tensor
    beta: Tensor

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("KEY_VIEWS", 1)
        self.keys = nn.Parameter(torch.empty(0, clip.dim), requires_grad=isinstance(self, Stepped))
        self.register_buffer("labels", torch.empty(0, dtype=torch.long))
        self.register_buffer("alpha", torch.tensor(self.opt.ALPHA))
        self.register_buffer("beta", torch.tensor(self.opt.BETA))

    def anchor_templates(self, classes: ClassList) -> list[str]:
        general = classes.dataset.startswith("ImageNet") and not classes.custom_template
        return ENSEMBLE if general else super().anchor_templates(classes)

    def text_features(self, classes: Classes) -> Tensor:
        return classes.anchors

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        text = classes.anchors

        def score(images: Images) -> Tensor:
            cached = votes(images.features @ self.keys.T, self.labels, len(text), self.beta)
            return self.logits(images.features, text) + self.alpha * cached

        return score

    def forward(self, batch: Batch) -> Outcome:
        logits = self.scorer(batch.classes)(batch.images)
        return Outcome(self.losses(batch, batch.classes.anchors, logits), logits, batch.labels)

    def start_epoch(self, epoch: int) -> None:
        if not epoch:
            views = [self.shots.images(view).raw for view in range(self.opt.KEY_VIEWS)]
            self.keys.data = unit(torch.stack([raw for raw in views if raw is not None]).mean(0))
            self.labels = self.shots.classes.indices(self.shots.labels)

    @torch.no_grad()
    def end_epoch(self, epoch: int) -> dict[str, float]:
        if epoch + 1 == self.stages()[0].MAX_EPOCH and (validation := self.shots.validation()):
            self.search(validation[0].features, validation[1], self.shots.classes.anchors)
        return {"alpha": self.alpha.item(), "beta": self.beta.item()}

    def search(self, features: Tensor, truth: Tensor, text: Tensor) -> None:
        """The first best of the official grid."""
        alphas, betas = (
            LEAST + (most - LEAST) / count * torch.arange(count, device=text.device)
            for most, count in ((self.opt.MAX_ALPHA, ALPHAS), (self.opt.MAX_BETA, BETAS))
        )
        correct, size = torch.zeros(BETAS, ALPHAS, device=text.device), AT_ONCE * (256 if text.is_cuda else 1)
        for images, labels in zip(*(each.split(max(1, size // len(self.keys))) for each in (features, truth))):
            zero_shot, affinity = self.logits(images, text), images @ self.keys.T
            for row, beta in zip(correct, betas):
                scores = torch.addcmul(zero_shot, alphas[:, None, None], votes(affinity, self.labels, len(text), beta))
                row += (scores.gather(2, labels.expand(ALPHAS, -1)[..., None])[..., 0] >= scores.amax(2)).sum(1)
        best = int(correct.argmax())
        self.alpha, self.beta = alphas[best % ALPHAS].clone(), betas[best // ALPHAS].clone()


@register
class TipAdapter(Cached, Fitted):
    """The keys are the training images' features."""


@register
class TipAdapterF(Cached, Stepped):
    """The keys are then trained."""

    least_rate = 0.0

    def stages(self) -> list[CfgNode]:
        return [CfgNode({**stage, "ADAM_EPS": 1e-4}) for stage in super().stages()]
