"""A setting takes effect or is refused."""

import pytest
import torch
import yaml
from support import refused, result, weights

import vlprompt
from vlprompt.cli import main
from vlprompt.config import merging
from vlprompt.engine.registry import all_defaults
from vlprompt.runs import predictions

BASE = {"DATASET.SUBSAMPLE_CLASSES": "base"}


def test_an_evaluation_takes_its_preprocessing_and_backbone_from_the_checkpoint(runs):
    own = {"INPUT.PIXEL_MEAN": [0.9, 0.1, 0.1], "INPUT.PIXEL_STD": [0.1, 2, 1], "INPUT.INTERPOLATION": "nearest"}
    run = runs.train("CoOp", options=own)
    again = runs.evaluate("CoOp", run, options=BASE | {"MODEL.BACKBONE.NAME": None, "INPUT.SIZE": None})
    assert result(again)["settings"].items() >= own.items()
    assert predictions.read(again).predicted.tolist() == predictions.read(run).predicted.tolist()
    with refused("trained with INPUT.INTERPOLATION 'nearest'"):
        runs.evaluate("CoOp", run, "other", {"INPUT.INTERPOLATION": "bilinear"})


def test_the_config_of_an_evaluation_repeats_the_evaluation(runs, tmp_path):
    new = runs.evaluate("CoOp", runs.train("CoOp"))
    assert main(["train", "--config-file", str(new / "config.yaml"), "--output-dir", str(tmp_path / "again")]) == 0
    assert result(tmp_path / "again") == result(new) and not list(tmp_path.glob("again/*/model*"))


def test_a_users_config_in_the_output_folder_is_kept(runs, tmp_path):
    (tmp_path / "run").mkdir()
    (path := tmp_path / "run/config.yaml").write_text("OPTIM: {LR: 0.1}  # mine")
    runs.train("CoOp", flags=["--config-file", path])
    assert path.read_text() == "OPTIM: {LR: 0.1}  # mine"
    assert yaml.safe_load((tmp_path / "run/config.merged.yaml").read_text())["OPTIM"]["LR"] == 0.1


@pytest.mark.parametrize(
    ("trainer", "options"),
    [
        ("CoOp", {"CSC": True}),
        ("CoOp", {"N_CTX": 9}),
        ("CoOp", {"OPTIM.GAMMA": 0.5}),
        ("CoOp", {"OPTIM.ADAM_BETA1": 0.5}),
        ("CoOp", {"TRAINER.MMTP.TASKS": 2}),
        ("CoOp", {"DATASET.TEMPLATE": "a {}"}),
        ("EvoPrompt", {"RANK_SHARES": [0.1, 0.2]}),
        ("EvoPrompt", {"OPTIM.MOMENTUM": 0.5}),
        ("MMTP", {"META_EPOCHS": 0, "TASKS": None, "INNER_LR": 0.1}),
    ],
    ids=str,
)
def test_a_key_without_effect_is_refused(runs, trainer, options):
    with refused(f"{[*options][-1]}.* no effect"):
        runs.train(trainer, options=options)


def test_every_weight_takes_a_fraction():
    keys = [key for key in all_defaults() if key.endswith(("_WEIGHT", ".W", "ALPHA", "LAMBDA", "ER_LR"))]
    assert "TRAINER.PROMPTSRC.TEXT_LOSS_WEIGHT" in keys
    assert {merging.merge(all_defaults(), {key: "12.5"})[key] for key in keys} == {12.5}


def test_a_list_of_templates_and_descriptions_are_an_ensemble(runs, tmp_path):
    def features(name, trainer="ZeroshotCLIP", **options):
        run = runs.train(trainer, name, {f"DATASET.{key}": value for key, value in options.items()})
        return vlprompt.load(run).class_features()

    first, second = features("a", TEMPLATE="a {}."), features("b", TEMPLATE="the {}.")
    both = torch.nn.functional.normalize(first + second)
    torch.testing.assert_close(features("c", TEMPLATE='["a {}.", "the {}."]'), both)
    (tmp_path / "words.json").write_text(
        '{"Apple": ["the apple."], "sea lion": "the {}.", "crème brûlée": ["x"], "F/A-18": ["y"]}'
    )
    described = features("d", TEMPLATE="a {}.", DESCRIPTIONS=tmp_path / "words.json")
    torch.testing.assert_close(described[:2], both[:2])
    plain, anchored = (
        runs.train("KgCoOp", "e"),
        runs.train("KgCoOp", "f", {"DATASET.DESCRIPTIONS": tmp_path / "words.json"}),
    )
    assert not torch.equal(weights(plain)["ctx"], weights(anchored)["ctx"])


def test_dropout_is_off_when_scoring(runs, plugin):
    code = """
        import torch
        from vlprompt import register
        from vlprompt.trainers.coop import CoOp

        @register
        class Dropping(CoOp):
            def logits(self, image, text):
                assert self.training == torch.is_grad_enabled()
                return super().logits(torch.nn.functional.dropout(image, 0.5, self.training), text)
    """
    model = vlprompt.load(runs.train("Dropping", flags=["--include", plugin(code)], options={"TEST.EVERY_EPOCH": True}))
    assert torch.equal(model(runs.root / "eurosat/2750/c0"), model(runs.root / "eurosat/2750/c0"))


@pytest.mark.parametrize(
    "edit",
    [
        "clip.weights.tensors['visual.ln_post.weight'].mul_(2)",
        "clip.weights.tensors['visual.ln_post.weight'].data.add_(1)",
        "self.norm = torch.nn.Parameter(clip.weights.tensors['visual.ln_post.weight'])",
    ],
)
def test_no_method_changes_what_another_run_or_the_cache_sees(runs, plugin, edit):
    code = f"""
        import torch
        from vlprompt import register
        from vlprompt.trainers.coop import CoOp

        @register
        class Meddling(CoOp):
            def __init__(self, cfg, clip, classes):
                super().__init__(cfg, clip, classes)
                clip.image
                {edit}
    """
    images = runs.root / "eurosat/2750/c0"
    before = vlprompt.load(runs.train("ZeroshotCLIP", "before"))(images)
    with refused("CLIP"):
        runs.train("Meddling", flags=["--include", plugin(code)])
    assert torch.equal(vlprompt.load(runs.train("ZeroshotCLIP", "after"))(images), before)


@pytest.mark.parametrize(
    ("written", "ours"),
    [
        ("TRAINER.KGCOOP.N_CTX", "TRAINER.COOP.N_CTX"),
        ("TRAINER.PROGRAD.N_CTX", "TRAINER.COOP.N_CTX"),
        ("MODEL.BACKBONE.PATH", "MODEL.BACKBONE.NAME"),
    ],
)
def test_a_forks_spelling_is_answered_with_ours(runs, written, ours):
    with refused(f"{written}.*{ours}"):
        runs.train("KgCoOp", options={written: 4})
