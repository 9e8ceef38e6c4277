"""The config keys that belong to no method. Their names and meanings are Dassl's unless marked as ours."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

Settings = dict[str, Any]  # dotted keys to plain values

# These decide what a run computes. INPUT defaults to CLIP's preprocessing, where Dassl's is ImageNet's.
DECISIVE: Settings = {
    "SEED": -1,
    "TRAINER.NAME": "",
    "MODEL.BACKBONE.NAME": "ViT-B/16",
    "MODEL.INIT_WEIGHTS": "",
    "DATASET.NAME": "",
    "DATASET.NUM_SHOTS": -1,
    "DATASET.SUBSAMPLE_CLASSES": "all",
    "DATASET.VAL_SHOTS": 0,  # ours
    "DATASET.TEMPLATE": "",  # ours; also a list
    "DATASET.DESCRIPTIONS": "",  # ours
    "DATASET.WITHIN_BASE": False,  # ours
    "DATALOADER.TRAIN_X.BATCH_SIZE": 32,
    "INPUT.SIZE": [224, 224],
    "INPUT.INTERPOLATION": "bicubic",
    "INPUT.TRANSFORMS": ["random_resized_crop", "random_flip", "normalize"],
    "INPUT.RRCROP_SCALE": [0.08, 1.0],
    "INPUT.VIEWS": 0,  # ours
    "INPUT.PIXEL_MEAN": [0.48145466, 0.4578275, 0.40821073],
    "INPUT.PIXEL_STD": [0.26862954, 0.26130258, 0.27577711],
    "OPTIM.NAME": "adam",
    "OPTIM.LR": 3e-4,
    "OPTIM.WEIGHT_DECAY": 5e-4,
    "OPTIM.MOMENTUM": 0.9,
    "OPTIM.SGD_DAMPNING": 0.0,
    "OPTIM.SGD_NESTEROV": False,
    "OPTIM.RMSPROP_ALPHA": 0.99,
    "OPTIM.ADAM_BETA1": 0.9,
    "OPTIM.ADAM_BETA2": 0.999,
    "OPTIM.MAX_EPOCH": 10,
    "OPTIM.LR_SCHEDULER": "single_step",
    "OPTIM.STEPSIZE": [-1],
    "OPTIM.GAMMA": 0.1,
    "OPTIM.WARMUP_EPOCH": -1,
    "OPTIM.WARMUP_TYPE": "linear",
    "OPTIM.WARMUP_CONS_LR": 1e-5,
    "OPTIM.WARMUP_MIN_LR": 1e-5,
    "TEST.SPLIT": "test",
    "TEST.FINAL_MODEL": "last_step",
    "TEST.EVALUATOR": "Classification",
}

# These may change between two starts of one run.
NEUTRAL: Settings = {
    "OUTPUT_DIR": "./output",
    "RESUME": "",
    "USE_CUDA": True,
    "VERBOSE": True,
    "VERSION": 1,
    "DATASET.ROOT": "",
    # Ours. These four decide which images a run has, and it is compared by the images themselves.
    "DATASET.FOLDER": "",
    "DATASET.LAYOUT": "",
    "DATASET.LABEL_COLUMN": "",
    "DATASET.SHOTS_FILE": "",
    "DATALOADER.NUM_WORKERS": 4,
    "DATALOADER.TEST.BATCH_SIZE": 32,
    "DATALOADER.MEMORY_GB": 4.0,  # ours
    "TRAIN.COMPILE": False,  # ours
    "TRAIN.PRINT_FREQ": 10,
    "TRAIN.CHECKPOINT_FREQ": 0,
    "TRAIN.MEMORY_GB": 0.0,  # ours
    "TEST.NO_TEST": False,
    "TEST.PER_CLASS_RESULT": False,
    "TEST.COMPUTE_CMAT": False,
    "TEST.EVERY_EPOCH": False,  # ours
    # Ours: what a run is for. The first three are also flags, and a search fills the last in.
    "RUN.EVAL_ONLY": False,
    "RUN.MODEL_DIR": "",
    "RUN.LOAD_EPOCH": -1,
    "RUN.PROTOCOL": "",
    "RUN.ABLATION": "",
    "RUN.CHOSEN_ON": "",
}

# Any other value of these would change a Dassl run in a way that is not implemented.
FIXED: Settings = {
    "MODEL.BACKBONE.PRETRAINED": True,
    "MODEL.HEAD.NAME": "",
    "DATASET.SOURCE_DOMAINS": [],
    "DATASET.TARGET_DOMAINS": [],
    "DATALOADER.K_TRANSFORMS": 1,
    "DATALOADER.TRAIN_X.SAMPLER": "RandomSampler",
    "DATALOADER.TEST.SAMPLER": "SequentialSampler",
    "INPUT.NO_TRANSFORM": False,
    "OPTIM.STAGED_LR": False,
    "OPTIM.WARMUP_RECOUNT": True,
}

CORE = DECISIVE | NEUTRAL | FIXED

BACKBONE = "MODEL.BACKBONE.NAME"
PREPROCESSING = ("INPUT.SIZE", "INPUT.INTERPOLATION", "INPUT.PIXEL_MEAN", "INPUT.PIXEL_STD")
# An evaluation has its own values of these, and of its method's `test_settings`.
SCORING = ("TEST.SPLIT", "TEST.EVALUATOR", "DATASET.TEMPLATE", "DATASET.DESCRIPTIONS", "DATASET.VAL_SHOTS")


def is_for_training(key: str) -> bool:
    """Whether a core key means nothing to a run that trains nothing."""
    return key in DECISIVE and key not in (
        BACKBONE,
        "TRAINER.NAME",
        "DATASET.NAME",
        "DATASET.WITHIN_BASE",
        *PREPROCESSING,
        *SCORING,
    )


def is_decisive(key: str) -> bool:
    return key not in NEUTRAL and key not in FIXED and key != "TASK" and not key.endswith(".PREC")


def differing(ours: Mapping[str, Any], theirs: Mapping[str, Any], ignore: Iterable[str] = ()) -> list[str]:
    """The keys that both have, with unequal values."""
    return sorted(key for key in (ours.keys() & theirs.keys()).difference(ignore) if ours[key] != theirs[key])
