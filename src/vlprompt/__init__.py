"""Prompt tuning of CLIP. Importing the package does not import torch: each name is loaded when it is first used."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vlprompt.errors import Refusal

if TYPE_CHECKING:
    from vlprompt.api import load, train
    from vlprompt.backbone.prompts import Adapter, LowRank, Prompts
    from vlprompt.engine.batches import Draw, Outcome
    from vlprompt.engine.method import Method
    from vlprompt.engine.registry import register
    from vlprompt.engine.tuned import Tuned

__version__ = "0.2.0"
__all__ = [
    "Adapter",
    "Draw",
    "LowRank",
    "Method",
    "Outcome",
    "Prompts",
    "Refusal",
    "Tuned",
    "load",
    "register",
    "train",
]
_HOMES = {
    **dict.fromkeys(("load", "train"), "api"),
    **dict.fromkeys(("Adapter", "LowRank", "Prompts"), "backbone.prompts"),
    **dict.fromkeys(("Draw", "Outcome"), "engine.batches"),
    **{"Method": "engine.method", "register": "engine.registry", "Tuned": "engine.tuned"},
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
