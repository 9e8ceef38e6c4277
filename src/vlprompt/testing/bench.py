"""A tiny random CLIP, a few coloured squares, and short runs of a method on them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from vlprompt.backbone import tokens
from vlprompt.config.recipes import shipped_recipes
from vlprompt.config.schema import CORE
from vlprompt.engine import command
from vlprompt.engine.idle import idle_settings
from vlprompt.engine.method import Method
from vlprompt.engine.trainer import Trainer

WIDTH, SIDE, PATCH, DIM = 64, 16, 8, 32
NAMES = ("apple", "crème brûlée", "F-18 jet", "oak tree", "river", "sea_lion", "2012 BMW X5 SUV", "zebra")
USUAL = {
    **{"INPUT.SIZE": [SIDE, SIDE], "USE_CUDA": False, "DATALOADER.NUM_WORKERS": 1, "TRAIN.PRINT_FREQ": 1000},
    **{"DATASET.NUM_SHOTS": 3, "DATASET.SUBSAMPLE_CLASSES": "base"},
    **{"OPTIM.MAX_EPOCH": 3, "DATALOADER.TRAIN_X.BATCH_SIZE": 4},
}


def tiny_clip(blocks: int) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int, std: float = 0) -> Tensor:
        return torch.randn(shape, generator=generator) * (std or shape[-1] ** -0.5)

    tensors = {
        "token_embedding.weight": normal(tokens.END + 1, WIDTH, std=0.02),
        "positional_embedding": normal(77, WIDTH, std=0.01),
        "visual.conv1.weight": normal(WIDTH, 3, PATCH, PATCH, std=0.05),
        "visual.class_embedding": normal(WIDTH),
        "visual.positional_embedding": normal((SIDE // PATCH) ** 2 + 1, WIDTH),
        **{name: normal(WIDTH, DIM) for name in ("text_projection", "visual.proj")},
        "logit_scale": torch.tensor(3.0),
    }
    norms = ["ln_final", "visual.ln_pre", "visual.ln_post"]
    layers = {"attn.in_proj_": (3, 1), "attn.out_proj.": (1, 1), "mlp.c_fc.": (4, 1), "mlp.c_proj.": (1, 4)}
    for block in (f"{tower}transformer.resblocks.{index}" for tower in ("", "visual.") for index in range(blocks)):
        norms += [f"{block}.ln_1", f"{block}.ln_2"]
        for layer, (outputs, inputs) in layers.items():
            gain = 1.0 if inputs == 1 and outputs > 1 else 0.5 / blocks**0.5
            tensors[f"{block}.{layer}weight"] = gain * normal(outputs * WIDTH, inputs * WIDTH)
            tensors[f"{block}.{layer}bias"] = normal(outputs * WIDTH, std=0.002)
    for norm in norms:
        tensors |= {f"{norm}.weight": 1 + normal(WIDTH, std=0.1), f"{norm}.bias": normal(WIDTH, std=0.02)}
    return tensors


class Bench:
    """`options` are the user's. A key without a dot is one of the method's own."""

    def __init__(self, method: type[Method], options: Mapping[str, Any], blocks: int, folder: Path) -> None:
        self.method, self.folder = method, folder
        self._options = {k if "." in k or k in CORE else method.key(k): value for k, value in options.items()}
        save_file(tiny_clip(blocks), folder / "clip.safetensors")
        generator = np.random.RandomState(0)
        for label, name in enumerate(sorted(NAMES)):
            (own := folder / "images" / name).mkdir(parents=True)
            colour = 48 + 160 * np.array([label & 1, label >> 1 & 1, (label ^ label >> 1 ^ label >> 2) & 1])
            for number in range(10):
                pixels = colour + generator.randint(-40, 40, (SIDE, SIDE, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(own / f"{number}.bmp")

    def trainer(self, name: str, changes: Mapping[str, Any] | None = None, *flags: object) -> Trainer:
        """`changes` go before the user's options. Those of ours that the method does not act on are left out."""
        words = ["--root", self.folder / "images", "--dataset-config-file", "folder", "--seed", 1, *flags]
        words += ["--trainer", self.method.__name__, "--backbone", self.folder / "clip.safetensors"]
        if shipped_recipes().settings(self.method.__name__, "base2new", "folder", 16) is None:
            words += ["--config-file", "configs/bases/coop.yaml"]

        def arguments(options: Mapping[str, Any]) -> Any:
            pairs = [word for pair in options.items() for word in pair]
            return command.parse([str(word) for word in (*words, "--output-dir", self.folder / name, *pairs)])

        options = USUAL | self._options | dict(changes or {})
        idle = idle_settings(self.method, command.read_settings(arguments(options)))
        return command.build_trainer(arguments({k: v for k, v in options.items() if k not in idle}), quiet=True)

    def trained(self, name: str, changes: Mapping[str, Any] | None = None) -> Trainer:
        trainer = self.trainer(name, changes)
        trainer.train()
        return trainer

    @cached_property
    def usual(self) -> Trainer:
        return self.trained("usual")
