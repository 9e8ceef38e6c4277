"""The adapter in the real CoOp, KgCoOp, MaPLe and PromptSRC checkouts, on their unpatched Dassl."""

import json
import os
import re
import shutil

import pytest
import trees
from support import REPOSITORY, Runs, assert_identical, host_words, pairs, python, result, tiny_options, weights

from vlprompt.cli import main
from vlprompt.engine import command
from vlprompt.report.collect import collect

# host: its folder, its Dassl
HOSTS = {
    "CoOp": ("CoOp", "Dassl.pytorch"),
    "KgCoOp": ("KgCoOp/KgCoOp", "KgCoOp/Dassl.ProGrad.pytorch"),
    "MaPLe": ("multimodal-prompt-learning", "Dassl.pytorch"),
    "PromptSRC": ("PromptSRC", "Dassl.pytorch"),
}


@pytest.fixture
def runs(backbone, tmp_path):
    """A root of its own, since hosts write pickles into it."""
    trees.split_file(tmp_path / "data")
    return Runs(tmp_path / "data", backbone, tmp_path)


def plugged(hosts, name, tmp_path):
    """A copy of the host with the documented two lines added. Returns a function that runs Python in it."""
    folder, dassl = (hosts / part for part in HOSTS[name])
    copy = shutil.copytree(folder, tmp_path / "host", ignore=shutil.ignore_patterns(".git", "docs"))
    lines = "    from vlprompt.dassl import plug_in\n    plug_in(cfg)\n\n\ndef setup_cfg"
    (copy / "train.py").write_text((copy / "train.py").read_text().replace("def setup_cfg", lines))
    main(["configs", str(copy)])
    return lambda *words: python(*words, cwd=copy, env={**os.environ, "PYTHONPATH": str(dassl)}).stdout


@pytest.mark.parametrize("trainer", ["EvoPrompt", "MMTP"])
@pytest.mark.parametrize("name", HOSTS)
def test_base_to_new_through_the_hosts_train_py(hosts, runs, tmp_path, name, trainer):
    alone = runs.train(trainer, "alone")
    run, base, new = plugged(hosts, name, tmp_path), tmp_path / "base/seed1", tmp_path / "new/seed1"
    run("train.py", *host_words(runs, trainer, base))
    flags = ["--eval-only", "--model-dir", base]
    run("train.py", *host_words(runs, trainer, new, {"DATASET.SUBSAMPLE_CLASSES": "new"}, flags))
    assert_identical(weights(base), weights(alone))
    assert result(new)["correct"] == result(runs.evaluate(trainer, alone, "alone new/seed1"))["correct"]
    shutil.copytree(alone, tmp_path / "alone base/seed1")
    for folder, flags in (("base", []), ("alone base", []), ("new", ["--test-log"]), ("alone new", ["--test-log"])):
        printed = re.search(r"\* accuracy: ([\d.]+)% \+-", run("parse_test_res.py", tmp_path / folder, *flags))
        assert float(printed[1]) == pytest.approx(result(tmp_path / folder / "seed1")["accuracy"], abs=0.051)
    # The report can read the host's log by itself too, and stand-alone runs honour the pickle that the host wrote.
    accuracy = result(base)["accuracy"]
    for record in ("result.json", "run.json"):
        (base / record).unlink()
    (found,), _ = collect([base])
    assert (found.run.model.trainer, found.run.scored.name, found.run.scored.subset, found.accuracy) == (
        trainer,
        "EuroSAT",
        "base",
        accuracy,
    )
    assert "split_fewshot" in (runs.train(trainer, "pickled") / "log.txt").read_text()


def test_a_sweep_through_the_hosts_train_py(hosts, runs, tmp_path):
    run, output = plugged(hosts, "KgCoOp", tmp_path), tmp_path / "output"
    words = ["run", "base2new", runs.root, "--output", output, "--entry", "train.py", "--trainers", "MMTP"]
    words += ["--datasets", "eurosat", "--seeds", 1, "--shots", 3]
    printed = run("-m", "vlprompt", *words, "--opts", *pairs(tiny_options(runs.backbone, "MMTP")))
    found, notes = collect([output])
    assert sorted(each.run.scored.subset for each in found) == ["base", "new"] and not notes
    assert all(f"{each.accuracy:.2f}" in printed for each in found)


@pytest.mark.parametrize(
    ("name", "recipe", "options"),
    [
        ("CoOp", "vit_b16_ctxv1", {}),
        ("CoOp", "vit_b16", {"TRAINER.COOP.CLASS_TOKEN_POSITION": "middle", "TRAINER.COOP.CSC": True}),
        ("KgCoOp", "vit_b16_ep100_ctxv1", {"TRAINER.COOP.W": 8.0}),
    ],
)
def test_ours_follow_theirs_for_ten_steps_and_checkpoints_cross(hosts, runs, tmp_path, name, recipe, options):
    options |= tiny_options(runs.backbone) | {"OPTIM.MAX_EPOCH": 5, "TRAINER.COOP.PREC": "fp32"}
    options |= {"DATASET.NUM_SHOTS": 3, "DATASET.SUBSAMPLE_CLASSES": "base", "DATALOADER.NUM_WORKERS": 0}
    words = [name, runs.backbone, runs.root, tmp_path, f"configs/trainers/{name}/{recipe}.yaml", *pairs(options)]
    printed = plugged(hosts, name, tmp_path)(REPOSITORY / "tests/host_probe.py", *words)
    outcome = json.loads(printed.splitlines()[-1])
    assert outcome["gap"] < 1e-4 < outcome["moved"] / 10
    assert outcome["accuracies"][0] == pytest.approx(outcome["accuracies"][1])


@pytest.mark.parametrize("name", HOSTS)
def test_the_hosts_own_yamls_load_stand_alone(hosts, name):
    configs = hosts / HOSTS[name][0] / "configs"
    recipes = [path for path in configs.glob("trainers/*/*.yaml") if path.parent.name not in ("IVLP", "VPT")]
    assert recipes
    for recipe, dataset in zip(recipes, 9 * sorted(configs.glob("datasets/*.yaml"))):
        words = ["--trainer", recipe.parent.name, "--config-file", recipe, "--dataset-config-file", dataset]
        assert command.read_settings(command.parse(list(map(str, words))))["INPUT.INTERPOLATION"] == "bicubic"
