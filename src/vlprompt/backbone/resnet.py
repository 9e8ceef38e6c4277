"""CLIP's ResNet image tower, which takes no prompts."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from vlprompt.backbone.layers import Linear, Placement
from vlprompt.backbone.transformer import attention
from vlprompt.backbone.weights import Weights


class ResNet:
    def __init__(self, weights: Weights, place: Placement) -> None:
        self._tensors, self._place = weights.under("visual."), place
        self._folded: dict[tuple[str, torch.dtype], tuple[Tensor, Tensor]] = {}
        suffix = ".conv3.weight"
        blocks = [name.removesuffix(suffix) for name in self._tensors if name.endswith(suffix)]
        self._blocks = sorted(blocks, key=lambda name: (name[:6], int(name[7:])))  # layer3.10 after layer3.9
        pool = weights.under("visual.attnpool.")
        self._positions = place(pool["positional_embedding"])
        self._heads = self._positions.shape[1] // weights.image_head_width
        self._q, self._k, self._v, self._out = (
            Linear(pool[f"{name}_proj.weight"], pool[f"{name}_proj.bias"]) for name in "qkvc"
        )
        self.resolution = 32 * math.isqrt(len(self._positions) - 1)
        self.tokens = (self.resolution // 16) ** 2  # about the memory of a ViT with so many

    def _convolve(self, x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        """A convolution with its batch norm folded in."""
        if (conv, x.dtype) not in self._folded:
            gain, shift, mean, variance = (
                self._place(self._tensors[f"{norm}.{name}"])
                for name in ("weight", "bias", "running_mean", "running_var")
            )
            gain = gain * (variance + 1e-5).rsqrt()
            weight = self._place(self._tensors[f"{conv}.weight"]) * gain[:, None, None, None]
            weight = weight.to(x.dtype, memory_format=torch.channels_last)
            self._folded[conv, x.dtype] = weight, (shift - mean * gain).to(x.dtype)
        weight, bias = self._folded[conv, x.dtype]
        return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def _bottleneck(self, x: Tensor, name: str) -> Tensor:
        y = self._convolve(x, f"{name}.conv1", f"{name}.bn1").relu_()
        y = self._convolve(y, f"{name}.conv2", f"{name}.bn2").relu_()
        if name.endswith(".0") and name != "layer1.0":
            x, y = F.avg_pool2d(x, 2), F.avg_pool2d(y, 2)
        if f"{name}.downsample.0.weight" in self._tensors:
            x = self._convolve(x, f"{name}.downsample.0", f"{name}.downsample.1")
        return self._convolve(y, f"{name}.conv3", f"{name}.bn3").add_(x).relu_()

    def __call__(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        """Frozen features [images, dim], not normalised."""
        x = pixels.to(dtype, memory_format=torch.channels_last)
        for index, stride in ((1, 2), (2, 1), (3, 1)):
            x = self._convolve(x, f"conv{index}", f"bn{index}", stride).relu_()
        x = F.avg_pool2d(x, 2)
        for name in self._blocks:
            x = self._bottleneck(x, name)
        x = self._place(x.flatten(2).transpose(1, 2))
        x = (torch.cat([x.mean(1, keepdim=True), x], 1) + self._positions).to(dtype)
        pooled = attention(self._q(x[:, :1]), torch.cat([self._k(x), self._v(x)], -1), self._heads)
        return self._out(self._place(pooled[:, 0]))
