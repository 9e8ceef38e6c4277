"""Flags, YAML files and overrides."""

import pytest
import torch
from support import REPOSITORY, assert_identical, python, refused, result, weights

from vlprompt.cli import main
from vlprompt.config import merging
from vlprompt.config.files import read_config, whole_text
from vlprompt.config.recipes import shipped_recipes
from vlprompt.config.schema import CORE
from vlprompt.config.validate import validate
from vlprompt.engine import command
from vlprompt.engine.optim import learning_rate
from vlprompt.engine.registry import all_defaults, methods


def settings(*words, trainer="CoOp"):
    return command.read_settings(
        command.parse(["--trainer", trainer, "--dataset-config-file", "dtd", *map(str, words)])
    )


def test_later_wins(tmp_path):
    (tmp_path / "data.yaml").write_text("DATASET: {NAME: EuroSAT, NUM_SHOTS: 1}\nSEED: 1\nOPTIM: {MAX_EPOCH: 1}")
    (tmp_path / "method.yaml").write_text("SEED: 2\nOPTIM: {MAX_EPOCH: 2}\nMODEL: {BACKBONE: {NAME: RN50}}")
    files = ["--dataset-config-file", tmp_path / "data.yaml", "--config-file", tmp_path / "method.yaml"]
    merged = settings(*files, "--seed", 3, "--backbone", "RN101", "MODEL.BACKBONE.NAME", "ViT-B/32")
    keys = "DATASET.NUM_SHOTS", "OPTIM.MAX_EPOCH", "SEED", "MODEL.BACKBONE.NAME"
    assert [merged[key] for key in keys] == [1, 2, 3, "ViT-B/32"]
    # These files have no INPUT block.
    assert (merged["INPUT.PIXEL_MEAN"][0], merged["INPUT.INTERPOLATION"]) == (0.48145466, "bicubic")


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("TRAINER.COOP.W", "10", 10.0),
        ("OPTIM.LR", "1e-5", 1e-5),
        ("INPUT.SIZE", "(224, 224)", [224, 224]),
        ("INPUT.TRANSFORMS", "[normalize]", ["normalize"]),
        ("TRAINER.COOP.CSC", "true", True),
        ("TRAINER.COOP.CTX_INIT", "False", ""),
        ("TRAINER.COOP.CTX_INIT", "", ""),
        ("DATASET.TEMPLATE", "{}", "{}"),
        ("DATASET.TEMPLATE", "{}: it's [a] #1", "{}: it's [a] #1"),
        ("OUTPUT_DIR", "2024", "2024"),
    ],
)
def test_values_take_their_keys_type(key, typed, value):
    got = settings(key, typed)[key]
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"OPTIM.MAX_EPOCHS": 3}, "Did you mean OPTIM.MAX_EPOCH"),
        ({"OPTIM.MAX_EPOCH": 2.5}, "whole number"),
        ({"OPTIM.LR": "0,002"}, "a number"),
        ({"OPTIM.NAME": "radam"}, "not implemented"),
        ({"OPTIM.STAGED_LR": True}, "not implemented"),
        ({"DATALOADER.TRAIN_X.SAMPLER": "RandomClassSampler"}, "not implemented"),
        ({"INPUT.TRANSFORMS": ["colorjitter", "normalize"]}, "not implemented"),
        ({"INPUT.TRANSFORMS": ["random_flip"]}, "normalize"),
        ({"TEST.EVALUATOR": "Other"}, "not implemented"),
        ({"INPUT.SIZE": (64, 64)}, "takes 32 pixels"),
        ({"DATASET.NAME": "eurosta"}, "Did you mean eurosat"),
        ({"TRAINER.NAME": "EvoPromt"}, "Did you mean EvoPrompt"),
        ({"DATASET.TEMPLATE": "a photo"}, "no {}"),
        ({"DATASET.NUM_SHOTS": 0}, "1 or more"),
        ({"CTX_INIT": True}, "a different method"),
        ({"MODEL.BACKBONE.NAME": "ViT-B16"}, "Did you mean ViT-B/16"),
    ],
    ids=str,
)
def test_refusals(runs, tmp_path, options, message):
    with refused(message):
        runs.train("CoOp", options=options)
    assert not (tmp_path / "run").exists()


def test_a_misspelt_config_file_gets_the_nearest_names(runs):
    with refused("Did you mean configs/datasets/eurosat.yaml"):
        runs.train("CoOp", dataset="euro_sat")


def test_misplaced_flags_are_refused(runs):
    with refused("must come before"):
        main(["train", *runs.words("CoOp"), "--eval-only"])
    with refused("need --eval-only"):
        runs.train("CoOp", flags=["--model-dir", "somewhere"])


