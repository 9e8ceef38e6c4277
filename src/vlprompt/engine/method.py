"""What a prompt-tuning method is, to the engine."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.config.schema import Settings
from vlprompt.data.sample import batched
from vlprompt.engine.batches import Batch, Draw, Losses, Optimizer, Outcome, Shots
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.encoder import Encoder
from vlprompt.engine.images import Images
from vlprompt.errors import require

__all__ = ["Batch", "Draw", "Losses", "Method", "Outcome", "State"]
State = dict[str, Tensor]


class Method(nn.Module):
    """A module that holds only what it learns. It gives prompts, and turns features into losses and scores.

    Devices, precision, chunking, caching and files are the engine's. torch's generator is seeded for
    `__init__`, `start_epoch`, `end_epoch` and each epoch's steps. Create parameters on the CPU, and the engine moves
    them. The module is in training mode during the steps alone.

    Attributes:
        namespace: its node under TRAINER, which it reads as `self.opt`. By default its name in capitals.
        recipe: the method whose recipes it takes where it has none. By default the one that it is a subclass of.
        settings: that node's keys and defaults. PREC is added.
        other_settings: keys outside of that node, in full.
        unread_settings: keys that its official configs may set and that change nothing.
        fixed_settings: its own values of keys that allow only one. None allows any.
        test_settings: the keys of `settings` that an evaluation may change.
        templates: by DATASET.NAME, its authors' anchor templates where they are not CoOp's.
        row_templates: the same for the default `row`.
        learns: False for a method that is only evaluated.
        counts_steps: with OPTIM.MAX_EPOCH -1, its `stages` work out the epochs.
        context_length: the default `row` has so many slots before the class name. With 0 it is the template.
        needs_frozen_images: the losses read `batch.images.frozen`.
        scores_frozen_images: so does the scorer.
        needs_pixels: it reads `images.pixels`, for `self.encoder.images`. Nothing then comes from the cache.
        extra_views: so many further random views of each image are in `images.views`, in training and testing.
        max_gradient_norm: if it is not 0, the whole gradient is clipped to it.
        class_specific: what it learns is of no use for other classes.
        averages_unit_anchors: each anchor template's features are normalised before they are averaged.
        ignores_template: DATASET.TEMPLATE does nothing for it. A subclass does not inherit this.
        ignores_anchors: likewise for DATASET.DESCRIPTIONS, and for all templates but the first.
        has_ensemble: its anchors have general templates of their own, which only the user's replace.
        cannot_export: why its scores are not a graph from pixels, if they are not.
        checkpoint_folder: where its official code keeps checkpoints in a run.
        encoder: runs the towers. It is there after `__init__`.
        shots: the training set. It is there from `check_training` on.
    """

    namespace: ClassVar[str] = ""
    recipe: ClassVar[str] = ""
    settings: ClassVar[Settings] = {}
    other_settings: ClassVar[Settings] = {}
    unread_settings: ClassVar[Settings] = {}
    fixed_settings: ClassVar[Settings] = {}
    test_settings: ClassVar[tuple[str, ...]] = ()
    templates: ClassVar[dict[str, str]] = {}
    row_templates: ClassVar[dict[str, str]] = {}
    learns: ClassVar[bool] = True
    counts_steps: ClassVar[bool] = False
    context_length: int = 0
    needs_frozen_images: bool = False
    scores_frozen_images: bool = False
    needs_pixels: bool = False
    extra_views: int = 0
    max_gradient_norm: float = 0.0
    class_specific: bool = False
    averages_unit_anchors: ClassVar[bool] = True
    ignores_template: ClassVar[bool] = False
    ignores_anchors: ClassVar[bool] = False
    has_ensemble: ClassVar[bool] = False
    cannot_export: ClassVar[str] = ""
    checkpoint_folder: ClassVar[str] = "prompt_learner"
    encoder: Encoder
    shots: Shots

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
        wording = ("DATASET.TEMPLATE", "DATASET.DESCRIPTIONS") if vars(cls).get("ignores_template") else ()
        idle = dict.fromkeys(wording, f"{cls.__name__} uses no template")
        if vars(cls).get("ignores_anchors"):
            several = ["DATASET.TEMPLATE"] if isinstance(cfg.DATASET.TEMPLATE, list) else []
            idle |= dict.fromkeys(["DATASET.DESCRIPTIONS", *several], f"{cls.__name__} has one text for each class")
        return idle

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
        if self.context_length:
            return tokens.context_row(self.context_length, name)
        return tokens.fill(classes.template_among(self.row_templates), name)

    def anchor_templates(self, classes: ClassList) -> list[str]:
        """The templates behind `Classes.anchors`."""
        return [classes.template_among(self.templates), *classes.further]

    def anchor_row(self, template: str, name: str) -> tokens.Row:
        return tokens.fill(template, name)

    def text_prompts(self, classes: Classes) -> Prompts:
        return Prompts()

    def image_prompts(self) -> Prompts:
        """What lies below the first block that these change comes from the cache."""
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

    def after_update(self, batch: Batch, optimizer: Optimizer) -> None:
        """May take further steps on the batch."""

    # The course of training

    def check_training(self, labels: Sequence[int]) -> None:
        """Refuse a training set or a schedule that the method cannot use."""

    def stages(self) -> list[CfgNode]:
        """OPTIM nodes, each with an optimizer of its own. Their MAX_EPOCH add up to the run's."""
        return [self.cfg.OPTIM]

    def rate_factor(self, name: str) -> float:
        """What the learning rate is multiplied by for the parameter of this name."""
        return 1.0

    def epoch_cost(self, epoch: int, images: int) -> float:
        """The time of an epoch's steps beside the other epochs', for the estimate of the time that is left."""
        return 1.0

    def start_epoch(self, epoch: int) -> None:
        """May add or freeze parameters. Epochs count from 0."""

    def resume(self, epoch: int) -> None:
        """After `restore`, set again what `start_epoch` of that epoch set outside of the `state_dict`."""

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        """An epoch's batches: a shuffle, less a short last batch unless it is the only one. There may be none."""
        order, size = generator.sample(range(len(labels)), len(labels)), self.cfg.DATALOADER.TRAIN_X.BATCH_SIZE
        return [Draw(indices) for indices in batched(order, size)[: max(1, len(order) // size)]]

    def end_epoch(self, epoch: int) -> dict[str, float]:
        """Runs before the checkpoint is written. Returns figures to record for this epoch."""
        return {}

    # Checkpoints

    def restore(self, state: State) -> None:
        """Take a `state_dict`. An empty tensor of the module's own, to be filled in training, takes any shape."""
        for name, tensor in (*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)):
            if name in state and not tensor.numel():
                tensor.data = tensor.new_empty(state[name].shape)
        self.load_state_dict(state)

    def from_official(self, state: State, classes: ClassList) -> State:
        """The official code's `state_dict`, under this module's names and without what is not learned."""
        return {name: t for name, t in state.items() if name not in ("token_prefix", "token_suffix")}
