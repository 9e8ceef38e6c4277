"""CLIP-LoRA: Zanella and Ben Ayed, "Low-Rank Few-Shot Adaptation of Vision-Language Models", CVPR Workshops 2024.

Official code: github.com/MaxZanella/CLIP-LoRA.
"""

from __future__ import annotations

import math

import torch
from torch import nn
from yacs.config import CfgNode

from vlprompt import LowRank, Prompts, register
from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.backbone.transformer import Transformer
from vlprompt.data.dataset import DEFAULT_TEMPLATE
from vlprompt.engine.classes import Classes, ClassList

from .common import uniform_like_linear
from .schedules import Stepped


class Plain(Stepped):
    """Every dataset has the plainest template, and the steps are counted by the shots."""

    counts_steps = True

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return tokens.fill(classes.template if classes.custom_template else DEFAULT_TEMPLATE, name)


class Branches(nn.Module):
    """One for the queries, the keys and the values of each of a tower's blocks, in that order."""

    def __init__(self, tower: Transformer, opt: CfgNode) -> None:
        super().__init__()
        self.opt, self.names = opt, [name for block in tower.blocks for name in block.aliases.values()]
        self.down = nn.Parameter(uniform_like_linear(len(self.names), opt.RANK, tower.width))
        self.up = nn.Parameter(torch.zeros(len(self.names), tower.width, opt.RANK))

    def forward(self) -> Prompts:
        ups, dropout = (self.up * self.opt.ALPHA / math.sqrt(self.opt.RANK)).unbind(), self.opt.DROPOUT * self.training
        return Prompts(
            weights={n: LowRank(up, down, dropout) for n, up, down in zip(self.names, ups, self.down.unbind())}
        )


@register
class CLIPLoRA(Plain):
    """Low-rank additions to the attention of both towers."""

    settings = {"RANK": 2, "ALPHA": 1.0, "DROPOUT": 0.25, "STEPS_PER_SHOT": 500}
    ignores_anchors = True

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("RANK", 1)
        self.require_range("DROPOUT", 0, 0.99)
        self.text, self.image = (Branches(tower.transformer, self.opt) for tower in (clip.text, clip.vit))

    def text_prompts(self, classes: Classes) -> Prompts:
        return self.text.forward()

    def image_prompts(self) -> Prompts:
        return self.image.forward()
