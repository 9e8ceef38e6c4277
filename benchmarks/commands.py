"""Times whole commands: start-up, the feature cache, and large inputs. It generates its own images.

usage: python benchmarks/commands.py [CASE ...] [--eurosat ROOT] [--opts KEY VALUE ...]
"""

import argparse
import io
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

BASE = ["DATASET.NUM_SHOTS", 16, "DATASET.SUBSAMPLE_CLASSES", "base"]
UNTESTED = ["TEST.NO_TEST", True]


def timed(label, *words, images=0):
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "vlprompt", *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    duration = time.perf_counter() - began
    assert status == 0, words
    rate = f"{images / duration:.1f}" if images else ""
    print(f"| {label} | {duration:.2f} | {rate} | {usage.ru_maxrss / 1e6:.2f} |", flush=True)


def train(label, root, dataset, output, trainer, *words, images=0):
    flags = ["--root", root, "--dataset-config-file", dataset, "--output-dir", output, "--trainer", trainer]
    timed(label, "train", *flags, "--seed", 1, *words, images=images)


def class_folders(root, classes, count, size):
    """JPEGs that are about as hard to decode as photographs. A class's differ only in a number after their end."""
    root.mkdir(parents=True)
    for label in range(classes):
        (folder := root / f"n{label:08}").mkdir()
        coarse = np.random.default_rng(label).integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
        Image.fromarray(coarse).resize(size).save(picture := io.BytesIO(), "jpeg", quality=90)
        for index in range(count):
            (folder / f"{index}.jpg").write_bytes(picture.getvalue() + f"{root.name} {index}".encode())
    return root


def start_up(work, args):
    root = class_folders(work / "few", 4, 4, (64, 64))
    train("train, ZeroshotCLIP, 8 images", root, "folder", work / "run", "ZeroshotCLIP")
    timed("--help", "--help")
    timed("report", "report", work / "run")
    timed("data check", "data", "check", "folder", "--root", root)
    timed("predict, 1 image", "predict", work / "run", root / "n00000000/0.jpg")


def training(work, args):
    for name, weight in (("first", 8), ("second", 4)):
        words = [*BASE, *UNTESTED, "TRAINER.COOP.W", weight, *args.opts]
        train(f"KgCoOp on EuroSAT, {name} training", args.eurosat, "eurosat", work / name, "KgCoOp", *words)


def evaluation(work, args):
    eurosat, words = (args.eurosat, "eurosat"), [*BASE, *args.opts]
    train("KgCoOp for one epoch", *eurosat, work / "model", "KgCoOp", *words, *UNTESTED, "OPTIM.MAX_EPOCH", 1)
    for name in ("first", "second"):
        train(
            f"its {name} evaluation",
            *eurosat,
            work / name,
            "KgCoOp",
            "--eval-only",
            "--model-dir",
            work / "model",
            *words,
        )


def stored_views(work, args):
    for views in (4, 0):
        words = [*BASE, *UNTESTED, "INPUT.VIEWS", views, *args.opts]
        os.environ["VLPROMPT_CACHE"] = f"{work}/cache {views}"
        train(f"KgCoOp on EuroSAT, INPUT.VIEWS {views}", args.eurosat, "eurosat", work / str(views), "KgCoOp", *words)


def plus(work, args):
    for trainer in ("EvoPrompt", "EvoPromptPlus"):
        os.environ["VLPROMPT_CACHE"] = f"{work}/cache {trainer}"
        train(f"{trainer} on EuroSAT", args.eurosat, "eurosat", work / trainer, trainer, *BASE, *UNTESTED, *args.opts)


def blocks(work, args):
    """EvoPrompt's second training and evaluation read the blocks below its first prompt."""
    eurosat, words = (args.eurosat, "eurosat"), [*BASE, *args.opts]
    for name, weight in (("first", 0.5), ("second", 2)):
        own = [*UNTESTED, "TRAINER.EVOPROMPT.KCL_WEIGHT", weight]
        train(f"EvoPrompt on EuroSAT, {name} training", *eurosat, work / name, "EvoPrompt", *words, *own)
    for name in ("first", "second"):
        own = [
            "--seed",
            1,
            "--eval-only",
            "--model-dir",
            work / name,
            *words,
            "TEST.SPLIT",
            "val",
            "DATASET.VAL_SHOTS",
            100,
        ]
        train(f"its {name} evaluation, 500 images", *eurosat, work / f"{name} scored", "EvoPrompt", *own)


