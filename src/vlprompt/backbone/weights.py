"""A backbone's tensors, under the names that OpenAI gave them, with the facts that their shapes do not tell."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from vlprompt.backbone import tokens


class Blocks(NamedTuple):
    """Of one tower."""

    activation: str = "quick_gelu"
    head_width: int = 64
    eps: float = 1e-5


@dataclass(frozen=True)
class Weights:
    """`preprocessing` has the INPUT settings that come with it. With `squash`, test images are scaled, not cropped."""

    path: Path
    tensors: dict[str, Tensor]
    image: Blocks = field(default_factory=Blocks)
    text: Blocks = field(default_factory=Blocks)
    causal: bool = True
    vocabulary: tokens.Vocabulary = tokens.CLIP
    preprocessing: dict[str, Any] = field(default_factory=dict)
    squash: bool = False

    def of_image_tower(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.tensors.items() if name.startswith("visual.")}

    def of_text_tower(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.tensors.items() if not name.startswith(("visual.", "logit_"))}

    @cached_property
    def fingerprint(self) -> str:
        """Tells models apart, and is the same for one model's float16 and float32 files.

        It samples each matrix, so that a run which needs only the text tower reads little of the rest.
        """
        facts = self.image.activation == "quick_gelu", self.image.head_width, self.text.head_width
        sha = hashlib.sha256(str(facts).encode())
        for name, tensor in sorted(self.tensors.items()):
            if tensor.dim():
                flat = tensor.flatten()
                sha.update(name.encode() + flat[:: max(1, len(flat) // 61)].half().numpy().tobytes())
        return sha.hexdigest()[:16]
