"""Courses of training that are not Dassl's: a cosine that falls with each step, and none at all."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from itertools import accumulate, pairwise

from yacs.config import CfgNode

from vlprompt import Draw, Method
from vlprompt.config.schema import DECISIVE
from vlprompt.data.sample import batched

EPOCHS_SCHEDULE = ("OPTIM.LR_SCHEDULER", "OPTIM.STEPSIZE", "OPTIM.GAMMA", "OPTIM.WARMUP_")
MOST_SHOTS = 16  # that the steps are counted by, when all images are used


class Stepped(Method):
    """Each stage's rate falls by a cosine with every step. An epoch's short last batch is kept.

    With OPTIM.MAX_EPOCH -1 there are STEPS_PER_SHOT steps for each shot, and a stage's last epoch may be cut short.
    """

    least_rate = 1e-6
    _steps: Sequence[int] = (1,)  # of each stage
    _per_epoch = 1

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        keys = (key for key in DECISIVE if key.startswith(EPOCHS_SCHEDULE))
        idle = super().idle_settings(cfg) | dict.fromkeys(keys, f"{cls.__name__}'s rate falls by a cosine at each step")
        counted = cls.counts_steps and cfg.OPTIM.MAX_EPOCH > 0
        return idle | ({cls.key("STEPS_PER_SHOT"): "OPTIM.MAX_EPOCH is set"} if counted else {})

    def stage_ends(self) -> list[float]:
        """As shares of the whole training."""
        return [1.0]

    def check_training(self, labels: Sequence[int]) -> None:
        self._per_epoch, epochs = (
            math.ceil(len(labels) / self.cfg.DATALOADER.TRAIN_X.BATCH_SIZE),
            self.cfg.OPTIM.MAX_EPOCH,
        )
        if epochs > 0:
            ends = [round(share * epochs) * self._per_epoch for share in self.stage_ends()]
        else:
            self.require_range("STEPS_PER_SHOT", 1)
            shots = self.cfg.DATASET.NUM_SHOTS
            shots = shots if shots > 0 else min(MOST_SHOTS, len(labels) // len({*labels}))
            ends = [int(share * self.opt.STEPS_PER_SHOT * shots) for share in self.stage_ends()]
        self._steps = [end - start for start, end in pairwise([0, *ends])]

    def stages(self) -> list[CfgNode]:
        return [CfgNode({**self.cfg.OPTIM, "MAX_EPOCH": math.ceil(steps / self._per_epoch)}) for steps in self._steps]

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        starts = [0, *accumulate(stage.MAX_EPOCH for stage in self.stages())]
        stage = max(index for index, start in enumerate(starts) if start <= epoch)
        steps, span = self._steps[stage], self.cfg.OPTIM.LR - self.least_rate
        batches = batched(generator.sample(range(len(labels)), len(labels)), self.cfg.DATALOADER.TRAIN_X.BATCH_SIZE)
        return [
            Draw(indices, rate=self.least_rate + span * (1 + math.cos(math.pi * step / steps)) / 2)
            for step, indices in zip(range((epoch - starts[stage]) * self._per_epoch, steps), batches)
        ]


class Fitted(Method):
    """It has one epoch without steps, in whose `end_epoch` it fits itself to `self.shots`."""

    class_specific = True

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        keys = (key for key in DECISIVE if key.startswith(("OPTIM.", "DATALOADER.")))
        return super().idle_settings(cfg) | dict.fromkeys(keys, f"{cls.__name__} takes no gradient steps")

    def stages(self) -> list[CfgNode]:
        return [CfgNode({**self.cfg.OPTIM, "MAX_EPOCH": 1})]

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        return []
