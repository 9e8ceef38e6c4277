"""A run's log.txt."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from tqdm import tqdm


class Log:
    """Prints lines, and appends them to log.txt once the run has its folder."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self.path: Path | None = None
        self._pending: list[str] = []

    def __call__(self, line: str) -> None:
        if not self._quiet:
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
