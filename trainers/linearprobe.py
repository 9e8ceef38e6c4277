"""The linear probe of Radford et al. (2021), as CoOp's repository runs it: github.com/KaiyangZhou/CoOp, lpclip/."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor
from yacs.config import CfgNode

from vlprompt import Refusal, register
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images
from vlprompt.errors import require

from .schedules import Fitted

COARSE = (6.0, 4.0, 2.0, 0.0, -2.0, -4.0, -6.0)  # powers of ten
BISECTIONS = 8


def logistic(features: Tensor, labels: Tensor, c: float, balanced: bool = False) -> tuple[Tensor, Tensor]:
    """The weight and the bias of scikit-learn's L2 logistic regression. Every label up to the highest must occur."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")  # as it is with one shot
        model = LogisticRegression(max_iter=1000, class_weight="balanced" if balanced else None)
        # C weighs the samples against the penalty. As an argument, its name differs between scikit-learn's releases.
        model.fit(features.cpu().double().numpy(), labels.cpu().numpy(), sample_weight=[c] * len(labels))
    weight, bias = (torch.from_numpy(array).to(features) for array in (model.coef_, model.intercept_))
    return (F.pad(weight, (0, 0, 1, 0)), F.pad(bias, (1, 0))) if len(weight) == 1 else (weight, bias)


@register
class LinearProbe(Fitted):
    """Logistic regression on CLIP's image features. With TEST.FINAL_MODEL best_val, C is searched."""

    settings = {"C": 1.0, "BALANCED": False}
    ignores_template = True
    weight: Tensor
    bias: Tensor

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        idle = dict.fromkeys(("INPUT.TRANSFORMS", "INPUT.RRCROP_SCALE", "INPUT.VIEWS"), "the probe sees centre crops")
        searched = {cls.key("C"): "TEST.FINAL_MODEL best_val searches it"} if cfg.TEST.FINAL_MODEL == "best_val" else {}
        return super().idle_settings(cfg) | idle | searched

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        require(self.opt.C > 0, f"{self.key('C')} must be above 0.")
        self.register_buffer("weight", torch.zeros(len(classes), clip.dim))
        self.register_buffer("bias", torch.zeros(len(classes)))

    def text_features(self, classes: Classes) -> Tensor:
        raise Refusal("A linear probe has no text features.")

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        return lambda images: F.linear(_raw(images), self.weight, self.bias)

    def end_epoch(self, epoch: int) -> dict[str, float]:
        features, labels, c = _raw(self.shots.images()), torch.tensor(self.shots.labels), self.opt.C
        fitted = cache(lambda c: logistic(features, labels, c, self.opt.BALANCED))
        if validation := self.shots.validation():
            held_out, truth = _raw(validation[0]), validation[1]

            def correct(power: float) -> int:
                return int((F.linear(held_out, *fitted(10**power)).argmax(1) == truth).sum())

            best = max(COARSE, key=correct)
            ends = best - 1, best + 1
            for _ in range(BISECTIONS):
                best = max(ends, key=correct)
                ends = min(best, sum(ends) / 2), max(best, sum(ends) / 2)
            c = 10**best
        self.weight, self.bias = fitted(c)
        return {"C": c}


def _raw(images: Images) -> Tensor:
    assert images.raw is not None
    return images.raw
