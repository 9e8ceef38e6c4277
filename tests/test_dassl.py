"""The adapter, on a stand-in host that has the quirks of the real ones."""

import importlib.util
import json
import sys

import pytest
from support import (
    LEARNERS,
    REPOSITORY,
    assert_identical,
    host_words,
    killed_in,
    mostly_slow,
    pairs,
    refused,
    result,
    tiny_options,
    weights,
)

from vlprompt import dassl
from vlprompt.cli import main
from vlprompt.config.merging import flatten
from vlprompt.report.collect import collect

STANDIN = REPOSITORY / "tests/standin"
RECIPES = [path for path in (REPOSITORY / "configs").rglob("*.yaml") if path.parent.name != "bases"]


@pytest.fixture
def host(monkeypatch):
    """The stand-in's train.py, freshly imported with its Dassl."""
    monkeypatch.syspath_prepend(STANDIN)
    monkeypatch.setattr(dassl, "_host_templates", {})
    spec = importlib.util.spec_from_file_location("host", STANDIN / "train.py")
    module = sys.modules["host"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    yield module
    for name in [name for name in sys.modules if name.split(".")[0] in ("dassl", "host")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "name",
    mostly_slow(LEARNERS, "EvoPrompt", "MMTP", "KgCoOp", "MaPLe", "LASP", "TwoStage", "SkipTuning", "TipAdapter"),
)
def test_a_host_gets_the_weights_of_a_stand_alone_run(host, runs, name, monkeypatch, tmp_path):
    monkeypatch.setenv("STANDIN", "kgcoop")
    monkeypatch.setenv("STANDIN_REPLACE", "1")
    host.main(host_words(runs, name, "hosted"))
    half = "base" if result(tmp_path / "hosted")["model"]["class_specific"] else "new"
    flags, new = ["--eval-only", "--model-dir", tmp_path / "hosted"], {"DATASET.SUBSAMPLE_CLASSES": half}
    host.main(host_words(runs, name, "hosted new", new, flags))
    alone = runs.train(name)
    assert_identical(weights(tmp_path / "hosted"), weights(alone))
    assert result(tmp_path / "hosted new")["correct"] == result(runs.evaluate(name, alone, options=new))["correct"]
    assert (tmp_path / "hosted/log.txt").read_text().count("* accuracy") == 1


@pytest.mark.parametrize("flavour", ["coop", "kgcoop"])
def test_every_recipe_loads_through_the_hosts_yacs(host, monkeypatch, flavour, tmp_path):
    monkeypatch.setenv("STANDIN", flavour)
    cfg = host.default_cfg()
    dassl.plug_in(cfg)
    main(["configs", str(tmp_path)])
    for path in tmp_path.glob("configs/*/**/*.yaml"):
        merged = cfg.clone()
        merged.merge_from_file(path)
        assert merged != cfg


def test_nothing_of_the_hosts_is_changed_and_twice_is_harmless(host):
    cfg, registry = host.default_cfg(), host.TRAINER_REGISTRY
    before = flatten(cfg)
    dassl.plug_in(cfg)
    once, ours = flatten(cfg), registry.get("EvoPrompt")
    dassl.plug_in(cfg)
    assert before.items() <= once.items() == flatten(cfg).items()
    assert (registry.get("CoOp"), registry.get("EvoPrompt"), ours.__name__) == (host.CoOp, ours, "EvoPrompt")
    dassl.plug_in(cfg, replace=True)
    assert issubclass(registry.get("CoOp"), dassl.HostedTrainer)
    assert not {"clip", "trainers", "datasets"} & sys.modules.keys()


def test_the_hosts_dataset_template_and_evaluator_are_used(host, runs, tmp_path):
    host.main(host_words(runs, "EvoPrompt", options={"DATASET.NAME": "Private", "TEST.EVALUATOR": "Wordy"}))
    record = result(tmp_path / "run")
    assert (record["dataset"], record["evaluator"]["seen"]) == ("Private", 12)
    assert record["model"]["classes"]["template"] == "a private {}."
    assert "The host's evaluator saw apple" in (tmp_path / "run/log.txt").read_text()


def test_a_replaced_trainer_keeps_the_hosts_template(host, runs, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_REPLACE", "1")
    host.main(host_words(runs, "ZeroshotCLIP", flags=["--eval-only"]))
    assert result(tmp_path / "run")["model"]["classes"]["template"] == "an edited photo of {}."


def test_a_resumed_run_keeps_its_shots_and_its_result_reaches_log_txt(host, runs, tmp_path):
    """Without a seed, the host draws other shots at each start."""
    words = host_words(runs, "EvoPrompt", seed=None)
    with killed_in(1):
        host.main(words)
    shots = (tmp_path / "run/shots.json").read_text()
    host.main(words)
    assert (tmp_path / "run/shots.json").read_text() == shots
    logs = [path.read_text() for path in sorted((tmp_path / "run").glob("log.txt*"))]
    assert [log.count("* accuracy") for log in logs] == [1, 1]
    assert [found.accuracy for found in collect([tmp_path])[0]] == [result(tmp_path / "run")["accuracy"]]


@pytest.mark.parametrize(
    ("trainer", "options", "message"),
    [
        ("CoOp", {"CTX_INIT": True, "INIT_WORDS": "''"}, "a different method"),
        ("KgCoOp", {"CLASS_TOKEN_POSITION": "middle"}, "not implemented"),
        ("MMTP", {"INPUT.PIXEL_MEAN": [0.485, 0.456, 0.406]}, "no INPUT block"),
        ("MMTP", {"DATALOADER.TRAIN_X.SAMPLER": "RandomClassSampler"}, "not implemented"),
        ("MMTP", {"DATASET.NAME": "Private", "TEST.FINAL_MODEL": "best_val"}, "apart from its test set"),
        ("MMTP", {"DATASET.NAME": "ImageNetV2"}, "testing only"),
    ],
)
def test_refusals_in_a_host(host, runs, monkeypatch, tmp_path, trainer, options, message):
    monkeypatch.setenv("STANDIN", "kgcoop")
    monkeypatch.setenv("STANDIN_REPLACE", "1")
    with refused(message):
        host.main(host_words(runs, trainer, options=options))
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["log.txt"]


def test_a_sweep_drives_the_hosts_train_py_and_its_own_trainer(runs, tmp_path, capsys):
    words = ["run", "base2new", "--root", runs.root, "--output", tmp_path, "--entry", STANDIN / "train.py"]
    words += ["--trainers", "MMTP", "CoOp", "--datasets", "eurosat", "--seeds", 1, "--shots", 3, "--opts"]
    words += pairs(tiny_options(runs.backbone, "MMTP") | {"TRAINER.THEIRS.KEY": 2, "OPTIM.GAMMA": 1})
    assert main(list(map(str, words))) == 0
    assert main(list(map(str, words))) == 0
    assert "2 jobs, 2 of them finished" in capsys.readouterr().out
    main(["report", str(tmp_path), "--format", "json", "--no-published"])
    figures = {(f["method"].split()[0], f["column"]): f["mean"] for f in json.loads(capsys.readouterr().out)["figures"]}
    assert figures["CoOp", "HM"] == 12.5
    assert ("MMTP", "HM") in figures


def test_configs_are_copied_in_without_overwriting(tmp_path):
    theirs = tmp_path / "configs/trainers/CoOp/vit_b16.yaml"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    assert main(["configs", str(tmp_path)]) == 0
    assert theirs.read_text() == "theirs"
    assert len(list(tmp_path.rglob("*.yaml"))) == len(RECIPES)
    assert sorted(path.stem for path in tmp_path.rglob("*.sh")) == [
        *("ablations", "base2new", "cross_dataset", "domain_gen", "few_shot")
    ]
