"""A run's output folder: its records, and who may write to it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path

import filelock
import yaml

from vlprompt.config.merging import nest
from vlprompt.config.schema import Settings
from vlprompt.data.sample import Sample
from vlprompt.errors import Refusal, require
from vlprompt.files import digest, read_json, write_atomically, write_json
from vlprompt.runs import format_1
from vlprompt.runs.record import Cost, Json, Result, Run, format_of

RUN, RESULT, SHOTS, COST = "run.json", "result.json", "shots.json", "cost.json"
ELSEWHERE = "Undo that, or choose another output folder."


def saved_epochs(run: Path) -> dict[int, Path]:
    """A run's checkpoints by the number of epochs trained, oldest first."""
    found = ((re.fullmatch(r"model\.pth\.tar-(\d+)", path.name), path) for path in run.glob("*/model.pth.tar-*"))
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def require_no_differences(path: Path, lines: Sequence[str]) -> None:
    require(not lines, "\n  ".join([f"{path} holds a different run. What differs:", *lines, ELSEWHERE]))


def locked(file: Path, what: Path, wait: bool) -> AbstractContextManager[object]:
    """The lock ends with its process, however that ends, unless the file system has no locks."""
    lock = filelock.FileLock(file)
    try:
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        if wait and _is_held(file):
            return lock.acquire()
    raise Refusal(
        f"Another process is using {what}. Wait for it, or choose another folder. If none is, a killed one has left "
        f"its lock on a file system that cannot release it: remove {file}."
    )


def _is_held(file: Path) -> bool:
    """By a living process, as opposed to being a mere marker."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with file.open("ab") as opened:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True  # it has been released since


class RunFolder:
    """One folder holds one run."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _stored(self, name: str) -> Json:
        if not (self.path / name).is_file():
            return {}
        stored: Json = read_json(self.path / name)
        format_of(stored, self.path / name)
        return stored

    def _run(self, result: Json) -> Run | None:
        stored = result or self._stored(RUN)
        if stored and stored["format"] == 1:
            return format_1.run(self.path, self._stored(RUN), result)
        return Run.from_json(stored) if stored else None

    @contextmanager
    def _whole(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
            raise Refusal(f"The records in {self.path} are damaged ({error!r}).") from None

    def record(self) -> Run | None:
        """The run that was started here, finished or not."""
        with self._whole():
            return self._run(self._stored(RESULT))

    def result(self) -> Result | None:
        with self._whole():
            if not (stored := self._stored(RESULT)) or not (run := self._run(stored)):
                return None
            accuracy = 100 * stored["correct"] / stored["total"]
            return Result(self.path, run, accuracy, stored["total"], stored["history"], stored.get("zero_shot"))

    def finished(self) -> bool:
        return (self.path / RESULT).is_file()

    def holds_training(self) -> bool:
        recorded = self.record()
        return bool(saved_epochs(self.path) or (recorded and recorded.kind == "train"))

    def holds_work(self) -> bool:
        return bool(saved_epochs(self.path)) or self.finished()

    def require_same(self, run: Run, idle: Collection[str] = ()) -> None:
        """Refuse if another run's work is here."""
        if self.holds_work():
            if (recorded := self.record()) is None:
                raise Refusal(f"{self.path} holds a run that vlprompt did not start. Choose another output folder.")
            require_no_differences(self.path, list(recorded.differences(run, self.finished(), idle)))

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other processes."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / ".lock", self.path, wait=False):
            for pattern in (".*.partial", "*/.*.partial"):
                for leftover in self.path.glob(pattern):
                    leftover.unlink()
            yield

    def describe(self, run: Run, settings: Settings, environment: Json, source: str) -> None:
        """`source` is the code of a user's method."""
        self._write_config(yaml.safe_dump(nest(settings), allow_unicode=True))
        write_json(self.path / RUN, run.as_json())
        write_json(self.path / "environment.json", environment)
        if source:
            write_atomically(self.path / "method.txt", source)

    def _write_config(self, text: str) -> None:
        """A config.yaml that this run did not write, or that was edited since, is the user's and stays."""

        def sealed(body: str) -> str:
            return f"# The merged config of a run ({digest(body)[:8]})\n{body}"

        path, beside = self.path / "config.yaml", self.path / "config.merged.yaml"
        if path.exists():
            there = path.read_text(encoding="utf-8", errors="replace")
            ours = (self.path / RUN).exists() and there == sealed(there.partition("\n")[2]) and not beside.exists()
            path = path if ours else beside
        write_atomically(path, sealed(text))

    def write_result(self, run: Run, figures: Json, history: list[Json]) -> None:
        write_json(self.path / RESULT, {"dataset": run.scored.title, **figures, **run.as_json(), "history": history})

    def costs(self) -> dict[str, Cost]:
        """Of its "training" and its "testing", as far as they were measured."""
        with self._whole():
            stored = read_json(self.path / COST) if (self.path / COST).is_file() else {}
            return {part: Cost(**cost) for part, cost in stored.items()}

    def record_cost(self, part: str, cost: Cost) -> None:
        write_json(self.path / COST, {name: asdict(each) for name, each in ({part: cost} | self.costs()).items()})

    def record_shots(self, samples: Sequence[Sample], root: Path) -> None:
        prefix = os.path.join(root, "")
        write_json(self.path / SHOTS, [(path.removeprefix(prefix), label) for path, label in samples])

    def shots(self, root: Path) -> list[Sample]:
        return [Sample(os.path.join(root, path), label) for path, label in read_json(self.path / SHOTS)]

    def set_aside(self) -> Path:
        """Move the folder to a hidden name, where reports do not look."""
        names = (self.path.with_name(f".{self.path.name}.replaced-{number}") for number in count(1))
        return self.path.rename(next(name for name in names if not name.exists()))
