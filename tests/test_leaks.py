"""No evaluation scores an image that the model has seen, or takes a trained class for a new one."""

import json
import shutil
from pathlib import Path

import pytest
import trees
from support import refused, result

from vlprompt.cli import main
from vlprompt.runs import predictions

ALL = {"DATASET.SUBSAMPLE_CLASSES": "all", "DATASET.NUM_SHOTS": -1, "OPTIM.MAX_EPOCH": 1}


def trained_on(run, root):
    return {Path(root, path).read_bytes() for path, _ in json.loads((run / "shots.json").read_text())}


def scored(run, root):
    return [Path(root, path).read_bytes() for path in predictions.read(run).images]


def rename_images(root):
    for path in list(root.glob("*/*.png")):
        path.rename(path.with_stem(f"img_{path.stem}"))


CHANGES = {
    "a class in capitals": lambda root: (root / "cat").rename(root / "Cat"),
    "a class renamed": lambda root: (root / "cat").rename(root / "zebra"),
    "images renamed": rename_images,
    "images added": lambda root: [trees.image(root / f"cat/new{i}.png", 0, 70 + i) for i in range(9)],
    "images copied": lambda root: shutil.copytree(root / "dog", root / "dog/again"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_after_a_change_of_the_folder_no_training_image_is_scored(runs, tmp_path, change):
    root = trees.class_folders(tmp_path / "pets")
    run = runs.train("CoOp", options=ALL, dataset="folder", root=root)
    seen = trained_on(run, root)
    CHANGES[change](root)
    images = scored(runs.evaluate("CoOp", run, options=ALL, dataset="folder", root=root), root)
    assert images and seen.isdisjoint(images)


def test_images_that_chose_the_epoch_are_not_scored(runs, tmp_path):
    root = trees.class_folders(tmp_path / "pets")
    run = runs.train("CoOp", options=ALL | {"TEST.FINAL_MODEL": "best_val"}, dataset="folder", root=root)
    with refused("were seen by the model"):
        runs.evaluate("CoOp", run, options=ALL | {"TEST.SPLIT": "val"}, dataset="folder", root=root)


def test_identical_files_fall_on_one_side(runs, tmp_path):
    root = trees.class_folders(tmp_path / "pets")
    for path in list(root.glob("*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
    run = runs.train("CoOp", options=ALL, dataset="folder", root=root)
    assert trained_on(run, root).isdisjoint(scored(run, root)) and "left_out" not in result(run)


def test_a_test_set_that_repeats_training_images_loses_them_or_is_refused(runs, tmp_path, capsys):
    root = tmp_path / "pets"
    shutil.copytree(trees.class_folders(root / "train", count=3), root / "test")
    with refused("test"):
        runs.train("CoOp", options=ALL, dataset="folder", root=root)
    for label, name in enumerate(("cat", "dog", "fox", "owl")):
        trees.image(root / f"test/{name}/fresh.png", label, 99)
    assert result(runs.train("CoOp", options=ALL, dataset="folder", root=root))["total"] == 4
    assert " 12 " in capsys.readouterr().out.split("Evaluate")[0].replace("Training on 12", "")


def test_a_row_in_two_splits_is_left_out_of_a_users_split_file(runs, tmp_path, capsys):
    path = trees.split_file(tmp_path)
    rows = json.loads(path.read_text())
    path.write_text(json.dumps(rows | {"test": rows["test"] + rows["train"][:2]}))
    assert result(runs.train("CoOp", options=ALL, dataset="folder", root=path.parent))["total"] == 24
    capsys.readouterr()
    main(["data", "check", "folder", "--root", str(path.parent)])
    assert " 2 " in capsys.readouterr().out.partition("Left out")[2]


def test_new_classes_are_those_that_were_not_trained_on(runs, tmp_path):
    root = trees.class_folders(tmp_path / "pets")
    run = runs.train("CoOp", dataset="folder", root=root)
    trees.class_folders(root, ("ant", "bat"), start=50)
    new = runs.evaluate("CoOp", run, dataset="folder", root=root)
    assert predictions.read(new).classes.tolist() == ["ant", "bat", "fox", "owl"]


def test_three_classes_have_no_halves(runs, tmp_path):
    with refused("need 2 each"):
        runs.train("CoOp", dataset="folder", root=trees.class_folders(tmp_path / "pets", "abc"))
