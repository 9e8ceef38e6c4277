"""The methods that `fit` tries, cheapest first, and their scores on images that they were not fitted to."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vlprompt.config.schema import Settings
from vlprompt.engine.images import unit
from vlprompt.engine.trainer import Trainer
from vlprompt.errors import Inapplicable
from vlprompt.fitting.pool import Pool
from vlprompt.trainers.discriminant import discriminant
from vlprompt.trainers.linearprobe import logistic
from vlprompt.trainers.tipadapter import votes

Places = Sequence[int]
CENTRE = {"INPUT.TRANSFORMS": ["center_crop", "normalize"], "TEST.FINAL_MODEL": "last_step"}
TUNING_SHOTS, TUNING_STEPS, TUNING_EPOCHS = 16, 60, 5
MARGIN = 1.3  # on estimates of time


class OutOfTime(Exception):
    pass


class Candidate(NamedTuple):
    title: str
    trainer: str
    options: Settings
    most_shots: int | None = None  # of a class

    def trained(self, pool: Pool, places: Places, deadline: float = math.inf) -> Trainer:
        def watch(figures: object) -> None:
            if time.monotonic() > deadline:
                raise OutOfTime

        counts, labels, kept = Counter[int](), pool.labels, []
        for place in places:
            counts[labels[place]] += 1
            kept += [place] if counts[labels[place]] <= (self.most_shots or math.inf) else []
        trainer = pool.trainer(self.trainer, self.options, kept)
        if trainer.method_class.learns:
            trainer.on_epoch = watch
            trainer.train()
        return trainer


class Family(NamedTuple):
    """Candidates that one fit serves. `scores` takes the images to fit to and those to score, and a deadline."""

    candidates: list[Candidate]
    scores: Callable[[Places, Places, float], list[Tensor]]
    seconds: float = 0.0  # that a fit is expected to take, where it may be many


def families(pool: Pool, places: Places, deadline: float) -> Iterator[Family]:
    model, classes = pool.reference.model, len(pool.text)

    def zero_shot(scored: Places) -> Tensor:
        return model.clip.logit_scale * unit(pool.raw(scored)) @ pool.text.T

    yield Family([Candidate("zero-shot", "ZeroshotCLIP", {})], lambda _, scored, deadline: [zero_shot(scored)])

    weights = (0.03, 0.1, 0.3, 1.0, 10.0)

    def gaussian(fitted: Places, scored: Places, deadline: float) -> list[Tensor]:
        head = F.linear(unit(pool.raw(scored)), *discriminant(unit(pool.raw(fitted)), pool.labels_at(fitted), classes))
        return [zero_shot(scored) + weight * head for weight in weights]

    key = "TRAINER.DISCRIMINANT.WEIGHT"
    yield Family([Candidate(f"discriminant, weight {w:g}", "Discriminant", {key: w}) for w in weights], gaussian)

    pairs = [(alpha, beta) for alpha in (1.0, 3.0, 10.0) for beta in (3.0, 10.0)]

    def cached(fitted: Places, scored: Places, deadline: float) -> list[Tensor]:
        keys, labels, parts = unit(pool.raw(fitted)), pool.labels_at(fitted), unit(pool.raw(scored)).split(256)
        voted = {
            b: torch.cat([votes(part @ keys.T, labels, classes, b) for part in parts]) for b in {b for _, b in pairs}
        }
        return [zero_shot(scored) + alpha * voted[beta] for alpha, beta in pairs]

    tips = [(a, b, {"TRAINER.TIP.ALPHA": a, "TRAINER.TIP.BETA": b, "TRAINER.TIP.KEY_VIEWS": 1}) for a, b in pairs]
    yield Family(
        [Candidate(f"Tip-Adapter, alpha {a:g}, beta {b:g}", "TipAdapter", CENTRE | own) for a, b, own in tips], cached
    )

    for c in (1.0, 0.1, 30.0):

        def probe(fitted: Places, scored: Places, deadline: float, c: float = c) -> list[Tensor]:
            return [F.linear(pool.raw(scored), *logistic(pool.raw(fitted), pool.labels_at(fitted), c, balanced=True))]

        options = {"TRAINER.LINEARPROBE.C": c, "TRAINER.LINEARPROBE.BALANCED": True, "TEST.FINAL_MODEL": "last_step"}
        seconds = len(places) * classes * model.clip.dim * 5e-8  # about 200 iterations on one core
        yield Family([Candidate(f"linear probe, C {c:g}", "LinearProbe", options)], probe, seconds)

    if time.monotonic() + 20 * pool.text_seconds < deadline:  # else not even timing a step is worth it
        yield from _prompt_tuning(
            pool, sum(min(TUNING_SHOTS, n) for n in Counter(pool.labels_at(places).tolist()).values())
        )


def _prompt_tuning(pool: Pool, images: int) -> Iterator[Family]:
    def family(candidate: Candidate, seconds: float) -> Family:
        def scores(fitted: Places, scored: Places, deadline: float) -> list[Tensor]:
            return [pool.scores(candidate.trained(pool, fitted, deadline), scored)]

        return Family([candidate], scores, seconds)

    size = max(1, min(images // 2, 256))
    options = CENTRE | {"OPTIM.NAME": "adam", "OPTIM.LR": 0.005, "OPTIM.WARMUP_EPOCH": 0, "TRAINER.COOP.W": 2.0}
    options |= {"DATALOADER.TRAIN_X.BATCH_SIZE": size, "OPTIM.MAX_EPOCH": math.ceil(TUNING_STEPS / (images // size))}
    timed = pool.trainer("KgCoOp", options, [])
    for _ in range(2):  # the first also lays the weights out
        began = time.monotonic()
        timed.model.method.text_features(timed.classes).sum().backward()
        float(next(timed.model.method.parameters()).sum().detach())  # waits for a GPU
        step = time.monotonic() - began
    yield family(Candidate("prompt tuning, KgCoOp", "KgCoOp", options, TUNING_SHOTS), 1.2 * TUNING_STEPS * step + 1)
    seconds = TUNING_EPOCHS * images * (2.3 * pool.seconds_an_image + step / 4)
    options = {"TRAINER.EVOPROMPTPLUS.FIRST_LAYER": math.ceil(timed.model.clip.text.depth / 2)}
    yield family(Candidate("prompt tuning, EvoPromptPlus", "EvoPromptPlus", options, TUNING_SHOTS), seconds)


def cross_validated(family: Family, places: Places, folds: Sequence[Places], deadline: float) -> list[Tensor] | None:
    """Each candidate's scores of the folds in turn. None if that, and a winner's two more fits, would end too late."""
    each, seconds = [], family.seconds
    with suppress(OutOfTime, Inapplicable):
        for done, fold in enumerate(folds):
            began, scored = time.monotonic(), {*fold}
            if seconds and began + MARGIN * seconds * (len(folds) - done + 2.5) > deadline:
                return None
            each.append(family.scores([place for place in places if place not in scored], fold, deadline))
            seconds = family.seconds and time.monotonic() - began
        return [torch.cat(parts) for parts in zip(*each)]
    return None
