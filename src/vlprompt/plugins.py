"""Importing the modules that register methods and datasets: ours, and those that the user includes."""

from __future__ import annotations

import ast
import importlib
import os
import pkgutil
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from vlprompt.errors import Refusal, require
from vlprompt.files import digest, user_path

PLACES = ("*.py", "trainers/**/*.py", "datasets/**/*.py")
included: list[Path] = []  # the user's folders


@cache
def discover(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")


class Revision(NamedTuple):
    number: int
    path: Path


@cache
def shipped_revisions() -> dict[str, Revision]:
    """By module, for the trainers that come with the package."""
    package = importlib.import_module("vlprompt.trainers")
    folder = Path(package.__path__[0])
    return {f"{package.__name__}.{name}": Revision(n, folder / f"{name}.py") for name, n in package.REVISIONS.items()}


@cache
def loose(name: str) -> str:
    """A name without what users vary when they type it."""
    return name.lower().replace("_", "").replace("-", "")


def include(paths: Iterable[str | os.PathLike[str]]) -> None:
    """Import the user's files, and take the `configs` beside them. Of a folder, only those that register anything."""
    for path in map(user_path, paths):
        require(
            path.is_dir() or (path.is_file() and path.suffix == ".py"), f"--include {path} is no .py file or folder."
        )
        folder = (
            path
            if path.is_dir()
            else path.parent.parent
            if path.parent.name in ("trainers", "datasets")
            else path.parent
        )
        included.extend({folder} - {*included})
        found = sorted(file for place in PLACES for file in path.glob(place)) if path.is_dir() else [path]
        files = [file for file in found if _registers(file)]
        require(files, f"--include {path} registers nothing. Put vlprompt's @register above a Method or a Dataset.")
        # As a package of its own, so that its files can import each other and no name of theirs hides another's.
        package = f"_included_{digest(str(folder))[:8]}"
        sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(folder)]
        for file in files:
            sys.path += [place for place in dict.fromkeys(map(str, (folder, file.parent))) if place not in sys.path]
            importlib.invalidate_caches()
            importlib.import_module(".".join([package, *file.relative_to(folder).with_suffix("").parts]))


def _registers(file: Path) -> bool:
    """A Dassl trainer's `TRAINER_REGISTRY.register()` does not count."""
    if file.name.startswith(".") or b"vlprompt" not in (source := file.read_bytes()):
        return False
    used = (node for node in ast.walk(ast.parse(source, file)) if isinstance(node, ast.Name | ast.Attribute))
    return any(ast.unparse(node) in ("register", "vlprompt.register", "registry.register") for node in used)


@contextmanager
def users_tracebacks() -> Iterator[None]:
    """End the program on an error in an included file, showing the frames of that code and of what it called."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        first = next((index for index, frame in enumerate(report.stack) if _is_users(frame.filename)), None)
        if first is None and not (isinstance(error, SyntaxError) and _is_users(error.filename or "")):
            raise
        frames = [] if first is None else report.stack[first:]
        report.stack[:] = [frame for frame in frames if not _is_ours(frame.filename)]
        raise SystemExit("".join(report.format()).rstrip()) from None


def _is_ours(file: str) -> bool:
    return file.startswith("<frozen") or Path(file).is_relative_to(Path(__file__).parent)


def _is_users(file: str) -> bool:
    """An environment may lie inside the user's folder."""
    installed = _is_ours(file) or (Path(file).is_relative_to(sys.prefix) and "site-packages" in file)
    return not installed and any(Path(file).is_relative_to(folder) for folder in included)
