"""Times the product beside the plain model, in one process, on random weights of ViT-B/16's shapes.

usage: THP_MEM_ALLOC_ENABLE=1 python benchmarks/steps.py [CASE ...] [--classes N] [--no-plain]

Without that variable the plain model, whose tensors are large, may spend most of its time on a CPU in page faults.
`plot` alone loads real weights, RN50's.
"""

import argparse
import platform
import random
import tempfile
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from measure import peak_gb, seconds
from open_clip import IMAGENET_CLASSNAMES
from plain import PlainClip
from plain_steps import PlainClasses, plain_images
from safetensors.torch import save_file

from vlprompt.engine import command
from vlprompt.engine.classes import ClassList
from vlprompt.engine.devices import pick_device
from vlprompt.engine.feed import uploaded
from vlprompt.engine.images import Images
from vlprompt.engine.method import Batch
from vlprompt.engine.model import Model
from vlprompt.engine.optim import Optimization

DEVICE = pick_device(use_cuda=True)
RANDOM_16 = ["TRAINER.COOP.CTX_INIT", "", "TRAINER.COOP.CLASS_TOKEN_POSITION"]


def class_names(count):
    """ImageNet's, and past 1,000 the same with a number."""
    return [IMAGENET_CLASSNAMES[i % 1000] + (f" {i // 1000}" if i >= 1000 else "") for i in range(count)]


class Side:
    """One method, either in the engine or on the plain model."""

    def __init__(self, backbone, plain, trainer, count, opts):
        words = ["--trainer", trainer, "--dataset-config-file", "imagenet", "--backbone", backbone, *opts]
        listed = ClassList(class_names(count), "ImageNet", "a photo of a {}.")
        model = Model(command.read_settings(command.parse(words)), listed, DEVICE)
        self.method, self.plain = model.method, plain
        self.classes = PlainClasses(plain, model.method, listed) if plain else model.bind(listed)
        self.images = partial(plain_images, plain, model.method) if plain else model.images
        self.optimization = Optimization(model.method, DEVICE, model.encoder.dtype)
        for epoch in range(model.epochs):  # the last epoch has the most to carry
            model.start_epoch(epoch)
        self.epoch = epoch
        self.optimization.start_epoch(epoch)
        # On a GPU the plain model runs in half precision, as CoOp's does.
        self.autocast = torch.autocast(DEVICE.type, model.encoder.dtype, bool(plain) and DEVICE.type == "cuda")
        if trainer not in ("CoOp", "CoCoOp", "MaPLe", "MultiModalAdapter"):
            assert self.classes.anchors is not None

    def draw(self):
        """The labels and the plan of an epoch's first step."""
        labels = [label for label in range(len(self.classes)) for _ in range(16)]
        draw = self.method.draws(self.epoch, labels, random.Random(0))[0]
        return self.classes.indices([labels[i] for i in draw.indices]), uploaded(draw.plan, DEVICE)

    def update(self, images, labels, plan):
        with self.autocast:
            batch = Batch(images(), labels, self.classes, plan)
            losses = self.method(batch).losses
        self.optimization.step(losses)
        self.method.after_update(batch, self.optimization)


def pixels(count):
    return torch.randn(count, 3, 224, 224, device=DEVICE)


def text(side, batch):
    def run():
        with side.autocast:
            features = side.method.text_features(side.classes)
        features.sum().backward()

    return run


def step(side, batch):
    return partial(side.update, partial(side.images, pixels(batch), training=True), *side.draw())


def task(side, batch):
    labels, plan = side.draw()
    features = F.normalize(torch.randn(len(labels), 512, device=DEVICE), dim=-1)
    return partial(side.update, lambda: Images(features), labels, plan)


def evaluation(side, batch, batches=2):
    """Text features per batch on the plain model, and once in the product. More batches widen the gap."""
    inputs = pixels(batch)

    @torch.no_grad()
    def run():
        with side.autocast:
            for index in range(batches):
                if side.plain or not index:
                    score = side.method.scorer(side.classes)
                score(side.images(inputs, training=False))

    return run


