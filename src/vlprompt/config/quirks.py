"""Where the forks of CoOp spell one setting in several ways."""

from __future__ import annotations

from typing import Any

# CTX_INIT is a string in CoOp's checkouts and a bool in KgCoOp's, and yacs merges neither into the other.
# Our recipes spell it INIT_WORDS, so that they load in both.
WORDS, WORDS_ALIAS = ".CTX_INIT", ".INIT_WORDS"
WORDS_OF_TEMPLATE = "template"  # zeros and then the dataset's template, N_CTX vectors in all
WORDS_IF_TRUE = ("a photo of a", WORDS_OF_TEMPLATE)

# Keys that other forks use for what we call by the second name.
RESPELT = {
    "TRAINER.KGCOOP.": "TRAINER.COOP.",
    "TRAINER.PROGRAD.": "TRAINER.COOP.",
    "TRAINER.TCP.": "TRAINER.COOP.",
    "TRAINER.MMA.": "TRAINER.MMADAPTER.",
    "MODEL.BACKBONE.PATH": "MODEL.BACKBONE.NAME",
}


def canonical(key: str) -> str:
    return key.replace(WORDS_ALIAS, WORDS)


def alias(key: str) -> str | None:
    """The key's spelling that loads in every host, if it needs one."""
    return key.replace(WORDS, WORDS_ALIAS) if key.endswith(WORDS) else None


def respelt(key: str) -> str:
    return next((canonical(ours + key.removeprefix(k)) for k, ours in RESPELT.items() if key.startswith(k)), key)


def same_words(actual: Any, expected: Any) -> bool:
    return (actual or "") == expected or (actual is True and expected in WORDS_IF_TRUE)


def length_follows_words(key: str, settings: dict[str, Any], recipe: dict[str, Any]) -> bool:
    """Whether `key` is an N_CTX that initial words take the place of."""
    words = "TRAINER.COOP" + WORDS
    return key == "TRAINER.COOP.N_CTX" and bool(settings.get(words)) and recipe.get(words) != WORDS_OF_TEMPLATE
