"""CLIP's layers. Their tensors stay as they were loaded: a method's own come with each call, as `Changes`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from vlprompt.backbone.prompts import EVERY, Changes, LowRank

# torch sends float32 products to MKL, which on AMD processors runs at under half the speed of the
# oneDNN kernels that torch also ships. Those can take weights laid out once, which suits frozen layers.
ONEDNN_DTYPES: list[torch.dtype] = []
if torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
    ONEDNN_DTYPES = [torch.float32, *([torch.bfloat16] if torch.ops.mkldnn._is_mkldnn_bf16_supported() else [])]

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Placement:
    """Where a backbone runs, and the dtype of its residual stream."""

    device: torch.device
    dtype: torch.dtype = torch.float32

    def __call__(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued on it."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class Frozen:
    """A tensor that is used as it is, such as a positional embedding."""

    def __init__(self, tensors: Tensors, name: str, place: Placement) -> None:
        self.name, self.tensor = name, place(tensors[name])

    def __call__(self, changes: Changes) -> Tensor:
        own = changes.get(self.name, self.tensor)
        return self.tensor + (own.up @ own.down).view_as(self.tensor) if isinstance(own, LowRank) else own


class Linear:
    """A product with some `rows` of the tensors of these names, in the dtype of the input.

    `gains` multiply the weight and the bias. A `transposed` weight is stored as [inputs, outputs]. `alias` is a further
    name for these rows of the weight. The weight is first read when it is first used.
    """

    def __init__(
        self,
        tensors: Tensors,
        weight: str,
        bias: str = "",
        *,
        rows: slice = EVERY,
        gains: tuple[float, float] = (1, 1),
        transposed: bool = False,
        alias: str = "",
    ) -> None:
        self._weight, self._bias = tensors[weight], tensors.get(bias)
        self._names, self._rows, self._gains, self._transposed = (weight, alias, bias), rows, gains, transposed
        self._operands: dict[tuple[torch.dtype, str], Tensor] = {}

    def __call__(self, x: Tensor, changes: Changes) -> Tensor:
        if x.dim() != 2:
            return torch.unflatten(self(x.flatten(0, -2), changes), 0, x.shape[:-1])
        if changes and any(name in changes for name in self._names):
            return self._changed(x, changes)
        return self._frozen(x, biased=True)

    def _frozen(self, x: Tensor, biased: bool) -> Tensor:
        if _uses_onednn(x):
            product: Tensor = _FrozenProduct.apply(x, self, False, biased)
            return product
        if biased and self._bias is not None:
            return torch.addmm(self.operand("bias", x), x, self.operand("plain", x))
        return x @ self.operand("plain", x)

    def _changed(self, x: Tensor, changes: Changes) -> Tensor:
        (weight, alias, bias), gain = self._names, self._gains[0]
        given = [(changes[name], rows) for name, rows in ((weight, self._rows), (alias, EVERY)) if name in changes]
        whole = [self._matrix(own, rows) for own, rows in given if not isinstance(own, LowRank)]
        y = _scaled(_product(x, whole[-1].to(x.dtype)), gain) if whole else self._frozen(x, biased=False)
        for own, rows in given:
            if isinstance(own, LowRank):
                first, second = (own.up, own.down) if self._transposed else (own.down.T, own.up[rows].T)
                narrow = (F.dropout(x, own.dropout) if own.dropout else x) @ first.to(x.dtype)
                y = torch.addmm(y, narrow, second.to(x.dtype), alpha=gain)
        if isinstance(own_bias := changes.get(bias), Tensor):
            return y + _scaled(own_bias[self._rows], self._gains[1]).to(x.dtype)
        return y if self._bias is None else y + self.operand("bias", x)

    def _matrix(self, weight: Tensor, rows: slice) -> Tensor:
        """[outputs, inputs]."""
        weight = weight.T if self._transposed else weight.flatten(1)
        return weight if rows == EVERY else weight[rows]

    def operand(self, kind: str, like: Tensor) -> Tensor:
        """The "bias", the "plain" weight [inputs, outputs], or that for oneDNN's "forward" or "backward" product."""
        if (like.dtype, kind) not in self._operands:
            is_bias = kind == "bias" and self._bias is not None
            stored = (
                self._bias[self._rows] if is_bias and self._bias is not None else self._matrix(self._weight, self._rows)
            )
            tensor = stored.to(like.device).to(torch.promote_types(like.dtype, torch.float32))
            tensor = _scaled(tensor, self._gains[is_bias]).to(like.dtype)
            tensor = tensor.T if kind in ("plain", "backward") else tensor
            if kind in ("forward", "backward"):
                tensor = torch.ops.mkldnn._reorder_linear_weight(tensor.contiguous(), 256)
            self._operands[like.dtype, kind] = tensor
        return self._operands[like.dtype, kind]

    def prepare(self, like: Tensor) -> None:
        """Cast the weights now, so that a traced graph holds them as constants."""
        for kind in ("plain",) if self._bias is None else ("plain", "bias"):
            self.operand(kind, like)

    @property
    def has_bias(self) -> bool:
        return self._bias is not None


def dense(tensors: Tensors, name: str, gains: tuple[float, float] = (1, 1)) -> Linear:
    """The layer whose tensors torch's Linear would call by this name."""
    return Linear(tensors, f"{name}.weight", f"{name}.bias", gains=gains)


def _scaled(tensor: Tensor, gain: float) -> Tensor:
    return tensor if gain == 1 else tensor * gain


def _uses_onednn(x: Tensor) -> bool:
    return x.is_cpu and x.dtype in ONEDNN_DTYPES and not torch.compiler.is_compiling()


def _product(x: Tensor, weight: Tensor) -> Tensor:
    product: Tensor = _Product.apply(x, weight) if _uses_onednn(x) else F.linear(x, weight)
    return product


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


class _FrozenProduct(torch.autograd.Function):
    """Its gradient is the same operation with the transposed weight, so it has derivatives of any order."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Linear, backward: bool, biased: bool) -> Any:
        ctx.layer, ctx.is_backward = layer, backward
        bias = layer.operand("bias", x) if biased and layer.has_bias else None
        return _onednn(x, layer.operand("backward" if backward else "forward", x), bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _FrozenProduct.apply(gradient, ctx.layer, not ctx.is_backward, False), None, None, None


class _Product(torch.autograd.Function):
    """`x @ weight.T` for a weight that may be learned."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Any:
        ctx.save_for_backward(x, weight)
        return _onednn(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), (for_x, for_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _Product.apply(gradient, weight.T) if for_x else None,
            _Product.apply(gradient.T, x.T) if for_weight else None,
        )
