"""Reading the log.txt that Dassl-based code writes. What a log means is guessed in report/foreign.py."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vlprompt.config.merging import literal
from vlprompt.config.schema import Settings


class Score(NamedTuple):
    split: str  # empty if the log does not say
    accuracy: float
    total: int | None


@dataclass(frozen=True)
class DasslLog:
    path: Path
    settings: Settings  # the config that it printed
    arguments: Settings
    during: list[Score]  # while it trained
    final: Score | None  # None until the run has ended
    head: str  # its first line

    @property
    def evaluates(self) -> bool:
        return bool(self.arguments.get("eval_only"))


def read_logs(folder: Path) -> list[DasslLog]:
    """Oldest first: Dassl writes log.txt-<time> when log.txt is there."""
    return [_parse(path) for path in sorted(folder.glob("log.txt*")) if path.is_file()]


def _parse(path: Path) -> DasslLog:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    before, _, rest = text.partition("** Config **")
    ends = [match.end() for match in re.finditer(r"^Finish(ed)? training", text, re.M)]
    if not ends and (last := [*re.finditer(r"^epoch \[(\d+)/\1\]", text, re.M)]):  # a fork may say it in other words
        ends = [last[-1].end()] * any(score.split == "test" for score in _scores(text[last[-1].end() :])[-1:])
    # While it trains, a run may print validation results.
    end = ends[-1] if ends else len(text) if re.search(r"^epoch \[", text, re.M) else 0
    after = _scores(text[end:])
    arguments = _block(before.partition("** Arguments **")[2])
    during = _scores(text[:end]) + after[:-1]
    return DasslLog(path, _block(rest), arguments, during, after[-1] if after else None, text.partition("\n")[0])


def _scores(text: str) -> list[Score]:
    scores, start = [], 0
    for match in re.finditer(r"^\* accuracy: (\d+(?:\.\d+)?)%", text, re.M):
        above, start = text[max(start, match.start() - 2000) : match.start()], match.end()
        splits = re.findall(r"\*(val|test)\*|Do evaluation on (val|test) set", above)
        counts = (re.findall(rf"^\* {name}: ([\d,]+)$", above, re.M) for name in ("total", "correct"))
        total, correct = (int(found[-1].replace(",", "")) if found else None for found in counts)
        accuracy = float(match[1])
        if total and correct is not None and abs(100 * correct / total - accuracy) < 0.06:
            accuracy = 100 * correct / total  # the printed figure is rounded
        scores.append(Score("".join(splits[-1]) if splits else "", accuracy, total))
    return scores


def _block(text: str) -> Settings:
    """Indented `KEY: value` lines, as yacs prints them, up to the first other line that is not indented."""
    settings: Settings = {}
    path: list[str] = []
    for line in text.lstrip("*\n").splitlines():
        if match := re.fullmatch(r"( *)([^\s:]+):(?: (.*))?", line):
            path[len(match[1]) // 2 :] = [match[2]]
            value = literal(match[3] or "")
            settings[".".join(path)] = list(value) if isinstance(value, tuple) else value
        elif not line.startswith(" "):
            break
    return settings
