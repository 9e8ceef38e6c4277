"""MMTP: Sun et al., "Meta-learning-based Multi-Textual Prompt Tuning for Visual-Language Models", ICASSP 2025.

There is no official code: docs/methods.md says which choices are ours.
"""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.config.validate import require_choice, require_template
from vlprompt.engine.batches import PADDING
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images, unit
from vlprompt.engine.method import Batch, Draw, Method, Outcome
from vlprompt.engine.registry import register
from vlprompt.errors import Inapplicable, require

from .common import drift, random_vectors
from .kgcoop import KgCoOp
from .mmtp_tasks import Sampler, Side

TASK_COST = 2.3  # about a task's time, in steps on all classes


def similarity_loss(probabilities: Tensor, weights: Tensor) -> Tensor:
    """Eq. 6 for [prompts, images, classes]: the mean cosine over pairs of prompts and, by `weights`, over images."""
    count = len(probabilities)
    both_ways = unit(probabilities).sum(0).square().sum(-1) - count  # each unit vector's product with itself is 1
    return both_ways @ weights / max(1, count * (count - 1))


def gradient_of(loss: Callable[[Tensor], Tensor], context: Tensor, differentiable: bool) -> Tensor:
    if torch.compiler.is_compiling():  # it traces this form alone, which the towers' eager shortcuts do not allow
        gradient: Tensor = torch.func.grad(loss)(context)
        return gradient if differentiable else gradient.detach()
    return torch.autograd.grad(loss(context), context, create_graph=differentiable)[0]


