"""CoCoOp: Zhou et al., "Conditional Prompt Learning for Vision-Language Models", CVPR 2022.

Official code: github.com/KaiyangZhou/CoOp.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images
from vlprompt.engine.method import Batch, Outcome
from vlprompt.engine.registry import register
from vlprompt.errors import Refusal

from .coop import CoOp

TEXTS_AT_ONCE = 100_000  # in evaluation: images times classes


@register
class CoCoOp(CoOp):
    """CoOp's context, shifted for each image by a small network."""

    namespace = "COCOOP"
    settings = {"N_CTX": 16, "CTX_INIT": ""}
    ignores_template = True
    cannot_export = "its text features depend on the image, so it runs the text tower for each image and class"

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        hidden = max(1, clip.dim // 16)
        self.meta_net = nn.Sequential(
            OrderedDict(linear1=nn.Linear(clip.dim, hidden), relu=nn.ReLU(), linear2=nn.Linear(hidden, clip.text.width))
        )

    def text_prompts(self, classes: Classes) -> Prompts:
        raise Refusal("CoCoOp has no fixed class features: they depend on the image.")

    def conditional_logits(self, image: Tensor, classes: Classes) -> Tensor:
        text = classes.encode(Prompts.each(self.ctx + self.meta_net(image)[:, None]))
        return self.logits(image[:, None], text)[:, 0]

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        size = max(1, TEXTS_AT_ONCE // len(classes))
        return lambda images: torch.cat(
            [self.conditional_logits(part, classes) for part in images.features.split(size)]
        )

    def forward(self, batch: Batch) -> Outcome:
        logits = self.conditional_logits(batch.images.features, batch.classes)
        return Outcome({"ce": nn.functional.cross_entropy(logits, batch.labels)}, logits, batch.labels)
