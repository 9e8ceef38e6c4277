"""Merging layers of settings into a yacs config.

yacs refuses `10` for a float and reads a template such as "{}" as a dict, so values are converted here first.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import Any

import yaml
from yacs.config import CfgNode

from vlprompt.config import quirks
from vlprompt.config.schema import Settings
from vlprompt.errors import Refusal, require, unknown

KINDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    list: "a list",
}
# These take any number, even where a host's yacs needs their default to be a whole one.
FRACTIONAL = ("WEIGHT", "_MEAN", "_STD")


def flatten(node: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in node.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = list(value) if isinstance(value, tuple) else value
    return flat


def nest(settings: Settings) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return tree


def to_cfg(settings: Settings) -> CfgNode:
    return CfgNode(nest(settings))


def from_pairs(words: Sequence[str]) -> Settings:
    flags = [word for word in words if word.startswith("--")]
    require(not flags, f"{' '.join(flags)} must come before the KEY VALUE pairs.")
    require(len(words) % 2 == 0, f"Overrides come in KEY VALUE pairs, and these do not: {list(words)}.")
    return dict(zip(words[::2], words[1::2]))


def merge(settings: Settings, *layers: Settings) -> Settings:
    """`settings` with each layer's values in turn, converted to the types that `settings` has."""
    merged = dict(settings)
    for layer in layers:
        for written, value in layer.items():
            key = quirks.canonical(written)
            if key in settings:
                merged[key] = coerce(key, value, settings[key])
            elif (ours := quirks.respelt(key)) in settings:
                raise Refusal(f"{written} is another fork's spelling. Use {ours}.")
            elif value is not None or not any(known.startswith(f"{key}.") for known in settings):
                raise unknown("config key", written, settings)
    return merged


def literal(value: Any) -> Any:
    """A string as the Python or YAML literal that it spells, if any."""
    return deepcopy(_spelt(value)) if isinstance(value, str) else value


@lru_cache(4096)  # a report meets the same few in every run
def _spelt(text: str) -> Any:
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    with suppress(yaml.YAMLError):
        if isinstance(parsed := yaml.safe_load(text), bool | list | int):
            return parsed
    return text


def coerce(key: str, value: Any, like: Any) -> Any:
    parsed = literal(value)
    if key.endswith(quirks.WORDS):
        if isinstance(parsed, bool):
            return parsed or ""
        like = ""
    if key == "DATASET.TEMPLATE":
        # yacs keeps a list out of a key for text, so in a host it arrives as the text of one.
        several = literal(parsed)
        if isinstance(several, list | tuple) and several and all(isinstance(each, str) for each in several):
            return list(several) if len(several) > 1 else several[0]
        like = ""
    if key.endswith(FRACTIONAL) and type(like) is int and type(parsed) is float:
        like = like if parsed.is_integer() else 0.0
    if isinstance(like, str):
        if isinstance(value, str):
            return parsed if isinstance(parsed, str) else value
    elif isinstance(like, list):
        if isinstance(parsed, list | tuple):
            return [coerce(key, item, like[0]) if like else item for item in parsed]
    elif isinstance(like, bool):
        if parsed in (True, False):
            return bool(parsed)
    elif type(parsed) in (int, float) and math.isfinite(parsed) and type(like)(parsed) == parsed:
        return type(like)(parsed)
    raise Refusal(f"{key} must be {KINDS[type(like)]}, not {value!r}.")