def inference(side, batch):
    inputs, score = pixels(batch), torch.no_grad()(side.method.scorer)(side.classes)
    return torch.no_grad()(side.autocast(lambda: score(side.images(inputs, training=False))))


# name: work, trainer, classes, batch, overrides, whether the plain model runs it too.
# The plain model pads every row, so text-end's time holds for all the text cases.
CASES = {
    **{f"text-{at}": (text, "CoOp", 500, 0, [*RANDOM_16, at], at == "end") for at in ("end", "middle", "front")},
    "text-4": (text, "KgCoOp", 500, 0, [], False),
    "coop": (step, "CoOp", 500, 32, [], True),
    "kgcoop": (step, "KgCoOp", 500, 32, [], True),
    "evoprompt": (step, "EvoPrompt", 500, 32, [], True),
    "evoprompt-small": (step, "EvoPrompt", 5, 4, [], True),
    "mmtp": (task, "MMTP", 100, 128, [], True),
    "mmtp-500": (task, "MMTP", 500, 128, [], False),
    "mmtp-1000": (task, "MMTP", 1000, 128, [], False),
    "mmtp-1000-images": (task, "MMTP", 1000, 128, ["TRAINER.MMTP.TASK_SPLIT", "images"], False),
    "evaluation": (evaluation, "CoOp", 500, 100, [], True),
    "inference": (inference, "EvoPrompt", 500, 100, [], True),
    "cocoop": (step, "CoCoOp", 500, 1, [], False),
    **{n.lower(): (step, n, 500, 32, [], False) for n in ("ProGrad", "MaPLe", "PromptSRC", "TCP", "MMRL")},
    "mma": (step, "MultiModalAdapter", 500, 32, [], False),
    "plot": (step, "PLOT", 500, 128, ["MODEL.BACKBONE.NAME", "RN50"], False),
    **{n.lower(): (step, n, 500, 32, [], False) for n in ("PLOTPP", "LASP", "ProVP", "MMRLpp", "CLIPLoRA")},
    "twostage": (step, "TwoStage", 500, 32, [], False),  # its first stage
    "metaprompt": (step, "MetaPrompt", 500, 16, [], False),
    **{n.lower(): (step, n, 500, 4, [], False) for n in ("ProDA", "SkipTuning")},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--classes", type=int, help="in place of each case's own number")
    parser.add_argument("--no-plain", action="store_true", help="the plain model needs 20 GB, and more for mmtp")
    args = parser.parse_args()
    command.keep_freed_memory()
    name = (
        torch.cuda.get_device_name()
        if DEVICE.type == "cuda"
        else f"{platform.machine()}, {torch.get_num_threads()} threads"
    )
    print(f"torch {torch.__version__}, {name}\n")
    print("| Case | Classes | Batch | Ours (s) | Plain (s) | Ratio | Ours (GB) | Plain (GB) |\n" + "|---" * 8 + "|")
    torch.manual_seed(0)
    plain = PlainClip()
    with tempfile.TemporaryDirectory() as folder:
        save_file(plain.state_dict(), backbone := str(Path(folder, "random.safetensors")))
        for case in args.cases:
            work, trainer, count, batch, opts, compared = CASES[case]
            count, figures = args.classes or count, []
            opts = [*opts, "DATALOADER.TRAIN_X.BATCH_SIZE", str(batch)] if work is step else opts
            for model in [None, plain.to(DEVICE)] if compared and not args.no_plain else [None]:
                run = work(Side(backbone, model, trainer, count, opts), batch)
                if not model:
                    run()  # lays the weights out, once per process
                peak = peak_gb(run, DEVICE)  # also the warm-up
                figures.append((seconds(run, DEVICE), peak))
            (ours, our_peak), (theirs, their_peak) = [*figures, (0, 0)][:2]
            cells = [f"{x:.3g}" if x else "" for x in (ours, theirs, theirs / ours, our_peak, their_peak)]
            print(f"| {case} | {count} | {batch or ''} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
