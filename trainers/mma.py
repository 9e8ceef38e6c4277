"""MMA: Yang et al., "MMA: Multi-Modal Adapter for Vision-Language Models", CVPR 2024.

Official code: github.com/ZjjConan/VLM-MultiModalAdapter.
"""

from __future__ import annotations

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Adapter, Prompts
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Method, State
from vlprompt.engine.registry import register
from vlprompt.errors import require


def adapt(scale: float, x: Tensor, *weights: Tensor) -> Tensor:
    """Down, through the layer that both towers share, and up."""
    down, shared, up = zip(weights[::2], weights[1::2])
    return scale * F.linear(F.linear(F.linear(x, *down).relu(), *shared).relu(), *up)


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    nn.init.zeros_(layer.bias)
    return layer


@register
class MultiModalAdapter(Method):
    """A narrow adapter beside each upper block of both towers. Blocks count from 1."""

    namespace = "MMADAPTER"
    settings = {"TEXT_CTX_INIT": "", "ADAPTER_START": 4, "ADAPTER_END": 12, "ADAPTER_DIM": 32, "ADAPTER_SCALE": 0.1}
    ignores_template = True
    checkpoint_folder = "adapter_learner"

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        opt, dim = self.opt, self.opt.ADAPTER_DIM
        self.require_range("ADAPTER_END", 1, min(clip.text.depth, clip.vit.depth))
        self.require_range("ADAPTER_START", 1, opt.ADAPTER_END)
        self.require_range("ADAPTER_DIM", 1)
        require(opt.ADAPTER_SCALE > 0, f"{self.key('ADAPTER_SCALE')} must be above 0.")
        blocks = [str(block) for block in range(opt.ADAPTER_START, opt.ADAPTER_END + 1)]
        self.text_adapter, self.visual_adapter = (
            nn.ModuleDict({b: nn.ModuleDict({"down": _linear(width, dim), "up": _linear(dim, width)}) for b in blocks})
            for width in (clip.text.width, clip.vit.width)
        )
        self.shared_adapter = nn.ModuleDict({block: _linear(dim, dim) for block in blocks})

    def _prompts(self, tower: nn.ModuleDict) -> Prompts:
        scale, adapters = self.opt.ADAPTER_SCALE, {}
        for block, own in tower.items():
            layers = own.get_submodule("down"), self.shared_adapter[block], own.get_submodule("up")
            # The same values, with gradients from which the adapter's small scale is taken out again.
            weights = (w.detach() + (w - w.detach()) / scale for layer in layers for w in layer.parameters())
            adapters[int(block) - 1] = Adapter(partial(adapt, scale), tuple(weights))
        return Prompts(adapters=adapters)

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return tokens.fill(f"{self.opt.TEXT_CTX_INIT} {{}}.", name)

    def text_prompts(self, classes: Classes) -> Prompts:
        return self._prompts(self.text_adapter)

    def image_prompts(self) -> Prompts:
        return self._prompts(self.visual_adapter)

    def from_official(self, state: State, classes: ClassList) -> State:
        return {name.replace(".0.", "."): tensor for name, tensor in state.items() if not name.startswith("token")}
