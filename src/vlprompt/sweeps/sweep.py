"""`vlprompt run`: plan, check, run what is not finished, and report."""

from __future__ import annotations

import argparse
import shlex
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta

from tqdm import tqdm

from vlprompt.engine.devices import require_no_idle_gpu
from vlprompt.engine.tasks import Library
from vlprompt.errors import Problems, require
from vlprompt.files import write_atomically
from vlprompt.report.report import Report
from vlprompt.report.tables import grouped
from vlprompt.sweeps import gpus, local, slurm
from vlprompt.sweeps.jobs import Job
from vlprompt.sweeps.plan import Planner
from vlprompt.sweeps.preflight import Preflight


class Sweep:
    """Nothing is started until all that is wrong has been named."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._problems, self._said = args, Problems(), list[str]()
        library = Library(self._said.append)
        self.planner, self.preflight = Planner(args, self._problems, library), Preflight(self._problems, library)

    def checked(self, jobs: Sequence[Job]) -> list[Job]:
        """Those that can run, with the ones that share images next to each other."""
        args, unique = self._args, [*{job.name: job for job in jobs}.values()]
        self.planner.note_idle_options()
        possible = self.preflight.possible(unique)
        with self._problems.noted():
            require(args.jobs_per_gpu is None or args.jobs_per_gpu >= 1, "--jobs-per-gpu must be 1 or more.")
            if args.slurm is not None:
                self._executor = slurm.make_executor(self.planner.output / "logs/slurm", args.slurm)
            elif any(step.settings["USE_CUDA"] for job in possible for step in job.remaining()):
                if not args.entry and not args.dry_run:
                    require_no_idle_gpu()
                self._gpus = gpus.chosen_gpus(args.gpus)
            else:
                self._gpus = []
        self._problems.refuse()
        by_dataset = grouped(possible, lambda job: job.images[:2]).values()
        return [job for own in by_dataset for job in sorted(own, key=lambda job: job.images)]

    def run(self, jobs: Sequence[Job]) -> list[Job] | None:
        """Returns those that failed, or None after a dry run."""
        args, entry, todo = self._args, self.planner.entry, [job for job in jobs if job.remaining()]
        print(f"{len(jobs)} jobs, {len(jobs) - len(todo)} of them finished. Logs: {self.planner.output / 'logs'}")
        print(*(f"{line}\n" for line in dict.fromkeys([*self._said, *self.preflight.skipped])), sep="", end="")
        if args.dry_run:
            start = ["python", str(entry)] if entry else ["vlprompt", "train"]
            for job in todo:
                print(f"# {job.name}", *(shlex.join([*start, *step.words]) for step in job.remaining()), sep="\n")
            return None
        for path, text in {file for job in todo for file in job.recipe_files}:
            write_atomically(path, text)
        if not todo:
            return []
        if args.slurm is not None:
            return _follow(slurm.run_on_slurm(todo, self._executor), len(todo))
        # A host's own trainer takes what memory it likes.
        per_gpu = args.jobs_per_gpu or (1 if entry else gpus.jobs_per_gpu(self._gpus))
        return _follow(local.run_locally(todo, self._gpus, per_gpu), len(todo))


def sweep(args: argparse.Namespace) -> int:
    planned = Sweep(args)
    jobs = planned.checked(planned.planner.jobs())
    if (failed := planned.run(jobs)) is None:
        return 0
    report = Report([step.output for job in jobs for step in job.steps if step.output.is_dir()])
    report.notes += planned.preflight.skipped
    print(report.render("table"))
    name_failures(failed)
    return 1 if failed else 0


def _follow(ended: Iterable[Job], total: int) -> list[Job]:
    """Print progress as jobs end. Returns those that failed."""
    failed, began = [], time.monotonic()
    for count, job in enumerate(tqdm(ended, total=total, unit="job", leave=False, disable=None), 1):
        failed += [job] if job.remaining() else []
        left = timedelta(seconds=round((time.monotonic() - began) * (total - count) / count))
        tqdm.write(f"[{count}/{total}] {'FAILED' if job in failed else 'done'} {job.name}; about {left} left")
    return failed


def name_failures(failed: Sequence[Job]) -> None:
    if failed:
        print(f"{len(failed)} failed. The same command tries them again.", file=sys.stderr)
    for job in failed:
        lines = job.log.read_text(encoding="utf-8", errors="replace").strip().splitlines() if job.log.is_file() else []
        print(f"- {job.name}: {lines[-1] if lines else 'it did not start'}\n  log: {job.log}", file=sys.stderr)
