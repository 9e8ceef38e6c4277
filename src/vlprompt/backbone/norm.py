"""LayerNorm, with a short second derivative. torch's own takes about five times the operations."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from vlprompt.backbone.layers import Frozen, Placement, Tensors
from vlprompt.backbone.prompts import Changes

_twice = ContextVar("twice", default=False)


@contextmanager
def differentiated_twice() -> Iterator[None]:
    """Norms that are run inside give up a little speed in their first derivative, for much in their second."""
    if torch.compiler.is_compiling():  # it fuses torch's own
        yield
        return
    token = _twice.set(True)
    try:
        yield
    finally:
        _twice.reset(token)


class LayerNorm:
    def __init__(self, tensors: Tensors, name: str, place: Placement, eps: float) -> None:
        self.weight, self.bias = Frozen(tensors, f"{name}.weight", place), Frozen(tensors, f"{name}.bias", place)
        self.eps = eps

    def __call__(self, x: Tensor, changes: Changes) -> Tensor:
        weight, bias = self.weight(changes), self.bias(changes)
        if torch.compiler.is_compiling() or not _twice.get() or weight.requires_grad or bias.requires_grad:
            return F.layer_norm(x, x.shape[-1:], weight, bias, self.eps)
        normed: Tensor = _Norm.apply(x, weight, bias, self.eps)
        return normed


def _pulled_back(gradient: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None) -> Any:
    wanted = [True, False, False]
    return torch.ops.aten.native_layer_norm_backward(gradient, x, x.shape[-1:], mean, rstd, weight, None, wanted)[0]


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        y, mean, rstd = torch.native_layer_norm(x, x.shape[-1:], weight, bias, eps)
        ctx.save_for_backward(x, mean, rstd, weight)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Gradient.apply(gradient, *ctx.saved_tensors), None, None, None


class _Gradient(torch.autograd.Function):
    """P(g), where g is the gradient times the weight and P the symmetric Jacobian of z = (x - mean) rstd.

    Its product with v has the derivative -rstd (z mean(v P(g)) + P(v) mean(g z) + P(g) mean(v z)) in x.
    """

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor) -> Any:
        of_g = _pulled_back(gradient, x, mean, rstd, weight)
        ctx.save_for_backward(gradient, x, mean, rstd, weight, of_g)
        return of_g

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, v: Tensor) -> Any:
        gradient, x, mean, rstd, weight, of_g = ctx.saved_tensors
        z, of_v, scale = (x - mean).mul_(rstd), _pulled_back(v, x, mean, rstd, None), rstd / -x.shape[-1]
        first, second, third = ((a * b).sum(-1, keepdim=True) for a, b in ((v, of_g), (gradient * weight, z), (v, z)))
        return of_v * weight, z.mul_(first).addcmul_(of_v, second).addcmul_(of_g, third).mul_(scale), None, None, None
