"""EvoPrompt (arXiv 2603.09493). There is no official code: docs/methods.md says which choices are ours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.config.validate import require_choice
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Batch, Losses, Method, State
from vlprompt.engine.registry import register
from vlprompt.errors import require

from .common import drift, random_vectors


def rank_at(epoch: int, ranks: Sequence[int], drops: Sequence[int]) -> int:
    """Eq. 10. `drops` are the epochs from which the second and later ranks hold; all count from 1."""
    return ranks[sum(drop <= epoch for drop in drops)]


def default_drops(shares: Sequence[float], epochs: int) -> list[int]:
    return [math.ceil(Fraction(str(share)) * epochs) + 1 for share in shares]


def geometric_loss(image: Tensor, text: Tensor) -> Tensor:
    """Eq. 12, tr(cov(image) cov(text)) / 2 for [batch, dim] features, without forming a covariance."""
    cross = (image - image.mean(0)) @ (text - text.mean(0)).T
    return cross.square().sum() / (2 * max(1, len(image) - 1) ** 2)


def unit_factors(a: Tensor | None, b: Tensor) -> tuple[Tensor, Tensor]:
    """A [layers, dim, rank] and B [layers, rank, width], such that each A @ B has unit norm (Eq. 8)."""
    if a is None:
        identity = torch.eye(b.shape[1], device=b.device).expand(len(b), -1, -1)
        return identity, b / b.norm(dim=(1, 2), keepdim=True)
    squared_norm = (a.mT.bmm(a) * b.bmm(b.mT)).sum((1, 2), keepdim=True)
    return a, b * squared_norm.rsqrt()


class History(NamedTuple):
    """The frozen directions' factors side by side, so that any number of them cost one product."""

    a: Tensor
    b: Tensor
    magnitudes: list[Tensor]
    epochs: Tensor  # for each column of `a`, whose magnitude it has


class Direction(nn.Module):
    """One epoch's term of Eq. 9 for all layers of a tower. Of full rank, it has B alone."""

    def __init__(self, layers: int, dim: int, width: int, rank: int | None, magnitude: float) -> None:
        super().__init__()
        self.magnitude = nn.Parameter(torch.full((layers,), magnitude))
        self.a = nn.Parameter(random_vectors(layers, dim, rank)) if rank else None
        self.b = nn.Parameter(random_vectors(layers, rank or dim, width))

    def freeze(self) -> None:
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(name == "magnitude")


