"""Counts the operations that an uncompiled step sends to a pretend GPU, without mere views, on 50 classes.

usage: python benchmarks/operations.py

The CLIP has ViT-B/16's depth and is narrow, which changes no count.
"""

import io
import os
import statistics
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from open_clip import IMAGENET_CLASSNAMES
from PIL import Image
from plain import PlainClip
from pretend_gpu import pretend_gpu
from safetensors.torch import save_file

from vlprompt.engine import command
from vlprompt.engine.loop import Loop

CASES = {
    "EvoPrompt, from pixels": "EvoPrompt OPTIM.MAX_EPOCH 2 DATASET.NUM_SHOTS 1 DATALOADER.MEMORY_GB 0",
    "EvoPrompt, from cached blocks": "EvoPrompt OPTIM.MAX_EPOCH 2 DATASET.NUM_SHOTS 1",
    "MMTP, stage 2": "MMTP OPTIM.MAX_EPOCH 2 TRAINER.MMTP.META_EPOCHS 1 TRAINER.MMTP.TASKS 3",
}


def count(folder, words):
    """The median over the last epoch's steps."""
    step, counts = Loop.forward_backward, []

    def counted(self, batch):
        before, figures = card.operations, step(self, batch)
        counts.append((self.epoch, card.operations - before))
        return figures

    flags = ["--root", folder / "images", "--dataset-config-file", "folder", "--backbone", folder / "clip.safetensors"]
    flags += ["--output-dir", tempfile.mkdtemp(dir=folder), "--seed", 1, "--trainer", *words.split()]
    with pretend_gpu() as card, patch.object(Loop, "forward_backward", counted), redirect_stdout(io.StringIO()):
        command.run(command.parse([*map(str, flags), "INPUT.SIZE", "32,32", "TEST.NO_TEST", "True"]))
    return statistics.median_low(number for epoch, number in counts if epoch == counts[-1][0])


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, os.environ["VLPROMPT_CACHE"] = Path(name), name
        save_file(PlainClip((128, 12), (128, 12), 16, 32, 32).state_dict(), folder / "clip.safetensors")
        for label, classname in enumerate(IMAGENET_CLASSNAMES[:50]):
            (own := folder / "images" / classname).mkdir(parents=True)
            for number in range(6):
                Image.new("RGB", (32, 32), (label, number, 0)).save(own / f"{number}.png")
        for case, words in CASES.items():
            print(f"| {case} | {count(folder, words):,} |")


if __name__ == "__main__":
    main()