def views(work, args):
    from vlprompt.data.images import Decoded
    from vlprompt.data.sample import Sample
    from vlprompt.data.views import Augmentation, Views

    paths = sorted(Path(args.photos or class_folders(work / "photos", 20, 1, (500, 375))).rglob("*.[jJ][pP]*"))
    samples = [Sample(str(path), 0) for path in paths if Image.open(path).size == (500, 375)][:20]
    for label, memory in (("decoded each time", 0), ("decoded once", 1e9)):
        began, decoded = time.perf_counter(), Decoded(memory)
        for epoch, sample in itertools.product(range(100), samples):
            Views(224, "bicubic", False, Augmentation(1, epoch, (0.08, 1), True), decoded=decoded)(sample)
        duration = time.perf_counter() - began
        print(f"| 100 views an image on one core, {label} | {duration:.2f} | {100 * len(samples) / duration:.0f} | |")


def report(work, args):
    """Copies of the stored results, under other seeds."""
    stored = sorted((Path(__file__).parents[1] / "results").rglob("result.json"))
    for number in range(2000):
        seed, path = number // len(stored), stored[number % len(stored)]
        text = re.sub(r'"SEED": (\d+)', rf'"SEED": {seed + 1}\1', path.read_text())
        (work / str(number)).mkdir()
        (work / str(number) / "result.json").write_text(re.sub(r'"weights": "', f'"weights": "{seed}', text))
    timed("report on 2,000 runs", "report", work)


def jpeg(work, args):
    for size, count in (((64, 64), args.images), ((500, 375), args.images), ((4000, 3000), args.images // 2)):
        root, run = class_folders(work / f"{size[0]}", 4, count // 4, size), work / f"run {size[0]}"
        words = ["DATASET.NUM_SHOTS", -1, "OPTIM.MAX_EPOCH", 1, "DATALOADER.TRAIN_X.BATCH_SIZE", 32, *UNTESTED]
        label = f"EvoPrompt, {size[0]} x {size[1]} JPEGs"
        train(f"train, {label}", root, "folder", run, "EvoPrompt", *words, images=max(1, count // 64) * 32)
        timed(f"predict, {label}", "predict", run, root, images=count)


def imagenet(work, args):
    folder = work / "data/imagenet"
    class_folders(folder / "images/train", 1000, 1281, (16, 16))
    class_folders(folder / "images/val", 1000, 50, (16, 16))
    (folder / "classnames.txt").write_text("".join(f"n{label:08} thing {label}\n" for label in range(1000)))
    timed("data check, 1.33 million files", "data", "check", "imagenet", "--root", folder.parent)
    words = ["--no-train", "DATASET.NUM_SHOTS", 16]
    train("train, up to the first step", folder.parent, "imagenet", work / "run", "EvoPrompt", *words)
    timed("run --dry-run, 6 jobs", "run", "base2new", folder.parent, "--datasets", "imagenet", "--dry-run")


ON_EUROSAT = training, evaluation, stored_views, plus, blocks


def main():
    cases = {function.__name__: function for function in (start_up, jpeg, imagenet, views, report, *ON_EUROSAT)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=["start_up", "jpeg", "imagenet", "views", "report"], help=", ".join(cases)
    )
    parser.add_argument("--eurosat", metavar="ROOT", help="a data root with EuroSAT, for the cases that train on it")
    parser.add_argument("--opts", nargs="+", default=[], metavar="KEY VALUE", help="overrides for those")
    parser.add_argument("--photos", metavar="DIR", help="real JPEGs for the views case, in place of generated ones")
    parser.add_argument("--images", type=int, default=128, help="for the jpeg case; use 20000 on a GPU")
    args = parser.parse_args()
    if not args.eurosat and any(cases[case] in ON_EUROSAT for case in args.cases):
        parser.error("these cases need --eurosat")
    print("| Command | Seconds | Images/s | Peak GB |\n" + "|---" * 4 + "|")
    for case in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["VLPROMPT_CACHE"] = f"{folder}/cache"
            cases[case](Path(folder), args)


if __name__ == "__main__":
    main()
