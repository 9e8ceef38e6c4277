"""A run's folder: no work is lost, and nothing unfinished looks like a result."""

import errno
import io
import json
import os
import pickle
import shutil
from pathlib import Path

import filelock
import pytest
import torch
import trees
from sklearn.metrics import confusion_matrix, f1_score
from support import REPOSITORY, assert_identical, killed_in, refused, result, weights

import vlprompt
from vlprompt.backbone import tokens
from vlprompt.backbone.sources import load_weights
from vlprompt.backbone.tokens import context_row
from vlprompt.engine import progress
from vlprompt.engine.evaluation import Predictions
from vlprompt.report.report import Report
from vlprompt.runs import checkpoint


def test_the_folder_and_the_log_are_coops(runs):
    run = runs.train("CoOp")
    assert {path.name for path in run.glob("[!.]*")} == {
        *("log.txt", "tensorboard", "prompt_learner", "config.yaml"),
        *("run.json", "shots.json", "environment.json", "result.json", "cost.json", "predictions.npz"),
    }
    lines, record = (run / "log.txt").read_text().splitlines(), result(run)
    start = lines.index("=> result")
    assert lines.index("Finish training") < lines.index("Finished training") < start
    assert lines[start + 1 : start + 3] == ["* total: 12", f"* correct: {record['correct']}"]
    assert b"train/loss" in next((run / "tensorboard").iterdir()).read_bytes()


def test_a_mistyped_root_then_the_right_one(runs, tmp_path):
    with refused("Expected .*typo"):
        runs.train("CoOp", root=tmp_path / "typo")
    assert not (tmp_path / "run").exists()
    (tmp_path / "run").mkdir()
    assert result(runs.train("CoOp"))["total"] == 12


def test_a_finished_run_is_left_alone(runs):
    run = runs.train("CoOp")
    before = {path: path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}
    runs.train("CoOp")
    with refused("OPTIM.LR: 0.002 there, 0.01 now"):
        runs.train("CoOp", options={"OPTIM.LR": 0.01})
    runs.evaluate("CoOp", run, "run")
    assert {path: path.read_bytes() for path in before} == before
    (evaluation,) = run.glob("evaluations/*")
    assert result(evaluation)["settings"]["DATASET.SUBSAMPLE_CLASSES"] == "new"


def test_other_images_or_another_model_do_not_take_a_results_folder(runs, tmp_path):
    options = {"DATASET.SUBSAMPLE_CLASSES": "all"}
    runs.train("CoOp", "own", options, dataset="folder", root=trees.class_folders(tmp_path / "a"))
    with refused("the test images"):
        runs.train("CoOp", "own", options, dataset="folder", root=trees.class_folders(tmp_path / "b", count=11))
    trees.split_file(tmp_path)
    runs.train("CoOp", "benchmark", {"DATASET.NUM_SHOTS": -1}, root=tmp_path)
    trees.image(tmp_path / "eurosat/2750/c0/0.jpg", size=(50, 50))
    with refused("the training images"):
        runs.train("CoOp", "benchmark", {"DATASET.NUM_SHOTS": -1}, root=tmp_path)
    runs.evaluate("CoOp", runs.train("CoOp", "first"))
    with refused("the weights"):
        runs.evaluate("CoOp", runs.train("CoOp", "second", {"OPTIM.LR": 0.1}))


def test_a_resumed_run_does_not_score_shots_that_have_become_test_images(runs, tmp_path):
    split = trees.split_file(tmp_path)
    with killed_in(1):
        runs.train("CoOp", root=tmp_path)
    rows = json.loads(split.read_text())
    split.write_text(json.dumps(rows | {"train": rows["test"], "test": rows["train"]}))
    record = result(runs.train("CoOp", root=tmp_path))
    assert (record["total"], record["left_out"]) == (4, 12)


def test_a_second_process_on_one_folder_is_refused(runs, tmp_path):
    (tmp_path / "run").mkdir()
    with filelock.FileLock(tmp_path / "run/.lock"), refused("Another process"):
        runs.train("CoOp")
    assert not (tmp_path / "run/log.txt").exists()


@pytest.mark.parametrize("name", ["model.pth.tar-2", "checkpoint", "result.json"])
def test_a_full_disk(runs, monkeypatch, name):
    rename = Path.replace

    def full(self, target):
        if target.name == name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return rename(self, target)

    with monkeypatch.context() as patch, refused(f"No space left.*{name}"):
        patch.setattr(Path, "replace", full)
        runs.train("CoOp")
    assert_identical(weights(runs.train("CoOp")), weights(runs.train("CoOp", "whole")))


def test_a_nan_loss_stops_at_its_step_and_keeps_the_last_checkpoint(runs, monkeypatch, tmp_path):
    def poisoned(self, epoch):
        if epoch == 1:
            self.ctx.data[0, 0] = torch.nan

    monkeypatch.setattr(vlprompt.Method, "start_epoch", poisoned)
    with refused(r"NaN .* epoch \[2/3\] batch \[1/3\]"):
        runs.train("CoOp")
    assert checkpoint.read_from_run(tmp_path / "run", 1)[1]["state_dict"]["ctx"].isfinite().all()
    assert not (tmp_path / "run/result.json").exists()


