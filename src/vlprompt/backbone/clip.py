"""A frozen CLIP on one device."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import torch

from vlprompt.backbone import tokens
from vlprompt.backbone.guard import Guard, attributes
from vlprompt.backbone.layers import Linear, Placement
from vlprompt.backbone.resnet import NO_PROMPTS, ResNet
from vlprompt.backbone.sources import load_weights
from vlprompt.backbone.text import TextTower
from vlprompt.backbone.vit import ImageTower, VisionTransformer
from vlprompt.backbone.weights import Weights
from vlprompt.errors import Inapplicable, Refusal, require
from vlprompt.files import user_path


class Clip:
    def __init__(self, name: str, weights: Weights, place: Placement) -> None:
        self.name, self.weights, self.place = name, weights, place
        self.text = TextTower(weights, place)
        self.image: ImageTower = (VisionTransformer if "visual.ln_post.weight" in weights.tensors else ResNet)(
            weights, place
        )
        self.dim = weights.tensors["text_projection"].shape[1]
        self.logit_scale = weights.tensors["logit_scale"].float().exp().item()
        self.guard = Guard(self)

    def words(self, text: str) -> torch.Tensor:
        """The vectors [tokens, width] of some words, to start a context from. A word may be several tokens."""
        ids = self.text.vocabulary.encode(tokens.spoken(text))
        require(ids, f"The initial context {text!r} has no words.")
        return self.text.embed(ids)

    def copies(self, pattern: str) -> dict[str, torch.Tensor]:
        """Copies, on the CPU, of the tensors whose names hold this regular expression."""
        found = {name: t for name, t in self.weights.tensors.items() if re.search(pattern, name) and t.dim()}
        if not found:
            raise Inapplicable(f"The backbone {self.name} has no weights whose names match {pattern!r}.")
        return {name: tensor.to(self.place.dtype, copy=True) for name, tensor in sorted(found.items())}

    def prepare(self, dtype: torch.dtype) -> None:
        """Cast all weights for products in `dtype`, as tracing needs."""
        likes = [torch.empty(0, dtype=each, device=self.place.device) for each in {dtype, self.place.dtype}]
        for layer in [value for _, _, value in attributes([self.text, self.image]) if isinstance(value, Linear)]:
            for like in likes:
                layer.prepare(like)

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
            raise Inapplicable(NO_PROMPTS)
        return self.image


def load_clip(name: str, device: torch.device) -> Clip:
    """The backbone of that name. Runs that follow each other in one process share it."""
    path = user_path(name)
    key = name, device, _version(path)
    if not _load(*key).guard.intact():
        _load.cache_clear()
    return _load(*key)


def _version(path: Path) -> int | None:
    files = [file for file in (path.iterdir() if path.is_dir() else [path]) if file.is_file()]
    return max((file.stat().st_ctime_ns for file in files), default=None)


@lru_cache(maxsize=1)
def _load(name: str, device: torch.device, file_version: int | None) -> Clip:
    return Clip(name, load_weights(name), Placement(device))
