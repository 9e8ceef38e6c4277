"""Frozen layers. They are not modules: nothing in them is trained, saved or moved after loading."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# torch sends float32 products to MKL, which on AMD processors runs at under half the speed of the
# oneDNN kernels that torch also ships. Those can take weights laid out once, which suits frozen layers.
ONEDNN_DTYPES: list[torch.dtype] = []
if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
    ONEDNN_DTYPES = [torch.float32, *([torch.bfloat16] if torch.ops.mkldnn._is_mkldnn_bf16_supported() else [])]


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
        self._operands: dict[tuple[torch.dtype, bool, bool], tuple[Tensor, Tensor | None]] = {}

    def __call__(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype in ONEDNN_DTYPES:
            product: Tensor = _OneDnnProduct.apply(x, self, False, True)
            return product
        return F.linear(x, *self.operands(x, packed=False))

    def operands(self, x: Tensor, packed: bool, transposed: bool = False) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias, in the dtype of `x`. A `packed` weight is laid out for oneDNN."""
        key = (x.dtype, packed, transposed)
        if key not in self._operands:
            weight = self._weight.to(torch.promote_types(x.dtype, torch.float32))
            weight = (weight if self._gain == 1 else weight * self._gain).to(x)
            if packed:
                weight = torch.ops.mkldnn._reorder_linear_weight((weight.T if transposed else weight).contiguous(), 256)
            self._operands[key] = weight, None if self._bias is None else self._bias.to(x)
        return self._operands[key]


class _OneDnnProduct(torch.autograd.Function):
    """Its gradient is the same operation with the transposed weight, so it has derivatives of any order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Linear, transposed: bool, biased: bool) -> Any:
        ctx.layer, ctx.transposed = layer, transposed
        weight, bias = layer.operands(x, packed=True, transposed=transposed)
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias if biased else None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _OneDnnProduct.apply(gradient, ctx.layer, not ctx.transposed, False), None, None, None
