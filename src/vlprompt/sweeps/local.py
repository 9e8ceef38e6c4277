"""Spreading jobs over this machine's GPUs."""

from __future__ import annotations

import math
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

import torch

from vlprompt.engine.devices import SHARED_BY
from vlprompt.sweeps.jobs import Job
from vlprompt.sweeps.worker import DONE


class Slot:
    """A worker process, started when it is needed and again after a failure. It dies when its stdin closes."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment, self._closed = environment, False
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, job: Job) -> None:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "vlprompt.sweeps.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                start_new_session=True,
            )
        process = self._process
        assert process.stdin and process.stdout
        with suppress(OSError, ValueError):
            process.stdin.write(pickle.dumps(job))
            process.stdin.flush()
        if self._closed or not any(line.endswith(DONE) for line in process.stdout):
            self._stop()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process and process.stdin:
            with suppress(OSError):
                process.stdin.close()
            process.wait()

    def close(self) -> None:
        self._closed = True
        self._stop()


def run_locally(jobs: Sequence[Job], gpus: Sequence[str], per_gpu: int) -> Iterator[Job]:
    """Yields each job as it ends, well or not. Closing the iterator kills those that are running."""
    devices = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] or [{}]
    count = min(len(jobs), len(devices) * per_gpu)
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count))}
    shared = {SHARED_BY: str(math.ceil(count / len(devices)))}
    slots = [Slot({**threads, **os.environ, **device, **shared}) for device in (devices * per_gpu)[:count]]
    idle = queue.SimpleQueue[Slot]()
    for slot in slots:
        idle.put(slot)

    def run(job: Job) -> Job:
        slot = idle.get()
        try:
            slot.run(job)
        finally:
            idle.put(slot)
        return job

    pool = ThreadPoolExecutor(count)
    try:
        for future in as_completed([pool.submit(run, job) for job in jobs]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for slot in slots:
            slot.close()
        pool.shutdown()
