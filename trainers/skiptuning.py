"""Skip Tuning: Wu et al., "Skip Tuning: Pre-trained Vision-Language Models are Effective and Efficient Adapters
Themselves", CVPR 2025.

Official code: github.com/Koorye/SkipTuning.
"""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from yacs.config import CfgNode

from vlprompt import Draw, Method, Outcome, Prompts, Tuned, register
from vlprompt.backbone.clip import Clip
from vlprompt.data.sample import batched
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Batch, State
from vlprompt.errors import require

from .common import renamed

ONE_CLASS_FROM = 4  # shots, from which each batch holds one class


@register
class SkipTuning(Method):
    """The upper blocks of both towers, trained on the classes that each batch could be taken for."""

    namespace = "SKIP"
    settings = {"START_LAYER": 6, "TOP_RATIO": 0.5, "MAX_TOP": 50, "LAMBDA": 0.3}
    other_settings = {"OPTIM.NEW_LR": 0.0}  # the image tower's, with STAGED_LR
    unread_settings = {"TRAINER.SKIP.DROP_RATIO": 0.0, "TRAINER.SKIP.QUICK_BATCH_SIZE": 128}
    fixed_settings = {"OPTIM.STAGED_LR": None}
    row_templates = templates = {
        "Caltech101": "itap of a {}.",
        "DescribableTextures": "itap of a {}.",
        "FGVCAircraft": "a bright photo of a {}, a type of aircraft.",
        "Food101": "a photo of the nice {}.",
        "ImageNetA": "a bad photo of a {}.",
        "ImageNetR": "a rendition of a {}.",
        "ImageNetSketch": "a sketch of a {}.",
        "OxfordFlowers": "a close-up photo of a {}.",
        "OxfordPets": "a bad photo of a {}, a type of pet.",
        "StanfordCars": "a photo of the {}, a type of car.",
        "UCF101": "a photo of a {}, a type of sport.",
    }
    checkpoint_folder = "learnable_params"
    ranks: Tensor

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        opt, count, size = self.opt, len(classes), cfg.DATALOADER.TRAIN_X.BATCH_SIZE
        self.require_range("START_LAYER", 0, min(clip.text.depth, clip.vit.depth) - 1)
        self.require_range("MAX_TOP", 1)
        require(
            min(opt.LAMBDA, opt.TOP_RATIO, cfg.OPTIM.LR) > 0,
            f"{self.key('LAMBDA')}, TOP_RATIO and OPTIM.LR must be above 0.",
        )
        blocks = "|".join(map(str, range(opt.START_LAYER, max(clip.text.depth, clip.vit.depth))))
        self.tuned = Tuned(clip, rf"resblocks\.({blocks})\.|ln_final|ln_post|text_projection|visual\.proj|attn_pool")
        self._one_class = max(ONE_CLASS_FROM, size) <= cfg.DATASET.NUM_SHOTS
        top = min(opt.MAX_TOP, math.ceil(opt.TOP_RATIO * (count if opt.TOP_RATIO <= 1 else 1)))
        top = (
            count if opt.TOP_RATIO == 1 else min(count, max(top, 1 if self._one_class else size))
        )  # room for the labels
        odds = (-torch.linspace(0, 5, count - top) / opt.LAMBDA).exp()
        odds = (odds - odds[-1:]) / (odds[:1] - odds[-1:])
        scored = torch.cat([torch.ones(top, dtype=torch.bool), torch.rand(count - top) < odds])
        self.register_buffer("ranks", scored.nonzero()[:, 0], persistent=False)

    def text_prompts(self, classes: Classes) -> Prompts:
        return Prompts(weights=self.tuned.text)

    def image_prompts(self) -> Prompts:
        return Prompts(weights=self.tuned.image)

    def forward(self, batch: Batch) -> Outcome:
        classes, image = batch.classes, batch.images.features
        nearness = (image.detach() @ classes.anchors.T).amax(0).index_fill(0, batch.labels, math.inf)
        among = nearness.argsort(descending=True)[self.ranks].sort().values
        logits = self.logits(image, classes.encode(self.text_prompts(classes), among))
        labels = torch.searchsorted(among, batch.labels)
        return Outcome({"ce": F.cross_entropy(logits, labels)}, logits, labels)

    def check_training(self, labels: Sequence[int]) -> None:
        optim = self.cfg.OPTIM
        require(
            optim.NEW_LR > 0 if optim.STAGED_LR else optim.NEW_LR == 0,
            "For a rate of the image tower's own, set OPTIM.STAGED_LR True and OPTIM.NEW_LR above 0. "
            "For one rate in both towers, set them to False and 0.",
        )

    def rate_factor(self, name: str) -> float:
        optim = self.cfg.OPTIM
        return float(optim.NEW_LR / optim.LR) if optim.NEW_LR and name.startswith("tuned.visual") else 1.0

    def draws(self, epoch: int, labels: Sequence[int], generator: random.Random) -> list[Draw]:
        if not self._one_class:
            return super().draws(epoch, labels, generator)
        by_class, size = defaultdict(list), self.cfg.DATALOADER.TRAIN_X.BATCH_SIZE
        for index in generator.sample(range(len(labels)), len(labels)):
            by_class[labels[index]].append(index)
        draws = [Draw(batch) for own in by_class.values() for batch in batched(own, size)[: max(1, len(own) // size)]]
        return generator.sample(draws, len(draws))

    def from_official(self, state: State, classes: ClassList) -> State:
        return self.tuned.taken_from(renamed(state, {"image_encoder.": "visual.", "text_encoder.": ""}), "tuned")
