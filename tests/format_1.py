"""The backbone, images and recipes behind the stored sweep of format 1. All are the same on every machine."""

import numpy as np
import torch
from PIL import Image
from plain import PlainClip
from safetensors.torch import save_file

CLASSES = ("ant", "bee", "cat", "dog", "elk", "fox", "gnu", "hen")
COMMON = """
MODEL: {BACKBONE: {NAME: tiny.safetensors}}
INPUT: {SIZE: [16, 16]}
DATALOADER: {TRAIN_X: {BATCH_SIZE: 4}, NUM_WORKERS: 1}
OPTIM: {NAME: sgd, LR: 0.002, MAX_EPOCH: 3}
"""
RECIPES = {
    "ZeroshotCLIP/vit_b16": "",
    "KgCoOp/vit_b16_ep100_ctxv1": "",
    "EvoPrompt/vit_b16": "TRAINER: {EVOPROMPT: {FIRST_LAYER: 2, DIM: 4, RANKS: [1], RANK_SHARES: []}}",
}
SWEEP = ["run", "base2new", "pets", "--datasets", "folder", "--output", "out", "--configs", "configs", "--shots", "2"]
SWEEP += ["--seeds", "1", "--trainers", "ZeroshotCLIP", "KgCoOp", "EvoPrompt"]


def lay_out(folder):
    generator = np.random.RandomState(0)  # NumPy keeps this stream fixed
    shapes = PlainClip(text=(64, 2), image=(64, 2), patch=8, side=16, dim=8).state_dict()
    tensors = {
        name: torch.tensor(0.1 * generator.standard_normal(tensor.shape) + ("ln_" in name and "weight" in name)).float()
        for name, tensor in sorted(shapes.items())
    }
    save_file(tensors, folder / "tiny.safetensors")
    for name in CLASSES:
        (folder / "pets" / name).mkdir(parents=True)
        for number in range(6):
            Image.fromarray(generator.randint(0, 256, (16, 16, 3), np.uint8)).save(folder / f"pets/{name}/{number}.bmp")
    for name, own in RECIPES.items():
        (path := folder / f"configs/trainers/{name}.yaml").parent.mkdir(parents=True)
        path.write_text(COMMON + own)