@register
class MMTP(Method):
    """Several contexts, trained on random sets of classes and then by meta-learning."""

    namespace = "MMTP"
    settings = {
        "N_PROMPTS": 3,
        "N_CTX": 8,
        "PHRASES": [],  # one per prompt, of equal length in tokens; if empty, the contexts are random
        "LAST_WORDS": "",  # the random contexts end in these words' vectors
        "SIM_WEIGHT": 1.0,
        "KG_WEIGHT": 8.0,
        "KG_DISTANCE": "cosine",  # or "squared": Eq. 7 as printed, which is twice that
        "ANCHOR": "",  # if empty, KgCoOp's template for the dataset
        "RANDOM_CLASSES": True,
        "SCORE_ALL_CLASSES": False,  # in stage 1, whichever classes a batch has drawn
        "META_EPOCHS": 16,  # the last of OPTIM.MAX_EPOCH
        "TASKS": 25,  # per epoch
        "TASKS_PER_UPDATE": 1,
        "TASK_SPLIT": "classes",  # or "images", for domain generalisation
        "INNER_LR": 1e-3,
        "OUTER_LR": 3.5e-3,
        "OUTER_OPTIM": "adam",
        "SECOND_ORDER": True,
        "TEST_PROMPT": 0,  # 0 averages all prompts; 1, 2, ... tests with one
    }
    templates = KgCoOp.templates
    test_settings = ("TEST_PROMPT",)

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        opt = cfg.TRAINER[cls.namespace]
        stage_2 = ["TASKS", "TASKS_PER_UPDATE", "TASK_SPLIT", "INNER_LR", "OUTER_LR", "OUTER_OPTIM", "SECOND_ORDER"]
        lengths = {len(tokens.encode(tokens.spoken(str(phrase)))) for phrase in opt.PHRASES}
        overridden = {
            "META_EPOCHS": (not opt.META_EPOCHS, stage_2),
            "PHRASES": (lengths, ["LAST_WORDS", *(["N_CTX"] if lengths - {opt.N_CTX} else [])]),
            "RANDOM_CLASSES": (not opt.RANDOM_CLASSES, ["SCORE_ALL_CLASSES"]),
            "N_PROMPTS": (opt.N_PROMPTS == 1, ["SIM_WEIGHT"]),
            "KG_WEIGHT": (not opt.KG_WEIGHT, ["KG_DISTANCE", "ANCHOR"]),
            "ANCHOR": (opt.ANCHOR, ["DATASET.TEMPLATE"]),
        }
        return cls.overridden_by(cfg, overridden)

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        opt = self.opt
        for name in ("N_PROMPTS", "N_CTX", "TASKS", "TASKS_PER_UPDATE"):
            self.require_range(name, 1)
        for name in ("META_EPOCHS", "INNER_LR", "OUTER_LR"):
            self.require_range(name, 0)
        self.require_range("TEST_PROMPT", 0, opt.N_PROMPTS)
        require_choice(self.key("KG_DISTANCE"), opt.KG_DISTANCE, ("cosine", "squared"))
        require_choice(self.key("TASK_SPLIT"), opt.TASK_SPLIT, ("classes", "images"))
        require_choice(self.key("OUTER_OPTIM"), opt.OUTER_OPTIM, ("sgd", "adam"))
        require_template(opt.ANCHOR or "{}")
        phrases = [clip.words(str(phrase)) for phrase in opt.PHRASES]
        require(
            not phrases or (len(phrases) == opt.N_PROMPTS and len({*map(len, phrases)}) == 1),
            f"{self.key('PHRASES')} needs {opt.N_PROMPTS} phrases of one length in tokens, "
            f"and has lengths {[*map(len, phrases)]}.",
        )
        context = torch.stack(phrases) if phrases else random_vectors(opt.N_PROMPTS, opt.N_CTX, clip.text.width)
        if opt.LAST_WORDS and not phrases:
            words = clip.words(opt.LAST_WORDS)[-opt.N_CTX :]
            context[:, -len(words) :] = words
        self.ctx = nn.Parameter(context)
        self.first_meta_epoch = cfg.OPTIM.MAX_EPOCH - opt.META_EPOCHS

    def extra_repr(self) -> str:
        return f"{len(self.ctx)} prompts of {self.ctx.shape[1]} context tokens"

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return tokens.context_row(self.ctx.shape[1], name)

    def anchor_templates(self, classes: ClassList) -> list[str]:
        return [self.opt.ANCHOR] if self.opt.ANCHOR else super().anchor_templates(classes)

    def text_prompts(self, classes: Classes) -> Prompts:
        chosen = self.opt.TEST_PROMPT
        return Prompts.each(self.ctx[chosen - 1 : chosen] if chosen else self.ctx)

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        """Eq. 9: the logarithm of the prompts' mean probability."""
        each = super().scorer(classes)

        def score(images: Images) -> Tensor:
            logits = each(images)
            return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))

        return score

    def objective(self, context: Tensor, batch: Batch, side: Side, second_order: bool = False) -> Outcome:
        """Eq. 8 at `context` [prompts, n, width], over the side's own classes."""
        classes, labels, anchors = batch.classes, batch.labels[side.images], batch.classes.anchors
        text = classes.encode(Prompts.each(context), side.among, second_order)
        if side.among is not None:
            labels, anchors = torch.searchsorted(side.among, labels), anchors[side.among]
        drawn = torch.ones_like(labels, dtype=torch.bool) if side.drawn is None else side.drawn
        labels = labels.where(drawn, PADDING)
        logits = self.logits(batch.images.features[side.images], text)  # [prompts, images, classes]
        probabilities = logits.softmax(-1)
        losses = {
            "ce": F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(context))),
            "sim": self.opt.SIM_WEIGHT * similarity_loss(probabilities, drawn.to(logits.dtype) / drawn.sum()),
            "kg": self.opt.KG_WEIGHT * (2 if self.opt.KG_DISTANCE == "squared" else 1) * drift(text, anchors),
        }
        return Outcome(losses, probabilities.mean(0), labels)

    def forward(self, batch: Batch) -> Outcome:
        """A plain step, or Eq. 11's loss on the query after one step on the support."""
        *supports, query = batch.plan or [Side(slice(None))]
        context: Tensor = self.ctx
        for support in supports:
            # Even to first order it is taken as for a second derivative, since no loss scaling covers it.
            gradient = gradient_of(partial(self._support_loss, batch, support), context, self.opt.SECOND_ORDER)
            context = context - self.opt.INNER_LR * gradient
        return self.objective(context, batch, query)

    def _support_loss(self, batch: Batch, side: Side, context: Tensor) -> Tensor:
        losses = self.objective(context, batch, side, second_order=True).losses
        return losses["ce"] + losses["sim"] + losses["kg"]

    def check_training(self, labels: Sequence[int]) -> None:
        opt, counts = self.opt, Counter(labels)
        require(
            self.first_meta_epoch > 0,
            f"OPTIM.MAX_EPOCH ({self.cfg.OPTIM.MAX_EPOCH}) covers both of MMTP's stages, so it must be more than "
            f"{self.key('META_EPOCHS')} ({opt.META_EPOCHS}). Change either.",
        )
        require(
            not self.cfg.TRAIN.COMPILE or opt.SCORE_ALL_CLASSES or not opt.RANDOM_CLASSES,
            f"TRAIN.COMPILE needs steps of one shape. Unset it, or set {self.key('SCORE_ALL_CLASSES')} True.",
        )
        if opt.META_EPOCHS and opt.TASK_SPLIT == "classes" and len(counts) < 4:
            raise Inapplicable(
                f"MMTP's tasks split the classes in two, which needs 4 or more, not {len(counts)}. "
                f"Add classes, or set {self.key('TASK_SPLIT')} images."
            )
        if opt.META_EPOCHS and opt.TASK_SPLIT == "images" and min(counts.values()) < 2:
            raise Inapplicable(
                f"With {self.key('TASK_SPLIT')} images, every class needs 2 or more shots. "
                "Add shots, or split by classes."
            )

    def epoch_cost(self, epoch: int, images: int) -> float:
        if epoch >= self.first_meta_epoch:
            return float(self.opt.TASKS * TASK_COST)
        fewer = self.opt.RANDOM_CLASSES and not self.opt.SCORE_ALL_CLASSES
        return max(1, images // self.cfg.DATALOADER.TRAIN_X.BATCH_SIZE) * (0.5 if fewer else 1.0)

    def stages(self) -> list[CfgNode]:
        first, second = self.cfg.OPTIM.clone(), self.cfg.OPTIM.clone()
        first.MAX_EPOCH = self.first_meta_epoch
        second.update(NAME=self.opt.OUTER_OPTIM, LR=self.opt.OUTER_LR, MAX_EPOCH=self.opt.META_EPOCHS)
        second.update(LR_SCHEDULER="cosine", WARMUP_EPOCH=0)
        return [first, second]

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        if epoch < self.first_meta_epoch and not self.opt.RANDOM_CLASSES:
            return super().draws(epoch, labels, generator)
        opt, size = self.opt, self.cfg.DATALOADER.TRAIN_X.BATCH_SIZE
        sampler = Sampler(labels, size, generator)
        if epoch < self.first_meta_epoch:
            return sampler.random_classes(max(1, len(labels) // size), opt.SCORE_ALL_CLASSES)
        task = sampler.class_task if opt.TASK_SPLIT == "classes" else sampler.image_task
        updates = (number % opt.TASKS_PER_UPDATE == 0 or number == opt.TASKS for number in range(1, opt.TASKS + 1))
        return [task()._replace(update=update) for update in updates]
