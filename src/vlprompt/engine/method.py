"""What a prompt-tuning method is, to the engine."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.config.schema import Settings
from vlprompt.data.sample import batched
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.encoder import Images
from vlprompt.errors import require

Losses = dict[str, Tensor]
State = dict[str, Tensor]


class Draw(NamedTuple):
    """One training batch: places in the training set, and whatever else the method wants handed back."""

    indices: Sequence[int]
    plan: Any = None
    update: bool = True  # False adds its gradient to the next draw's


class Batch(NamedTuple):
    images: Images
    labels: Tensor
    classes: Classes
    plan: Any = None


class Outcome(NamedTuple):
    """Weighted losses, whose sum is minimised, and each image's predicted and true label, for the log."""

    losses: Losses
    logits: Tensor
    labels: Tensor


class Method(nn.Module):
    """A module that holds only what it learns. It gives prompts, and turns features into losses and scores.

    Devices, precision, chunking, caching and files are the engine's. torch's generator is seeded for
    `__init__`, `start_epoch` and each epoch's steps. Create parameters on the CPU, and the engine moves them.
    The module is in training mode during the steps alone.

    Attributes:
        namespace: its node under TRAINER, which it reads as `self.opt`.
        settings: that node's keys and defaults. PREC is added.
        other_settings: keys outside of that node, in full.
        unread_settings: keys that its official configs may set and that change nothing.
        test_settings: the keys of `settings` that an evaluation may change.
        templates: by DATASET.NAME, its authors' anchor templates where they are not CoOp's.
        learns: False for a method that is only evaluated.
        needs_frozen_images: the losses read `batch.images.frozen`.
        class_specific: what it learns is of no use for other classes.
        averages_unit_anchors: each anchor template's features are normalised before they are averaged.
        ignores_template: DATASET.TEMPLATE does nothing for it. A subclass does not inherit this.
        checkpoint_folder: where its official code keeps checkpoints in a run.
    """

    namespace: ClassVar[str]
    settings: ClassVar[Settings] = {}
    other_settings: ClassVar[Settings] = {}
    unread_settings: ClassVar[Settings] = {}
    test_settings: ClassVar[tuple[str, ...]] = ()
    templates: ClassVar[dict[str, str]] = {}
    learns: ClassVar[bool] = True
    needs_frozen_images: bool = False
    class_specific: bool = False
    averages_unit_anchors: ClassVar[bool] = True
    ignores_template: ClassVar[bool] = False
    checkpoint_folder: ClassVar[str] = "prompt_learner"

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__()
        self.cfg, self.opt, self.clip = cfg, cfg.TRAINER[self.namespace], clip

    @classmethod
    def key(cls, name: str) -> str:
        return f"TRAINER.{cls.namespace}.{name}"

    @classmethod
    def defaults(cls) -> Settings:
        return {cls.key(name): v for name, v in {**cls.settings, "PREC": "fp16"}.items()} | cls.other_settings

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        """The keys, in full, that have no effect under this config, each with the reason. Setting one is refused."""
        return {"DATASET.TEMPLATE": f"{cls.__name__} uses no template"} if vars(cls).get("ignores_template") else {}

    @classmethod
    def overridden_by(cls, cfg: CfgNode, causes: dict[str, tuple[object, list[str]]]) -> dict[str, str]:
        """`idle_settings` from, for each of some settings, whether it now overrides others, and which."""
        return {
            name if "." in name else cls.key(name): f"{cls.key(cause)} is {cfg.TRAINER[cls.namespace][cause]!r}"
            for cause, (holds, names) in causes.items()
            for name in (names if holds else [])
        }

    def require_range(self, name: str, least: float, most: float = float("inf")) -> None:
        bounds = f"at least {least}" if most == float("inf") else f"from {least} to {most}"
        require(least <= self.opt[name] <= most, f"{self.key(name)} must be {bounds}, not {self.opt[name]}.")

    # Prompts

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        """The tokens of one class's text."""
        return tokens.fill(classes.template, name)

    def anchor_templates(self, classes: ClassList) -> list[str]:
        """The templates behind `Classes.anchors`."""
        return [classes.template_among(self.templates), *classes.further]

    def text_prompts(self, classes: Classes) -> Prompts:
        return Prompts()

    def image_prompts(self) -> Prompts:
        """While these are empty, image features come from the cache."""
        return Prompts()

    # Scores and losses

    def text_features(self, classes: Classes) -> Tensor:
        return classes.encode(self.text_prompts(classes))

    def logits(self, image: Tensor, text: Tensor) -> Tensor:
        return self.clip.logit_scale * image @ text.mT

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        """A function from images to scores [images, classes], whose softmax is the predicted distribution."""
        text = self.text_features(classes)
        return lambda images: self.logits(images.features, text)

    def losses(self, batch: Batch, text: Tensor, logits: Tensor) -> Losses:
        return {"ce": F.cross_entropy(logits, batch.labels)}

    def forward(self, batch: Batch) -> Outcome:
        text = self.text_features(batch.classes)
        logits = self.logits(batch.images.features, text)
        return Outcome(self.losses(batch, text, logits), logits, batch.labels)

    def backward(self, losses: Losses) -> None:
        """Add to the parameters' `grad`. The losses may all be scaled by one factor."""
        first, *rest = losses.values()
        sum(rest, first).backward()

    # The course of training

    def check_training(self, labels: Sequence[int]) -> None:
        """Refuse a training set or a schedule that the method cannot use."""

    def stages(self) -> list[CfgNode]:
        """OPTIM nodes, each with an optimizer of its own. Their MAX_EPOCH add up to the run's."""
        return [self.cfg.OPTIM]

    def epoch_cost(self, epoch: int, images: int) -> float:
        """The time of an epoch's steps beside the other epochs', for the estimate of the time that is left."""
        return 1.0

    def start_epoch(self, epoch: int) -> None:
        """May add or freeze parameters. Epochs count from 0."""

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        """An epoch's batches: a shuffle, less a short last batch unless it is the only one."""
        order, size = (
            generator.sample(range(len(labels)), len(labels)),
            self.cfg.DATALOADER.TRAIN_X.BATCH_SIZE,
        )
        return [Draw(indices) for indices in batched(order, size)[: max(1, len(order) // size)]]

    def end_epoch(self, epoch: int) -> dict[str, float]:
        """Runs before the checkpoint is written. Returns figures to record for this epoch."""
        return {}

    # Checkpoints

    def restore(self, state: State) -> None:
        """Take a `state_dict`, first reshaping the module to it if need be."""
        self.load_state_dict(state)

    def from_official(self, state: State, classes: ClassList) -> State:
        """The official code's `state_dict`, under this module's names and without what is not learned."""
        return {name: t for name, t in state.items() if name not in ("token_prefix", "token_suffix")}