def test_an_unfinished_run_is_not_taken_for_the_final_model(runs, tmp_path):
    with killed_in(2):
        runs.train("CoOp")
    with refused("stopped after epoch 2 of 3"):
        runs.evaluate("CoOp", tmp_path / "run")
    elsewhere = runs.train("CoOp", "elsewhere", flags=["--resume", tmp_path / "run"])
    assert_identical(weights(elsewhere), weights(runs.train("CoOp", "whole")))
    assert "Resuming after epoch 2" in (elsewhere / "log.txt").read_text()


def test_best_val_and_tracking_survive_a_resume(runs):
    options = {"TEST.FINAL_MODEL": "best_val", "TEST.EVERY_EPOCH": True, "OPTIM.MAX_EPOCH": 6, "OPTIM.LR": 0.01}
    with killed_in(4):
        runs.train("EvoPrompt", "broken", options)
    record = result(runs.train("EvoPrompt", "broken", options))
    assert record == result(runs.train("EvoPrompt", "whole", options))
    best = max(record["history"], key=lambda epoch: epoch["accuracy/val"])
    assert (record["model"]["epoch"], record["accuracy"]) == (best["epoch"], best["accuracy/base"])
    assert result(runs.evaluate("EvoPrompt", runs.folder / "whole"))["accuracy"] == best["accuracy/new"]


def test_nothing_is_written_to_the_data_folder(runs):
    before = {path: path.stat().st_mtime_ns for path in runs.root.rglob("*")}
    runs.train("CoOp", dataset="imagenet")
    assert {path: path.stat().st_mtime_ns for path in runs.root.rglob("*")} == before


def test_per_class_results_and_the_confusion_matrix(runs):
    runs.train("CoOp")  # they can be asked for afterwards
    run = runs.train("CoOp", options={"TEST.PER_CLASS_RESULT": True, "TEST.COMPUTE_CMAT": True})
    assert "* class: 2 (crème brûlée)\ttotal: 3" in (run / "log.txt").read_text(encoding="utf-8")
    recalls = [row["correct"] / 3 for row in result(run)["per_class"]]
    assert torch.load(run / "cmat.pt", weights_only=True).diag().tolist() == pytest.approx(recalls)


def test_metrics_are_scikit_learns():
    labels, predicted = torch.randint(5, (60,)), torch.randint(6, (60,))
    ours = Predictions("abcdef", labels, predicted)
    f1 = f1_score(labels, predicted, average="macro", labels=range(5))
    assert ours.figures()["macro_f1"] == pytest.approx(100 * f1)
    assert ours.confusion().numpy() == pytest.approx(confusion_matrix(labels, predicted, normalize="true"))


def test_class_specific_contexts_score_their_own_classes_alone(runs):
    run = runs.train("CoOp", options={"CTX_INIT": "", "CSC": True})
    assert result(runs.evaluate("CoOp", run, "same", {"DATASET.SUBSAMPLE_CLASSES": "base"}))["total"] == 12
    with refused("class-specific"):
        runs.evaluate("CoOp", run)


