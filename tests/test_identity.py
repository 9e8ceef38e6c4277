"""A result is reused only for the run that gave it, and reported as what it is."""

import json
import shutil
from functools import cache

import pytest
import trees
from support import REPOSITORY, measured, refused, result

from vlprompt.cli import main
from vlprompt.config import labels
from vlprompt.config.recipes import Recipes, shipped_recipes
from vlprompt.engine.registry import methods
from vlprompt.report.report import Report

ALL = {"DATASET.SUBSAMPLE_CLASSES": "all"}
MINE = """
    from vlprompt import register
    from vlprompt.trainers.coop import CoOp

    @register
    class Mine(CoOp):
        def losses(self, batch, text, logits):  # COMMENT
            return super().losses(batch, text, logits) | {"small": 0.5 * self.ctx.square().sum()}
"""


@pytest.fixture
def pets(tmp_path):
    return trees.class_folders(tmp_path / "pets")


def notes(*folders):
    return "\n".join(Report(folders).all_notes())


def test_datasets_whose_folders_have_one_name_have_their_own_runs_and_rows(sweep, tmp_path):
    birds = trees.class_folders(tmp_path / "birds/images", "abcd")
    cars = trees.class_folders(tmp_path / "cars/images", "wxyz", 12, start=50)
    assert all("0 of them finished" in sweep(root) for root in (birds, cars))
    assert "2 jobs, 1 of them finished" in sweep(cars, flags=["--seeds", 1, 2])
    assert "1 jobs, 1 of them finished" in sweep(birds)
    counts = {t.dataset: t.rows[0].cells["HM"].n for t in Report([sweep.output]).tables if len(t.datasets) == 1}
    assert sorted(counts.values()) == [1, 2] and all("birds" in name for name in counts if counts[name] == 1)


def test_a_moved_dataset_keeps_its_runs(sweep, pets, tmp_path):
    sweep(pets)
    assert "1 of them finished" in sweep(shutil.move(pets, tmp_path / "elsewhere/pets"))


def test_a_finished_sweep_is_refused_once_its_images_or_its_backbone_have_changed(
    sweep, pets, tmp_path, backbone, other_backbone
):
    options = {"MODEL.BACKBONE.NAME": shutil.copy(backbone, tmp_path / "clip.safetensors")}
    sweep(pets, options=options)
    shutil.copy(other_backbone, tmp_path / "clip.safetensors")
    with refused("the backbone"):
        sweep(pets, options=options)
    shutil.copy(backbone, tmp_path / "clip.safetensors")
    trees.class_folders(pets, ["cat"], start=500)
    with refused("the training images"):
        sweep(pets, options=options)


def test_an_evaluation_belongs_to_its_weights(sweep, pets, tmp_path):
    main(["configs", str(tmp_path)])
    flags, recipe = ["--configs", tmp_path / "configs"], tmp_path / "configs/trainers/KgCoOp/vit_b16_ep100_ctxv1.yaml"
    sweep(pets, flags=flags)
    shutil.rmtree(sweep.output / "base2new/train_base")
    recipe.write_text(recipe.read_text().replace("WARMUP_CONS_LR: 1e-5", "WARMUP_CONS_LR: 0.1"))
    sweep(pets, flags=flags)
    base, new = (result(next(sweep.output.glob(f"base2new/{half}/**/seed1"))) for half in ("train_base", "test_new"))
    assert base["weights"] == new["weights"] != result(next(sweep.output.rglob(".seed1.replaced-1")))["weights"]


def test_halves_of_two_models_give_no_harmonic_mean(runs, tmp_path):
    runs.evaluate("CoOp", runs.train("CoOp", "tree/base"), "tree/new")
    shutil.rmtree(tmp_path / "tree/base")
    runs.train("CoOp", "tree/base", {"PREC": "bf16"})
    assert not [key for key in measured(tmp_path / "tree") if key[3] == "HM"]


def test_a_users_method_is_known_by_its_code_without_the_comments(sweep, pets, plugin, tmp_path):
    flags = ["--include", plugin(MINE)]
    sweep(pets, ["Mine"], flags)
    plugin(MINE.replace("COMMENT", "another comment"))
    assert "1 of them finished" in sweep(pets, ["Mine"], flags)
    plugin(MINE.replace("0.5", "0.25"))
    with refused("the code of Mine"):
        sweep(pets, ["Mine"], flags)
    sweep(pets, ["Mine"], [*flags, "--seeds", 2])
    assert [row.cells["HM"].n for row in Report([sweep.output]).tables[0].rows] == [1, 1]
    assert "the code of Mine changed" in notes(sweep.output)


def test_a_mistyped_folder_of_configs_is_refused(sweep, pets, tmp_path):
    for folder in (tmp_path / "typo", pets):
        with refused("is not a folder of configs"):
            sweep(pets, flags=["--configs", folder])


def test_edited_ablations_and_tables_of_recipes_are_used(sweep, pets, tmp_path):
    main(["configs", str(tmp_path)])
    ablation, flags = tmp_path / "configs/trainers/EvoPrompt/ablations/kcl_2.yaml", ["--configs", tmp_path / "configs"]
    ablation.write_text(ablation.read_text().replace("KCL_WEIGHT: 2.0", "KCL_WEIGHT: 3.0"))
    printed = sweep(pets, ["EvoPrompt"], [*flags, "--ablations", "kcl_2", "--dry-run"], protocol="ablations")
    assert "KCL_WEIGHT 3.0" in printed
    (tmp_path / "configs/recipes.yaml").write_text("CoOp: {base2new: vit_b16_ep100}")
    assert "CoOp/vit_b16_ep100.yaml" in sweep(pets, ["CoOp"], [*flags, "--dry-run"])


