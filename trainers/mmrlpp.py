"""MMRL++: Guo and Gu, "MMRL++: Parameter-Efficient and Interaction-Aware Representation Learning", 2025.

Official code: github.com/yunncheng/MMRL.
"""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn

from vlprompt import Adapter, Prompts, register
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import ClassList
from vlprompt.engine.method import State

from .common import blended, uniform_like_linear
from .mmrl import MMRL


class Aligner(nn.Module):
    """One projection for all of a tower's layers, each of which adds a low-rank part and has its own bias."""

    def __init__(self, layers: int, dim: int, width: int, rank: int) -> None:
        super().__init__()
        start = nn.Linear(dim, width)
        self.weight, self.bias = start.weight, nn.Parameter(start.bias.detach().repeat(layers, 1))
        self.A, self.B = (
            nn.Parameter(uniform_like_linear(layers, width, rank)),
            nn.Parameter(torch.zeros(layers, rank, dim)),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens @ self.weight.T + tokens @ self.B.mT @ self.A.mT + self.bias[:, None]


@register
class MMRLpp(MMRL):
    """MMRL with far fewer parameters, whose prompts keep a share of the previous block's output."""

    namespace = "MMRLpp"
    settings = {**MMRL.settings, "BETA": 0.9, "PROJ_LORA_DIM": 64, "RES_LORA_DIM": 4}
    test_settings = ("BETA",)

    def build(self, clip: Clip) -> None:
        opt = self.opt
        self.require_range("PROJ_LORA_DIM", 1)
        self.require_range("RES_LORA_DIM", 1)
        self.to_image, self.to_text = (
            Aligner(len(opt.REP_LAYERS), opt.REP_DIM, tower.width, opt.RES_LORA_DIM) for tower in (clip.vit, clip.text)
        )
        self.A = nn.Parameter(uniform_like_linear(clip.vit.width, opt.PROJ_LORA_DIM))
        self.B = nn.Parameter(torch.zeros(opt.PROJ_LORA_DIM, clip.dim))

    def _prompts(self, projections: nn.Module, read: bool) -> Prompts:
        (first, vectors), *later = zip(self.opt.REP_LAYERS, projections(self.tokens).unbind())
        updates = {block - 1: Adapter(partial(blended, 1 - self.opt.BETA), (own,)) for block, own in later}
        return Prompts(layers={first - 1: vectors}, insert=True, updates=updates, read=read)

    def project(self, outputs: Tensor) -> Tensor:
        return self.clip.vit.project(outputs) + outputs @ self.A @ self.B

    def from_official(self, state: State, classes: ClassList) -> State:
        own = {"tokens": state["representation_learner.compound_rep_tokens"]}
        for ours, theirs in (("to_image", "r2v"), ("to_text", "r2t")):
            prefix, layers = f"representation_learner.srra_{theirs}proj", range(len(self.opt.REP_LAYERS))
            own[f"{ours}.weight"] = state[f"{prefix}.weight"]
            own |= {
                f"{ours}.{n}": torch.stack([state[f"{prefix}.srra.{i}.{n}"] for i in layers])
                for n in ("A", "B", "bias")
            }
        return own | {name: state[f"image_encoder.{name}"] for name in "AB"}
