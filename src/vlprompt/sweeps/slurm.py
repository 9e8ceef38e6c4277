"""Submitting jobs to a Slurm cluster as an array, through submitit."""

from __future__ import annotations

import math
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from vlprompt.config.merging import literal
from vlprompt.errors import Refusal, require
from vlprompt.files import digest, write_atomically
from vlprompt.sweeps.jobs import Job
from vlprompt.sweeps.worker import run_job

DEFAULTS = {"time": 24 * 60, "gpus_per_node": 1, "cpus_per_task": 8, "job_name": "vlprompt"}
REQUEUES = 100  # after reaching the time limit; pre-emptions are not counted
POLL_SECONDS = 5
TOO_MANY = r"(?i)submit ?(job)? ?limit|MaxSubmit|job array specification|temporarily un"  # sbatch's words for it


class Resuming:
    """When Slurm warns that the job must stop, submitit queues it again, and it resumes as any run does."""

    def __call__(self, job: Job) -> None:
        run_job(job)

    def checkpoint(self, job: Job) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


def minutes(limit: str) -> int:
    """From any of sbatch's spellings. submitit's signal handler needs a number."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)
    if match is None:
        raise Refusal(f"--slurm time={limit} is neither minutes nor a time such as 2:00:00 or 1-00:00:00.")
    parts = [*map(int, match[2].split(":"))]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return math.ceil((int(match[1] or 0) * 86400 + sum(n * unit for n, unit in zip(parts, units))) / 60)


def options_of(words: Sequence[str]) -> dict[str, Any]:
    """`words` are KEY=VALUE options of submitit's SlurmExecutor. An empty value unsets one of our defaults."""
    require(all("=" in word for word in words), f"--slurm takes KEY=VALUE options, not {list(words)}.")
    given = {key.replace("-", "_"): value for key, _, value in (word.partition("=") for word in words)}
    options: dict[str, Any] = {
        k: minutes(value) if k == "time" and value else literal(value) for k, value in given.items()
    }
    further = options.get("additional_parameters") or {}
    require(isinstance(further, dict), "--slurm additional_parameters must be a dict, such as {'begin': 'now+60'}.")
    asked = options | further
    asks_for_gpus = "gpu" in str(asked.get("gres")) or any(key.startswith(("gpus", "num_gpus")) for key in asked)
    options = DEFAULTS | ({"gpus_per_node": ""} if asks_for_gpus else {}) | options
    options["additional_parameters"] = {"requeue": True, **further}  # some sites' default is not to
    return {key: value for key, value in options.items() if value != ""}


def make_executor(folder: Path, words: Sequence[str]) -> Any:
    try:
        import submitit
    except ImportError:
        raise Refusal("--slurm needs submitit: pip install submitit.") from None
    require(shutil.which("sbatch"), "--slurm needs Slurm's commands, and sbatch is not on the PATH.")
    executor = submitit.SlurmExecutor(folder, max_num_timeout=REQUEUES)
    try:
        executor.update_parameters(**options_of(words))
    except ValueError as error:
        raise Refusal(f"--slurm: {error}") from None
    return executor


def _queued() -> set[str] | None:
    """The user's unfinished Slurm jobs, or None if the controller did not answer."""
    listing = subprocess.run(["squeue", "--me", "--array", "--noheader", "--format=%i"], capture_output=True, text=True)
    return None if listing.returncode else {*listing.stdout.split()}


def _note(job: Job, executor: Any) -> Path:
    """The file that holds the number of the Slurm job that was last submitted for these output folders."""
    return Path(executor.folder, f"{digest([str(step.output) for step in job.steps])[:12]}.job")


def _submit(jobs: Sequence[Job], executor: Any, can_wait: bool) -> dict[str, Job]:
    """As many of the first as the site's limits allow, by their numbers."""
    from submitit.core.utils import FailedJobError

    while True:
        try:
            submitted = executor.map_array(Resuming(), jobs)
            break
        except FailedJobError as error:
            if not re.search(TOO_MANY, str(error)) or (len(jobs) == 1 and not can_wait):
                raise Refusal(f"Slurm refused a job. Change its options with --slurm KEY=VALUE. {error}") from None
            if not (jobs := jobs[: len(jobs) // 2]):
                return {}
    for each, job in zip(submitted, jobs):
        write_atomically(_note(job, executor), each.job_id)
    return {each.job_id: job for each, job in zip(submitted, jobs)}


def run_on_slurm(jobs: Sequence[Job], executor: Any) -> Iterator[Job]:
    """Yields each job as it leaves the queue. Ctrl-C cancels them; a lost login leaves them running.

    The same command takes up those that are still in the queue. Those beyond a submit limit follow as others end.
    """
    if (queued := _queued()) is None:
        raise Refusal("Slurm's controller does not answer squeue.")
    noted = ((_note(job, executor), job) for job in jobs)
    running = {number: job for path, job in noted if path.is_file() and (number := path.read_text()) in queued}
    held, room = [job for job in jobs if job not in running.values()], True

    def submit() -> int:
        running.update(submitted := _submit(held, executor, can_wait=bool(running or queued)))
        return len(submitted)

    try:
        while running or held:
            while held and room:
                with ThreadPoolExecutor(1) as pool:  # Ctrl-C waits for it, so that these jobs too are cancelled
                    count = pool.submit(submit).result()
                held, room = held[count:], bool(count)
            time.sleep(POLL_SECONDS)
            if (now := _queued()) is not None:
                room, queued = bool((queued | running.keys()) - now), now
                yield from [running.pop(number) for number in list(running) if number not in now]
    except KeyboardInterrupt:
        if running:
            subprocess.run(["scancel", *running], check=False)
        raise
