"""Datasets as people keep them, and CoOp's sampling."""

import json
import os
import pickle
import random
import shutil
from collections import Counter

import pytest
import trees
from hypothesis import given
from hypothesis import strategies as st
from support import assert_identical, refused, result, weights
from test_runs import Trap

from vlprompt import Refusal
from vlprompt.cli import main
from vlprompt.data import task
from vlprompt.data.dataset import Sample
from vlprompt.data.fewshot import draw_shots, keep, kept_labels
from vlprompt.data.registry import find_dataset

ALL = {"DATASET.SUBSAMPLE_CLASSES": "all"}


def listed(name, root, split="test", shots=-1, val_shots=0):
    found = task.few_shot_task(find_dataset(name)(root), task.Sampling(shots, val_shots, seed=1), print)
    assert all(os.path.isfile(sample.path) for sample in found.samples(split))
    return [(sample.key, found.classnames[sample.label]) for sample in found.samples(split)]


@given(st.lists(st.integers(0, 6), min_size=1), st.integers(1, 5), st.integers(0, 99))
def test_shots_are_distinct_grouped_and_as_many_as_there_are(labels, shots, seed):
    samples = [Sample(str(index), label) for index, label in enumerate(labels)]
    drawn = draw_shots(samples, shots, random.Random(seed))
    assert len(set(drawn)) == len(drawn) and set(drawn) <= set(samples)
    assert [s.label for s in drawn] == [label for label, n in Counter(labels).items() for _ in range(min(n, shots))]
    assert drawn == draw_shots(samples, shots, random.Random(seed))


@given(st.integers(2, 1001))
def test_base_and_new_part_the_classes_and_count_from_0(count):
    samples = [Sample(str(label), label) for label in range(count)]
    base, new = (keep(samples, kept_labels(count, half)) for half in ("base", "new"))
    assert [sample.path for sample in base + new] == [sample.path for sample in samples]
    assert len(base) - len(new) == count % 2
    assert all([sample.label for sample in half] == list(range(len(half))) for half in (base, new))


def test_val_shots_leave_the_training_shots_alone(root):
    assert len(listed("dtd", root, "val", 1)) == 8
    assert len(listed("dtd", root, "val", 1, 2)) == 16
    assert listed("dtd", root, "train", 1, 2) == listed("dtd", root, "train", 1)


def test_the_order_of_a_listing_changes_nothing(root, monkeypatch):
    expected, scan = listed("imagenet", root, "train", 2), os.scandir

    class Reversed(list):
        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

    monkeypatch.setattr(os, "scandir", lambda folder: Reversed(list(scan(folder))[::-1]))
    assert listed("imagenet", root, "train", 2) == expected


def test_a_small_class_is_used_whole_and_named(runs):
    log = (runs.train("CoOp", options={"DATASET.NUM_SHOTS": 16}) / "log.txt").read_text(encoding="utf-8")
    assert "fewer than 16 images use all that they have: apple (4)" in log


def test_a_benchmark_without_its_split_file(runs, tmp_path):
    trees.split_file(tmp_path).unlink()
    with refused("split_zhou_EuroSAT.json, but .* holds: 2750.*data download eurosat"):
        runs.train("CoOp", root=tmp_path)


@pytest.mark.parametrize("variant", ["imagenetv2", "imagenet_sketch", "imagenet_a", "imagenet_r"])
def test_variants_are_for_testing_only(runs, variant):
    assert [name for _, name in listed(variant, runs.root)[::3]] == trees.NAMES
    with refused("testing only"):
        runs.train("CoOp", dataset=variant)


@pytest.mark.parametrize("option", [{"TEST.FINAL_MODEL": "best_val"}, {"TEST.SPLIT": "val"}])
def test_imagenet_does_not_validate_on_its_test_set(runs, option):
    trainer = runs.trainer("CoOp", options=option, dataset="imagenet")
    shots, val = ({path for path, _ in trainer.task.samples(split)} for split in ("train", "val"))
    assert len(val) == 4 and shots.isdisjoint(val) and all("/images/train/" in path for path in val)


