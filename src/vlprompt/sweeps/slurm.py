"""Submitting jobs to a Slurm cluster, through submitit."""

from __future__ import annotations

import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vlprompt.config.merging import literal
from vlprompt.errors import Refusal, require
from vlprompt.files import digest
from vlprompt.sweeps.jobs import Job
from vlprompt.sweeps.worker import run_job

DEFAULTS = {"time": 24 * 60, "gpus_per_node": 1, "cpus_per_task": 8}
REQUEUES = 100  # after reaching the time limit; pre-emptions are not counted
POLL_SECONDS = 5


class Resuming:
    """When Slurm warns that the job must stop, submitit queues it again, and it resumes as any run does."""

    def __call__(self, job: Job) -> None:
        run_job(job)

    def checkpoint(self, job: Job) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


def make_executor(folder: Path, words: Sequence[str]) -> Any:
    """`words` are KEY=VALUE options of submitit's SlurmExecutor. An empty value unsets one of our defaults."""
    try:
        import submitit
    except ImportError:
        raise Refusal("--slurm needs submitit: pip install submitit.") from None
    require(shutil.which("sbatch"), "--slurm needs Slurm's commands, and sbatch is not on the PATH.")
    require(all("=" in word for word in words), f"--slurm takes KEY=VALUE options, not {list(words)}.")
    given = {key: value for key, _, value in (word.partition("=") for word in words)}
    # A time such as 2:00:00 must stay text, which YAML would read in base 60.
    options = DEFAULTS | {
        k: value if re.fullmatch(r"[\d-]+:[\d:]+", value) else literal(value) for k, value in given.items()
    }
    executor = submitit.SlurmExecutor(folder, max_num_timeout=REQUEUES)
    try:
        executor.update_parameters(**{key: value for key, value in options.items() if value != ""})
    except ValueError as error:
        raise Refusal(f"--slurm: {error}") from None
    return executor


def _queued() -> dict[str, str] | None:
    """The user's unfinished Slurm jobs by name, or None if the controller did not answer."""
    listing = subprocess.run(["squeue", "--me", "--noheader", "--format=%i %j"], capture_output=True, text=True)
    rows = (line.partition(" ") for line in listing.stdout.splitlines())
    return None if listing.returncode else {name: number for number, _, name in rows}


def run_on_slurm(jobs: Sequence[Job], executor: Any) -> Iterator[Job]:
    """Yields each job as it leaves the queue. Ctrl-C cancels them; a lost login leaves them running.

    A job's Slurm name stands for its output folders, so the same command takes up those still in the queue.
    """
    from submitit.core.utils import FailedJobError

    waiting = {f"vlprompt-{digest([str(step.output) for step in job.steps])[:12]}": job for job in jobs}
    queued = _queued()
    if queued is None:
        raise Refusal("Slurm's controller does not answer squeue.")
    try:
        for name, job in waiting.items():
            if name not in queued:
                executor.update_parameters(job_name=name)
                executor.submit(Resuming(), job)
        while waiting:
            time.sleep(POLL_SECONDS)
            if (queued := _queued()) is not None:
                yield from [waiting.pop(name) for name in list(waiting) if name not in queued]
    except FailedJobError as error:
        raise Refusal(f"Slurm refused a job. Change its options with --slurm KEY=VALUE. {error}") from None
    except KeyboardInterrupt:
        if numbers := [number for name, number in (_queued() or {}).items() if name in waiting]:
            subprocess.run(["scancel", *numbers], check=False)
        raise
