"""TCP: Yao et al., "TCP: Textual-based Class-aware Prompt tuning for Visual-Language Model", CVPR 2024.

Official code: github.com/htyao89/Textual-based_Class-aware_prompt_tuning. It fixes the loss weight, and ignores
the TRAINER.COOP.W that its scripts pass.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.backbone.transformer import QUICK_GELU
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Batch, Losses
from vlprompt.engine.registry import register
from vlprompt.errors import require

from .common import drift
from .coop import CoOp

CLASS_VECTORS = 4
# What follows the context.
ENDINGS = {
    "OxfordPets": "{}, a type of pet.",
    "OxfordFlowers": "{}, a type of flower.",
    "FGVCAircraft": "{}, a type of aircraft.",
    "DescribableTextures": "{} texture.",
    "StanfordCars": "{}, a type of car",
    "Food101": "{}, a type of food.",
    "UCF101": "person doing {}.",
}


@register
class TCP(CoOp):
    """A shared context, and at one block vectors that are made from each class's frozen features."""

    settings = {**CoOp.settings, "CLASS_LAYER": 9, "CONSISTENCY_WEIGHT": 8.0, "ADAM_EPS": 1e-3}
    templates = {
        "FGVCAircraft": "a photo of an aircraft {}.",
        "DescribableTextures": "a photo of a {}, a type of texture.",
        "Food101": "a photo of a {}, a type of food.",
    }
    positions = ("end",)
    words_if_true = "a photo of a"

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("CLASS_LAYER", 1, clip.text.depth)
        require(
            self.ctx.shape[:-1] == (CLASS_VECTORS,),
            f"TCP is defined for one context of {CLASS_VECTORS} vectors. Set {self.key('N_CTX')} {CLASS_VECTORS}.",
        )
        hidden, out = clip.dim // 4, CLASS_VECTORS * clip.text.width
        self.meta_net = nn.ModuleDict({"linear1": nn.Linear(clip.dim, hidden), "linear2": nn.Linear(hidden, out)})

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        ending = tokens.encode(ENDINGS.get(classes.dataset, "{}.").replace("{}", tokens.spoken(name)))
        return tokens.row(tokens.slots(len(self.ctx)), ending)

    def text_prompts(self, classes: Classes) -> Prompts:
        hidden = self.meta_net["linear1"](classes.anchors)
        vectors = self.meta_net["linear2"](hidden * torch.sigmoid(QUICK_GELU * hidden))
        return Prompts(self.ctx, {self.opt.CLASS_LAYER - 1: vectors.unflatten(1, (CLASS_VECTORS, -1))})

    def losses(self, batch: Batch, text: Tensor, logits: Tensor) -> Losses:
        consistency = self.opt.CONSISTENCY_WEIGHT * drift(text, batch.classes.anchors)
        return super().losses(batch, text, logits) | {"kg": consistency}

    def stages(self) -> list[CfgNode]:
        """The official instructions have users set Adam's eps in Dassl's source."""
        return [CfgNode({**self.cfg.OPTIM, "ADAM_EPS": self.opt.ADAM_EPS})]
