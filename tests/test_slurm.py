"""Sweeps on a real Slurm, which tests/slurm.sh starts."""

import signal
import subprocess

import pytest
from conftest import from_environment
from support import refused, wait_until
from test_sweeps import arguments, finish, script

from vlprompt.cli import main
from vlprompt.report.report import Report

SLURM = ["--slurm", "gpus_per_node=", "cpus_per_task=1", "time=0:20:00"]


@pytest.fixture
def slurm():
    from_environment("VLPROMPT_TEST_SLURM", "1 by running the tests through tests/slurm.sh")
    yield
    subprocess.run(["scancel", "--me"], check=True)


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i %T"], text=True).splitlines()


def test_a_preempted_job_resumes_and_a_second_sweep_takes_it_up(slurm, runs, tmp_path):
    settings = {"trainers": ["EvoPrompt"], "options": {"OPTIM.MAX_EPOCH": 80}}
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
