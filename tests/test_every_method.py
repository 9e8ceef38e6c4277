"""What every registered method must do. Registering a method enrols it here."""

import json
import signal

import official
import pytest
import torch
from support import ALL_METHODS, FITTED, LEARNERS, assert_identical, killed_in, python, refused, result, weights

import vlprompt
from vlprompt.backbone import precision
from vlprompt.engine import encoder
from vlprompt.engine.registry import methods
from vlprompt.testing import check_method


@pytest.mark.parametrize("name", ALL_METHODS)
def test_passes_every_check(name):
    check_method(methods()[name], FITTED.get(name), blocks=3)


@pytest.mark.parametrize("name", ["ZeroshotCLIP2", "EvoPrompt", "MMTP", "TCP", "TwoStage", "PLOTPP"])
def test_trains_on_base_and_scores_new_and_other_datasets(runs, name):
    base = runs.train(name)
    new = runs.evaluate(name, base)
    other = runs.evaluate(name, base, "other", dataset="imagenet_r")
    assert [result(run)["total"] for run in (base, new, other)] == [12, 12, 24]
    assert result(new)["weights"] == result(base)["weights"]
    assert f"* accuracy: {result(new)['accuracy']:.2f}%" in (new / "log.txt").read_text()
    assert vlprompt.load(base, ["猫", "a {} dog", "7"])(runs.root / "eurosat/2750/c0").shape == (9, 3)


@pytest.mark.parametrize("name", ["EvoPrompt", "MMTP"])
def test_a_run_killed_in_every_epoch_ends_as_an_unbroken_one(runs, name, monkeypatch, tmp_path):
    """EvoPrompt's rank drops in both later epochs; MMTP changes stage after the first, and is killed in each."""
    whole = runs.train(name, "whole")
    monkeypatch.setenv("VLPROMPT_CACHE", str(tmp_path / "empty"))
    for epoch in range(3):
        with killed_in(epoch):
            runs.train(name, "broken")
        assert not (tmp_path / "broken/result.json").exists()
    broken = runs.train(name, "broken", {"DATALOADER.NUM_WORKERS": 3})
    assert_identical(weights(broken), weights(whole))
    assert result(broken) == result(whole)


KILL_WHILE_SAVING = """
import os, sys
from vlprompt.cli import main
from pathlib import Path
rename = Path.replace
def dying(self, target):
    if target.name == "model.pth.tar-2":
        os.kill(os.getpid(), 9)
    return rename(self, target)
Path.replace = dying
main(["train", *sys.argv[1:]])
"""


def test_kill_9_while_a_checkpoint_is_written(runs):
    killed = python("-c", KILL_WHILE_SAVING, *runs.words("EvoPrompt", "broken"), check=False)
    assert killed.returncode == -signal.SIGKILL
    broken = runs.train("EvoPrompt", "broken")
    assert_identical(weights(broken), weights(runs.train("EvoPrompt", "whole")))
    assert "Resuming after epoch 1" in (broken / "log.txt").read_text()
    assert not list(broken.rglob("*.partial"))


@pytest.mark.parametrize("name", ["CoOp", "MaPLe"])
def test_checkpoints_hold_plain_values_and_describe_themselves(runs, name):
    folder = runs.train(name) / methods()[name].checkpoint_folder
    assert sorted(path.name for path in folder.iterdir()) == ["checkpoint", "model.pth.tar-3"]
    assert (folder / "checkpoint").read_text() == "model.pth.tar-3\n"
    described = torch.load(folder / "model.pth.tar-3", weights_only=True)["vlprompt"]
    assert (described["format"], described["settings"]["TRAINER.NAME"]) == (2, name)
    assert described["classes"]["names"] == ["apple", "sea_lion", "crème brûlée", "F/A-18"]


@pytest.mark.parametrize("name", ["CoOp", "EvoPrompt", "LinearProbe"])
def test_refuses_to_evaluate_without_its_own_model(runs, name, other_backbone, tmp_path):
    with refused("trained first"):
        runs.train(name, "new", flags=["--eval-only"])
    base = runs.train(name)
    with refused("learned on other weights"):
        runs.evaluate(name, base, options={"MODEL.BACKBONE.NAME": other_backbone})
    with refused(f"learned by {name}"):
        runs.evaluate("KgCoOp" if name == "CoOp" else "CoOp", base)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("setting", "on_gpu", "on_cpu"),
    [
        ("fp16", "float16", "float32"),
        ("amp", "float16", "float32"),
        ("fp32", "float32", "float32"),
        ("bf16",) + ("bfloat16",) * 2,
    ],
)
def test_precision(setting, on_gpu, on_cpu):
    dtypes = [precision.product_dtype(torch.device(device), setting) for device in ("cuda", "cpu")]
    assert dtypes == [getattr(torch, on_gpu), getattr(torch, on_cpu)]


def test_bfloat16_can_be_asked_for_on_a_cpu(runs):
    exact, half = (runs.train("KgCoOp", prec, {"PREC": prec, "USE_CUDA": False}) for prec in ("fp16", "bf16"))
    recorded = [json.loads((run / "environment.json").read_text())["products"] for run in (exact, half)]
    assert recorded == ["float32", "bfloat16"]
    assert not torch.equal(weights(exact)["ctx"], weights(half)["ctx"])


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", LEARNERS)
def test_on_a_gpu(runs, name, precision, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", lambda like: official.fixed_noise(like).to(like))  # alike on both devices
    on_cpu = runs.train(name, "cpu", {"USE_CUDA": False})
    if any("loss" in epoch for epoch in result(on_cpu)["history"]):
        with killed_in(2):
            runs.train(name, "gpu", {"PREC": precision})
    monkeypatch.setitem(encoder.CHUNK_TOKENS, "cuda", 40)
    on_gpu = runs.train(name, "gpu", {"PREC": precision, "TRAIN.MEMORY_GB": 0.001})
    assert json.loads((on_gpu / "environment.json").read_text())["device"] != "cpu"
    losses = [[epoch.get("loss", 0) for epoch in result(run)["history"]] for run in (on_gpu, on_cpu)]
    assert losses[0] == pytest.approx(losses[1], rel=0.01 if precision == "fp32" else 0.1)
    assert result(on_gpu)["correct"] == pytest.approx(result(on_cpu)["correct"], abs=1)
    half = "base" if methods()[name].class_specific else "new"
    assert result(runs.evaluate(name, on_gpu, options={"DATASET.SUBSAMPLE_CLASSES": half}))["total"] == 12
