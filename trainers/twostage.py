"""2SFS: Farina et al., "Rethinking Few-Shot Adaptation of Vision-Language Models in Two Stages", CVPR 2025.

Official code: github.com/FarinaMatteo/rethinking_fewshot_vlms.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt import Prompts, Tuned, register
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import unit

from .cliplora import Plain


@register
class TwoStage(Plain):
    """First the blocks' LayerNorms, and then a classifier that starts from the tuned text features."""

    settings = {"STEPS_PER_SHOT": 300, "FIRST_SHARE": 0.6}
    ignores_anchors = True

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("FIRST_SHARE", 0, 1)
        self.norms = Tuned(clip, r"\.resblocks\.\d+\.ln_")
        self.classifier = nn.Parameter(torch.empty(0, clip.dim), requires_grad=False)

    def text_prompts(self, classes: Classes) -> Prompts:
        return Prompts(weights=self.norms.text)

    def image_prompts(self) -> Prompts:
        return Prompts(weights=self.norms.image)

    def text_features(self, classes: Classes) -> Tensor:
        """The classifier's for the classes that it has, and the text tower's for any others."""
        if not len(self.classifier):
            return super().text_features(classes)
        known = classes.kept("known", lambda: classes.indices(classes.known))
        own = unit(self.classifier)[known]
        return own.where(known[:, None] >= 0, super().text_features(classes)) if -1 in classes.known else own

    def stage_ends(self) -> list[float]:
        return [self.opt.FIRST_SHARE, 1.0]

    def start_epoch(self, epoch: int) -> None:
        if epoch <= (first := self.stages()[0].MAX_EPOCH):
            with torch.no_grad():
                self.classifier.data = (
                    super().text_features(self.shots.classes) if epoch == first else self.classifier[:0]
                )
        self.resume(epoch)

    def resume(self, epoch: int) -> None:
        second = len(self.classifier) > 0
        self.norms.requires_grad_(not second)
        self.classifier.requires_grad_(second)
