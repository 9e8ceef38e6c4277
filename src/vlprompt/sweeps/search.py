"""`vlprompt search`: a grid of settings, scored on validation images, and the best as a recipe."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import yaml

from vlprompt.config import merging, quirks
from vlprompt.config.protocols import SHOTS
from vlprompt.config.recipes import Recipes
from vlprompt.config.schema import Settings
from vlprompt.engine.registry import all_defaults
from vlprompt.errors import require, some
from vlprompt.files import digest, read_yaml, user_path, write_atomically
from vlprompt.report import formats
from vlprompt.report.collect import SEARCH_MARK
from vlprompt.report.ranking import Trial, ranked, ranking_sheet
from vlprompt.report.tables import grouped
from vlprompt.runs.folder import RunFolder
from vlprompt.sweeps.jobs import Job
from vlprompt.sweeps.sweep import Sweep, name_failures

VAL_SHOTS = 50
OF_THE_SEARCH = ("TEST.SPLIT", "DATASET.WITHIN_BASE", "TEST.EVERY_EPOCH")


def _grid(args: argparse.Namespace) -> list[Settings]:
    given, keys = merging.from_pairs(args.opts), [key for key, *_ in args.grid]
    for key, *values in args.grid:
        require(values, f"--grid {key} needs the values to try, as in --grid OPTIM.LR 0.001 0.003.")
        require(keys.count(key) == 1 and key not in given, f"{key} is given twice.")
    for key in OF_THE_SEARCH:
        require(key not in (*keys, *given), f"A search sets {key} itself.")
    require(args.protocol == "base2new" or not args.on_new_classes, "--on-new-classes is for base2new.")
    return [dict(zip(keys, values)) for values in product(*(dict.fromkeys(values) for _, *values in args.grid))]


def search(args: argparse.Namespace) -> int:
    grid, folder = _grid(args), user_path(args.output) / "search"
    within = args.protocol == "base2new" and not args.on_new_classes
    own = {"TEST.SPLIT": "val", "DATASET.WITHIN_BASE": within}
    sweep = Sweep(argparse.Namespace(**vars(args) | {"output": folder}))
    plans = [sweep.planner.jobs({"DATASET.VAL_SHOTS": VAL_SHOTS}, own | point) for point in grid]
    jobs = {job.name: job for job in sweep.checked([job for plan in plans for job in plan])}
    if not args.dry_run:
        write_atomically(
            folder / SEARCH_MARK, "These runs are a search's. A report of the folder above leaves them out.\n"
        )
    if (failed := sweep.run([*jobs.values()])) is None:
        return 0
    if failed:  # a ranking without them might crown the wrong setting
        name_failures(failed)
        return 1
    for trainer in dict.fromkeys(job.trainer for job in jobs.values()):
        trials: dict[tuple[str, ...], Trial] = {}
        for point, plan in zip(grid, plans):
            planned = [job.name for job in plan if job.trainer == trainer]
            trials.setdefault(tuple(planned), _trial(point, [jobs[name] for name in planned if name in jobs]))
        _conclude(trainer, ranked([*trials.values()]), args, sweep.planner.recipes, folder)
    return 0


def _trial(point: Settings, jobs: Sequence[Job]) -> Trial:
    """With the keys that its trainer acts on."""
    steps, typed = [step for job in jobs for step in job.steps], merging.merge(all_defaults(), point)
    results = [result for step in steps if (result := RunFolder(step.output).result())]
    return Trial({key: typed[quirks.canonical(key)] for key in point if steps and key in steps[0].words}, results)


def _conclude(trainer: str, trials: list[Trial], args: argparse.Namespace, recipes: Recipes, folder: Path) -> None:
    from vlprompt.report.plots import save, sensitivity

    titles = some(list(grouped(trials[0].results, lambda result: result.run.scored.title)), 11)
    classes = {True: "base and new classes", False: "the base classes"}[args.on_new_classes]
    where = (
        f"validation images of {classes} of {titles}"
        if args.protocol == "base2new"
        else f"validation images of {titles}"
    )
    print(formats.render("table", [ranking_sheet(trainer, trials, where)]))
    if not trials[0].settings:
        print(f"{trainer} acts on none of the grid's keys, so there is nothing to choose.")
        return
    picture = save(lambda: sensitivity(trainer, trials), folder, f"sensitivity_{trainer}", args.plot_format)
    configs = _write_winner(trainer, args.protocol, trials[0].settings, where, recipes, folder / "configs")
    words = ["vlprompt", "run", args.protocol, args.root or args.data, "--trainers", trainer, "--configs", configs]
    for flag in ("include", "datasets", "shots", "opts"):
        words += [f"--{flag}", *given] if (given := getattr(args, flag)) else []
    print(f"Wrote {picture}, and the best as a recipe. To run it on the test sets:")
    print(shlex.join(map(str, [*words, "--output", args.output])))


def _write_winner(trainer: str, protocol: str, best: Settings, where: str, recipes: Recipes, configs: Path) -> Path:
    """Each of the protocol's recipes with the best settings, under a name of its own, and the table that picks them."""
    rules, decided = recipes.rules(trainer), {*map(quirks.canonical, best)}
    usual = recipes.recipe(trainer, protocol, "", SHOTS)
    files = {
        case: f"{Path(usual.file).parent.as_posix()}/{name}.yaml"
        for case, name in rules.items()
        if case.startswith(f"{protocol} ")
    }
    if recipes.owner(trainer) != trainer:
        rules, files["default"] = {"overrides": rules.get("overrides", {})}, usual.file

    def undecided(settings: Settings) -> Settings:
        return {key: value for key, value in settings.items() if quirks.canonical(key) not in decided}

    for case, file in (files | {protocol: usual.file}).items():
        settings = undecided((recipes.read(file) or {}) | usual.overrides) | best | {"RUN.CHOSEN_ON": where}
        rules[case] = f"{Path(file).stem}_best_{digest(settings)[:6]}"
        text = yaml.safe_dump(merging.nest(settings), allow_unicode=True, sort_keys=False)
        write_atomically(configs / f"trainers/{trainer}/{rules[case]}.yaml", f"# The best of a search.\n{text}")
    rules["overrides"] = {case: undecided(own) for case, own in rules.get("overrides", {}).items()}
    table = configs / "recipes.yaml"
    write_atomically(table, yaml.safe_dump((read_yaml(table) if table.is_file() else {}) | {trainer: rules}))
    return configs
