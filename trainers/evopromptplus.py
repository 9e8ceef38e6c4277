"""EvoPromptPlus: our own method, built on EvoPrompt. It is in no paper; docs/methods.md describes it."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from yacs.config import CfgNode

from vlprompt import register
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images

from .discriminant import discriminant
from .evoprompt import EvoPrompt

SCORING = {"FROZEN_TEXT": 0.5, "CENTRE": 0.5, "HEAD_WEIGHT": 0.3}


@register
class EvoPromptPlus(EvoPrompt):
    """EvoPrompt's prompts, scored nearer to frozen CLIP, without each text's bias, and with a head for its classes."""

    namespace = "EVOPROMPTPLUS"
    settings = EvoPrompt.settings | {"KCL_WEIGHT": 5.0, "KCL_CLASSES": 50} | SCORING
    test_settings = tuple(SCORING)
    mean: Tensor  # of the shots' features
    head_weight: Tensor
    head_bias: Tensor

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("KCL_CLASSES", 1)
        self.require_range("FROZEN_TEXT", 0, 1)
        self.require_range("CENTRE", 0, 1)
        self.kcl_weight *= min(1, len(classes) / self.opt.KCL_CLASSES)
        self._dataset = classes.dataset
        self.register_buffer("mean", torch.zeros(clip.dim))
        self.register_buffer("head_weight", torch.zeros(len(classes), clip.dim))
        self.register_buffer("head_bias", torch.zeros(len(classes)))

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        """The head shares out among the trained classes the probability that the texts give to all of them.

        So it never tips an image from a new class to a trained one, however sure it is.
        """
        text = self.text_features(classes).lerp(classes.anchors, self.opt.FROZEN_TEXT)
        # Some texts are near to every image of a dataset. The shots tell which, but not for another dataset.
        centre = self.opt.CENTRE * (classes.listed.dataset == self._dataset) * self.mean
        places = [place for place, label in enumerate(classes.known) if label >= 0]
        trained, labels = classes.indices(places), classes.indices([classes.known[place] for place in places])
        weight, bias = (self.opt.HEAD_WEIGHT * each[labels] for each in (self.head_weight, self.head_bias))

        def score(images: Images) -> Tensor:
            logits = self.logits(images.features - centre, text)
            if not places:
                return logits
            own = logits.index_select(1, trained)
            shared = (own + F.linear(images.features, weight, bias)).log_softmax(1) + own.logsumexp(1, keepdim=True)
            return logits.scatter(1, trained.expand_as(shared), shared)

        return score

    def end_epoch(self, epoch: int) -> dict[str, float]:
        if epoch + 1 == self.cfg.OPTIM.MAX_EPOCH:
            features, labels = self.shots.images().features, torch.tensor(self.shots.labels)
            evenly = 1 / (labels.bincount()[labels] * len(self.head_bias))
            self.mean = evenly.to(features) @ features
            self.head_weight, self.head_bias = discriminant(features, labels, len(self.head_bias))
        return super().end_epoch(epoch)
