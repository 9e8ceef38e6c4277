"""Optimizers and learning rates, as Dassl defines them. The rate is a function of the epoch and has no state."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from yacs.config import CfgNode

from vlprompt.engine.method import Losses, Method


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


def build_optimizer(optim: CfgNode, parameters: list[Tensor]) -> torch.optim.Optimizer:
    common = {"params": parameters, "lr": optim.LR, "weight_decay": optim.WEIGHT_DECAY}
    if optim.NAME == "sgd":
        return torch.optim.SGD(
            **common, momentum=optim.MOMENTUM, dampening=optim.SGD_DAMPNING, nesterov=optim.SGD_NESTEROV
        )
    if optim.NAME == "rmsprop":
        return torch.optim.RMSprop(**common, momentum=optim.MOMENTUM, alpha=optim.RMSPROP_ALPHA)
    return (torch.optim.AdamW if optim.NAME == "adamw" else torch.optim.Adam)(
        **common,
        betas=(optim.ADAM_BETA1, optim.ADAM_BETA2),
        eps=optim.get("ADAM_EPS", 1e-8),
        amsgrad=optim.NAME == "amsgrad",
    )


class Optimization:
    """Follows a method through its stages, and as it adds and freezes parameters."""

    optimizer: torch.optim.Optimizer

    def __init__(self, method: Method, device: torch.device, dtype: torch.dtype) -> None:
        self._method, self._stage, self.rate = method, -1, 0.0
        self._scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)

    def start_epoch(self, epoch: int) -> None:
        stages, stage = self._method.stages(), 0
        while epoch >= stages[stage].MAX_EPOCH:
            epoch -= stages[stage].MAX_EPOCH
            stage += 1
        trainable: list[Tensor] = [p for p in self._method.parameters() if p.requires_grad]
        if stage != self._stage:
            self._stage, self.optimizer = stage, build_optimizer(stages[stage], trainable)
        for frozen in [p for p in self.optimizer.state if not p.requires_grad]:
            del self.optimizer.state[frozen]
        self.rate = learning_rate(stages[stage], epoch)
        self.optimizer.param_groups[0].update(params=trainable, lr=self.rate)

    def step(self, losses: Losses, update: bool) -> None:
        self._method.backward({name: self._scaler.scale(loss) for name, loss in losses.items()})
        if update:
            self._scaler.step(self.optimizer)
            self._scaler.update()
            self.optimizer.zero_grad()

    def state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self._scaler.state_dict()}

    def restore(self, state: dict[str, Any], epoch: int) -> None:
        """Take the state that was saved at the end of `epoch`. The method must be restored first."""
        self.start_epoch(epoch)
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
