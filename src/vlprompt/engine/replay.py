"""Trading time for memory: run a function without a graph, and run it again for each derivative.

torch's own checkpointing keeps the whole graph once `create_graph` is on. Here the gradient is itself a replayed
function, so second derivatives too hold the activations of one call at a time. A Hessian-vector product through
a loss over all classes then needs no special code, and includes the softmax's coupling of the classes.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from vlprompt.backbone.prompts import Prompts
from vlprompt.backbone.vit import Outputs
from vlprompt.engine.devices import seeded


class Budget:
    """Keeps the graphs of a pass's pieces while they fit so many bytes, and replays the others."""

    def __init__(self, room: float, on_replay: Callable[[], None]) -> None:
        self._room, self._on_replay = room, on_replay

    def run(self, tower: Callable[[Prompts], Outputs], prompts: Prompts, size: int) -> Outputs:
        self._room -= size
        if self._room >= 0 or not torch.is_grad_enabled() or not any(t.requires_grad for t in prompts.tensors()):
            return tower(prompts)
        self._on_replay()
        return dict(_replayed(tower, prompts))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _replayed(tower: Callable[[Prompts], Outputs], prompts: Prompts) -> Outputs:
    names: list[str] = []
    seed = int(torch.randint(2**62, ())) if prompts.has_dropout else None

    def function(*tensors: Tensor) -> tuple[Tensor, ...]:
        with nullcontext() if seed is None else seeded(tensors[0].device, seed):
            outputs = tower(prompts.with_tensors(tensors))
        names[:] = outputs
        return tuple(outputs.values())

    values = _Replay.apply(function, *prompts.tensors())
    return dict(zip(names, values))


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
                pairs = [pair for pair in zip(function(*leaves), tensors[count:]) if pair[0].requires_grad]
                outputs, weights = zip(*pairs)
                return torch.autograd.grad(
                    outputs, leaves, weights, create_graph=differentiated, materialize_grads=True
                )

        return None, *_Replay.apply(pull_back, *inputs, *gradients)
