"""The GPU's code path, on a pretend device. The tests that are marked `cuda` need a real one."""

import itertools
import json
from contextlib import suppress

import pytest
import torch
from pretend_gpu import pretend_gpu
from support import ALL_METHODS, Killed, refused, result

import vlprompt
from vlprompt.backbone import clip
from vlprompt.data.cache import cache_folder
from vlprompt.engine import devices, encoder
from vlprompt.engine.step import Step
from vlprompt.sweeps import gpus


@pytest.fixture
def card(monkeypatch):
    """Its `in_steps` are the waits of each step but an epoch's first, which may lay texts and weights out."""
    step, start = Step.__call__, Step.start_epoch

    def start_epoch(self, epoch):
        start(self, epoch)
        card.is_first = True

    def watched(self, fed, classes):
        before, figures = len(card.waits), step(self, fed, classes)
        card.in_steps += [] if card.is_first else card.waits[before:]
        card.is_first = False
        return figures

    monkeypatch.setattr(Step, "start_epoch", start_epoch)
    monkeypatch.setattr(Step, "__call__", watched)
    with pretend_gpu() as card:
        card.in_steps = []
        yield card
    clip._load.cache_clear()


def stop(figures):
    raise Killed


@pytest.mark.parametrize("name", ALL_METHODS)
def test_trains_resumes_scores_and_predicts_without_waiting_in_a_step(runs, card, name):
    options = {"OPTIM.MAX_EPOCH": 2, "DATASET.NUM_SHOTS": 2} | SHORT.get(name, {})
    first = runs.trainer(name, options=options)
    first.on_epoch = stop
    with suppress(Killed):
        first.train()
    run = runs.train(name, options=options)
    assert json.loads((run / "environment.json").read_text())["device"] == "pretend"
    assert result(run)["precision"] == "float16" and card.operations and not card.in_steps
    again = runs.evaluate(name, run, options=options | {"DATASET.SUBSAMPLE_CLASSES": "base"})
    assert result(again)["correct"] == result(run)["correct"]
    assert vlprompt.load(run)(runs.root / "eurosat/2750/c0/0.jpg").numpy().shape == (1, 4)


SHORT = {name: {"OPTIM.MAX_EPOCH": None} for name in ("LinearProbe", "TipAdapter", "Discriminant")}
SHORT |= {"MMTP": {"META_EPOCHS": 1, "TASKS": 2}, "PLOTPP": {"DATALOADER.TRAIN_X.BATCH_SIZE": 4}}


@pytest.mark.parametrize("name", ["MMTP", "CLIPLoRA"])
def test_replayed_chunks_wait_for_nothing(runs, card, name):
    runs.train(
        name, options={"OPTIM.MAX_EPOCH": 2, "DATASET.NUM_SHOTS": 2, "TRAIN.MEMORY_GB": 0.002} | SHORT.get(name, {})
    )
    assert card.operations and not card.in_steps


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("logits + torch.zeros(4)", "same device"),
        ("logits * logits.max().item()", "_local_scalar_dense"),
        ("logits + torch.zeros(4).to(logits.device)", "pageable upload"),
        ("logits + logits[logits > 0].sum()", "mask"),
    ],
)
def test_the_pretend_device_finds_planted_faults(runs, card, plugin, fault, found):
    code = f"""
        import torch
        from vlprompt import register
        from vlprompt.trainers.coop import CoOp

        @register
        class Faulty(CoOp):
            def losses(self, batch, text, logits):
                return super().losses(batch, text, {fault})
    """
    try:
        runs.train("Faulty", flags=["--include", plugin(code)], options={"OPTIM.MAX_EPOCH": 1})
    except SystemExit as error:
        card.in_steps.append(str(error))
    assert found in card.in_steps[0] and "mine.py" in card.in_steps[0]


def test_attention_on_a_gpu_is_never_cudnns_which_plans_for_each_shape(runs, card, monkeypatch):
    attention, allowed = torch.nn.functional.scaled_dot_product_attention, set()
    monkeypatch.setattr(
        torch.nn.functional,
        "scaled_dot_product_attention",
        lambda *a, **k: allowed.add(torch.backends.cuda.cudnn_sdp_enabled()) or attention(*a, **k),
    )
    runs.train("MMTP", options={"OPTIM.MAX_EPOCH": 2} | SHORT["MMTP"])
    assert allowed == {False}


def test_jobs_that_share_a_card_share_its_budget(runs, card, monkeypatch):
    alone = runs.trainer("CoOp").model.encoder.budget
    monkeypatch.setenv(devices.SHARED_BY, "4")
    assert runs.trainer("CoOp").model.encoder.budget == alone / 4 == 3e9


def test_a_step_that_does_not_fit_is_done_again_in_smaller_chunks(runs, monkeypatch):
    whole, backward, budgets = runs.train("MMTP", "whole", {"TASKS_PER_UPDATE": 3}), vlprompt.Method.backward, set()

    def failing(self, losses):
        backward(self, losses)
        budgets.add(self.encoder.budget)
        if next(calls) in (2, 6):  # the second is in the midst of an update's three tasks
            raise torch.cuda.OutOfMemoryError

    calls = itertools.count(1)
    monkeypatch.setattr(vlprompt.Method, "backward", failing)
    tight = runs.train("MMTP", "tight", {"TASKS_PER_UPDATE": 3})
    assert sorted(budgets) == [1e9 * encoder.CPU_MEMORY_GB / n for n in (4, 2, 1)]
    assert [e["loss"] for e in result(tight)["history"]] == pytest.approx([e["loss"] for e in result(whole)["history"]])


def test_a_card_that_torch_cannot_use_is_refused(runs, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(devices, "nvidia_smi", lambda fields: [["Tesla V100", "470.1"]])
    with refused("cannot use the Tesla V100.*pip install.*USE_CUDA False"):
        runs.train("CoOp")
    assert result(runs.train("CoOp", options={"USE_CUDA": False}))["total"] == 12


@pytest.mark.parametrize(
    ("asked", "chosen"),
    [(None, ["4", "5"]), (["0", "1"], ["4", "5"]), (["0,1"], ["4", "5"]), (["1"], ["5"]), (["4"], ["4"])],
)
def test_gpus_count_among_the_visible_ones(monkeypatch, asked, chosen):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    assert gpus.chosen_gpus(asked) == chosen
    with pytest.raises(vlprompt.Refusal, match="2 GPUs are visible"):
        gpus.chosen_gpus(["2"])


@pytest.mark.parametrize(
    ("free", "mode", "cores", "jobs"),
    [
        ("80000", "Default", 64, 6),
        ("16000", "Default", 64, 2),
        ("80000", "Default", 9, 3),
        ("80000", "Exclusive_Process", 64, 1),
    ],
)
def test_small_jobs_share_a_card_as_far_as_it_and_the_host_allow(monkeypatch, free, mode, cores, jobs):
    monkeypatch.setattr(gpus, "nvidia_smi", lambda *a: [[free, mode]])
    monkeypatch.setattr(gpus.os, "sched_getaffinity", lambda process: range(cores), raising=False)
    monkeypatch.setattr(gpus, "HOST_GB", 0.001)
    assert gpus.jobs_per_gpu(["0"]) == jobs


def test_a_gpu_keeps_features_on_disk_and_no_blocks(runs, card):
    runs.train("EvoPrompt", options={"OPTIM.MAX_EPOCH": 2, "DATASET.NUM_SHOTS": 2})
    assert {path.parent.name for path in cache_folder().rglob("*.f32")} - {"contents"} == {"features"}
