"""PLOT++, which PLOT's authors added to its repository for ViTs: github.com/CHENGY12/PLOT, plot-pp/."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt import Prompts, register
from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.config.validate import require_choice
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.images import Images, unit
from vlprompt.engine.method import State
from vlprompt.errors import require

from .common import random_vectors, renamed
from .plot import Transported

USUAL = "a photo of a | this is a photo | this is picture of | one picture of a"
PHRASES = {
    "DescribableTextures": "a photo of a texture | this is a photo texture | this is a picture texture | "
    "one picture of a texture",
    "EuroSAT": "a centered satellite photo of | a centered satellite picture of | "
    "this is centered satellite photo of | one centered satellite photo of a",
    "FGVCAircraft": "a photo of an aircraft | a picture of an aircraft | this is aircraft picture of | "
    "one picture of an aircraft",
    "Food101": "a photo of a food | this is a food photo | this is food picture of | one picture of a food",
    "ImageNet": "a photo of a | this is a photo | this is a | one picture of a",
    "OxfordFlowers": "a photo of a flower | one picture of a flower | this is flower picture of | "
    "one picture of a flower",
    "OxfordPets": "a photo of a pet | one picture of a pet | this is pet picture of | one picture of a pet",
    "UCF101": "a photo of a person doing | this is a photo people doing | this is picture of people doing | "
    "one picture of a person doing",
}


@register
class PLOTPP(Transported):
    """Transport between several contexts and as many prompted passes over the image."""

    # MODEL_UPD is "vision" or "joint" for one of the official stages, or "both" for half of the epochs of each.
    settings = {"N": 4, "M": 4, "N_CTX": 4, "N_CTX_V": 2, "CTX_INIT": True, "MODEL_UPD": "", "TRADE_OFF": False}
    unread_settings = {"TRAINER.PLOTPP.CSC": False, "TRAINER.PLOTPP.CLASS_TOKEN_POSITION": "end"}
    ignores_template = True

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        opt = cfg.TRAINER[cls.namespace]
        causes = {
            "MODEL_UPD": (opt.MODEL_UPD == "both", ["TRADE_OFF"]),
            "CTX_INIT": (opt.CTX_INIT and opt.N_CTX != 4, ["N_CTX"]),
        }
        return super().idle_settings(cfg) | cls.overridden_by(cfg, causes)

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        opt, phrases = self.opt, PHRASES.get(classes.dataset, USUAL).split(" | ")
        require_choice(self.key("MODEL_UPD"), opt.MODEL_UPD or "joint", ("vision", "joint", "both"))
        require(opt.CTX_INIT in (True, ""), f"{self.key('CTX_INIT')} is True for the dataset's phrases, or False.")
        for name in ("M", "N_CTX", "N_CTX_V"):
            self.require_range(name, 1)
        self.require_range("N", 1, len(phrases) if opt.CTX_INIT else float("inf"))
        count = len(phrases[0].split()) if opt.CTX_INIT else opt.N_CTX
        self._words = [tokens.encode(phrase) if opt.CTX_INIT else (0,) * count for phrase in (phrases * opt.N)[: opt.N]]
        given = [clip.text.embed((*ids, *[clip.text.vocabulary.end] * count)[:count]) for ids in self._words]
        self.ctx = nn.Parameter(torch.stack(given) if opt.CTX_INIT else random_vectors(opt.N, count, clip.text.width))
        self.ctx_vision = nn.Parameter(random_vectors(opt.M, opt.N_CTX_V, clip.vit.width))
        epochs = cfg.OPTIM.MAX_EPOCH
        self._first_joint = {"vision": epochs, "both": epochs // 2}.get(opt.MODEL_UPD, 0)
        self.start_epoch(epochs - 1)

    def _row(self, words: tokens.Row, name: str) -> tokens.Row:
        """The context takes the first tokens' places, whether the phrase is longer or shorter than it."""
        count = self.ctx.shape[1]
        return tokens.row(tokens.slots(count), (words + tokens.encode(f"{tokens.spoken(name)}."))[count:])

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return self._row(max(self._words, key=len), name)

    def raw_text(self, classes: Classes) -> Tensor:
        texts = [classes.worded(words, partial(self._row, words)) for words in self._words]
        return torch.stack([classes.encode(Prompts(c), texts=own, normalise=False) for c, own in zip(self.ctx, texts)])

    def image_prompts(self) -> Prompts:
        return Prompts.each(self.ctx_vision)

    def parts(self, images: Images) -> tuple[Tensor, Tensor]:
        assert images.raw is not None
        return images.features.transpose(0, 1), unit(images.raw.mean(0))

    def stages(self) -> list[CfgNode]:
        lengths = self._first_joint, self.cfg.OPTIM.MAX_EPOCH - self._first_joint
        return [CfgNode({**self.cfg.OPTIM, "MAX_EPOCH": epochs}) for epochs in lengths]

    def start_epoch(self, epoch: int) -> None:
        self.ctx.requires_grad_(epoch >= self._first_joint)
        self.pooled = epoch < self._first_joint if self.opt.MODEL_UPD == "both" else self.opt.TRADE_OFF

    def resume(self, epoch: int) -> None:
        self.start_epoch(epoch)

    def from_official(self, state: State, classes: ClassList) -> State:
        return renamed(state, {"prompt_learner.ctx": "ctx"})
