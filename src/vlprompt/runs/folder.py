"""A run's output folder: who may write to it, its log and its records."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
import PIL
import torch
import yaml
from tqdm import tqdm

from vlprompt import __version__
from vlprompt.config.merging import nest
from vlprompt.config.schema import Settings, differing
from vlprompt.data.dataset import Sample
from vlprompt.errors import Refusal, require
from vlprompt.files import read_json, write_atomically, write_json
from vlprompt.runs.checkpoint import saved_epochs
from vlprompt.runs.record import RESULT, RUN, SHOTS, Record, read_record


class Log:
    """Prints lines, and appends them to log.txt once the run has its folder."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self._pending: list[str] = []

    def __call__(self, line: str) -> None:
        tqdm.write(line, file=sys.stdout)
        self._pending.append(line)
        if self.path:
            self.flush()

    def flush(self) -> None:
        assert self.path
        lines, self._pending = self._pending, []
        # In a host, Dassl's logger copies stdout to log.txt, or to log.txt-<time> if that was taken.
        copy = getattr(getattr(sys.stdout, "file", None), "name", None)
        if not (copy and os.path.realpath(copy) == os.path.realpath(self.path)):
            with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(f"{line}\n" for line in lines)


class RunFolder:
    """A run's identity is a record of all that decides its result. One folder holds one identity."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def identity(self) -> Record | None:
        return read_record(self.path / RUN)

    def result(self) -> Record | None:
        return read_record(self.path / RESULT)

    def holds_training(self) -> bool:
        return bool(saved_epochs(self.path)) or (self.identity() or {}).get("kind") == "train"

    def holds_work(self) -> bool:
        return bool(saved_epochs(self.path)) or (self.path / RESULT).is_file()

    def require_same(self, identity: Record) -> None:
        """Refuse if another run's work is here. Parts that `identity` lacks are not compared."""
        if not self.holds_work():
            return
        recorded, cure = self.identity(), "Choose another output folder, or remove this one."
        if recorded is None:
            raise Refusal(f"{self.path} holds a run that vlprompt did not start. {cure}")
        there, here = recorded["settings"], identity["settings"]
        # Backbones are compared by their weights, so that the file may move.
        keys = differing(there, here, ignore=["MODEL.BACKBONE.NAME"])
        lines = [f"{key}: {there[key]!r} there, {here[key]!r} now" for key in keys]
        free = ["settings"] if self.result() else ["settings", "test images"]  # one of them may have needed mending
        lines += [f"the {part}" for part in differing(recorded, identity, ignore=free)]
        require(not lines, "\n  ".join([f"{self.path} holds a different run. What differs:", *lines, cure]))

    @contextmanager
    def claimed(self, identity: Record) -> Iterator[None]:
        """Hold the folder against other processes. The lock ends with the process, however that ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise Refusal(f"Another process is using {self.path}. Wait for it, or choose another folder.") from None
        with lock:
            self.require_same(identity)
            for pattern in (".*.partial", "*/.*.partial"):
                for leftover in self.path.glob(pattern):
                    leftover.unlink()
            yield

    def describe(self, identity: Record, settings: Settings, device: torch.device, dtype: torch.dtype) -> None:
        write_json(self.path / RUN, identity)
        write_atomically(self.path / "config.yaml", yaml.safe_dump(nest(settings), allow_unicode=True))
        environment = {
            "vlprompt": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "pillow": PIL.__version__,
            "system": f"{platform.system()} {platform.machine()}",
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "products": str(dtype).removeprefix("torch."),
            "threads": torch.get_num_threads(),
        }
        write_json(self.path / "environment.json", environment)

    def record_shots(self, samples: Sequence[Sample], root: Path) -> None:
        prefix = os.path.join(root, "")
        write_json(self.path / SHOTS, [(path.removeprefix(prefix), label) for path, label in samples])

    def shots(self, root: Path) -> list[Sample]:
        return [Sample(os.path.join(root, path), label) for path, label in read_json(self.path / SHOTS)]
