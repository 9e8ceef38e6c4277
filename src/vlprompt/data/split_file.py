"""CoOp's split files: train, val and test lists of [path, label, class name]."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from vlprompt.errors import Refusal, require
from vlprompt.files import read_json


class Listed(NamedTuple):
    path: str
    label: int
    name: str


def read_rows(path: Path) -> dict[str, list[Listed]]:
    content = read_json(path)
    try:
        parts = {"train": content["train"], "val": content.get("val", []), "test": content["test"]}
        rows = {
            split: [Listed(file.replace("\\", "/"), int(label), str(name)) for file, label, name in part]
            for split, part in parts.items()
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Refusal(f"{path} should hold train, val and test lists of [path, label, class name].") from None
    require(rows["train"], f"{path} lists no training images.")
    return rows


def class_names(rows: dict[str, list[Listed]], path: Path) -> list[str]:
    names = {row.label: row.name for row in rows["train"]}
    require(
        {row.label for part in rows.values() for row in part} == names.keys() == set(range(len(names))),
        f"The labels in {path} should run from 0 without gaps, each with training images.",
    )
    return [names[label] for label in range(len(names))]
