"""LASP: Bulat and Tzimiropoulos, "LASP: Text-to-Text Optimization for Language-Aware Soft Prompting", CVPR 2023.

Official code: github.com/1adrianb/lasp. It always trains on the new classes' names; here that is USE_NEW_NAMES.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt import Draw, Method, Outcome, Prompts, Tuned, register
from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.config.validate import require_template
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import unit
from vlprompt.engine.method import Batch, State
from vlprompt.engine.texts import Texts

from .common import random_vectors, renamed

NOISE, NORMS_RATE = 0.05, 0.1


@register
class LASP(Method):
    """A context whose texts must also be told apart by hand-written ones, and the image blocks' LayerNorms."""

    settings = {
        **{"N_CTX": 16, "CTX_INIT": "", "ENABLE": True, "LASP_PROMPTS": ["a photo of {}"], "LASP_LOSS_WEIGHT": 1.0},
        **{"ENABLE_CORRECTION": False, "TRAIN_W": True, "FINETUNE_VIT_LN": True, "USE_NEW_NAMES": False},
    }
    unread_settings = {"TRAINER.LASP.ENABLE_IMPLICIT_OP": "sum", "DATASET.INCLUDE_ALL_CLASSES": False}
    has_ensemble = True
    max_gradient_norm = 1.0

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        opt = cfg.TRAINER[cls.namespace]
        causes = {
            "ENABLE": (not opt.ENABLE, ["LASP_PROMPTS", "LASP_LOSS_WEIGHT", "USE_NEW_NAMES", "DATASET.TEMPLATE"]),
            "ENABLE_CORRECTION": (not opt.ENABLE_CORRECTION, ["TRAIN_W"]),
            "CTX_INIT": (opt.CTX_INIT and len(tokens.encode(tokens.spoken(str(opt.CTX_INIT)))) != opt.N_CTX, ["N_CTX"]),
        }
        return cls.overridden_by(cfg, causes) | {"DATASET.DESCRIPTIONS": "LASP's loss is one template at a time"}

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        opt = self.opt
        self.require_range("N_CTX", 1)
        require_template(opt.LASP_PROMPTS or "")
        self.ctx = nn.Parameter(
            clip.words(str(opt.CTX_INIT)) if opt.CTX_INIT else random_vectors(opt.N_CTX, clip.text.width)
        )
        self.context_length = len(self.ctx)
        self.w = nn.Parameter(torch.zeros(1, clip.dim), requires_grad=opt.ENABLE_CORRECTION and opt.TRAIN_W)
        self.norms = Tuned(clip, r"^visual\.transformer\..*\.ln_") if opt.FINETUNE_VIT_LN else None

    def anchor_templates(self, classes: ClassList) -> list[str]:
        return classes.templates if classes.custom_template else list(self.opt.LASP_PROMPTS)

    def image_prompts(self) -> Prompts:
        return Prompts(weights=self.norms.image if self.norms else {})

    def text_features(self, classes: Classes, texts: Texts | None = None) -> Tensor:
        return unit(classes.encode(Prompts(self.ctx), texts=texts, normalise=False) + self.w)

    def _texts(self, classes: Classes) -> tuple[Texts, Tensor]:
        """The rows of all names that it trains on, and their frozen features [templates, names, dim]."""
        names = [*classes.listed.names, *(self.shots.other_names if self.opt.USE_NEW_NAMES else [])]
        written = [
            classes.worded(("targets", t), partial(tokens.fill, t), names)
            for t in self.anchor_templates(classes.listed)
        ]
        targets = torch.stack([classes.encode(Prompts(), texts=texts) for texts in written])
        return classes.worded("all names", partial(self.row, classes=classes.listed), names), targets

    def forward(self, batch: Batch) -> Outcome:
        classes = batch.classes
        texts, targets = classes.kept("LASP", partial(self._texts, classes)) if self.opt.ENABLE else (None, None)
        text = self.text_features(classes, texts)
        logits = self.logits(batch.images.features, text[: len(classes)])
        losses = {"ce": F.cross_entropy(logits, batch.labels)}
        if targets is not None:
            targets = targets + NOISE * torch.randn_like(targets) if batch.plan else targets
            # Each hand-written text must pick its own class among the learned texts.
            labels = torch.arange(len(text), device=text.device).repeat(len(targets))
            losses["text"] = self.opt.LASP_LOSS_WEIGHT * F.cross_entropy(
                self.logits(targets.flatten(0, 1), text), labels
            )
        return Outcome(losses, logits, batch.labels)

    def rate_factor(self, name: str) -> float:
        return NORMS_RATE if name.startswith("norms.") else 1.0

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        """Half of the steps have noise on their targets."""
        return [draw._replace(plan=generator.random() < 0.5) for draw in super().draws(epoch, labels, generator)]

    def from_official(self, state: State, classes: ClassList) -> State:
        own = {"ctx": state["prompt_learner.ctx"], "w": state.get("prompt_learner.w", torch.zeros_like(self.w))}
        return own | (
            self.norms.taken_from(renamed(state, {"image_encoder.": "visual."}), "norms") if self.norms else {}
        )
