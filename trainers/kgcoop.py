"""KgCoOp: Yao et al., "Visual-Language Prompt Tuning with Knowledge-guided Context Optimization", CVPR 2023.

Official code: github.com/htyao89/KgCoOp. Like it, this computes 1 - cos where the paper prints a squared distance.
"""

from __future__ import annotations

from torch import Tensor

from vlprompt.engine.classes import ClassList
from vlprompt.engine.method import Batch, Losses, State
from vlprompt.engine.registry import register
from vlprompt.errors import require

from .common import drift
from .coop import CoOp


@register
class KgCoOp(CoOp):
    """CoOp, with its text features held near those of the hand-written template."""

    settings = {**CoOp.settings, "W": 1.0}
    unread_settings = {
        "TRAINER.COOP.ALPHA": 1.0,
        **{"LOSS.GM": False, "LOSS.NAME": "", "LOSS.ALPHA": 0.0, "LOSS.T": 1.0, "LOSS.LAMBDA": 1.0},
    }
    templates = {"DescribableTextures": "a photo of a {}, a type of texture."}
    positions = ("end",)
    words_if_true = "a photo of a"

    def losses(self, batch: Batch, text: Tensor, logits: Tensor) -> Losses:
        return super().losses(batch, text, logits) | {"kg": self.opt.W * drift(text, batch.classes.anchors)}

    def from_official(self, state: State, classes: ClassList) -> State:
        # The official module also saves layers that it never uses, which tell its files from CoOp's.
        require(
            "bias_vectors" in state,
            "This checkpoint was not written by KgCoOp. Use the trainer that wrote it.",
        )
        return {"ctx": super().from_official(state, classes)["ctx"]}
