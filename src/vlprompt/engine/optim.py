"""Optimizers and learning rates, as Dassl defines them. The rate is a function of the epoch and has no state."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from yacs.config import CfgNode

from vlprompt.engine.batches import Losses
from vlprompt.engine.method import Method


def learning_rate(optim: CfgNode, epoch: int) -> float:
    """The rate of an epoch, counted from 0."""
    if epoch < optim.WARMUP_EPOCH:
        if optim.WARMUP_TYPE == "constant":
            return float(optim.WARMUP_CONS_LR)
        return float(optim.LR * epoch / optim.WARMUP_EPOCH if epoch else optim.WARMUP_MIN_LR)
    epoch -= max(0, optim.WARMUP_EPOCH)
    if optim.LR_SCHEDULER == "cosine":
        return float(optim.LR * (1 + math.cos(math.pi * epoch / optim.MAX_EPOCH)) / 2)
    if optim.LR_SCHEDULER == "multi_step":
        drops = sum(0 <= milestone <= epoch for milestone in optim.STEPSIZE)
    else:
        drops = epoch // optim.STEPSIZE[-1] if optim.STEPSIZE and optim.STEPSIZE[-1] > 0 else 0
    return float(optim.LR * optim.GAMMA**drops)


def build_optimizer(optim: CfgNode, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
    """A fused one skips an overflowed step by itself, so that loss scaling need not wait for the device."""
    common = {"params": groups, "lr": optim.LR, "weight_decay": optim.WEIGHT_DECAY}
    if optim.NAME == "rmsprop":
        return torch.optim.RMSprop(**common, momentum=optim.MOMENTUM, alpha=optim.RMSPROP_ALPHA)
    if optim.NAME == "sgd":
        return _Sgd(
            **common,
            momentum=optim.MOMENTUM,
            dampening=optim.SGD_DAMPNING,
            nesterov=optim.SGD_NESTEROV,
            fused=fused and not optim.SGD_DAMPNING,
        )
    return (torch.optim.AdamW if optim.NAME == "adamw" else torch.optim.Adam)(
        **common,
        betas=(optim.ADAM_BETA1, optim.ADAM_BETA2),
        eps=optim.get("ADAM_EPS", 1e-8),
        amsgrad=optim.NAME == "amsgrad",
        fused=fused,
    )


class _Sgd(torch.optim.SGD):
    """torch's fused SGD leaves its momentum uninitialised if the first step is skipped. Undamped, zeros are right."""

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"] if group["fused"] and group["momentum"] else []:
                if parameter.grad is not None and "momentum_buffer" not in self.state[parameter]:
                    self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return super().step(closure)


class Optimization:
    """Follows a method through its stages, and as it adds and freezes parameters."""

    optimizer: torch.optim.Optimizer | None = None

    def __init__(self, method: Method, device: torch.device, dtype: torch.dtype) -> None:
        self._method, self._stage, self._on_gpu = method, -1, device.type == "cuda"
        self.rate, self.trainable, self._factors = 0.0, list[Tensor](), list[float]()
        self._scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def start_epoch(self, epoch: int) -> None:
        stages, stage = self._method.stages(), 0
        while epoch >= stages[stage].MAX_EPOCH:
            epoch -= stages[stage].MAX_EPOCH
            stage += 1
        optim, by_factor = stages[stage], defaultdict(list)
        for name, parameter in self._method.named_parameters():
            if parameter.requires_grad:
                by_factor[self._method.rate_factor(name)].append(parameter)
        self.trainable = [parameter for group in by_factor.values() for parameter in group]
        if not self.trainable:
            self._stage, self.optimizer = -1, None
            return
        groups = [{"params": group} for group in by_factor.values()]
        if stage != self._stage or self.optimizer is None:
            fused = self._on_gpu or sum(map(torch.numel, self.trainable)) > 10**7  # a CPU then gains by it too
            self._stage, self.optimizer = stage, build_optimizer(optim, groups, fused)
        for frozen in [p for p in self.optimizer.state if not p.requires_grad]:
            del self.optimizer.state[frozen]
        self.optimizer.param_groups = [self.optimizer.param_groups[0] | group for group in groups]
        # Dassl gives every group the one rate of a constant warm-up, and of a linear one's first epoch.
        level = epoch < optim.WARMUP_EPOCH and (optim.WARMUP_TYPE == "constant" or not epoch)
        self._factors = [1.0 if level else factor for factor in by_factor]
        self.set_rate(learning_rate(optim, epoch))

    def set_rate(self, rate: float) -> None:
        assert self.optimizer
        self.rate = rate
        for group, factor in zip(self.optimizer.param_groups, self._factors):
            group["lr"] = rate * factor

    def backward(self, losses: Losses) -> None:
        self._method.backward(dict(zip(losses, self._scaler.scale([*losses.values()]))))

    def update(self) -> None:
        assert self.optimizer
        if self._method.max_gradient_norm:
            self._scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.trainable, self._method.max_gradient_norm)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()

    def step(self, losses: Losses) -> None:
        self.backward(losses)
        self.update()

    def gradient(self, loss: Tensor, parameter: Tensor) -> Tensor:
        """Under the loss scaling, and zero if that overflows."""
        scale = self._scaler.scale(torch.ones_like(loss))
        gradient = torch.autograd.grad(loss, parameter, scale)[0] / scale
        return gradient.where(gradient.isfinite().all(), 0)

    def state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict() if self.optimizer else {}, "scaler": self._scaler.state_dict()}

    def restore(self, state: dict[str, Any], epoch: int) -> None:
        """Take the state that was saved at the end of `epoch`. The method must be restored first."""
        self._method.resume(epoch)
        self.start_epoch(epoch)
        if self.optimizer:
            # Which kernels it uses follows this device, and not the one that saved it.
            kernels = {name: self.optimizer.defaults.get(name) for name in ("fused", "foreach")}
            groups = [group | kernels for group in state["optimizer"]["param_groups"]]
            self.optimizer.load_state_dict(state["optimizer"] | {"param_groups": groups})
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
