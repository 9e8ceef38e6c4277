"""A frozen CLIP on one device."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache

import torch

from vlprompt.backbone.guard import Guard
from vlprompt.backbone.layers import Placement
from vlprompt.backbone.resnet import ResNet
from vlprompt.backbone.text import TextTower
from vlprompt.backbone.vit import VisionTransformer
from vlprompt.backbone.weights import Weights, load_weights
from vlprompt.errors import Refusal
from vlprompt.files import user_path


class Clip:
    def __init__(self, name: str, weights: Weights, place: Placement) -> None:
        self.name, self.weights, self.place = name, weights, place
        self.text = TextTower(weights, place)
        self.image = (VisionTransformer if "visual.proj" in weights.tensors else ResNet)(weights, place)
        self.dim = weights.tensors["text_projection"].shape[1]
        self.logit_scale = weights.tensors["logit_scale"].float().exp().item()
        self.guard = Guard(self)

    def require_intact(self, own: Iterable[torch.Tensor] = ()) -> None:
        """`own` are a method's tensors."""
        if self.guard.shares_memory_with(own) or not self.guard.intact():
            raise Refusal(
                "A method has changed CLIP's own tensors, or holds one as its parameter. Other runs and the feature "
                "cache share them, so they must stay as they are. Give the method a copy: tensor.clone()."
            )

    @property
    def vit(self) -> VisionTransformer:
        """The image tower, for a method that prompts it."""
        if not isinstance(self.image, VisionTransformer):
            raise Refusal(
                f"This method changes the image tower's blocks, and the backbone {self.name} is a ResNet. "
                "Set MODEL.BACKBONE.NAME to a ViT, such as ViT-B/16."
            )
        return self.image


def load_clip(name: str, device: torch.device) -> Clip:
    """The backbone of that name. Runs that follow each other in one process share it."""
    path = user_path(name)
    key = name, device, path.stat().st_ctime_ns if path.is_file() else None
    if not _load(*key).guard.intact():
        _load.cache_clear()
    return _load(*key)


@lru_cache(maxsize=1)
def _load(name: str, device: torch.device, file_version: int | None) -> Clip:
    return Clip(name, load_weights(name), Placement(device))
