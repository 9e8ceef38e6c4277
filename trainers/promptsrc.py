"""PromptSRC: Khattak et al., "Self-regulating Prompts: Foundational Model Adaptation without Forgetting", ICCV 2023.

Official code: github.com/muzairkhattak/PromptSRC.
"""

from __future__ import annotations

import re

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Batch, Losses, State
from vlprompt.engine.registry import register
from vlprompt.errors import require

from .common import random_vectors, renamed
from .deep import DeepContext


@register
class PromptSRC(DeepContext):
    """Free prompts in both towers, held near frozen CLIP, and averaged over the epochs."""

    namespace = "PROMPTSRC"
    settings = {
        **{"N_CTX_VISION": 4, "N_CTX_TEXT": 4, "CTX_INIT": "a photo of a"},
        **{"PROMPT_DEPTH_VISION": 9, "PROMPT_DEPTH_TEXT": 9},
        **{"TEXT_LOSS_WEIGHT": 25, "IMAGE_LOSS_WEIGHT": 10, "GPA_MEAN": 15, "GPA_STD": 1},
    }
    needs_frozen_images = True
    averages_unit_anchors = False
    length_key = "N_CTX_TEXT"
    has_ensemble = True
    checkpoint_folder = "VLPromptLearner"
    average: Tensor

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        opt = self.opt
        self.require_range("PROMPT_DEPTH_TEXT", 1, clip.text.depth)
        self.require_range("PROMPT_DEPTH_VISION", 0, clip.vit.depth)
        self.require_range("N_CTX_VISION", 1 if opt.PROMPT_DEPTH_VISION else 0)
        require(opt.GPA_STD > 0, f"{self.key('GPA_STD')} must be above 0.")
        # By block. The text tower's block 0 has `ctx`.
        self.text = nn.ParameterDict({str(i): random_vectors(*self.ctx.shape) for i in range(1, opt.PROMPT_DEPTH_TEXT)})
        self.image = nn.ParameterList(
            random_vectors(opt.N_CTX_VISION, clip.vit.width) for _ in range(opt.PROMPT_DEPTH_VISION)
        )
        self.register_buffer("average", torch.zeros(sum(parameter.numel() for parameter in self.parameters())))

    def anchor_templates(self, classes: ClassList) -> list[str]:
        """The first 60 of OpenAI's 80 ImageNet templates."""
        from open_clip import OPENAI_IMAGENET_TEMPLATES

        return classes.templates if classes.custom_template else [fill("{}") for fill in OPENAI_IMAGENET_TEMPLATES[:60]]

    def text_prompts(self, classes: Classes) -> Prompts:
        return Prompts(self.ctx, {int(block): vectors for block, vectors in self.text.items()})

    def image_prompts(self) -> Prompts:
        layers = dict(enumerate(self.image))
        return Prompts(layers.pop(0, None), layers)

    def losses(self, batch: Batch, text: Tensor, logits: Tensor) -> Losses:
        frozen, anchors = batch.images.frozen, batch.classes.anchors
        assert frozen is not None
        teacher = self.logits(frozen, anchors).log_softmax(1)
        divergence = F.kl_div(logits.log_softmax(1), teacher, reduction="sum", log_target=True)
        return super().losses(batch, text, logits) | {
            "text": self.opt.TEXT_LOSS_WEIGHT * F.l1_loss(text, anchors),
            "image": self.opt.IMAGE_LOSS_WEIGHT * F.l1_loss(batch.images.features, frozen),
            "kl": divergence / logits.numel(),
        }

    @torch.no_grad()
    def end_epoch(self, epoch: int) -> dict[str, float]:
        """Add this epoch's prompts to the Gaussian-weighted average, which the last epoch ends with."""
        epochs, parameters = self.cfg.OPTIM.MAX_EPOCH, list(self.parameters())
        weights = (-0.5 * ((torch.arange(1, epochs + 1) - self.opt.GPA_MEAN) / self.opt.GPA_STD) ** 2).softmax(0)
        total = weights[epoch].item() * nn.utils.parameters_to_vector(parameters)
        self.average = total + self.average if epoch else total
        if epoch + 1 == epochs:
            for parameter, values in zip(parameters, self.average.split([p.numel() for p in parameters])):
                parameter.copy_(values.view_as(parameter))
        return {}

    def from_official(self, state: State, classes: ClassList) -> State:
        own = renamed(state, {"prompt_learner.ctx": "ctx", "image_encoder.VPT": "image.0"})
        for name, tensor in state.items():
            if match := re.fullmatch(r"(text|image)_encoder\.transformer\.resblocks\.(\d+)\.VPT_shallow", name):
                own[f"{match[1]}.{match[2]}"] = tensor
        return own | {"average": torch.zeros_like(self.average)}
