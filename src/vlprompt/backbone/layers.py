"""Frozen layers. They are not modules: nothing in them is trained, saved or moved after loading."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# torch sends float32 products to MKL, which on AMD processors runs at under half the speed of the
# oneDNN kernels that torch also ships. Those can take weights laid out once, which suits frozen layers.
ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@dataclass(frozen=True)
class Placement:
    """Where a backbone runs, and the dtype of its residual stream."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    def __call__(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype, non_blocking=self.device.type == "cuda")


class LayerNorm:
    def __init__(self, tensors: Mapping[str, Tensor], name: str, place: Placement) -> None:
        self.weight, self.bias = place(tensors[f"{name}.weight"]), place(tensors[f"{name}.bias"])

    def __call__(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias)


class Linear:
    """`gain * (x @ weight.T) + bias` in the dtype of `x`. The weight is first read when it is first used."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, gain: float = 1.0) -> None:
        self._weight, self._bias, self._gain = weight, bias, gain
        self._cast: dict[torch.dtype, tuple[Tensor, Tensor | None]] = {}

    def __call__(self, x: Tensor) -> Tensor:
        if ONEDNN and x.is_cpu and x.dtype == torch.float32:
            product: Tensor = _OneDnnProduct.apply(x, self, False, self._float_bias)
            return product
        if x.dtype not in self._cast:
            weight = self._scaled(torch.promote_types(x.dtype, torch.float32)).to(x)
            self._cast[x.dtype] = weight, None if self._bias is None else self._bias.to(x)
        return F.linear(x, *self._cast[x.dtype])

    def _scaled(self, dtype: torch.dtype = torch.float32) -> Tensor:
        weight = self._weight.to(dtype)
        return weight if self._gain == 1 else weight * self._gain

    @cached_property
    def _float_bias(self) -> Tensor | None:
        return None if self._bias is None else self._bias.float()

    @cached_property
    def packed(self) -> Tensor:
        return _pack(self._scaled())

    @cached_property
    def packed_transpose(self) -> Tensor:
        return _pack(self._scaled().T)


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), 256)
    return packed


class _OneDnnProduct(torch.autograd.Function):
    """Its gradient is the same operation with the transposed weight, so it has derivatives of any order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Linear, transposed: bool, bias: Tensor | None) -> Any:
        ctx.layer, ctx.transposed = layer, transposed
        weight = layer.packed_transpose if transposed else layer.packed
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _OneDnnProduct.apply(gradient, ctx.layer, not ctx.transposed, None), None, None, None
