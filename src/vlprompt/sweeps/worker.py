"""Running jobs. As a program, it serves one slot of a local sweep, so that torch and CLIP load once."""

from __future__ import annotations

import os
import pickle
import queue
import shlex
import signal
import subprocess
import sys
import threading

from vlprompt import plugins
from vlprompt.engine import command
from vlprompt.errors import exit_on_refusal, require
from vlprompt.files import digest, prepare_console
from vlprompt.runs.folder import RunFolder, locked
from vlprompt.sweeps import hosts
from vlprompt.sweeps.jobs import Job

DONE = b"vlprompt job ended\n"


def run_job(job: Job) -> None:
    """Do the steps that are not done, with all output going to the job's log. A failure ends the process."""
    prepare_console()
    os.environ["PYTHONUNBUFFERED"] = "1"  # for a host's process, whose last lines a crash would lose
    job.log.parent.mkdir(parents=True, exist_ok=True)
    with job.log.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())
    lock = job.log.with_name(f".{digest(job.log.name)[:12]}.lock")  # another sweep may have the same job
    with exit_on_refusal(), plugins.users_tracebacks(), locked(lock, job.steps[0].output, wait=True):
        for step in job.remaining():
            if step.model and step.has_result():
                print(f"The result of the earlier weights is now in {RunFolder(step.output).set_aside()}")
        for step in job.remaining():
            start = [sys.executable, str(job.entry)] if job.entry else ["vlprompt", "train"]
            print("$", shlex.join([*start, *step.words]))
            if job.entry:
                if status := subprocess.call([*start, *step.words], cwd=job.entry.parent, stdin=subprocess.DEVNULL):
                    sys.exit(status)
            else:
                command.run(command.parse(step.words))
            require(step.has_result(), f"The run in {step.output} ended without a result.")
            if job.entry:
                hosts.record_asked(step, job.entry)


def serve() -> None:
    """Read pickled jobs from stdin, and answer each with a line on stdout."""
    # Only the end of the process may close `answers`: the sweep then kills us, which would cut off an error message.
    answers, jobs = os.dup(1), queue.SimpleQueue[Job]()
    requests = os.fdopen(os.dup(0), "rb")
    # On Windows, a library that is being loaded hangs while a thread waits on stdin. NumPy is loaded by now.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def listen() -> None:
        try:
            while True:
                jobs.put(pickle.load(requests))
        finally:  # the sweep has closed the pipe, or has been killed: leave nothing running
            if hasattr(os, "killpg"):
                os.killpg(0, signal.SIGKILL)
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        run_job(jobs.get())
        os.write(answers, DONE)


if __name__ == "__main__":
    serve()
