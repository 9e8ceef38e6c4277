"""What the first release wrote opens whole. tests/data/format_1_sweep is its output for the inputs of format_1.py."""

import shutil

import format_1
import pytest
import torch
from support import REPOSITORY, measured, refused, result, weights

import vlprompt
from vlprompt.cli import main

EVOPROMPT = "out/base2new/{}/folder_pets/shots_2/EvoPrompt/vit_b16/seed1"
TRAIN = ["train", "--root", "pets", "--dataset-config-file", "folder", "--trainer", "EvoPrompt", "--seed", "1"]
TRAIN += ["--config-file", "configs/trainers/EvoPrompt/vit_b16.yaml"]


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(REPOSITORY / "tests/data/format_1_sweep", tmp_path, dirs_exist_ok=True)
    format_1.lay_out(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_it_reports_and_counts_as_done_beside_a_further_seed(sweep, tmp_path):
    figures = {(method.split()[0], column): mean for (_, _, method, column), mean in measured(tmp_path / "out").items()}
    assert [figures[name, "Base"] for name in ("EvoPrompt", "KgCoOp", "ZeroshotCLIP")] == [25, 25, 25]
    assert [figures[name, "New"] for name in ("EvoPrompt", "KgCoOp", "ZeroshotCLIP")] == [0, 25, 25]
    assert "3 jobs, 3 of them finished" in sweep.command(*format_1.SWEEP)
    assert "6 jobs, 3 of them finished" in sweep.command(*format_1.SWEEP, "--seeds", 1, 2)
    assert len(measured(tmp_path / "out")) == len(figures)


def test_it_loads_and_scores_as_it_did(tmp_path):
    base = EVOPROMPT.format("train_base")
    assert vlprompt.load(base, backbone="tiny.safetensors").classes == ["ant", "bee", "cat", "dog"]
    for half, folder in (("base", "train_base"), ("new", "test_new")):
        main([*TRAIN, "--output-dir", half, "--eval-only", "--model-dir", base, "DATASET.SUBSAMPLE_CLASSES", half])
        ours, theirs = result(tmp_path / half), result(tmp_path / EVOPROMPT.format(folder))
        assert [ours[key] for key in ("correct", "total", "weights")] == [
            theirs[key] for key in ("correct", "total", "weights")
        ]


def test_it_resumes_to_the_weights_that_it_would_have_had(tmp_path):
    options = ["DATASET.NUM_SHOTS", "2", "DATASET.SUBSAMPLE_CLASSES", "base"]
    with refused("OPTIM.LR"):
        main([*TRAIN, "--output-dir", "stopped", *options, "OPTIM.LR", "1"])
    for folder in ("stopped", "fresh"):
        assert main([*TRAIN, "--output-dir", folder, *options]) == 0
    assert "Resuming after epoch 2" in (tmp_path / "stopped/log.txt").read_text()
    old = weights(tmp_path / EVOPROMPT.format("train_base"))
    for folder in ("stopped", "fresh"):
        torch.testing.assert_close(weights(tmp_path / folder), old)
