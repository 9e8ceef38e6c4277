"""A Gaussian discriminant beside zero-shot CLIP.

After Wang et al., "A Hard-to-Beat Baseline for Training-free CLIP-based Adaptation", ICLR 2024.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from yacs.config import CfgNode

from vlprompt import register
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images

from .schedules import Fitted


def discriminant(features: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The weight and the bias for equally likely classes with one shrunk covariance. Every class must occur."""
    x, labels = features.detach().cpu().double(), labels.cpu()
    means = x.new_zeros(classes, x.shape[1]).index_add(0, labels, x) / labels.bincount(minlength=classes)[:, None]
    scatter = (x - means[labels]).T @ (x - means[labels])
    # With one image to a class there is no spread within the classes, and that between them stands in.
    variance = scatter.trace() / (len(x) - 1) if scatter.trace() > 1e-9 else x.var(0).sum() + 1e-9
    weight = x.shape[1] * torch.linalg.solve(scatter + variance * torch.eye(x.shape[1]), means.T).T
    return weight.to(features), (-(weight * means).sum(1) / 2).to(features)


@register
class Discriminant(Fitted):
    """Zero-shot logits plus those of class means with a shared covariance, from the shots' centre crops."""

    settings = {"WEIGHT": 1.0}
    weight: Tensor
    bias: Tensor

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        keys = "INPUT.TRANSFORMS", "INPUT.RRCROP_SCALE", "INPUT.VIEWS"
        return super().idle_settings(cfg) | dict.fromkeys(keys, "the discriminant sees centre crops")

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.register_buffer("weight", torch.zeros(len(classes), clip.dim))
        self.register_buffer("bias", torch.zeros(len(classes)))

    def text_features(self, classes: Classes) -> Tensor:
        return classes.anchors

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        zero_shot = super().scorer(classes)
        return lambda images: zero_shot(images) + self.opt.WEIGHT * F.linear(images.features, self.weight, self.bias)

    def end_epoch(self, epoch: int) -> dict[str, float]:
        self.weight, self.bias = discriminant(
            self.shots.images().features, torch.tensor(self.shots.labels), len(self.bias)
        )
        return {}
