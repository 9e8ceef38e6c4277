"""The ways in which people lay out their own images."""

import json
import unicodedata
import zlib

import pillow_heif
import pytest
import trees
from PIL import Image
from support import refused, result

from vlprompt.data.dataset import Options
from vlprompt.data.registry import open_dataset
from vlprompt.errors import Refusal

PETS = ["cat", "dog"]
ALL = {"DATASET.SUBSAMPLE_CLASSES": "all", "OPTIM.MAX_EPOCH": 1}


def fill(root, *folders, count=4, suffix="jpg"):
    for folder in folders:
        for number in range(count):
            trees.image(root / f"{folder}/{number}.{suffix}", zlib.crc32(folder.encode()), number, (8, 8))
    return root


def read(root, **options):
    """The classes, the size of each split, and what was said."""
    dataset = open_dataset("Folder", root, Options(**options))
    sizes = {split: len(dataset.read(split)) for split in dataset.splits}
    return dataset.classnames(), sizes, "\n".join(dataset.remarks())


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("training_set", "test_set"),
        ("train", "eval"),
        ("Train", "Validation"),
        ("data/TRAIN", "data/TEST"),
        ("Training Images", "Testing Images"),
        ("trainData", "testData"),
    ],
)
def test_split_folders_however_they_are_spelt(tmp_path, train, test):
    fill(tmp_path, *(f"{train}/{name}" for name in PETS), count=5)
    names, sizes, said = read(fill(tmp_path, *(f"{test}/{name}" for name in PETS), count=2))
    assert (names, sizes["test"], sizes["train"] + sizes.get("val", 0)) == (PETS, 4, 10)
    assert "cat" in said and "dog" in said


@pytest.mark.parametrize("unlabelled", ["test", "seg_pred/seg_pred"])
def test_images_without_labels_are_named_and_not_used(tmp_path, unlabelled):
    fill(tmp_path, *(f"{split}/{name}" for split in ("train", "valid") for name in PETS))
    names, sizes, said = read(fill(tmp_path, unlabelled, count=3))
    assert (names, sizes["test"]) == (PETS, 8)
    assert f"3 images (3 in {unlabelled}/)" in said


def test_a_class_called_train_is_a_doubt_that_can_be_settled(tmp_path):
    fill(tmp_path, "bus", "car", "train/steam", "train/diesel")
    with pytest.raises(Refusal, match=r"DATASET.LAYOUT classes.*DATASET.LAYOUT splits"):
        read(tmp_path)
    assert read(tmp_path, layout="classes")[0] == ["bus", "car", "train"]


@pytest.mark.parametrize("twins", [("sea lion", "sea_lion"), ("Cat", "cat"), ("é", unicodedata.normalize("NFD", "é"))])
def test_two_spellings_of_one_name_are_refused(tmp_path, twins):
    with pytest.raises(Refusal, match=r"classes '.*' and '.*' .* as one name"):
        read(fill(tmp_path, "otter", *twins))


def test_rare_formats_are_read_and_other_files_counted(runs, tmp_path, capsys):
    root = fill(fill(tmp_path / "pets", "cat"), "fox", suffix="tga")
    (root / "owl").mkdir()
    for number in range(4):
        pillow_heif.from_pillow(Image.new("RGB", (64, 64), 50 * number)).save(root / f"owl/IMG_{number}.HEIC")
    (root / "cat/film.mov").write_bytes(b"film")
    assert result(runs.train("CoOp", options=ALL, dataset="folder", root=root))["model"]["classes"]["names"] == [
        *("cat", "fox", "owl")
    ]
    assert "1 .mov" in capsys.readouterr().out


ROWS = [(f"{number}.jpg", PETS[number % 2]) for number in range(8)]
TABLES = {
    "plain": "image,label\n" + "".join(f"{a},{b}\n" for a, b in ROWS),
    "no header": "".join(f"images/{a},{b}\n" for a, b in ROWS),
    "Excel": "\ufeffLabel;File\r\n" + "".join(f"{b};images\\{a}\r\n" for a, b in ROWS) + ";\r\n",
    "pandas": ",id,breed\n" + "".join(f"{9 + i},{a[:-4]},{b}\n" for i, (a, b) in enumerate(ROWS)),
    "NumPy": "file,cat,dog\n" + "".join(f"{a},{b == 'cat':e},{b == 'dog':e}\n" for a, b in ROWS),
    "one-hot": "filename, cat, dog\n" + "".join(f"{a}, {int(b == 'cat')}, {int(b == 'dog')}\n" for a, b in ROWS),
}


