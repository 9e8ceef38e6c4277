"""`vlprompt fit`."""

import json
import shutil

import numpy as np
import pytest
import torch
import trees
from support import refused

import vlprompt
from vlprompt.cli import main
from vlprompt.fitting import evidence, fit
from vlprompt.fitting.candidates import cross_validated


@pytest.fixture
def fitted(backbone, tmp_path):
    def run(root, minutes=0.2):
        words = [root, "--output", tmp_path / "model", "--backbone", backbone, "--minutes", minutes]
        assert main(["fit", *map(str, words)]) == 0
        return json.loads((tmp_path / "model/fit.json").read_text()), vlprompt.load(tmp_path / "model")

    return run


def photos(root, counts):
    for label, count in enumerate(counts):
        for number in range(count):
            trees.image(root / f"class {label}/{number}.png", label, number)
    return root


def test_unequal_classes_with_a_wrong_label_a_copy_and_a_broken_file(fitted, tmp_path, capsys):
    root = photos(tmp_path / "photos", [40, 12, 4, 1])
    wrong = trees.image(root / "class 0/wrong.png", 1, 77)
    shutil.copy(root / "class 0/0.png", root / "class 0/0 (1).png")
    (root / "class 1/broken.png").write_bytes(b"not an image")
    report, model = fitted(root, minutes=1)
    printed, zero_shot = capsys.readouterr().out, report["candidates"][0]
    assert "broken.png" in printed and report["trained_on"] == 58
    assert {"LinearProbe", "TipAdapter", "KgCoOp"} <= {each["trainer"] for each in report["candidates"]}
    kept = next(each for each in report["candidates"] if each["method"] == report["method"])
    assert zero_shot["trainer"] == "ZeroshotCLIP" and kept["accuracy"] > zero_shot["accuracy"]
    assert report["doubtful"][0]["image"] == str(wrong)
    assert report["confused"][0] == {"class": "class 0", "taken_for": "class 1", "images": 1}
    fresh = [trees.image(tmp_path / f"{label}.png", label, 99) for label in range(4)]
    assert model(fresh).argmax(1).tolist() == [0, 1, 2, 3]
    assert main(["export", str(tmp_path / "model"), "--format", "torch", "--output", str(tmp_path / "model.pt2")]) == 0


def test_the_held_out_images_take_no_part_in_the_choice(fitted, tmp_path, monkeypatch):
    root, used = photos(tmp_path / "photos/train", [6, 6]).parent, set()
    for label in range(2):  # the test set's labels are the wrong way round
        for number in range(5):
            trees.image(root / f"test/class {label}/{number}.png", 1 - label, 50 + number)

    def watched(family, places, folds, deadline):
        used.update(places, *folds)
        return cross_validated(family, places, folds, deadline)

    monkeypatch.setattr(fit, "cross_validated", watched)
    report, _ = fitted(root)
    assert (len(used), report["held_out"], report["trained_on"]) == (12, 10, 12)
    assert report["accuracy"]["overall"]["accuracy"] == 0


def test_one_image_of_each_class_keeps_zero_shot(fitted, tmp_path):
    report, model = fitted(photos(tmp_path / "photos", [1, 1, 1]))
    assert (report["method"], report["held_out"], len(model.classes)) == ("zero-shot", 3, 3)


def test_nothing_is_overwritten_and_one_class_is_refused(fitted, tmp_path):
    with refused("two or more classes"):
        fitted(photos(tmp_path / "single", [3]))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/mine.txt").touch()
    with refused("not empty"):
        fitted(photos(tmp_path / "photos", [3, 3]))


def test_the_intervals_cover_the_truth_with_unequal_classes():
    generator, sizes, covered = np.random.default_rng(0), np.array([3, 8, 40, 300]), []
    labels = np.repeat(np.arange(4), np.maximum(1, sizes // 4))
    for _ in range(300):
        truth = generator.uniform(0.4, 1, 4)
        found = evidence.estimates(
            torch.tensor(generator.random(len(labels)) < truth[labels]), torch.tensor(labels), sizes
        )
        true = {"balanced": 100 * truth.mean(), "overall": 100 * truth @ sizes / sizes.sum()}
        covered.append([found[name].low <= value <= found[name].high for name, value in true.items()])
    assert np.mean(covered, 0).min() >= 0.95


def test_the_temperature_undoes_overconfidence():
    logits = 2 * torch.randn(4000, 5)
    assert evidence.temperature(7 * logits, logits.softmax(1).multinomial(1)[:, 0]) == pytest.approx(7, rel=0.05)
