"""CLIP's ResNet image tower. It takes no prompts, and counts as two blocks: the convolutions and the pooling."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vlprompt.backbone.layers import Frozen, Placement, dense
from vlprompt.backbone.layouts import attention
from vlprompt.backbone.prompts import Changes, Prompts
from vlprompt.backbone.transformer import INPUT
from vlprompt.backbone.vit import ImageTower, Outputs
from vlprompt.backbone.weights import Weights
from vlprompt.errors import Inapplicable

POOL = "visual.attnpool."
NO_PROMPTS = "This method changes the image tower's blocks, and the backbone is a ResNet. Use a ViT, such as ViT-B/16."


class ResNet(ImageTower):
    depth = 2

    def __init__(self, weights: Weights, place: Placement) -> None:
        super().__init__()
        tensors, self._place, self._head_width = weights.of_image_tower(), place, weights.image.head_width
        self._tensors = {name: (1 if name.startswith(POOL) else INPUT, t.shape) for name, t in tensors.items()}
        self._trunk = {name: Frozen(tensors, name, place) for name in tensors if not name.startswith(POOL)}
        self._folded: dict[tuple[str, torch.dtype], tuple[Tensor, Tensor]] = {}
        blocks = [name.split(".")[1:3] for name in tensors if name.endswith(".conv3.weight") and "layer" in name]
        self._blocks = [f"{layer}.{index}" for layer, index in sorted((layer, int(index)) for layer, index in blocks)]
        self._positions = Frozen(tensors, f"{POOL}positional_embedding", place)
        self._q, self._k, self._v, self._out = (dense(tensors, f"{POOL}{name}_proj") for name in "qkvc")
        self.width = len(tensors[f"{POOL}c_proj.bias"])
        self.stream_width = self._positions.tensor.shape[1]
        self.resolution = 32 * math.isqrt(len(self._positions.tensor) - 1)
        self.tokens = (self.resolution // 16) ** 2  # about the memory of a ViT with so many

    def frozen_depth(self, prompts: Prompts) -> int:
        if prompts.context is not None or prompts.blocks:
            raise Inapplicable(NO_PROMPTS)
        return super().frozen_depth(prompts)

    def _convolve(self, x: Tensor, conv: str, norm: str, changes: Changes, stride: int = 1) -> Tensor:
        """A convolution with its batch norm folded in."""
        names = [f"visual.{conv}.weight"]
        names += [f"visual.{norm}.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
        folded = {} if any(name in changes for name in names) else self._folded
        if (conv, x.dtype) not in folded:
            weight, gain, shift, mean, variance = (self._trunk[name](changes) for name in names)
            gain = gain * (variance + 1e-5).rsqrt()
            weight = (weight * gain[:, None, None, None]).to(x.dtype, memory_format=torch.channels_last)
            folded[conv, x.dtype] = weight, (shift - mean * gain).to(x.dtype)
        weight, bias = folded[conv, x.dtype]
        return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def _bottleneck(self, x: Tensor, name: str, changes: Changes) -> Tensor:
        y = self._convolve(x, f"{name}.conv1", f"{name}.bn1", changes).relu_()
        y = self._convolve(y, f"{name}.conv2", f"{name}.bn2", changes).relu_()
        if name.endswith(".0") and name != "layer1.0":
            x, y = F.avg_pool2d(x, 2), F.avg_pool2d(y, 2)
        if f"visual.{name}.downsample.0.weight" in self._trunk:
            x = self._convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", changes)
        return self._convolve(y, f"{name}.conv3", f"{name}.bn3", changes).add_(x).relu_()

    def _convolved(self, pixels: Tensor, changes: Changes, dtype: torch.dtype) -> Tensor:
        x = pixels.to(dtype, memory_format=torch.channels_last)
        for index, stride in ((1, 2), (2, 1), (3, 1)):
            x = self._convolve(x, f"conv{index}", f"bn{index}", changes, stride).relu_()
        x = F.avg_pool2d(x, 2)
        for name in self._blocks:
            x = self._bottleneck(x, name, changes)
        return self._place(x.flatten(2).transpose(1, 2))

    def lower(self, pixels: Tensor, depth: int, dtype: torch.dtype) -> Tensor:
        return pixels if depth == INPUT else self._convolved(pixels, {}, dtype)

    def upper(self, x: Tensor, depth: int, prompts: Prompts, dtype: torch.dtype) -> Outputs:
        """Its patches are the pooling's outputs with each place of the last map as the query."""
        changes = prompts.weights
        x = self._convolved(x, changes, dtype) if depth == INPUT else x
        x = (torch.cat([x.mean(1, keepdim=True), x], 1) + self._positions(changes)).to(dtype)
        q = self._q(x if prompts.patches else x[:, :1], changes)
        kv = torch.cat([self._k(x, changes), self._v(x, changes)], -1)
        pooled = attention(*(each.unflatten(2, (-1, self._head_width)) for each in (q, kv))).flatten(2)
        x = self._out(self._place(pooled), changes)
        return {"raw": x[:, 0]} | ({"patch_outputs": x[:, 1:]} if prompts.patches else {})
