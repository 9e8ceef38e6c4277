"""ProDA: Lu et al., "Prompt Distribution Learning", CVPR 2022.

It has no official code. This follows the one in github.com/ml-stat-Sustech/CLIP_Calibration.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt import Draw, Method, Outcome, Prompts, register
from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Batch, State
from vlprompt.errors import require
from vlprompt.files import derive_seed

from .common import random_vectors

POSITIONS = ("front", "middle", "end")  # of the name: in a quarter, a quarter and half of the contexts


@register
class ProDA(Method):
    """Many contexts. A class is their mean, and the loss bounds that of a Gaussian with their spread."""

    settings = {"N_CTX": 16, "N_PROMPT": 32, "PROMPT_BS": 4, "ALPHA": 0.1}
    ignores_template = True

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        for name in ("N_CTX", "N_PROMPT", "PROMPT_BS"):
            self.require_range(name, 1)
        require(
            self.opt.N_PROMPT % 4 == self.opt.N_PROMPT % self.opt.PROMPT_BS == 0,
            f"{self.key('N_PROMPT')} must be a multiple of 4 and of PROMPT_BS.",
        )
        self.ctx = nn.Parameter(random_vectors(self.opt.N_PROMPT, self.opt.N_CTX, clip.text.width))

    def _row(self, position: str, name: str) -> tokens.Row:
        """As in that code, underscores stay, and the name is cut from the rest by its length without them."""
        slots, text, length = (
            tokens.slots(self.opt.N_CTX),
            tokens.encode(f"{name}."),
            len(tokens.encode(tokens.spoken(name))),
        )
        before = POSITIONS.index(position) * len(slots) // 2
        return tokens.row(slots[:before], text[:length], slots[before:], text[length:])

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return self._row("end", name)

    def by_position(self, numbers: Sequence[int]) -> list[Tensor]:
        """Some contexts' numbers, for each of `POSITIONS`."""
        places = [min(2, 4 * number // len(self.ctx)) for number in numbers]
        return [
            torch.tensor([n for n, at in zip(numbers, places) if at == place], dtype=torch.long) for place in range(3)
        ]

    def _each(self, classes: Classes, chosen: Sequence[Tensor] | None) -> Tensor:
        """[contexts, classes, dim], of all contexts or of those `by_position`."""
        quarter = len(self.ctx) // 4
        groups = (
            [self.ctx[numbers] for numbers in chosen] if chosen else self.ctx.split([quarter, quarter, 2 * quarter])
        )
        return torch.cat(
            [
                classes.encode(Prompts.each(contexts), texts=classes.worded(position, partial(self._row, position)))
                for position, contexts in zip(POSITIONS, groups)
                if len(contexts)
            ]
        )

    def text_features(self, classes: Classes) -> Tensor:
        """The mean of unit features, which is shorter than they are."""
        return self._each(classes, None).mean(0)

    def forward(self, batch: Batch) -> Outcome:
        classes, labels, squares = batch.classes, batch.labels, batch.images.features.square()
        each = self._each(classes, batch.plan)
        logits, spread = self.logits(batch.images.features, each.mean(0)), each - each.mean(0)
        # The variance of each class's margin to the label, with (a - b)² multiplied out.
        own = squares @ spread.square().sum(0).T
        shared = ((squares * spread[:, labels]) @ spread.mT).sum(0)
        variance = (own + own.gather(1, labels[:, None]) - 2 * shared) / (len(each) + 1)
        nameless = classes.texts("nameless", lambda: [tokens.context_row(self.opt.N_CTX, "")])
        alone = classes.encode(Prompts.each(self.ctx), texts=nameless)[:, 0]
        losses = {
            "ce": F.cross_entropy(logits + self.clip.logit_scale**2 / 2 * variance, labels),
            "apart": self.opt.ALPHA * 2 * (alone @ alone.T).triu(1).abs().sum() / (len(alone) * (len(alone) - 1)),
        }
        return Outcome(losses, logits, labels)

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        """Steps take the contexts in turn from a permutation, which runs on from epoch to epoch."""
        draws, count, size = super().draws(epoch, labels, generator), len(self.ctx), self.opt.PROMPT_BS

        def chosen(step: int) -> list[int]:
            turn, first = divmod(step * size, count)
            return random.Random(derive_seed(self.cfg.SEED, turn)).sample(range(count), count)[first : first + size]

        return [
            draw._replace(plan=self.by_position(chosen(step))) for step, draw in enumerate(draws, epoch * len(draws))
        ]

    def from_official(self, state: State, classes: ClassList) -> State:
        return {"ctx": state["ctx"]}