@pytest.mark.parametrize("name", ["ImageNet", "ImageNetV2", "ImageNetSketch", "ImageNetA", "ImageNetR"])
def test_a_missing_class_folder_is_refused(tmp_path, name):
    trees.imagenet(tmp_path, name)
    shutil.rmtree(os.path.dirname(find_dataset(name)(tmp_path).read("test")[5].path))
    with pytest.raises(Refusal, match=r"no images of|7 class folders"):
        listed(name, tmp_path)


def test_layouts_as_the_original_archives_unpack(root, tmp_path):
    shutil.copytree(root / "caltech-101", tmp_path / "caltech-101/caltech-101")
    shutil.copytree(root / "fgvc_aircraft", tmp_path / "fgvc-aircraft-2013b/data")
    shutil.copytree(root / "eurosat", tmp_path / "eurosat")
    (tmp_path / "eurosat/2750").rename(tmp_path / "eurosat/EuroSAT_RGB")
    for name in ("caltech101", "fgvc_aircraft", "eurosat"):
        assert listed(name, tmp_path, "train", 2) == listed(name, root, "train", 2)
    val = trees.imagenet(tmp_path) / "images/val"
    for path in list(val.rglob("*.jpg")):
        path.rename(val / path.name)
    for folder in trees.WNIDS:
        (val / folder).rmdir()
    with pytest.raises(Refusal, match=r"Expected a folder per class.*flat val"):
        listed("imagenet", tmp_path)


