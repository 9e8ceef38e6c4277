"""Small generated datasets in CoOp's layout. Each class has a colour, so that there is something to learn."""

import json

import numpy as np
from PIL import Image

from vlprompt.data.registry import datasets

NAMES = ["apple", "sea_lion", "crème brûlée", "F/A-18", "oak tree", "river", "2012 BMW X5 SUV", "zebra"]
WNIDS = [f"n{1000 + 7 * i:08}" for i in range(len(NAMES))]
COUNTS = {"train": 4, "val": 2, "test": 3}


def image(path, label=0, index=0, size=(40, 36)):
    colour = np.random.default_rng(label).integers(40, 216, 3)
    noise = np.random.default_rng([label, index]).integers(-40, 40, (size[1], size[0], 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((colour + noise).astype(np.uint8)).save(path)
    return path


def images(folder, label, split, prefix=""):
    offset = 100 * list(COUNTS).index(split)
    return [image(folder / f"{prefix}{offset + i}.jpg", label, offset + i) for i in range(COUNTS[split])]


def split_file(root, name="EuroSAT", names=NAMES):
    dataset = datasets()[name]
    folder = root / dataset.folder / dataset.image_folders[0]
    rows = {
        split: [
            [path.relative_to(folder).as_posix(), label, classname]
            for label, classname in enumerate(names)
            for path in images(folder / f"c{label}", label, split)
        ]
        for split in COUNTS
    }
    path = root / dataset.folder / f"split_zhou_{name}.json"
    path.write_text(json.dumps(rows, indent=1))
    return path


def aircraft(folder):
    for split in COUNTS:
        lines = [
            f"{path.stem} {name}\n"
            for label, name in enumerate(NAMES)
            for path in images(folder / "images", label, split, f"{label}0")
        ]
        (folder / f"images_variant_{split}.txt").write_text("".join(lines), encoding="utf-8")
    (folder / "variants.txt").write_text("\n".join(NAMES) + "\n", encoding="utf-8")


def imagenet(root, name="ImageNet"):
    dataset = datasets()[name]
    folder = root / dataset.folder
    for label, wnid in enumerate(WNIDS):
        if name == "ImageNet":
            images(folder / "images/train" / wnid, label, "train")
            images(folder / "images/val" / wnid, label, "test", f"{label}_")
        else:
            images(folder / dataset.images / (str(label) if name == "ImageNetV2" else wnid), label, "test")
    (folder / "classnames.txt").write_text("".join(f"{w} {n}\n" for w, n in zip(WNIDS, NAMES)), encoding="utf-8")
    return folder


def class_folders(folder, names=("cat", "dog", "fox", "owl"), count=10, start=0):
    for label, name in enumerate(names):
        for index in range(count):
            image(folder / name / f"{index}.png", label, start + index)
    return folder


def all_benchmarks(root):
    aircraft(root / "fgvc_aircraft")
    for name, dataset in datasets().items():
        if hasattr(dataset, "image_folders"):
            split_file(root, name)
        elif name.startswith("ImageNet"):
            imagenet(root, name)
    return root