class Projector(nn.Module):
    """Eq. 5 to 9 for one tower: the embedding [K, dim] to prompts [layers, K, width]."""

    newest: tuple[Tensor, Tensor | None, Tensor] | None = None  # the magnitude and the factors that are learned now
    history: History | None = None

    def __init__(self, opt: CfgNode, layers: int, width: int) -> None:
        super().__init__()
        self.opt, self.shape = opt, (layers, opt.DIM, width)
        bound = opt.DIM**-0.5  # as nn.Linear
        base = torch.empty(1 if opt.PROJECTOR == "shared" else layers, opt.DIM, width).uniform_(-bound, bound)
        self.base = nn.Parameter(base, requires_grad=opt.TRAIN_SHARED)
        self.directions: list[Direction] = nn.ModuleList()  # type: ignore[assignment]
        if not opt.EVOLVE:
            rank = opt.DIM if opt.FULL_RANK else opt.RANKS[0]
            self.a = nn.Parameter(random_vectors(layers, opt.DIM, rank))
            self.b = nn.Parameter(torch.zeros(layers, rank, width))  # as LoRA

    def grow(self, rank: int) -> None:
        """Freeze the newest direction and begin another."""
        for direction in self.directions[-1:]:
            direction.freeze()
        self.directions.append(Direction(*self.shape, None if self.opt.FULL_RANK else rank, self.opt.MAGNITUDE_INIT))

    @torch.no_grad()
    def gather(self, room: int) -> None:
        """Set `newest` and `history`. Zeros fill the latter up to a multiple of `room` epochs, if that is not 0."""
        if not self.directions:
            return
        *frozen, last = self.to(self.base.device).directions
        self.newest, self.history, (layers, dim, width) = (last.magnitude, last.a, last.b), None, self.shape
        if frozen or room:
            factors = [unit_factors(each.a, each.b) for each in frozen]
            a = torch.cat([self.base.new_zeros(layers, dim, 0), *(a for a, _ in factors)], 2)
            b = torch.cat([self.base.new_zeros(layers, 0, width), *(b for _, b in factors)], 1)
            epochs = [epoch for epoch, each in enumerate(frozen) for _ in range(each.b.shape[1])]
            spare = [
                nn.Parameter(torch.zeros_like(last.magnitude)) for _ in range(room - len(frozen) % room if room else 0)
            ]
            widest = dim if self.opt.FULL_RANK else max(self.opt.RANKS)
            more = max(0, widest * (len(frozen) + len(spare)) - len(epochs)) if room else 0
            self.history = History(
                F.pad(a, (0, more)),
                F.pad(b, (0, 0, 0, more)),
                [*(each.magnitude for each in frozen), *spare],
                torch.tensor(epochs + [0] * more).to(a.device),
            )

    def forward(self, embedding: Tensor) -> Tensor:
        """E (W + the sum over epochs of magnitude * A B), multiplied out so that no A B is ever formed."""
        each = embedding.expand(self.shape[0], -1, -1)
        prompts = (embedding @ self.base).expand(self.shape[0], -1, -1)
        if not self.opt.EVOLVE:
            return prompts.baddbmm(each.bmm(self.a), self.b)
        if self.history is not None:
            magnitudes = torch.stack(self.history.magnitudes, 1).index_select(1, self.history.epochs)
            prompts = prompts.baddbmm(each.bmm(self.history.a) * magnitudes.unsqueeze(1), self.history.b)
        if self.newest is not None:
            magnitude, (a, b) = self.newest[0], unit_factors(*self.newest[1:])
            prompts = prompts.baddbmm(each.bmm(a) * magnitude.view(-1, 1, 1), b)
        return prompts


class Isolated(nn.Module):
    """The ablation without a projector: free vectors for each layer."""

    def __init__(self, opt: CfgNode, layers: int, width: int) -> None:
        super().__init__()
        self.prompts = nn.Parameter(random_vectors(layers, opt.N_CTX, width))

    def forward(self, embedding: None) -> Tensor:
        return self.prompts


