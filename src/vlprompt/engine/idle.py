"""A setting takes effect or is refused."""

from __future__ import annotations

from collections.abc import Collection

from vlprompt.config import effects, quirks
from vlprompt.config.labels import same_value
from vlprompt.config.merging import to_cfg
from vlprompt.config.schema import CORE, Settings
from vlprompt.engine.method import Method
from vlprompt.engine.registry import all_defaults
from vlprompt.errors import require


def idle_settings(method: type[Method], settings: Settings) -> dict[str, str]:
    """The keys of `settings` that this method's run does not act on, each with the reason."""
    own = CORE | method.defaults()
    idle = {key: f"{method.__name__} does not read it" for key in settings if key not in own}
    if method.learns:
        core = effects.idle_settings(settings)
        staged = method.stages is not Method.stages  # another stage may have another optimizer and schedule
        idle |= {key: reason for key, reason in core.items() if not (staged and key.startswith("OPTIM."))}
        idle |= method.idle_settings(to_cfg(own | {key: settings[key] for key in own.keys() & settings.keys()}))
    return idle


def require_effect(method: type[Method], settings: Settings, typed: Collection[str], recipe: Settings) -> None:
    """Refuse the idle keys that the user has set: on the command line, or in a file for this method.

    Other keys of a file may be there for other methods. Their values do not count as departures.
    """
    usual = [all_defaults(), {quirks.canonical(key): value for key, value in recipe.items()}]
    for key, reason in idle_settings(method, settings).items():
        own = key in method.defaults()
        changed = not any(key in each and same_value(key, settings[key], each[key]) for each in usual)
        require(
            not (changed or key in typed if own else changed and key in typed),
            f"{key} {settings[key]!r} would have no effect, since {reason}. Leave it out, or change that.",
        )
