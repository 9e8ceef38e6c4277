"""The inputs for which tests/data/official*.json hold the official implementations' outputs."""

import math
import zlib

import numpy as np
import torch

DATASET = "OxfordPets"  # its templates differ most between the methods
CLASSES = ["abyssinian", "american_pit_bull_terrier", "basset_hound", "beagle", "egyptian_mau"]
LABELS = [0, 4, 2]


def normal(name, shape):
    """Values that depend on the name alone. NumPy's legacy generator is the same in every version."""
    return torch.from_numpy(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)).float()


def pixels():
    return torch.nn.functional.interpolate(normal("pixels", (len(LABELS), 3, 14, 14)), size=224, mode="bilinear")


def weight(name, shape):
    return normal(name, shape) * (0.2 if "adapter" in name else 0.02)  # MMA scales its adapters by 0.001


def summary(name, gradient):
    """A gradient's norm, and its product with a fixed standard normal tensor."""
    gradient = gradient.double()
    return [gradient.norm().item(), (gradient * normal(f"probe {name}", gradient.shape)).sum().item()]


def assert_scores(scores, expected):
    torch.testing.assert_close(scores, torch.tensor(expected), rtol=0, atol=1e-4)


# The further inputs of official_steps.json

OTHERS = ["bengal", "boxer", "english_setter", "maine_coon", "pug", "russian_blue", "shiba_inu"]
MIXED = [OTHERS[0], CLASSES[3], OTHERS[2], CLASSES[0]]
SHUFFLED = [3, 0, 2, 4, 1]  # MetaPrompt's classes
CONTEXTS = [20, 3, 9, 31]  # ProDA's
SIDE, BLOCKS, TEXT, IMAGE, STEM = 64, 12, 64, 128, 8


def small_weight(name, shape):
    """A value of a plausible size for a tensor of a small CLIP, or of what is learned on it."""
    if len(shape) == 1:
        return 0.1 * normal(name, shape) + name.endswith(("weight", "running_var"))
    if name.endswith(("weight", "proj", "projection")) and "embedding" not in name:
        return normal(name, shape) * math.prod(shape[1:]) ** -0.5
    return 0.05 * normal(name, shape)


def small_clip(resnet):
    """With OpenAI's names and its scale of 100."""
    shapes = {"token_embedding.weight": (49408, TEXT), "positional_embedding": (77, TEXT)}
    shapes |= {"text_projection": (TEXT, TEXT), **_layer("ln_final.", TEXT), **_blocks(TEXT)}
    shapes |= {f"visual.{name}": shape for name, shape in (_resnet() if resnet else _vit()).items()}
    tensors = {name: small_weight(name, shape) for name, shape in shapes.items()}
    return tensors | {"logit_scale": torch.tensor(math.log(100))}


def _layer(prefix, outputs, *inputs):
    return {f"{prefix}weight": (outputs, *inputs), f"{prefix}bias": (outputs,)}


def _blocks(width):
    block = _layer("ln_1.", width) | _layer("attn.in_proj_", 3 * width, width) | _layer("attn.out_proj.", width, width)
    block |= _layer("ln_2.", width) | _layer("mlp.c_fc.", 4 * width, width) | _layer("mlp.c_proj.", width, 4 * width)
    return {f"transformer.resblocks.{i}.{name}": shape for i in range(BLOCKS) for name, shape in block.items()}


def _vit():
    shapes = {"conv1.weight": (IMAGE, 3, 16, 16), "class_embedding": (IMAGE,), "proj": (IMAGE, TEXT)}
    shapes |= {"positional_embedding": ((SIDE // 16) ** 2 + 1, IMAGE)}
    return shapes | _layer("ln_pre.", IMAGE) | _layer("ln_post.", IMAGE) | _blocks(IMAGE)


def _resnet():
    def convolution(name, norm, outputs, inputs, side):
        statistics = {f"{norm}.{part}": (outputs,) for part in ("weight", "bias", "running_mean", "running_var")}
        return {f"{name}.weight": (outputs, inputs, side, side), **statistics}

    shapes, width = {}, 3
    for i, outputs in enumerate((STEM // 2, STEM // 2, STEM), 1):
        shapes |= convolution(f"conv{i}", f"bn{i}", outputs, width, 3)
        width = outputs
    for stage in range(4):
        block, inner = f"layer{stage + 1}.0", STEM << stage
        shapes |= convolution(f"{block}.downsample.0", f"{block}.downsample.1", 4 * inner, width, 1)
        for i, (outputs, side) in enumerate(((inner, 1), (inner, 3), (4 * inner, 1)), 1):
            shapes |= convolution(f"{block}.conv{i}", f"{block}.bn{i}", outputs, width, side)
            width = outputs
    for part in "qkvc":
        shapes |= _layer(f"attnpool.{part}_proj.", TEXT if part == "c" else width, width)
    return shapes | {"attnpool.positional_embedding": ((SIDE // 32) ** 2 + 1, width)}


def images(name, labels, side=SIDE):
    """Those of one label are somewhat alike."""
    coarse = normal("labels", (len(CLASSES), 3, 8, 8))[labels] / 2 + normal(name, (len(labels), 3, 8, 8))
    return torch.nn.functional.interpolate(coarse, size=side, mode="bilinear")


def fixed_dropout(x, p=0.5, training=True, inplace=False):
    """It drops the same channels of every token, however the tokens are laid out."""
    return x * (normal("dropout", x.shape[-1:]) > -0.5) / (1 - p) if training and p else x


def fixed_noise(like):
    return normal("noise", like.shape)


def fixed_lots(count):
    """For Skip Tuning's last `count` ranks: 0 keeps a rank, and 1 drops it."""
    return (torch.arange(count, 0, -1) % 3 > 0).float()