@pytest.mark.parametrize("style", TABLES)
def test_tables_of_labels(tmp_path, style):
    (fill(tmp_path, "images", count=8) / "labels.csv").write_bytes(TABLES[style].encode())
    dataset = open_dataset("Folder", tmp_path, Options())
    found = [
        (path[-5:], dataset.classnames()[label]) for split in dataset.splits for path, label in dataset.read(split)
    ]
    assert sorted(found) == ROWS


def test_a_table_in_each_split_folder(tmp_path):
    for split in ("train", "valid", "test"):
        (fill(tmp_path, split, count=8) / split / "_classes.csv").write_text(TABLES["one-hot"])
    assert read(tmp_path)[:2] == (PETS, {"train": 8, "val": 8, "test": 8})


@pytest.mark.parametrize(
    ("extra", "message"),
    [("9.jpg,cat\n", "no image '9.jpg'.*line 10"), ("0.jpg,dog\n", "'cat' in line 2 .* 'dog' in line 10")],
)
def test_a_wrong_line_is_named(tmp_path, extra, message):
    (fill(tmp_path, "images", count=8) / "labels.csv").write_text(TABLES["plain"] + extra)
    with pytest.raises(Refusal, match=message):
        read(tmp_path)


def test_a_wrong_flag_is_named(tmp_path):
    (fill(tmp_path, "images", count=8) / "labels.csv").write_text(TABLES["one-hot"].replace("2.jpg, 1", "2.jpg, #N/A"))
    with pytest.raises(Refusal, match="flags in line 4"):
        read(tmp_path)


def test_a_split_file_of_an_unknown_dataset_and_listed_shots(runs, tmp_path):
    root, parts = (
        fill(tmp_path / "data", "Pets/Pets/cat", "Pets/Pets/dog"),
        {"train": (0, 1), "val": (2,), "test": (3,)},
    )
    rows = {s: [[f"{n}/{i}.jpg", PETS.index(n), f"house {n}"] for n in PETS for i in ids] for s, ids in parts.items()}
    (root / "Pets/split_Pets.json").write_text(json.dumps(rows))
    (config := tmp_path / "pets.yaml").write_text("DATASET: {NAME: Pets}")

    def train(out, seed=1, **options):
        options = ALL | {f"DATASET.{key}": value for key, value in options.items()}
        run = runs.train("CoOp", out, options, ["--dataset-config-file", config], root=root, seed=seed)
        return result(run), json.loads((run / "shots.json").read_text())

    record, shots = train("all", NUM_SHOTS=-1)
    assert (record["model"]["classes"]["names"], len(shots), record["total"]) == (["house cat", "house dog"], 4, 2)
    listed = [{"_impath": f"/their/DATA/Pets/Pets/{n}/1.jpg", "_label": PETS.index(n), "_classname": n} for n in PETS]
    (tmp_path / "shots.jsonl").write_text("\n".join(map(json.dumps, listed)))
    shots = train("listed", NUM_SHOTS=1, SHOTS_FILE=tmp_path / "shots.jsonl")[1]
    assert shots == [["Pets/Pets/cat/1.jpg", 0], ["Pets/Pets/dog/1.jpg", 1]]
    assert train("again", 2, NUM_SHOTS=1, SHOTS_FILE=tmp_path / "listed/shots.json")[1] == shots
    (tmp_path / "shots.jsonl").write_text("\n".join(map(json.dumps, listed)).replace("1.jpg", "3.jpg"))
    with refused("3.jpg"):
        train("of the test set", NUM_SHOTS=1, SHOTS_FILE=tmp_path / "shots.jsonl")


def test_without_a_test_all_images_are_trained_on(runs, tmp_path):
    options = ALL | {"TEST.NO_TEST": True, "DATASET.NUM_SHOTS": -1}
    run = runs.train("CoOp", options=options, dataset="folder", root=fill(tmp_path / "pets", *PETS, count=10))
    assert len(json.loads((run / "shots.json").read_text())) == 20