@register
class EvoPrompt(Method):
    """Deep prompts for both towers from one embedding, through a projector that gains a direction each epoch."""

    namespace = "EVOPROMPT"
    settings = {
        "N_CTX": 5,  # K and l
        "DIM": 512,  # d_r
        "FIRST_LAYER": 6,  # J, counted from 1
        "FGR_WEIGHT": 25.0,
        "KCL_WEIGHT": 0.5,
        "RANKS": [8, 6, 4],
        "RANK_EPOCHS": [],  # mu and nu, counted from 1; if empty, they follow from RANK_SHARES
        "RANK_SHARES": [0.3, 0.7],  # of MAX_EPOCH, after which the rank drops
        "MAGNITUDE_INIT": 1.0,
        "TRAIN_SHARED": True,
        "PROJECTOR": "shared",  # or, for the ablations, "per_layer" or "none"
        "FULL_RANK": False,
        "EVOLVE": True,
    }

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        opt, schedule = cfg.TRAINER[cls.namespace], ["RANK_EPOCHS", "RANK_SHARES"]
        overridden = {
            "RANK_EPOCHS": (opt.RANK_EPOCHS, ["RANK_SHARES"]),
            "FULL_RANK": (opt.FULL_RANK, ["RANKS", *schedule]),
            "EVOLVE": (not opt.EVOLVE, ["MAGNITUDE_INIT", *schedule]),
            "PROJECTOR": (
                opt.PROJECTOR == "none",
                ["DIM", "RANKS", *schedule, "MAGNITUDE_INIT", "TRAIN_SHARED", "FULL_RANK", "EVOLVE"],
            ),
        }
        return cls.overridden_by(cfg, overridden)

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        opt = self.opt
        self.require_range("FIRST_LAYER", 1, min(clip.text.depth, clip.vit.depth))
        self.require_range("N_CTX", 1)
        self.require_range("DIM", 1)
        require_choice(self.key("PROJECTOR"), opt.PROJECTOR, ("shared", "per_layer", "none"))
        self.drops = opt.RANK_EPOCHS or default_drops(opt.RANK_SHARES, cfg.OPTIM.MAX_EPOCH)[: len(opt.RANKS) - 1]
        require(
            len(opt.RANKS) == len(self.drops) + 1
            and all(type(number) is int and number >= 1 for number in (*opt.RANKS, *self.drops))
            and list(self.drops) == sorted(self.drops),
            f"{self.key('RANKS')} needs ranks of 1 or more, and RANK_EPOCHS (or RANK_SHARES) one rising epoch for "
            f"each rank after the first. They are {opt.RANKS} and {self.drops}.",
        )
        self.kcl_weight, self.needs_frozen_images = opt.KCL_WEIGHT, bool(opt.KCL_WEIGHT)
        source = Isolated if opt.PROJECTOR == "none" else Projector
        self.embedding = nn.Parameter(random_vectors(opt.N_CTX, opt.DIM)) if source is Projector else None
        self.text = source(opt, clip.text.depth - opt.FIRST_LAYER + 1, clip.text.width)
        self.image = source(opt, clip.vit.depth - opt.FIRST_LAYER + 1, clip.vit.width)

    def _evolving(self) -> dict[str, Projector]:
        return {name: p for name, p in self.named_children() if isinstance(p, Projector) and self.opt.EVOLVE}

    def _prompts(self, source: nn.Module) -> Prompts:
        return Prompts(layers=dict(enumerate(source(self.embedding).unbind(), self.opt.FIRST_LAYER - 1)), insert=True)

    def text_prompts(self, classes: Classes) -> Prompts:
        return self._prompts(self.text)

    def image_prompts(self) -> Prompts:
        return self._prompts(self.image)

    def losses(self, batch: Batch, text: Tensor, logits: Tensor) -> Losses:
        """Eq. 14."""
        losses, image = super().losses(batch, text, logits), batch.images.features
        losses["fgr"] = self.opt.FGR_WEIGHT * geometric_loss(image, text.index_select(0, batch.labels))
        if self.kcl_weight:  # Eq. 13
            constancy = drift(image, batch.images.frozen) + drift(text, batch.classes.anchors)
            losses["kcl"] = self.kcl_weight * constancy / 2
        return losses

    def start_epoch(self, epoch: int) -> None:
        for projector in self._evolving().values():
            projector.grow(rank_at(epoch + 1, self.opt.RANKS, self.drops))
        self._gather()

    def _gather(self) -> None:
        """A compiled step then has the same shapes in every epoch of one rank."""
        for projector in self._evolving().values():
            projector.gather(self.cfg.OPTIM.MAX_EPOCH if self.cfg.TRAIN.COMPILE else 0)

    def end_epoch(self, epoch: int) -> dict[str, float]:
        """Each direction's magnitude, as the mean over layers (Fig. 4a)."""
        return {
            f"magnitude/{tower}/{number}": direction.magnitude.mean().item()
            for tower, projector in self._evolving().items()
            for number, direction in enumerate(projector.directions, 1)
        }

    def restore(self, state: State) -> None:
        for tower, projector in self._evolving().items():
            del projector.directions[:]
            while (b := state.get(f"{tower}.directions.{len(projector.directions)}.b")) is not None:
                projector.grow(b.shape[1])
        super().restore(state)
        self._gather()
