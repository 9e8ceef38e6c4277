"""The text context that MaPLe and PromptSRC share."""

from __future__ import annotations

from typing import ClassVar

from torch import nn
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import ClassList
from vlprompt.engine.method import Method
from vlprompt.errors import require

from .common import random_vectors

MOST_WORDS = 4


class DeepContext(Method):
    """Up to four vectors start as the first words of CTX_INIT, whose other words stay in the text."""

    length_key: ClassVar[str]  # the setting that counts the context's vectors

    @classmethod
    def idle_settings(cls, cfg: CfgNode) -> dict[str, str]:
        opt, idle = cfg.TRAINER[cls.namespace], super().idle_settings(cfg)
        if opt[cls.length_key] > MOST_WORDS and opt.CTX_INIT:
            idle[cls.key("CTX_INIT")] = f"a context of more than {MOST_WORDS} vectors starts at random"
        return idle

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range(self.length_key, 1)
        count = self.opt[self.length_key]
        ids = tokens.encode(tokens.spoken(str(self.opt.CTX_INIT))) if count <= MOST_WORDS else ()
        require(not 0 < len(ids) < count, f"{self.key('CTX_INIT')} needs {count} or more words, or none.")
        self.ctx = nn.Parameter(clip.text.embed(ids[:count]) if ids else random_vectors(count, clip.text.width))
        self._kept = ids[count:]

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return tokens.context_row(len(self.ctx), name, kept=self._kept)
