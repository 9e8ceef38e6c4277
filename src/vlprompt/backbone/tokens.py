"""Tokens. A row is one text's ids; a negative id marks a place for a learned vector.

The functions here speak CLIP's vocabulary. While the engine calls a method, they speak that of its backbone.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from vlprompt.errors import needing

START, END = 49406, 49407
REMEMBERED = 1 << 18  # texts
Row = tuple[int, ...]


class Vocabulary(NamedTuple):
    encode: Callable[[str], Row]
    start: Row
    end: int
    padding: int


@cache
def _tokenizers() -> Any:
    # Importing the open_clip package takes seconds (timm, torchvision). Its tokenizer module stands alone.
    package = importlib.util.find_spec("open_clip")
    assert package and package.origin
    spec = importlib.util.spec_from_file_location("_tokenizer", Path(package.origin).with_name("tokenizer.py"))
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_clips = cache(lambda: _tokenizers().SimpleTokenizer())
CLIP = Vocabulary(lru_cache(REMEMBERED)(lambda text: tuple(_clips().encode(text))), (START,), END, 0)
_current = ContextVar("vocabulary", default=CLIP)


def from_folder(folder: Path, options: dict[str, Any]) -> Vocabulary:
    """A Hugging Face tokenizer, as open_clip sets it up."""
    with needing("hub", "This backbone's tokenizer"):
        wrapped = _tokenizers().HFTokenizer(str(folder), **options)
    tokenizer = wrapped.tokenizer
    *start, end = tokenizer.encode("")
    encoded = lru_cache(REMEMBERED)(
        lambda text: tuple(tokenizer.encode(wrapped.clean_fn(text), add_special_tokens=False))
    )
    return Vocabulary(encoded, tuple(start), end, tokenizer.pad_token_id)


@contextmanager
def speaking(vocabulary: Vocabulary) -> Iterator[None]:
    before = _current.set(vocabulary)
    try:
        yield
    finally:
        _current.reset(before)


def encode(text: str) -> Row:
    """The ids of a text, without the start and end tokens."""
    return _current.get().encode(text)


def slots(count: int) -> Row:
    """Places for context vectors 0 to count - 1."""
    return tuple(range(-1, -count - 1, -1))


def row(*parts: Sequence[int]) -> Row:
    return (*_current.get().start, *(token for part in parts for token in part), _current.get().end)


def spoken(classname: str) -> str:
    return classname.replace("_", " ")


def fill(template: str, classname: str) -> Row:
    """The row of a template such as "a photo of a {}."."""
    return row(encode(template.replace("{}", spoken(classname))))


def context_row(count: int, name: str, position: str = "end", kept: Row = ()) -> Row:
    """`count` context vectors, the class name and a full stop, with the name at the end, middle or front.

    `kept` are the tokens of the initial words that did not become vectors.
    """
    places, text = slots(count), kept + encode(spoken(name) + ".")
    if position == "end":
        return row(places, text)
    before, length = count // 2 if position == "middle" else 0, len(encode(spoken(name)))
    return row(places[:before], text[:length], places[before:], text[length:])
