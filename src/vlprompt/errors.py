"""The one exception that users are meant to see."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class Refusal(Exception):
    """Input that cannot give a right result. The message names the cause and the cure."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


def unknown(kind: str, name: str, valid: Iterable[str]) -> Refusal:
    """A refusal that offers the nearest valid names, or all of them if they are few."""
    names = {v.lower(): v for v in valid}
    near = [names[n] for n in difflib.get_close_matches(name.lower(), names)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    if len(names) <= 30:
        hint += f" Known: {', '.join(sorted(names.values()))}."
    return Refusal(f"Unknown {kind} {name!r}.{hint}")


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


@contextmanager
def exit_on_refusal() -> Iterator[None]:
    """End the program with one message and no traceback on bad input or a failing disk."""
    try:
        yield
    except (Refusal, OSError) as error:
        raise SystemExit(f"vlprompt: {error}") from None
