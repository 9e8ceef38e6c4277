"""What a GPU has to show, most important first, as one table. It needs no network, dataset or weights.

usage: python benchmarks/gpu.py [--minutes 8]

Each check is a process of its own, and is stopped when the time is up. Without a GPU they run on the CPU.
Tracebacks go to output/gpu_check.log.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
import torch
from measure import seconds
from plain import PlainClip
from safetensors.torch import save_file
from steps import DEVICE, class_names

from vlprompt.engine import command
from vlprompt.engine.classes import ClassList
from vlprompt.engine.feed import uploaded
from vlprompt.engine.images import Inputs
from vlprompt.engine.model import Model
from vlprompt.engine.step import Fed, Step
from vlprompt.files import write_atomically

REPOSITORY = Path(__file__).parents[1]
LOG = REPOSITORY / "output/gpu_check.log"


def model_of(backbone, trainer, count, *opts):
    words = ["--trainer", trainer, "--dataset-config-file", "dtd", "--backbone", backbone, "--seed", "1", *opts]
    listed = ClassList(class_names(count), "ImageNet", "a photo of a {}.")
    model = Model(command.read_settings(command.parse(words)), listed, DEVICE)
    return model, model.bind(listed)


def pixels(count):
    return torch.randint(256, (count, 224, 224, 3), dtype=torch.uint8).to(DEVICE)


def inference(backbone):
    model, classes = model_of(backbone, "EvoPrompt", 500)
    with torch.no_grad():
        score, batch = model.scorer(classes), pixels(100)
        return f"{100 / seconds(lambda: score(model.images(batch)), DEVICE):,.0f} images/s"


def training(backbone, trainer, count, batch, compiled=False):
    """Steps of the last epoch. The loss after five of them shows whether compiling changes anything."""
    torch.manual_seed(0)
    opts = "TRAIN.COMPILE", str(compiled), "DATALOADER.TRAIN_X.BATCH_SIZE", str(batch)
    model, classes = model_of(backbone, trainer, count, *opts)
    step, labels = Step(model), [*range(count)] * 16
    for epoch in range(model.epochs):
        step.start_epoch(epoch)
    draw = model.method.draws(epoch, labels, random.Random(0))[0]
    features = torch.randn(len(draw.indices), 512).to(DEVICE)
    inputs = Inputs(frozen=features) if model.stored_depth() is None else Inputs(pixels(batch))
    run = partial(
        step, Fed(inputs, classes.indices([labels[i] for i in draw.indices]), uploaded(draw.plan, DEVICE)), classes
    )
    loss = [run()["loss"].item() for _ in range(5)][-1]
    each = 1000 * seconds(lambda: [run() for _ in range(5)], DEVICE) / 5
    return f"{each:.1f} ms a step, {each / batch:.2f} ms an image, loss {loss:.4f}"


def tests(selection, backbone):
    words = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-rf", "-m", "cuda", "-k", selection]
    words += ["--numprocesses", "auto", "--maxprocesses", "6"]
    lines = subprocess.run(words, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    print(*lines, sep="\n", file=sys.stderr)
    return "; ".join([lines[-1], *(line.split()[1].rpartition("::")[2] for line in lines if line.startswith("FAILED"))])


CHECKS = {
    "Both papers' methods equal the CPU's": partial(tests, "EvoPrompt or MMTP or dtypes"),
    "EvoPrompt's inference, batch 100": inference,
    "EvoPrompt, 500 classes, batch 32": partial(training, trainer="EvoPrompt", count=500, batch=32),
    "EvoPrompt, 50 classes, batch 4": partial(training, trainer="EvoPrompt", count=50, batch=4),
    "MMTP's task, 50 classes": partial(training, trainer="MMTP", count=50, batch=128),
    "The baselines equal the CPU's": partial(tests, "not (EvoPrompt or MMTP or dtypes)"),
    "EvoPrompt, 50 classes, batch 4, compiled": partial(
        training, trainer="EvoPrompt", count=50, batch=4, compiled=True
    ),
    "EvoPrompt, 500 classes, batch 32, compiled": partial(
        training, trainer="EvoPrompt", count=500, batch=32, compiled=True
    ),
    "MMTP's task, 50 classes, compiled": partial(training, trainer="MMTP", count=50, batch=128, compiled=True),
}


def outcome(name, backbone, limit):
    with subprocess.Popen(
        [sys.executable, __file__, "--one", name, backbone], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            out, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                each.kill()
            return "out of time"
    with LOG.open("a") as log:
        print(f"## {name}", errors, sep="\n", file=log)
    return f"FAILED: {errors.strip().splitlines()[-1:]}" if process.returncode else out.splitlines()[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=8)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        return print(CHECKS[args.one[0]](args.one[1]))
    deadline = time.monotonic() + 60 * args.minutes - 20
    write_atomically(LOG, "")
    card = torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU"
    print(f"| Check | {card}, torch {torch.__version__} |\n|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        save_file(PlainClip().state_dict(), backbone := str(Path(folder, "random.safetensors")))
        for name in CHECKS:
            print(f"| {name} | {outcome(name, backbone, max(0, deadline - time.monotonic()))} |", flush=True)


if __name__ == "__main__":
    main()
