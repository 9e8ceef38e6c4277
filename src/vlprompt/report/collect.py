"""Collecting finished runs from output trees, ours and other projects'."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from vlprompt.errors import Refusal, require
from vlprompt.report import foreign
from vlprompt.runs.dassl_logs import read_logs
from vlprompt.runs.folder import RESULT, RUN, RunFolder
from vlprompt.runs.record import Result

SEARCH_MARK = "search.txt"


def collect(roots: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """The results under some folders, and a note for whatever looks like a run and gives none."""
    results, logs, notes = [], [], list[str]()
    seen: set[str] = set()
    for folder in (folder for root in roots for folder in _run_folders(root, seen, notes)):
        ours = False
        try:
            if result := RunFolder(folder).result():
                results.append(result)
            elif run := RunFolder(folder).record():
                notes.append(f"{'Not finished' if run.scored.listing else 'Trained without a test'}: {folder}")
            ours = (folder / RESULT).is_file() or (folder / RUN).is_file()
        except Refusal as refusal:
            notes.append(f"Left out: {refusal}")
            ours = (folder / "environment.json").is_file()
        try:
            logs += [] if ours else [read_logs(folder)]
        except OSError as error:
            notes.append(f"Left out: cannot read {error.filename} ({error.strerror})")
    return results + foreign.results(logs, notes), notes


def _run_folders(root: Path, seen: set[str], notes: list[str]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        notes.append(f"Left out: cannot read {error.filename} ({error.strerror})")

    require(root.is_dir(), f"{root} is not a folder.")
    for folder, children, files in os.walk(root, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        if SEARCH_MARK in files and Path(folder) != root:
            children.clear()
        children[:] = sorted(name for name in children if not name.startswith("."))
        paths = (os.path.join(folder, name) for name in sorted(files))
        notes += [f"Left out: {path} is a link to nothing" for path in paths if not os.path.exists(path)]
        if any(name in (RESULT, RUN) or name.startswith("log.txt") for name in files):
            yield Path(folder)