def test_runs_of_an_earlier_release_keep_their_row_and_block_no_sweep(sweep, pets, monkeypatch, tmp_path):
    sweep(pets)
    before, configs = measured(sweep.output), shutil.copytree(REPOSITORY / "configs", tmp_path / "next release")
    recipe = configs / "trainers/KgCoOp/vit_b16_ep100_ctxv1.yaml"
    recipe.write_text(recipe.read_text().replace("OPTIM:", "OPTIM:\n  MOMENTUM: 0.5"))
    monkeypatch.setattr("vlprompt.config.recipes.shipped", lambda name: configs)
    monkeypatch.setattr("vlprompt.config.recipes._kept", cache(lambda included: Recipes()))
    edition = Recipes().edition("KgCoOp", "base2new")
    monkeypatch.setitem(labels.releases(), "KgCoOp", [*labels.releases()["KgCoOp"], [edition]])
    assert measured(sweep.output) == before
    assert "0 of them finished" in sweep(pets) and "1 of them finished" in sweep(pets)
    assert [row.cells["HM"].n for row in Report([sweep.output]).tables[0].rows] == [1, 1]


@pytest.mark.parametrize("trainer", sorted(methods()))
def test_each_shipped_recipe_is_listed_as_an_edition(trainer):
    """When a recipe changes, add the editions that this names to config/editions.json, as a release of their own."""
    recipes, listed = shipped_recipes(), {name for release in labels.releases().get(trainer, []) for name in release}
    now = {recipes.edition(trainer, protocol) for protocol in ("base2new", "few-shot", "transfer")}
    assert now | {recipes.edition(trainer, "base2new", name) for name in recipes.ablations(trainer)} <= listed


def test_a_model_scored_on_another_folder_is_a_transfer_from_its_source(runs, pets, tmp_path):
    source = runs.train("CoOp", "tree/a", ALL, dataset="folder", root=pets)
    cars = trees.class_folders(tmp_path / "cars", "wxyz", start=50)
    runs.evaluate("CoOp", source, "tree/b", ALL, dataset="folder", root=cars)
    found = {(protocol, dataset, column) for protocol, dataset, _, column in measured(tmp_path / "tree")}
    assert ("cross-dataset", "from Folder pets", "Folder cars") in found
    assert {dataset for protocol, dataset, _ in found if protocol == "few-shot"} <= {"Folder pets"}


def test_the_path_of_our_run_decides_nothing(runs, tmp_path):
    runs.train("ZeroshotCLIP", "a/plain", ALL)
    runs.train("ZeroshotCLIP", "b/evaluation/base2new/test_new", ALL)
    assert measured(tmp_path / "a") == measured(tmp_path / "b") != {}


def test_seeds_in_different_precisions_are_noted(runs, tmp_path):
    for seed, precision in enumerate(("fp32", "bf16"), 1):
        runs.train("CoOp", f"tree/{seed}", {"PREC": precision}, seed=seed)
    assert "runs in bfloat16 and float32" in notes(tmp_path / "tree")


def test_only_like_rows_are_compared(runs, tmp_path):
    runs.evaluate("CoOp", runs.train("CoOp", "tree/base"), "tree/new")
    assert main(["report", str(tmp_path / "tree"), "--plots", str(tmp_path / "plots")]) == 0
    assert not list(tmp_path.glob("plots/gain*"))  # the published zero-shot figures are another backbone's
    runs.train("CoOp", "tree/val", {"TEST.SPLIT": "val"})
    lines = Report([tmp_path / "tree"]).render("latex").splitlines()
    assert not [line for line in lines if "measured" in line and "textbf" in line]


def test_a_run_far_below_zero_shot_says_so(tmp_path):
    shutil.copytree(REPOSITORY / "results/base2new/train_base/caltech101", tmp_path / "tree")
    assert "Far below" not in notes(tmp_path / "tree")
    path = next(tmp_path.glob("tree/*/EvoPrompt/*/seed1/result.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"correct": 700}))
    assert "Far below zero-shot CLIP (45.19 against 96.84)" in notes(tmp_path / "tree")


def test_a_training_that_does_harm_says_so_itself(runs, plugin, monkeypatch):
    """The anchors are made the shots' class means, so that zero-shot CLIP is good, and the scores its opposite."""
    code = """
        import torch
        from vlprompt import register
        from vlprompt.trainers.coop import CoOp

        @register
        class Harmful(CoOp):
            def scorer(self, classes):
                features, labels = self.shots.images().features, torch.tensor(self.shots.labels)
                means = torch.stack([features[labels == label].mean(0) for label in range(len(classes))])
                classes.anchors = means / means.norm(dim=1, keepdim=True)
                return lambda images: -images.features @ classes.anchors.T
    """
    run = runs.train("Harmful", flags=["--include", plugin(code)], options=ALL)
    assert "far below zero-shot CLIP" in (run / "log.txt").read_text() and "Far below zero-shot" in notes(run)
