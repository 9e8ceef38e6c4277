"""Trading time for memory: run a function without a graph, and run it again for each derivative.

torch's own checkpointing keeps the whole graph once `create_graph` is on. Here the gradient is itself a replayed
function, so second derivatives too hold the activations of one call at a time. A Hessian-vector product through
a loss over all classes then needs no special code, and includes the softmax's coupling of the classes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def replayed(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """`function(*inputs)`. It must be deterministic, and take all that needs a gradient as an input."""
    output: Tensor = _Replay.apply(lambda *tensors: (function(*tensors),), *inputs)[0]
    return output


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., tuple[Tensor, ...]], *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return function(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        inputs, function = ctx.saved_tensors, ctx.function
        count = len(inputs)

        def pull_back(*tensors: Tensor) -> tuple[Tensor, ...]:
            differentiated = torch.is_grad_enabled()  # by a replay of this very function
            leaves = [t if differentiated else t.detach().requires_grad_() for t in tensors[:count]]
            with torch.enable_grad():
                return torch.autograd.grad(
                    function(*leaves),
                    leaves,
                    tensors[count:],
                    create_graph=differentiated,
                    materialize_grads=True,
                )

        return None, *_Replay.apply(pull_back, *inputs, *gradients)
