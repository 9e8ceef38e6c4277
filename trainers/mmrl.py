"""MMRL: Guo and Gu, "MMRL: Multi-Modal Representation Learning for Vision-Language Models", CVPR 2025.

Official code: github.com/yunncheng/MMRL.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images
from vlprompt.engine.method import Batch, Losses, Method, State
from vlprompt.engine.registry import register
from vlprompt.errors import require

from .common import drift, random_vectors, renamed


@register
class MMRL(Method):
    """Prompts for both towers from one set of vectors, and a second image head on the prompts' outputs."""

    namespace = "MMRL"
    settings = {"ALPHA": 0.7, "REG_WEIGHT": 1.0, "REP_LAYERS": [*range(6, 13)], "REP_DIM": 512, "N_REP_TOKENS": 5}
    other_settings = {"TASK": "B2N"}
    needs_frozen_images = True
    checkpoint_folder = "MultiModalRepresentationLearner"
    to_image: nn.Module
    to_text: nn.Module

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        layers, depth = list(self.opt.REP_LAYERS), min(clip.text.depth, clip.vit.depth)
        require(
            layers and layers == sorted({*layers} & {*range(1, depth + 1)}),
            f"{self.key('REP_LAYERS')} must list blocks from 1 to {depth} in rising order, not {layers}.",
        )
        self.require_range("REP_DIM", 1)
        self.require_range("N_REP_TOKENS", 1)
        self.tokens = nn.Parameter(random_vectors(self.opt.N_REP_TOKENS, self.opt.REP_DIM))
        self.build(clip)

    def build(self, clip: Clip) -> None:
        self.to_image, self.to_text = (
            nn.ModuleList(copy.deepcopy(start) for _ in self.opt.REP_LAYERS)  # all of a tower's start equal
            for start in (nn.Linear(self.opt.REP_DIM, width) for width in (clip.vit.width, clip.text.width))
        )
        self.proj_rep = nn.Parameter(torch.randn(clip.vit.width, clip.dim) * clip.vit.width**-0.5)

    def _prompts(self, projections: Any, read: bool) -> Prompts:
        layers = {block - 1: project(self.tokens) for block, project in zip(self.opt.REP_LAYERS, projections)}
        return Prompts(layers=layers, insert=True, read=read)

    def text_prompts(self, classes: Classes) -> Prompts:
        return self._prompts(self.to_text, read=False)

    def image_prompts(self) -> Prompts:
        return self._prompts(self.to_image, read=True)

    def logits(self, image: Tensor, text: Tensor) -> Tensor:
        return 100 * image @ text.mT

    def project(self, outputs: Tensor) -> Tensor:
        return outputs @ self.proj_rep

    def second_head(self, images: Images, text: Tensor) -> Tensor:
        assert images.prompt_outputs is not None
        return self.logits(F.normalize(self.project(images.prompt_outputs.mean(1)), dim=-1), text)

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        """The training classes are scored by a mix of both heads, any others by CLIP's head alone."""
        trained = classes.trained
        if trained is None:  # an official checkpoint, for which the official scripts' settings decide
            transferred = self.cfg.TASK == "CD" and classes.listed.dataset != "ImageNet"
            trained = self.cfg.DATASET.SUBSAMPLE_CLASSES != "new" and not transferred
        if not trained:
            return super().scorer(classes)
        text = self.text_features(classes)
        return lambda images: self.second_head(images, text).lerp(self.logits(images.features, text), self.opt.ALPHA)

    def losses(self, batch: Batch, text: Tensor, logits: Tensor) -> Losses:
        drifts = drift(batch.images.features, batch.images.frozen) + drift(text, batch.classes.anchors)
        return {
            "ce": self.opt.ALPHA * F.cross_entropy(logits, batch.labels),
            "ce_rep": (1 - self.opt.ALPHA) * F.cross_entropy(self.second_head(batch.images, text), batch.labels),
            "reg": self.opt.REG_WEIGHT * drifts,
        }

    def from_official(self, state: State, classes: ClassList) -> State:
        learner = "representation_learner.compound_rep_tokens"
        names = {
            f"{learner}_r2vproj": "to_image",
            f"{learner}_r2tproj": "to_text",
            "image_encoder.proj_rep": "proj_rep",
        }
        return renamed(state, names) | {"tokens": state[learner]}
