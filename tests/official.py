"""The inputs for which tests/data/official.json holds the official implementations' outputs."""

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
