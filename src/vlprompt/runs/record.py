"""The JSON records in a run's folder. docs/runs.md describes their fields."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from vlprompt.errors import require
from vlprompt.files import read_json

FORMAT = 1
RUN, RESULT, SHOTS = "run.json", "result.json", "shots.json"
Record = dict[str, Any]


def require_format(record: object, path: Path) -> None:
    version = record.get("format") if isinstance(record, dict) else None
    require(isinstance(version, int), f"{path} was not written by vlprompt.")
    require(version == FORMAT, f"{path} has format {version}, from a newer vlprompt. Upgrade to read it.")


def read_record(path: Path) -> Record | None:
    if not path.is_file():
        return None
    record: Record = read_json(path)
    require_format(record, path)
    return record