def test_lists_as_windows_saves_them_under_a_home_with_spaces(runs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    copy = shutil.copytree(runs.root, tmp_path / "my data")
    split = copy / "eurosat/split_zhou_EuroSAT.json"
    rows = json.loads(split.read_text())
    split.write_text(json.dumps({k: [[r[0].replace("/", "\\"), *r[1:]] for r in v] for k, v in rows.items()}, indent=1))
    for path in (split, *copy.glob("*/*.txt")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    for name in ("eurosat", "fgvc_aircraft", "imagenet", "imagenetv2"):
        assert listed(name, copy) == listed(name, runs.root)
    assert_identical(weights(runs.train("CoOp", "a", root="~/my data")), weights(runs.train("CoOp", "b")))


class Datum:
    def __init__(self, path, label):
        self._impath, self._label, self._domain, self._classname = path, label, 0, "name"


@pytest.mark.parametrize("elsewhere", ["/home/someone/data/eurosat/2750/{}/{}", "D:\\data\\eurosat\\2750\\{}\\{}"])
def test_coops_pickled_shots_are_kept(tmp_path, elsewhere):
    trees.split_file(tmp_path)
    path = tmp_path / "eurosat/split_fewshot/shot_1-seed_1.pkl"
    path.parent.mkdir()

    def save(image):
        train = [Datum(elsewhere.format(f"c{label}", image), label) for label in range(8)]
        path.write_bytes(pickle.dumps({"train": train, "val": [], "trap": Trap(tmp_path / "ran")}))

    save("3.jpg")
    assert [key for key, _ in listed("eurosat", tmp_path, "train", 1)] == [f"c{label}/3.jpg" for label in range(8)]
    assert not (tmp_path / "ran").exists()
    save("200.jpg")  # a test image
    with pytest.raises(Refusal, match="not in the train split"):
        listed("eurosat", tmp_path, "train", 1)
    path.write_bytes(b"junk")
    with pytest.raises(Refusal, match="not one of CoOp's"):
        listed("eurosat", tmp_path, "train", 1)


def test_a_folder_of_classes_is_divided_once_and_skips_clutter(tmp_path):
    trees.class_folders(tmp_path, ("train", "bus"))
    clean = {split: listed("folder", tmp_path, split) for split in ("train", "val", "test")}
    assert [len(part) for part in clean.values()] == [10, 4, 6]
    assert len({item for part in clean.values() for item in part}) == 20
    for name in (".DS_Store", "Thumbs.db", "bus/._0.png", "bus/README.md", "__MACOSX/bus/0.png", "notes/a.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("junk")
    assert {split: listed("folder", tmp_path, split) for split in clean} == clean


def test_a_folder_with_splits(tmp_path):
    trees.class_folders(tmp_path / "Train", ("cafe\u0301", "dog"), 3)
    trees.class_folders(tmp_path / "valid", ("café",), 1, start=10)
    assert listed("folder", tmp_path) == [("café/0.png", "café")]
    with pytest.raises(Refusal, match="apart from its test set"):
        listed("folder", tmp_path, "val")
    trees.class_folders(tmp_path / "test", ("dog",), 2, start=20)
    assert [len(listed("folder", tmp_path, split)) for split in ("train", "val", "test")] == [6, 1, 2]
    trees.class_folders(tmp_path / "test", ("owl",), 1)
    with pytest.raises(Refusal, match="without training images: owl"):
        listed("folder", tmp_path)


def test_odd_class_names_and_a_template_reach_new_classes(runs, tmp_path):
    names = ["007", "a {} b", "crème", "sea_lion", "two words", "猫"]
    root = trees.class_folders(tmp_path / "my images", names)
    options = {"DATASET.TEMPLATE": "a {} {not a field}.", "TEST.PER_CLASS_RESULT": True}
    base = runs.train("EvoPrompt", options=options, dataset="folder", root=root)
    assert [row["name"] for row in result(base)["per_class"]] == names[:3]
    assert (
        "a {} {not a field}." in (runs.evaluate("EvoPrompt", base, dataset="folder", root=root) / "log.txt").read_text()
    )


def test_limits_on_classes(runs, tmp_path, monkeypatch):
    root = trees.class_folders(tmp_path / "long", ("cat", "x " * 80 + "end"))
    with refused("x end.* takes .* tokens"):
        runs.train("CoOp", options=ALL, dataset="folder", root=root)
    monkeypatch.setattr(task, "MAX_CLASSES", 7)
    with refused("8 classes, and the limit is 7"):
        runs.train("CoOp")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("trainer", ["CoOp", "EvoPrompt"])
@pytest.mark.parametrize(("size", "message"), [(0, "missing or empty"), (700, "Cannot read the image")])
def test_a_broken_image_is_named(runs, tmp_path, trainer, size, message):
    trees.split_file(tmp_path)
    os.truncate(tmp_path / "eurosat/2750/c1/201.jpg", size)
    with refused(f"{message}.*c1/201.jpg"):
        runs.train(trainer, root=tmp_path)
    assert not (tmp_path / "run/result.json").exists()
    trees.image(tmp_path / "eurosat/2750/c1/201.jpg", 1, 201)  # mending it is enough: the training is not lost
    assert result(runs.train(trainer, root=tmp_path))["total"] == 12


def test_data_check(tmp_path, capsys):
    trees.split_file(tmp_path)
    trees.imagenet(tmp_path)
    check = ["data", "check", "--root", str(tmp_path)]
    assert main(check) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert len(lines) == 15
    assert "8 classes, 32 train, 16 val, 24 test; but 24 test images, where the published" in lines["eurosat"]
    assert "absent" in lines["dtd"] and "vlprompt data download dtd" in lines["dtd"]
    assert main([*check[:2], "dtd", *check[2:]]) == 1
    os.truncate(tmp_path / "eurosat/2750/c0/1.jpg", 700)
    assert (main(check), main([*check, "--decode"])) == (0, 1)
    assert "c0/1.jpg" in capsys.readouterr().out
    (tmp_path / "eurosat/2750/c0/2.jpg").unlink()
    assert main(check) == 1
    assert "1 of 32 images are missing" in capsys.readouterr().out
