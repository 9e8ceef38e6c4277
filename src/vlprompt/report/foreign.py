"""Guessing what other projects' runs are, from their logs. Our own runs say what they are."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import PurePosixPath

from vlprompt.config import quirks
from vlprompt.config.protocols import SHOTS, SOURCE
from vlprompt.config.recipes import shipped_recipes
from vlprompt.config.schema import BACKBONE, CORE, DECISIVE, NEUTRAL, PREPROCESSING, Settings
from vlprompt.data.listing import shared_start
from vlprompt.data.registry import lookup_dataset, name_and_key
from vlprompt.report.tables import grouped
from vlprompt.runs.dassl_logs import DasslLog, Score
from vlprompt.runs.describe import model_labels, protocol_of
from vlprompt.runs.record import Data, Result, Run, Trained

# For a log without its config: CoOp's three folder layouts.
LAYOUTS = (
    r"(?:train|test)_(?P<classes>base|new)/(?P<data>[^/]+)/shots_(?P<shots>\d+)[^/]*/(?P<trainer>[^/]+)/[^/]+",
    r"evaluation/(?P<trainer>[^/]+)/[^/]+_(?P<shots>\d+)shots/(?:nctx[^/]+/)?(?P<data>[^/]+)",
    r"(?P<data>[^/]+)/(?P<trainer>[^/]+)/[^/]+_(?P<shots>\d+)shots(?:/nctx[^/]+)?",
)
# CoOp's flags say nothing that its config does not. A fork's further flags may.
FLAGS = (
    *("backbone", "config_file", "dataset_config_file", "eval_only", "head", "load_epoch", "model_dir", "no_train"),
    *("opts", "output_dir", "resume", "root", "seed", "source_domains", "target_domains", "trainer", "transforms"),
)
PLUMBING = r"(?i)(^|[._-])(gpus?|gpu_?ids?|devices?|workers|local_rank|port|(output|log|save)_?dir)$"
SUBSET = "DATASET.SUBSAMPLE_CLASSES"


@dataclass
class _Command:
    """The last log of one command, and what has been worked out about it."""

    log: DasslLog
    settings: Settings
    training: _Command | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def model_dir(self) -> tuple[str, ...]:
        return _parts(self.log.arguments.get("model_dir")) if self.log.evaluates else ()

    @property
    def seed(self) -> object:
        return self.settings.get("SEED")

    def cell(self) -> tuple[object, ...]:
        """Runs that share this are rivals for one figure, unless their settings tell them apart."""
        source = self.training.cell() if self.training else ()
        own = (str(self.settings.get(key)) for key in ("TRAINER.NAME", "DATASET.NAME", SUBSET, "DATASET.NUM_SHOTS"))
        return (*own, self.log.arguments.get("load_epoch") if self.model_dir else None, *source)

    @cached_property
    def choices(self) -> dict[str, str]:
        """All that it was given and that may decide its result, with the seed taken out of any path."""
        flags = {f"--{name}": value for name, value in self.log.arguments.items() if name not in FLAGS}
        given = {k: v for k, v in (self.settings | flags).items() if k not in NEUTRAL and not re.search(PLUMBING, k)}
        given = {k: v for k, v in given.items() if not ("seed" in k.lower() and v == self.seed)}
        return {key: re.sub(r"(?i)(seed[_-]?)\d+", r"\1N", repr(value)) for key, value in given.items()}

    def own_choices(self) -> dict[str, str]:
        """Those that no comparison with our recipes covers."""
        known = DECISIVE | _method_keys(str(self.settings["TRAINER.NAME"]))
        keys = [key for key in self.choices if key not in known]
        return {key: self.choices[key] for key in keys if not quirks.length_follows_words(key, self.settings, known)}


def results(folders: Iterable[list[DasslLog]], notes: list[str]) -> list[Result]:
    commands = [command for logs in folders for command in _commands(logs, notes)]
    trainings = [command for command in commands if not command.model_dir]
    evaluations = [command for command in commands if command.model_dir]
    by_seed = grouped(trainings, lambda command: (command.settings["TRAINER.NAME"], str(command.seed)))
    for each in evaluations:
        each.training = _training_of(each, by_seed.get((each.settings["TRAINER.NAME"], str(each.seed)), []), notes)
    paired = [each for each in evaluations if each.training]
    for group in (trainings, [each for each in evaluations if not each.training], paired):
        _tell_apart([command for command in group if command.log.final])
    return [result for command in commands for result in _results(command)]


def _parts(path: object) -> tuple[str, ...]:
    return PurePosixPath(str(path or "").replace("\\", "/")).parts


def _commands(logs: Sequence[DasslLog], notes: list[str]) -> Iterator[_Command]:
    """One for each command that was run in a folder. Of its repeats, the last that ended counts."""
    usable = []
    for log in logs:
        command = _Command(log, log.settings)
        if "TRAINER.NAME" not in log.settings:
            command = _Command(log, _settings_from_path(log), remarks=["settings not in the log"])
        if log.head.startswith("version https://git-lfs"):
            notes.append(f"Left out: {log.path} is a Git LFS pointer. `git lfs pull` fetches the log")
        elif not command.settings and log.final:
            notes.append(f"Left out: {log.path} has no config, and its path is not one of CoOp's")
        elif not command.settings:
            notes.append(f"Left out: {log.path} has neither a config nor a result")
        elif not command.settings.get("DATASET.NAME"):
            notes.append(f"Left out: {log.path} does not name its dataset")
        else:
            usable.append(command)
    for repeats in grouped(usable, lambda c: repr((c.cell(), c.seed, c.model_dir, c.choices))).values():
        ended = [command for command in repeats if command.log.final]
        if len(ended) > 1:
            earlier = ", ".join(f"{c.log.path.name} ({c.log.final.accuracy:.2f})" for c in ended[:-1] if c.log.final)
            notes.append(f"Run more than once: {ended[-1].log.path} counts, and not {earlier}")
        if not ended:
            path = repeats[-1].log.path
            notes.append(f"Not finished: {path.parent if len(repeats) == len(logs) else path}")
        yield (ended or repeats)[-1]


def _settings_from_path(log: DasslLog) -> Settings:
    for layout in LAYOUTS:
        if match := re.search(rf"/{layout}/seed_?(?P<seed>\d+)$", log.path.parent.as_posix()):
            return {
                "TRAINER.NAME": match["trainer"],
                "DATASET.NAME": match["data"],
                "DATASET.NUM_SHOTS": int(match["shots"]),
                SUBSET: match.groupdict().get("classes", "all"),
                "SEED": int(match["seed"]),
            }
    return {}


def _training_of(evaluation: _Command, candidates: Sequence[_Command], notes: list[str]) -> _Command | None:
    """An evaluation's log lacks what was set only for training, such as a loss's weight."""
    wanted, folder = evaluation.model_dir, evaluation.log.path.parent

    def ends_alike(parts: Sequence[str], others: Sequence[str]) -> bool:
        # The tree may have moved, but the last five parts of CoOp's paths say which run it is.
        return shared_start(parts[::-1], others[::-1]) >= min(5, len(parts), len(others)) > 0

    def nearest(found: list[_Command]) -> list[_Command]:
        ranks = [
            (
                _parts(each.settings.get("OUTPUT_DIR")) == wanted,
                shared_start(each.log.path.parent.parts, folder.parts),
                shared_start(each.log.path.parent.parts[::-1], wanted[::-1]),
                bool(each.log.final),
            )
            for each in found
        ]
        return [each for each, rank in zip(found, ranks) if rank == max(ranks)]

    named = [
        each
        for each in candidates
        if _parts(each.settings.get("OUTPUT_DIR")) == wanted or ends_alike(each.log.path.parent.parts, wanted)
    ]
    if found := nearest(named):
        return found[-1] if len({each.log.path.parent for each in found}) == 1 else None
    # Renamed folders: the nearest base training of this dataset that is not where its config or CoOp's scripts put it.
    renamed = nearest(
        [
            each
            for each in candidates
            if (each.settings["DATASET.NAME"], each.settings.get(SUBSET))
            == (evaluation.settings["DATASET.NAME"], "base")
            and (
                folder.is_relative_to(each.log.path.parent)
                or not ends_alike(each.log.path.parent.parts, _parts(each.settings.get("OUTPUT_DIR")))
            )
            and evaluation.settings.get(BACKBONE) == each.settings.get(BACKBONE)
            and "train_base" not in each.log.path.parts[-7:-6]
        ]
    )
    if len(renamed) != 1:
        return None
    notes.append(f"Taken to be of the model in {renamed[0].log.path.parent}, though it names another folder: {folder}")
    return renamed[0]


def _tell_apart(commands: Sequence[_Command]) -> None:
    """Give rivals rows of their own: by the keys in which they differ, and failing that by their folders."""

    def row(command: _Command) -> Hashable:
        labels = _model(command).labels.values()
        inherited = command.training.remarks if command.training else ()
        return repr((command.cell(), command.remarks, inherited, [(x.ablation, x.departures) for x in labels]))

    telling: dict[str, set[str]] = defaultdict(set)
    for rivals in grouped(commands, row).values():
        choices = [command.own_choices() for command in rivals]
        keys = {key for each in choices for key in each if len({other.get(key) for other in choices}) > 1}
        telling[rivals[0].settings["TRAINER.NAME"]] |= keys
    for command in commands:
        own = command.own_choices()
        named = sorted(telling[command.settings["TRAINER.NAME"]])
        command.remarks += [f"{key} {own.get(key, 'unset')}" for key in named]
    for rivals in grouped(commands, row).values():
        seeds = [command.seed for command in rivals if command.seed != -1]
        if len({*seeds}) < len(seeds):
            paths = [[p for p in c.log.path.parent.parts if not re.fullmatch(rf"(seed_?)?{c.seed}", p)] for c in rivals]
            for command, path in zip(rivals, paths):
                if own_parts := [part for part in path if not all(part in other for other in paths)]:
                    command.remarks.append(f"in the folder {'/'.join(own_parts)}")


@cache
def _method_keys(trainer: str) -> Settings:
    """The keys that our recipes set for a trainer of this name stand for its defaults."""
    found: Settings = {}
    for protocol in ("base2new", "few-shot"):
        found |= shipped_recipes().settings(trainer, protocol, "", SHOTS) or {}
    own = {quirks.canonical(key): value for key, value in found.items() if key not in CORE}
    return own | {key: "" for key in own if key.endswith(quirks.WORDS) and key.startswith("TRAINER.COOP.")}


def _model(command: _Command, both_halves: bool = False) -> Trained:
    """Until its training is found, an evaluation is taken to follow CoOp's scripts."""
    settings, folder = dict(command.settings), command.log.path.parent
    if command.training:
        own = {key: settings[key] for key in (*PREPROCESSING, "TEST.SPLIT") if key in settings}
        settings = command.training.settings | own
    elif command.model_dir or not command.log.settings:
        transferred = SOURCE in command.model_dir if command.model_dir else "evaluation" in folder.parts[-6:]
        settings |= {"DATASET.NAME": SOURCE} if transferred else {}
        settings |= {SUBSET: "base"} if settings.get(SUBSET) == "new" else {}
    settings |= {SUBSET: "base"} if both_halves else {}
    trainer, name = str(settings["TRAINER.NAME"]), name_and_key(str(settings["DATASET.NAME"]))[0]
    model = Trained(
        settings | {"TRAINER.NAME": trainer},
        _method_keys(trainer),
        epoch=command.log.arguments.get("load_epoch") if command.model_dir else None,
        learned=not re.match(r"(?i)zero_?shot", trainer),
        data=Data(name, name, subset=settings.get(SUBSET, "all")),
    )
    return replace(model, labels=model_labels(model, shipped_recipes()))


