"""DATASET.DESCRIPTIONS: sentences about each class, from a JSON file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from vlprompt.data.dataset import class_key
from vlprompt.errors import require, some
from vlprompt.files import read_json


def read_descriptions(path: Path, classnames: Sequence[str]) -> dict[str, list[str]]:
    """By `class_key`. Each of `classnames` must have some, or a misspelt name would be at a silent disadvantage."""
    stored = read_json(path)
    require(
        isinstance(stored, dict), f'{path} should map each class name to its sentences: {{"cat": ["A cat purrs."]}}.'
    )
    found: dict[str, list[str]] = {}
    for name, value in stored.items():
        sentences = [value] if isinstance(value, str) else value
        is_text = isinstance(sentences, list) and all(isinstance(sentence, str) for sentence in sentences)
        require(is_text, f"In {path}, {name!r} should have a sentence or a list of sentences.")
        found.setdefault(class_key(name), []).extend(filter(None, map(str.strip, sentences)))
    lacking = [repr(name) for name in classnames if not found.get(class_key(name))]
    require(
        not lacking, f"{path} describes {len(found):,} classes, and not {some(lacking)}. Add them under these names."
    )
    return found
