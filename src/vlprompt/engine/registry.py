"""Finding methods by name, and knowing which code each one is."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeVar, cast

from vlprompt.config.recipes import BORROWED, Loan
from vlprompt.config.schema import CORE, Settings
from vlprompt.data import registry as data
from vlprompt.data.dataset import Dataset
from vlprompt.errors import Refusal, unknown
from vlprompt.files import digest
from vlprompt.plugins import discover, loose, shipped_revisions
from vlprompt.runs.source import source_of_class

if TYPE_CHECKING:
    from vlprompt.engine.method import Method

T = TypeVar("T", bound=type)


class Code(NamedTuple):
    """A shipped method declares its revision. A user's is a digest of its `source`."""

    revision: str
    source: str = ""


_METHODS: dict[str, type[Method]] = {}
_CODE: dict[type, Code] = {}


def register(cls: T) -> T:
    """Make a `Method` or a `Dataset` available under its class name."""
    if issubclass(cls, Dataset):
        data.REGISTERED[cls.__name__] = cls
    else:
        if not cls.__module__.startswith("vlprompt.trainers."):
            methods()  # so that the user's takes the place of a shipped one of its name
        method = cast("type[Method]", cls)
        method.namespace = method.namespace or cls.__name__.upper()
        _borrow(method)
        _METHODS[cls.__name__] = method
        _CODE[cls] = _read_code(cls)  # now, since the file may be edited while it runs
    return cls


def _borrow(method: type[Method]) -> None:
    bases = [base for base in _METHODS.values() if base in method.__mro__[1:] and base.__name__ != method.__name__]
    nearest = min(bases, key=method.__mro__.index, default=None)
    BORROWED.pop(method.__name__, None)
    if lender := find_method(vars(method)["recipe"]) if vars(method).get("recipe") else nearest:
        inherited = lender.settings.keys() & method.settings.keys() if issubclass(method, lender) else ()
        keys = {lender.key(name): method.key(name) for name in inherited if lender.namespace != method.namespace}
        if lender.__name__ != method.__name__:
            BORROWED[method.__name__] = Loan(lender.__name__, keys)


def _read_code(cls: type) -> Code:
    revisions = shipped_revisions()
    if cls.__module__ in revisions:
        return Code(str(revisions[cls.__module__].number))
    source = source_of_class(cls, [revision.path for revision in revisions.values()])
    inherited = [revisions[base.__module__].number for base in cls.__mro__ if base.__module__ in revisions]
    return Code(digest(source, inherited)[:8], source)


def code_of(method: type[Method]) -> Code:
    return _CODE[method]


def methods() -> dict[str, type[Method]]:
    """This imports torch."""
    discover("vlprompt.trainers")
    return _METHODS


def find_method(name: str) -> type[Method]:
    for known, method in methods().items():
        if loose(name) == loose(known):
            return method
    raise Refusal(f"{unknown('trainer', name, methods())} For one of your own, give its file as --include.")


def all_defaults() -> Settings:
    """Every key that a config may set."""
    defaults = dict(CORE)
    for method in methods().values():
        defaults |= method.defaults() | method.unread_settings
    return defaults