def _base_score(command: _Command) -> Score | None:
    """Some forks keep all classes in one run, whose val set has the base classes and whose test set the new ones."""
    scores = [score for score in command.log.during if score.split == "val"]
    if not scores or command.settings.get(SUBSET, "all") != "all" or not command.log.final:
        return None
    known = lookup_dataset(str(command.settings["DATASET.NAME"]))
    sizes = known and (known.published_size("base"), known.published_size("new"))
    said = any(re.fullmatch(r"base2n(ew|ovel)", str(value)) for value in command.settings.values())
    if not said and (scores[-1].total, command.log.final.total) != sizes:
        return None
    best = command.settings.get("TEST.FINAL_MODEL") == "best_val"
    return max(scores, key=lambda score: score.accuracy) if best else scores[-1]


def _results(command: _Command) -> Iterator[Result]:
    if not (final := command.log.final):
        return
    base, name = _base_score(command), name_and_key(str(command.settings["DATASET.NAME"]))[0]
    model, known = _model(command, both_halves=bool(base)), lookup_dataset(name)
    remarks = [*(command.training.remarks if command.training else []), *command.remarks]
    if base and command.settings.get("TEST.FINAL_MODEL") == "best_val":
        remarks.append("the epoch was chosen on the base classes' test images")
    subset = command.settings.get(SUBSET, "all") if not known or known.own or "train" in known.splits else "all"
    transferred = model.data.name != name if model.learned else "evaluation" in command.log.path.parts[-7:]
    for part, score in ({"base": base, "new": final} if base else {subset: final}).items():
        scored = Data(name, name, subset=part)
        run = Run(
            kind="test" if command.log.evaluates else "train",
            protocol=protocol_of(scored, transferred),
            settings=command.settings,
            model=model,
            scored=scored,
            labels=model.labels,
            weights=str((command.training or command).log.path) if command.training or not command.model_dir else None,
            source=model.data.title if transferred and model.learned else "",
            remarks=list(dict.fromkeys(remarks)),
        )
        yield Result(command.log.path.parent, run, score.accuracy, score.total)
