"""`vlprompt run`: plan, check, run what is not finished, and report."""

from __future__ import annotations

import argparse
import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta

from tqdm import tqdm

from vlprompt.engine.tasks import Library
from vlprompt.errors import Problems, require
from vlprompt.files import write_atomically
from vlprompt.report.report import Report
from vlprompt.sweeps import local, slurm
from vlprompt.sweeps.jobs import Job
from vlprompt.sweeps.plan import Planner
from vlprompt.sweeps.preflight import Preflight


def sweep(args: argparse.Namespace) -> int:
    problems, said = Problems(), list[str]()
    library = Library(said.append)
    planner, preflight = Planner(args, problems, library), Preflight(problems, library)
    jobs = preflight.possible(planner.jobs())
    with problems.noted():
        require(args.jobs_per_gpu >= 1, "--jobs-per-gpu must be 1 or more.")
        executor = None if args.slurm is None else slurm.make_executor(planner.output / "logs/slurm", args.slurm)
    problems.refuse()
    todo = [job for job in jobs if job.remaining()]
    print(
        f"{len(jobs)} jobs, {len(jobs) - len(todo)} of them finished. Logs: {planner.output / 'logs'}",
        flush=True,
    )
    for line in dict.fromkeys([*said, *preflight.skipped]):
        print(line, flush=True)
    if args.dry_run:
        start = ["python", str(planner.entry)] if planner.entry else ["vlprompt", "train"]
        for job in todo:
            print(f"# {job.name}", *(shlex.join([*start, *step.words]) for step in job.remaining()), sep="\n")
        return 0
    for path, text in {file for job in todo for file in job.recipe_files}:
        write_atomically(path, text)
    failed = []
    if todo and executor:
        failed = _follow(slurm.run_on_slurm(todo, executor), len(todo))
    elif todo:
        failed = _follow(local.run_locally(todo, args.gpus or local.visible_gpus(), args.jobs_per_gpu), len(todo))
    report = Report([step.output for job in jobs for step in job.steps if step.output.is_dir()])
    report.notes += preflight.skipped
    print(report.render("table"), flush=True)
    _name_failures(failed)
    return 1 if failed else 0


def _follow(ended: Iterable[Job], total: int) -> list[Job]:
    """Print progress as jobs end. Returns those that failed."""
    failed, began = [], time.monotonic()
    for count, job in enumerate(tqdm(ended, total=total, unit="job", leave=False, disable=None), 1):
        failed += [job] if job.remaining() else []
        left = timedelta(seconds=round((time.monotonic() - began) * (total - count) / count))
        tqdm.write(f"[{count}/{total}] {'FAILED' if job in failed else 'done'} {job.name}; about {left} left")
        sys.stdout.flush()
    return failed


def _name_failures(failed: Sequence[Job]) -> None:
    if failed:
        print(f"{len(failed)} failed. The same command tries them again.", file=sys.stderr)
    for job in failed:
        lines = job.log.read_text(encoding="utf-8", errors="replace").strip().splitlines() if job.log.is_file() else []
        print(f"- {job.name}: {lines[-1] if lines else 'it did not start'}\n  log: {job.log}", file=sys.stderr)
