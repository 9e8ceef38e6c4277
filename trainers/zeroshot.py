"""CLIP with hand-written prompts (Radford et al., 2021), as CoOp's repository runs it."""

from __future__ import annotations

from torch import Tensor

from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Method
from vlprompt.engine.registry import register

# OpenAI's selection of seven.
ENSEMBLE = [
    "itap of a {}.",
    "a bad photo of the {}.",
    "a origami {}.",
    "a photo of the large {}.",
    "a {} in a video game.",
    "art of the {}.",
    "a photo of the small {}.",
]


@register
class ZeroshotCLIP(Method):
    """The dataset's template."""

    namespace = "COOP"
    learns = False

    def text_features(self, classes: Classes) -> Tensor:
        return classes.anchors


@register
class ZeroshotCLIP2(ZeroshotCLIP):
    """Seven general templates and, except on ImageNet, the dataset's own."""

    def anchor_templates(self, classes: ClassList) -> list[str]:
        general_only = classes.dataset == "ImageNet" and not classes.custom_template
        return ENSEMBLE if general_only else [*ENSEMBLE, *classes.templates]
