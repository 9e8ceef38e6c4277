"""Reading the log.txt that Dassl-based code writes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from vlprompt.config.merging import literal
from vlprompt.config.schema import Settings

# For a log without its config: CoOp's three folder layouts.
LAYOUTS = (
    r"(?:train|test)_(?P<classes>base|new)/(?P<data>[^/]+)/shots_(?P<shots>\d+)[^/]*/(?P<trainer>[^/]+)/[^/]+",
    r"evaluation/(?P<trainer>[^/]+)/[^/]+_(?P<shots>\d+)shots/(?:nctx[^/]+/)?(?P<data>[^/]+)",
    r"(?P<data>[^/]+)/(?P<trainer>[^/]+)/[^/]+_(?P<shots>\d+)shots(?:/nctx[^/]+)?",
)


@dataclass(frozen=True)
class Log:
    settings: Settings  # the config that it printed
    arguments: Settings
    accuracy: float | None  # None until the run has ended
    total: int | None


def read_log(folder: Path) -> Log | None:
    """A folder's log. Dassl starts log.txt-<time> when it resumes, so the first that has an end counts."""
    logs = [_parse(path.read_text(encoding="utf-8-sig", errors="replace")) for path in sorted(folder.glob("log.txt*"))]
    if logs and not logs[0].arguments.get("eval_only"):  # a later evaluation into this folder is not its result
        logs = [log for log in logs if not log.arguments.get("eval_only")]
    return next((log for log in logs if log.accuracy is not None), logs[0] if logs else None)


def _parse(text: str) -> Log:
    head, _, rest = text.partition("** Config **")
    arguments = _block(head.partition("** Arguments **")[2])
    ends = [match.end() for match in re.finditer(r"^Finish(ed)? training$", text, re.M)]
    trained = ends or re.search(r"^epoch \[", text, re.M)
    # While it trains, a run may print validation results.
    tail = text[ends[-1] :] if ends else "" if trained else text
    last = tail.rpartition("=> result")[2]
    accuracy = re.search(r"^\* accuracy: (\d+(?:\.\d+)?)%", last, re.M)
    total, correct = (re.search(rf"^\* {name}: ([\d,]+)$", last, re.M) for name in ("total", "correct"))
    count, right = (int(match[1].replace(",", "")) if match else None for match in (total, correct))
    value = float(accuracy[1]) if accuracy else None
    if value is not None and count and right is not None and abs(100 * right / count - value) < 0.06:
        value = 100 * right / count  # the printed figure is rounded
    return Log(_block(rest), arguments, value, count)


def _block(text: str) -> Settings:
    """Indented `KEY: value` lines, as yacs prints them, up to the first other line."""
    settings: Settings = {}
    path: list[str] = []
    for line in text.lstrip("*\n").splitlines():
        if not (match := re.fullmatch(r"( *)(\w+):(?: (.*))?", line)):
            break
        path[len(match[1]) // 2 :] = [match[2]]
        value = literal(match[3] or "")
        settings[".".join(path)] = list(value) if isinstance(value, tuple) else value
    return settings


def settings_from_path(folder: Path) -> Settings:
    for layout in LAYOUTS:
        if match := re.search(rf"/{layout}/seed(?P<seed>\d+)$", folder.as_posix()):
            return {
                "TRAINER.NAME": match["trainer"],
                "DATASET.NAME": match["data"],
                "DATASET.NUM_SHOTS": int(match["shots"]),
                "DATASET.SUBSAMPLE_CLASSES": match.groupdict().get("classes", "all"),
                "SEED": int(match["seed"]),
            }
    return {}
