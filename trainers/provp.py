"""ProVP: Xu et al., "Progressive Visual Prompt Learning with Contrastive Feature Re-formation", IJCV 2024.

Official code: github.com/MCG-NJU/ProVP.
"""

from __future__ import annotations

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt import Adapter, Method, Prompts, register
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Batch, Losses

from .common import blended
from .prograd import ProGrad

CARRIED = 0.01  # of the previous block's output


@register
class ProVP(Method):
    """Image prompts in every block, each with a little of the one before. The text is hand-written."""

    namespace = "COOP"
    settings = {"N_CTX": 16}
    other_settings = {"OPTIM.USE_REF": False}
    templates = ProGrad.templates
    checkpoint_folder = "Prompt_learner"

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("N_CTX", 1)
        bound = math.sqrt(6 / (3 * 14**2 + clip.vit.width))
        vectors = torch.empty(clip.vit.depth, self.opt.N_CTX, clip.vit.width).uniform_(-bound, bound)
        self.prompt_embeddings = nn.Parameter(vectors)
        self.needs_frozen_images = cfg.OPTIM.USE_REF

    def text_features(self, classes: Classes) -> Tensor:
        return classes.anchors

    def image_prompts(self) -> Prompts:
        first, *later = self.prompt_embeddings.unbind()
        updates = {block: Adapter(partial(blended, CARRIED), (own,)) for block, own in enumerate(later, 1)}
        return Prompts(layers={0: first}, insert=True, updates=updates)

    def losses(self, batch: Batch, text: Tensor, logits: Tensor) -> Losses:
        losses, images = super().losses(batch, text, logits), batch.images
        if self.needs_frozen_images and images.frozen is not None:  # each image must pick its own frozen features
            losses["ref"] = F.cross_entropy(
                images.features @ images.frozen.T, torch.arange(len(logits), device=logits.device)
            )
        return losses
