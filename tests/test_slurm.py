"""Sweeps on a real Slurm, which tests/slurm.sh starts."""

import signal
import subprocess
import threading
import time
from types import SimpleNamespace

import filelock
import pytest
from conftest import from_environment
from submitit.core.utils import FailedJobError
from support import refused, wait_until
from test_sweeps import arguments, finish, script

from vlprompt.cli import main
from vlprompt.report.report import Report
from vlprompt.sweeps import slurm as cluster
from vlprompt.sweeps.jobs import Job

SLURM = ["--slurm", "gpus_per_node=", "cpus_per_task=1", "time=0:20:00"]


@pytest.fixture
def slurm(tmp_path_factory):
    """The queue, for one test at a time."""
    from_environment("VLPROMPT_TEST_SLURM", "1 by running the tests through tests/slurm.sh")
    with filelock.FileLock(tmp_path_factory.getbasetemp().parent / "slurm.lock"):
        yield
        subprocess.run(["scancel", "--me"], check=True)
        wait_until(lambda: not queue())


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i %T"], text=True).splitlines()


def test_a_preempted_job_resumes_and_a_second_sweep_takes_it_up(slurm, runs, sweep, tmp_path):
    settings = {"trainers": ["EvoPrompt"], "options": {"OPTIM.MAX_EPOCH": 40}}
    words = arguments(runs, "--datasets", "dtd", *SLURM, **settings)
    first = script("base2new", words, tmp_path)
    wait_until(lambda: any(tmp_path.glob("out/**/model.pth.tar-*")))
    number = queue()[0].split()[0]
    subprocess.run(["scontrol", "requeue", number], check=True)  # what pre-emption does
    first.kill()
    first.communicate()
    second = script("base2new", words, tmp_path)
    assert "1 jobs" in second.stdout.readline()
    wait_until(lambda: queue() == [f"{number} PENDING"])
    subprocess.run(["scontrol", "update", f"JobId={number}", "StartTime=now"], check=True)  # skip Slurm's delay
    finish(second)
    assert len(list(tmp_path.glob("out/logs/slurm/*_submitted.pkl"))) == 1
    assert "Resuming after epoch" in next(tmp_path.glob("out/logs/*.log")).read_text()
    assert main(["run", "base2new", *arguments(runs, "--datasets", "dtd", output="local", **settings)]) == 0
    assert Report([tmp_path / "out"]).render("json") == Report([tmp_path / "local"]).render("json")


def test_ctrl_c_cancels_the_jobs(slurm, runs, tmp_path):
    process = script(
        "base2new", arguments(runs, "--datasets", "dtd", *SLURM, "additional_parameters={'begin': 'now+600'}"), tmp_path
    )
    wait_until(lambda: len(list(tmp_path.glob("out/logs/slurm/*_submitted.pkl"))) == 2)
    process.send_signal(signal.SIGINT)
    process.communicate()
    wait_until(lambda: not queue(), 10)


@pytest.mark.parametrize(("option", "message"), [("partition=nowhere", "Slurm refused"), ("partion=a", "partion")])
def test_bad_options_are_refused(slurm, runs, option, message):
    with refused(message):
        main(["run", "base2new", *arguments(runs, "--datasets", "dtd", *SLURM, option)])


@pytest.mark.parametrize(
    ("limit", "minutes"), [("90", 90), ("2:00:00", 120), ("1-00:00:00", 1440), ("1-2", 1560), ("10:30", 11)]
)
def test_a_time_limit_reaches_submitit_in_minutes(limit, minutes):
    assert cluster.options_of([f"time={limit}"])["time"] == minutes


def test_a_sites_own_way_to_ask_for_gpus_and_its_default_not_to_requeue():
    options = cluster.options_of(["gres=gpu:a100:1"])
    assert "gpus_per_node" not in options and options["additional_parameters"] == {"requeue": True}


def test_jobs_beyond_a_submit_limit_follow_as_others_end(tmp_path, monkeypatch):
    queued, sizes = [], []

    def map_array(function, jobs):
        if len(queued) + len(jobs) > 3:
            raise FailedJobError("sbatch: error: QOSMaxSubmitJobPerUserLimit")
        sizes.append(len(jobs))
        queued.extend(job.name for job in jobs)
        return [SimpleNamespace(job_id=job.name) for job in jobs]

    monkeypatch.setattr(cluster.time, "sleep", lambda seconds: queued.pop(0))
    monkeypatch.setattr(cluster, "_queued", lambda: {*queued})
    jobs = [Job(str(n), [SimpleNamespace(output=n)], tmp_path, None) for n in range(7)]
    assert [*cluster.run_on_slurm(jobs, SimpleNamespace(folder=tmp_path, map_array=map_array))] == jobs
    assert sizes[0] == 3


def test_ctrl_c_during_a_submission_cancels_its_jobs(monkeypatch, tmp_path):
    def submit(jobs, executor, can_wait):
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        return {"7": jobs[0]}

    commands = []
    monkeypatch.setattr(cluster, "_queued", set)
    monkeypatch.setattr(cluster, "_note", lambda job, executor: tmp_path / "none")
    monkeypatch.setattr(cluster, "_submit", submit)
    monkeypatch.setattr(cluster.subprocess, "run", lambda words, check: commands.append(words))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        list(cluster.run_on_slurm(["job"], None))
    signal.signal(signal.SIGINT, before)
    assert commands == [["scancel", "7"]]