class Trap:
    """Unpickling it would create a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def foreign(folder, legacy=False, **state):
    """A checkpoint as CoOp writes it: half precision, from a GPU, with live objects inside."""
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0.1)
    saved = {"state_dict": {name: tensor.half() for name, tensor in state.items()}, "epoch": 7}
    saved["scheduler"] = {"optimizer": optimizer, "trap": Trap(folder / "ran")}
    content = io.BytesIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(saved, content, _use_new_zipfile_serialization=not legacy)
    (folder / "prompt_learner").mkdir(parents=True)
    (folder / "prompt_learner/model.pth.tar-7").write_bytes(content.getvalue())
    return folder


@pytest.mark.parametrize("legacy", [False, True])
def test_coops_checkpoints_load_without_running_their_code(runs, tmp_path, legacy):
    context = torch.randn(6, 128)
    theirs = foreign(
        tmp_path / "theirs", legacy, ctx=context, token_prefix=torch.randn(4, 1, 128), token_suffix=context
    )
    assert "Assuming CoOp on" in (runs.evaluate("CoOp", theirs) / "log.txt").read_text()
    options = {"MODEL.INIT_WEIGHTS": theirs / "prompt_learner/model.pth.tar-7", "OPTIM.LR": 0, "OPTIM.WARMUP_EPOCH": 0}
    assert_identical(weights(runs.train("CoOp", options=options)), {"ctx": context.half().float()})
    assert not (theirs / "ran").exists()
    with refused("did not start"):
        runs.train("CoOp", "theirs")


def test_foreign_checkpoints_of_another_method_backbone_or_class_list(runs, tmp_path, plain):
    context, embed = torch.randn(4, 128), plain.token_embedding.weight
    kgcoop = foreign(tmp_path / "kg", ctx=context, bias_vectors=context, **{"meta_net.linear1.bias": context})
    assert result(runs.evaluate("KgCoOp", kgcoop, "fine"))["total"] == 12
    with refused("does not fit CoOp"):
        runs.evaluate("CoOp", kgcoop)
    with refused("not written by KgCoOp"):
        runs.evaluate("KgCoOp", foreign(tmp_path / "coop", ctx=context))
    with refused("another backbone"):
        runs.evaluate("CoOp", foreign(tmp_path / "rn", ctx=context, token_prefix=embed[7].expand(4, 1, -1)))
    with refused("NaN"):
        runs.evaluate("CoOp", foreign(tmp_path / "nan", ctx=context * torch.nan), "nan result")
    rows = torch.tensor([[*context_row(0, name)[1:], *[0] * 20][:20] for name in trees.NAMES[:4]])
    state = {"ctx": torch.randn(4, 4, 128), "token_prefix": embed[tokens.START].expand(4, 1, -1)}
    specific = foreign(tmp_path / "csc", **state, token_suffix=embed[rows])
    assert result(runs.evaluate("CoOp", specific, "base", {"DATASET.SUBSAMPLE_CLASSES": "base"}))["total"] == 12
    with refused("for other classes"):
        runs.evaluate("CoOp", specific)


@pytest.mark.parametrize("damage", [lambda content: content[:500], lambda content: b"", lambda _: pickle.dumps(3)])
def test_a_damaged_checkpoint_is_named(runs, damage):
    path = runs.train("CoOp") / "prompt_learner/model.pth.tar-3"
    path.write_bytes(damage(path.read_bytes()))
    with refused("model.pth.tar-3 is damaged"):
        runs.evaluate("CoOp", path.parents[1])


def test_a_newer_format_is_refused(runs):
    path = runs.train("CoOp") / "prompt_learner/model.pth.tar-3"
    saved = checkpoint.read(path)
    saved["vlprompt"]["format"] += 1
    checkpoint.write(path, saved)
    with refused("newer vlprompt"):
        runs.evaluate("CoOp", path.parents[1])


def test_a_run_of_format_1_still_opens(backbone, tmp_path):
    """The stored run belongs to the tiny CLIP, whose fingerprint may differ between versions of torch."""
    run = shutil.copytree(REPOSITORY / "tests/data/format_1", tmp_path / "run")
    path = run / "prompt_learner/model.pth.tar-3"
    saved = checkpoint.read(path)
    saved["vlprompt"]["fingerprint"] = load_weights(backbone).fingerprint
    checkpoint.write(path, saved)
    assert vlprompt.load(run, backbone=backbone).class_features().shape == (4, 24)
    assert [entry.result.total for entry in Report([run]).entries] == [12]


def test_a_lock_that_no_process_holds_is_named(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)  # as on a file system without flock
    (tmp_path / "run").mkdir()
    (tmp_path / "run/.lock").write_text("1\nanother node\n")
    with refused("remove .*run/.lock"):
        runs.train("CoOp")


@pytest.mark.parametrize("inside", ["prompt_learner", "prompt_learner/model.pth.tar-3"])
def test_a_model_is_found_from_its_checkpoints_folder_or_file(runs, inside):
    run = runs.train("CoOp")
    assert result(runs.evaluate("CoOp", run / inside))["weights"] == result(run)["weights"]


def test_coops_checkpoint_predicts_given_its_trainer_and_backbone(runs, tmp_path):
    ours, image = runs.train("CoOp"), runs.root / "eurosat/2750/c0/0.jpg"
    theirs = foreign(tmp_path / "theirs", **weights(ours))
    with pytest.raises(vlprompt.Refusal, match="--trainer, --backbone and --classes"):
        vlprompt.load(theirs, ["cat", "dog"])
    found = vlprompt.load(theirs, ["cat", "dog"], trainer="CoOp", backbone=runs.backbone)(image)
    torch.testing.assert_close(found, vlprompt.load(ours, ["cat", "dog"])(image), rtol=0, atol=1e-3)


def test_the_time_that_is_left_prices_each_stage(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    shown = progress.Progress(tmp_path, print, 0, [1, 1, 50], 0, 1, 0)
    shown.start_epoch(0, 1, lambda: 0.1)
    shown.step(lambda batch: clock.__setitem__(0, 2.0) or {"loss": torch.ones(())}, None)
    assert shown.seconds_left() == 2 * 51
    shown.close()


@pytest.mark.parametrize("views", [0, 2, 9])
def test_the_time_that_is_left_counts_only_the_views_that_are_still_to_be_made(tmp_path, monkeypatch, views):
    clock, foreseen = [0.0], set()
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    shown = progress.Progress(tmp_path, print, 0, [1] * 6, 0, 1, views)
    for epoch in range(6):
        shown.start_epoch(epoch, 1, lambda: 0.1)
        clock[0] += 100 * (not views or epoch < views)
        shown.step(lambda batch: clock.__setitem__(0, clock[0] + 1) or {"loss": torch.ones(())}, None)
        foreseen.add(clock[0] + shown.seconds_left())
    assert foreseen == set(clock)
    shown.close()
