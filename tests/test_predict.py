"""`vlprompt predict` and `vlprompt.load`."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
import trees
from PIL import Image
from support import python, refused

import vlprompt
from vlprompt.cli import main
from vlprompt.config.schema import CORE


@pytest.fixture
def run(runs):
    return runs.train("EvoPrompt")


def test_paths_pil_images_and_tensors_agree(run, tmp_path):
    paths = [trees.image(tmp_path / f"images/{label}.png", label, size=(32, 32)) for label in range(3)]
    classifier, opened = vlprompt.load(run), [Image.open(path) for path in paths]
    raw = torch.tensor(np.stack(opened)).permute(0, 3, 1, 2)
    mean, std = (torch.tensor(CORE[f"INPUT.PIXEL_{name}"])[:, None, None] for name in ("MEAN", "STD"))
    normalised, expected = (raw / 255 - mean) / std, classifier(paths)
    assert expected.sum(1).tolist() == pytest.approx([1, 1, 1])
    for images in (tmp_path / "images", opened, raw, normalised, [str(paths[0]), normalised[1], raw[2]]):
        torch.testing.assert_close(classifier(images), expected)
    cosines = classifier.image_features(paths) @ classifier.class_features().T
    torch.testing.assert_close((12.182494 * cosines).softmax(1), expected)
    for bad in (raw / 255, raw.float(), normalised[..., :20], raw[:, :2], np.zeros((2, 2)), []):
        with pytest.raises(vlprompt.Refusal):
            classifier(bad)


def test_the_command_prints_names_and_probabilities(run, tmp_path, capsys):
    upright, exif = trees.image(tmp_path / "in/a.png"), Image.Exif()
    exif[0x0112] = 3
    Image.open(upright).rotate(180).save(tmp_path / "in/b rotated.png", exif=exif)
    capsys.readouterr()
    main(["predict", str(run), str(tmp_path / "in"), "--json", "--classes", "猫", "a/b", "7"])
    first, second = json.loads(capsys.readouterr().out)
    assert {entry["name"] for entry in first["classes"]} == {"猫", "a/b", "7"}
    assert [e["probability"] for e in second["classes"]] == pytest.approx([e["probability"] for e in first["classes"]])
    main(["predict", str(run), str(upright), "--top", "1"])
    ((name, probability),) = vlprompt.load(run).predict(upright, top=1)[0]
    assert capsys.readouterr().out == f"{upright}\t{name} {100 * probability:.1f}%\n"
    with refused("missing.png does not exist"):
        main(["predict", str(run), str(tmp_path / "missing.png")])
    with refused("holds no checkpoint"):
        main(["predict", str(tmp_path / "in"), str(upright)])


def test_it_needs_neither_the_dataset_nor_the_old_path_of_the_backbone(runs, tmp_path):
    trees.split_file(tmp_path / "data")
    weights = shutil.copy(runs.backbone, tmp_path / "old.safetensors")
    run = runs.train("MMTP", options={"MODEL.BACKBONE.NAME": weights}, root=tmp_path / "data")
    shutil.rmtree(tmp_path / "data")
    weights.unlink()
    with pytest.raises(vlprompt.Refusal, match=r"old\.safetensors does not exist"):
        vlprompt.load(run)
    assert vlprompt.load(run, backbone=runs.backbone).classes == trees.NAMES[:4]


def test_a_script_without_a_main_guard_works_where_processes_are_spawned(runs, tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys, vlprompt, vlprompt.cli\n"
        "multiprocessing.set_start_method('spawn')\n"
        "vlprompt.cli.main(['train', *sys.argv[1:]])\n"
        f"print(vlprompt.load('run')({str(runs.root / 'dtd')!r}).shape)"
    )
    words = runs.words("EvoPrompt", options={"DATALOADER.NUM_WORKERS": 4})
    assert python("script.py", *words, cwd=tmp_path).stdout.endswith("[72, 4])\n")


def test_ten_thousand_classes(run, tmp_path):
    names, image = [f"kind {number}" for number in range(10_000)], trees.image(tmp_path / "a.png")
    many, few = vlprompt.load(run, names).scores(image), vlprompt.load(run, names[::3333]).scores(image)
    torch.testing.assert_close(many[:, ::3333], few)


def test_a_broken_image_and_a_name_in_latin_1_hold_up_no_other(runs, tmp_path):
    trees.image(tmp_path / "photos" / os.fsdecode(b"caf\xe9.png"))
    (tmp_path / "photos/broken.png").write_bytes(b"broken")
    done = python("-m", "vlprompt", "predict", runs.train("CoOp"), tmp_path / "photos", check=False, errors="replace")
    assert done.returncode == 1 and "broken.png" in done.stderr and "Traceback" not in done.stderr
    assert len(done.stdout.splitlines()) == 1 and "caf" in done.stdout
