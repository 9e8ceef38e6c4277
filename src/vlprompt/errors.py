"""The one exception that users are meant to see."""

from __future__ import annotations

import difflib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class Refusal(Exception):
    """Input that cannot give a right result. The message names the cause and the cure."""


class Inapplicable(Refusal):
    """A method cannot work on this data. A sweep says so, and goes on without that job."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Refusal(message)


def unknown(kind: str, name: str, valid: Iterable[str]) -> Refusal:
    """A refusal that offers the nearest valid names, or all of them if they are few."""
    names = {v.lower(): v for v in valid}
    near = [names[n] for n in difflib.get_close_matches(name.lower(), names)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    if len(names) <= 40:
        hint += f" Known: {', '.join(sorted(names.values()))}."
    return Refusal(f"Unknown {kind} {name!r}.{hint}")


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """For imports of what one of the package's extras installs."""
    try:
        yield
    except ImportError as error:
        raise Refusal(f"{purpose} needs {error.name or 'more'}: pip install 'vlprompt[{extra}]'.") from None


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


class Problems(dict[str, None]):
    """Refusals, collected in order so that all can be reported at once."""

    @contextmanager
    def noted(self, subject: str = "") -> Iterator[None]:
        try:
            yield
        except Inapplicable:
            raise
        except (Refusal, OSError) as error:
            self[f"{subject}: {error}" if subject else str(error)] = None

    def refuse(self) -> None:
        require(not self, "\n- ".join(["Nothing was started. To mend:", *self]))


@contextmanager
def exit_on_refusal() -> Iterator[None]:
    """End the program with one message and no traceback on bad input or a failing disk."""
    try:
        yield
    except (Refusal, OSError) as error:
        raise SystemExit(f"vlprompt: {error}") from None


@contextmanager
def exit_when_unread() -> Iterator[None]:
    """End quietly, with a shell's status for SIGPIPE, when the output's reader has left, as `head` does."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        raise SystemExit(141) from None
