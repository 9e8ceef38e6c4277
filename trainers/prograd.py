"""ProGrad: Zhu et al., "Prompt-aligned Gradient for Prompt Tuning", ICCV 2023.

Official code: github.com/BeierZhu/Prompt-align.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.config.validate import require_choice
from vlprompt.engine.classes import ClassList
from vlprompt.engine.method import Batch, Losses
from vlprompt.engine.registry import register
from vlprompt.errors import require

from .coop import CoOp


@register
class ProGrad(CoOp):
    """CoOp, less the part of each gradient that opposes zero-shot CLIP's predictions."""

    other_settings = {"LOSS.T": 1.0, "LOSS.LAMBDA": 1.0, "LOSS.NAME": ""}
    templates = {
        "OxfordPets": "a type of pet, a photo of a {}.",
        "OxfordFlowers": "a type of flower, a photo of a {}.",
        "FGVCAircraft": "a type of aircraft, a photo of a {}.",
        "Food101": "a type of food, a photo of {}.",
        "DescribableTextures": "a texture of {}.",
    }

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        opt = cfg.TRAINER[cls.namespace]  # its initial words are padded to N_CTX
        return {cls.key("CSC"): f"{cls.key('CTX_INIT')} is set"} if opt.CSC and opt.CTX_INIT else {}

    def _words(self, classes: ClassList) -> tuple[tokens.Row, tokens.Row]:
        """The initial tokens that are learned, and the rest. The official code learns as many as there are words."""
        words = self.opt.CTX_INIT
        if words in (True, "template"):
            words = self.anchor_templates(classes)[0].partition("{}")[0]
        ids, count = tokens.encode(tokens.spoken(words)), len(tokens.spoken(words).split())
        return ids[:count], ids[count:]

    def initial_context(self, classes: ClassList) -> Tensor:
        require_choice("LOSS.NAME", self.cfg.LOSS.NAME, ("prograd", ""))
        require(self.cfg.LOSS.T > 0, "LOSS.T must be above 0.")
        if not self.opt.CTX_INIT:
            return super().initial_context(classes)
        learned = self._words(classes)[0]
        self.require_range("N_CTX", len(learned))
        return F.pad(self.clip.text.embed(learned), (0, 0, self.opt.N_CTX - len(learned), 0))

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return tokens.context_row(self.ctx.shape[-2], name, self.position, self._words(classes)[1])

    def losses(self, batch: Batch, text: Tensor, logits: Tensor) -> Losses:
        temperature = self.cfg.LOSS.T
        teacher = (self.logits(batch.images.features, batch.classes.anchors) / temperature).softmax(1)
        distilled = temperature**2 * F.cross_entropy(logits / temperature, teacher)
        return super().losses(batch, text, logits) | {"kl": distilled}

    def backward(self, losses: Losses) -> None:
        (general,) = torch.autograd.grad(losses["kl"], self.ctx, retain_graph=True)
        (specific,) = torch.autograd.grad(losses["ce"], self.ctx)
        direction = general / general.norm().clamp(min=1e-30)
        self.ctx.grad = specific - self.cfg.LOSS.LAMBDA * (specific * direction).sum().clamp(max=0) * direction
