"""MaPLe: Khattak et al., "MaPLe: Multi-modal Prompt Learning", CVPR 2023.

Official code: github.com/muzairkhattak/multimodal-prompt-learning.
"""

from __future__ import annotations

import copy

from torch import nn
from yacs.config import CfgNode

from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import State
from vlprompt.engine.registry import register

from .common import random_vectors, renamed
from .deep import DeepContext


@register
class MaPLe(DeepContext):
    """Text prompts in the lower blocks, each projected to the image prompts of the same block."""

    namespace = "MAPLE"
    settings = {"N_CTX": 2, "CTX_INIT": "a photo of a", "PROMPT_DEPTH": 9}
    length_key = "N_CTX"
    ignores_template = True
    checkpoint_folder = "MultiModalPromptLearner"

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("PROMPT_DEPTH", 1, min(clip.text.depth, clip.vit.depth))
        deeper = range(self.opt.PROMPT_DEPTH - 1)
        self.proj, start = nn.Linear(clip.text.width, clip.vit.width), nn.Linear(clip.text.width, clip.vit.width)
        self.deep = nn.ParameterList(random_vectors(*self.ctx.shape) for _ in deeper)
        self.deep_proj = nn.ModuleList(copy.deepcopy(start) for _ in deeper)  # all start equal

    def text_prompts(self, classes: Classes) -> Prompts:
        return Prompts(self.ctx, dict(enumerate(self.deep, 1)))

    def image_prompts(self) -> Prompts:
        projected = (project(vectors) for project, vectors in zip(self.deep_proj, self.deep))
        return Prompts(self.proj(self.ctx), dict(enumerate(projected, 1)))

    def from_official(self, state: State, classes: ClassList) -> State:
        names = {"ctx": "ctx", "proj.": "proj.", "compound_prompts_text": "deep"}
        names["compound_prompt_projections"] = "deep_proj"
        return renamed(state, {f"prompt_learner.{old}": new for old, new in names.items()})