def test_a_yaml_as_windows_saves_it(tmp_path):
    clean = whole_text(REPOSITORY / "configs/trainers/EvoPrompt/vit_b16.yaml").encode()
    saved = tmp_path / "my recipe.yaml"
    saved.write_bytes(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"))
    assert settings("--config-file", saved, trainer="evoprompt") == settings(trainer="EvoPrompt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"OPTIM: {LR: 1}\nOPTIM: {NAME: sgd}", "line 2 repeats OPTIM"),
        (b"a: [", "valid YAML"),
        (b"", "is empty"),
        (b"\xff\xfeO\0", "UTF-8"),
    ],
)
def test_a_bad_yaml_is_named(runs, tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    with refused(f"bad.yaml.*{message}"):
        runs.train("CoOp", flags=["--config-file", tmp_path / "bad.yaml"])


def test_seed_0_is_a_seed_and_no_seed_is_drawn_and_recorded(runs):
    zero = [weights(runs.train("MMTP", out, seed=0)) for out in "ab"]
    assert_identical(*zero)
    drawn = [runs.train("MMTP", out, seed=None) for out in "cd"]
    seeds = [result(run)["settings"]["SEED"] for run in drawn]
    assert seeds[0] != seeds[1]
    assert_identical(weights(runs.train("MMTP", "e", seed=seeds[0])), weights(drawn[0]))


def test_a_runs_config_repeats_it(runs, tmp_path):
    first = runs.train("EvoPrompt")
    main(["train", "--config-file", str(first / "config.yaml"), "--output-dir", str(tmp_path / "again")])
    assert_identical(weights(tmp_path / "again"), weights(first))


@pytest.mark.parametrize(("words", "count"), [("a  photo of a", 4), ("a close-up photo of a", 7), ("a_photo", 2)])
def test_initial_words_count_tokens_and_a_checkpoints_length_wins(runs, words, count):
    run = runs.train("CoOp", options={"CTX_INIT": words})
    assert weights(run)["ctx"].shape == (count, 128)
    assert f"(tokens): {count}," in (runs.evaluate("CoOp", run, options={"CTX_INIT": ""}) / "log.txt").read_text()


def test_every_shipped_recipe_is_valid_and_every_rule_has_its_file():
    for path in (REPOSITORY / "configs").glob("*/**/*.yaml"):
        method = methods().get(path.relative_to(REPOSITORY).parts[2], methods()["CoOp"])
        validate(merging.merge(all_defaults(), read_config(path)), method.fixed_settings, method.counts_steps)
    for name in methods():
        for protocol in ("base2new", "few-shot", "transfer"):
            for dataset, shots in (("imagenet", 16), ("dtd", 1), ("dtd", 2), ("eurosat", 16)):
                merging.merge(all_defaults(), shipped_recipes().settings(name, protocol, dataset, shots))


@pytest.mark.parametrize("trainer", ["EvoPrompt", "MMTP"])
def test_the_papers_recipes_agree_with_the_defaults_and_ablations_change_little(trainer):
    recipe, defaults = shipped_recipes().settings(trainer, "base2new", "dtd", 16), methods()[trainer].defaults()
    # A default stays what it was when a user's recipe could leave it out.
    later = {"TRAINER.MMTP.LAST_WORDS", "TRAINER.MMTP.SCORE_ALL_CLASSES", "TRAINER.MMTP.META_EPOCHS"}
    assert {key for key, value in defaults.items() if recipe.get(key, value) != value} <= later
    for changes in shipped_recipes().ablations(trainer).values():
        assert changes and changes.keys() <= {
            *defaults,
            "OPTIM.MAX_EPOCH",
            "OPTIM.NAME",
            "OPTIM.LR",
            "TEST.EVERY_EPOCH",
        }


def rates(**optim):
    node = merging.to_cfg(CORE | {f"OPTIM.{key}": value for key, value in optim.items()}).OPTIM
    return [learning_rate(node, epoch) for epoch in range(node.MAX_EPOCH)]


def test_the_rate_is_dassls():
    cosine = rates(LR=0.002, LR_SCHEDULER="cosine", WARMUP_EPOCH=1, WARMUP_TYPE="constant")
    assert [*cosine[:3], cosine[-1]] == pytest.approx([1e-5, 2e-3, 1.9511e-3, 1.9098e-4], rel=1e-4)
    assert rates(LR=1.0, WARMUP_EPOCH=4, MAX_EPOCH=6) == [1e-5, 0.25, 0.5, 0.75, 1, 1]
    assert rates(LR=1.0, STEPSIZE=[2], MAX_EPOCH=5) == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    assert rates(LR=1.0, LR_SCHEDULER="multi_step", STEPSIZE=[1, 3], MAX_EPOCH=4) == pytest.approx([1, 0.1, 0.1, 0.01])


def test_every_optimizer_trains_differently(runs):
    names = "sgd", "adam", "adamw", "rmsprop"
    contexts = torch.stack([weights(runs.train("CoOp", name, {"OPTIM.NAME": name}))["ctx"] for name in names])
    assert len(contexts.unique(dim=0)) == len(names)


def test_quick_commands_do_not_import_torch(runs):
    run = runs.train("CoOp")
    check = "import sys; from vlprompt.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    assert "EuroSAT" in python("-c", check, "report", run).stdout
    assert "8 classes" in python("-c", check, "data", "check", "--root", runs.root).stdout


def test_train_py_is_vlprompt_train(runs, tmp_path):
    done = python(REPOSITORY / "train.py", *runs.words("CoOp", options={"OPTIM.LRR": 1}), check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Did you mean OPTIM.LR" in done.stderr
