"""The text context that MaPLe and PromptSRC share."""

from __future__ import annotations

from torch import nn
from yacs.config import CfgNode

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import Clip
from vlprompt.engine.classes import ClassList
from vlprompt.engine.method import Method
from vlprompt.errors import require

from .common import context_row, random_vectors


class DeepContext(Method):
    """Up to four vectors start as the first words of CTX_INIT, whose other words stay in the text."""

    def __init__(self, cfg: CfgNode, clip: Clip, classes: ClassList, length_key: str) -> None:
        super().__init__(cfg, clip, classes)
        self.require_range(length_key, 1)
        count = self.opt[length_key]
        ids = tokens.encode(tokens.spoken(str(self.opt.CTX_INIT))) if count <= 4 else ()
        require(not 0 < len(ids) < count, f"{self.key('CTX_INIT')} needs {count} or more words, or none.")
        self.ctx = nn.Parameter(clip.text.embed(ids[:count]) if ids else random_vectors(count, clip.text.width))
        self._kept = ids[count:]

    def row(self, name: str, classes: ClassList) -> tokens.Row:
        return context_row(len(self.ctx), name, kept=self._kept)
