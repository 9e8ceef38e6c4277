"""The protocols and their datasets."""

from __future__ import annotations

BENCHMARKS = (
    *("imagenet", "caltech101", "oxford_pets", "stanford_cars", "oxford_flowers", "food101"),
    *("fgvc_aircraft", "sun397", "dtd", "eurosat", "ucf101"),
)
VARIANTS = ("imagenetv2", "imagenet_sketch", "imagenet_a", "imagenet_r")
SOURCE = "imagenet"
DATASETS = {
    "base2new": BENCHMARKS,
    "cross-dataset": BENCHMARKS[1:],
    "domain-gen": VARIANTS,
    "few-shot": BENCHMARKS,
    "ablations": BENCHMARKS,
}
TRANSFER = ("cross-dataset", "domain-gen")
SHOTS, FEW_SHOTS = 16, (1, 2, 4, 8, 16)


PROTOCOLS = ("base2new", "few-shot", *TRANSFER)  # those that a result can belong to


def recipes_of(protocol: str) -> str:
    """The protocol as configs/recipes.yaml calls it."""
    return "transfer" if protocol in TRANSFER else "base2new" if protocol == "ablations" else protocol
