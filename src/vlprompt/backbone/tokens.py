"""CLIP's tokens. A row is one text's ids; a negative id marks a place for a learned vector."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

START, END = 49406, 49407
Row = tuple[int, ...]


@cache
def _tokenizer() -> Any:
    # Importing the open_clip package takes seconds (timm, torchvision). Its tokenizer module stands alone.
    package = importlib.util.find_spec("open_clip")
    assert package and package.origin
    spec = importlib.util.spec_from_file_location("_tokenizer", Path(package.origin).with_name("tokenizer.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.SimpleTokenizer()


@lru_cache(maxsize=1 << 18)
def encode(text: str) -> Row:
    """The ids of a text, without the start and end tokens."""
    return tuple(_tokenizer().encode(text))


def slots(count: int) -> Row:
    """Places for context vectors 0 to count - 1."""
    return tuple(range(-1, -count - 1, -1))


def row(*parts: Sequence[int]) -> Row:
    return (START, *(token for part in parts for token in part), END)


def spoken(classname: str) -> str:
    return classname.replace("_", " ")


def fill(template: str, classname: str) -> Row:
    """The row of a template such as "a photo of a {}."."""
    return row(encode(template.replace("{}", spoken(classname))))
