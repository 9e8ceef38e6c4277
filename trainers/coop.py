"""CoOp: Zhou et al., "Learning to Prompt for Vision-Language Models", IJCV 2022.

Official code: github.com/KaiyangZhou/CoOp. Its configs and checkpoints load unchanged.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.backbone.prompts import Prompts
from vlprompt.config.validate import require_choice
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.method import Method, State
from vlprompt.engine.registry import register
from vlprompt.errors import require

from .common import random_vectors


@register
class CoOp(Method):
    """Learned vectors in place of the words around the class name."""

    namespace = "COOP"
    settings = {"N_CTX": 16, "CTX_INIT": "", "CSC": False, "CLASS_TOKEN_POSITION": "end"}
    positions: tuple[str, ...] = ("end", "middle", "front")
    words_if_true = ""  # what CTX_INIT True means, where the official code has a bool
    ignores_template = True

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        opt, idle = cfg.TRAINER[cls.namespace], super().idle_settings(cfg)
        if words := cls.words_if_true if opt.CTX_INIT is True else opt.CTX_INIT:
            reason = f"the context starts from the words {words!r}: {cls.key('CTX_INIT')} '' makes it random"
            if opt.get("CSC"):
                idle[cls.key("CSC")] = reason
            if len(tokens.encode(tokens.spoken(words))) != opt.N_CTX:
                idle[cls.key("N_CTX")] = reason
        return idle

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range("N_CTX", 1)
        self.position = self.opt.get("CLASS_TOKEN_POSITION", "end")
        require_choice(self.key("CLASS_TOKEN_POSITION"), self.position, self.positions)
        self._set_context(self.initial_context(classes))

    def _set_context(self, context: Tensor) -> None:
        self.ctx = nn.Parameter(context)  # [n, width], or [classes, n, width]
        self.class_specific = context.dim() == 3

    def initial_words(self) -> str:
        if self.opt.CTX_INIT is not True:
            return str(self.opt.CTX_INIT)
        require(
            self.words_if_true,
            f"{self.key('CTX_INIT')} True comes from KgCoOp's or ProGrad's repository, where it makes "
            f"{type(self).__name__} a different method (zeros, then the dataset's template). "
            f'Leave it unset, and give any words as {self.key("INIT_WORDS")} "a photo of a".',
        )
        return self.words_if_true

    def initial_context(self, classes: ClassList) -> Tensor:
        if words := self.initial_words():
            return self.clip.words(words)
        rows = [len(classes)] if self.opt.get("CSC") else []
        return random_vectors(*rows, self.opt.N_CTX, self.clip.text.width)

    def extra_repr(self) -> str:
        each = " for each class" if self.class_specific else ""
        start = f", from CTX_INIT {self.opt.CTX_INIT!r}" if self.opt.CTX_INIT else ""
        return f"Number of context words (tokens): {self.ctx.shape[-2]}{each}, name at the {self.position}{start}"

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return tokens.context_row(self.ctx.shape[-2], name, self.position)

    def text_prompts(self, classes: Classes) -> Prompts:
        return Prompts(context=self.ctx)

    def restore(self, state: State) -> None:
        if state["ctx"].shape != self.ctx.shape:  # the checkpoint's own length wins
            self._set_context(torch.empty(*state["ctx"].shape[:-1], self.clip.text.width))
        super().restore(state)

    def from_official(self, state: State, classes: ClassList) -> State:
        if state["ctx"].dim() == 3:
            require(
                self._written_for(state, classes),
                "This class-specific context was learned for other classes, and can only score those.",
            )
        return super().from_official(state, classes)

    def _written_for(self, state: State, classes: ClassList) -> bool:
        """CoOp's files do not name their classes, but they hold the embeddings of the names."""
        if len(state["ctx"]) != len(classes) or "token_suffix" not in state:
            return False
        names = (self.clip.text.embed(tokens.context_row(0, name)[1:]) for name in classes.names)
        return all(
            torch.allclose(stored[: len(name)].float(), name, rtol=0.01, atol=1e-4)
            for stored, name in zip(state["token_suffix"], names)
        )
