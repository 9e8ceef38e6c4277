"""Refusing core settings that are out of range or not implemented."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from vlprompt.config.protocols import PROTOCOLS
from vlprompt.config.schema import DECISIVE, FIXED, Settings
from vlprompt.errors import require

CHOICES = {
    "DATASET.SUBSAMPLE_CLASSES": ("all", "base", "new"),
    "INPUT.INTERPOLATION": ("bicubic", "bilinear", "nearest"),
    "OPTIM.NAME": ("sgd", "adam", "amsgrad", "adamw", "rmsprop"),
    "OPTIM.LR_SCHEDULER": ("cosine", "single_step", "multi_step"),
    "OPTIM.WARMUP_TYPE": ("constant", "linear"),
    "RUN.PROTOCOL": ("", *PROTOCOLS),
    "TEST.SPLIT": ("test", "val"),
    "TEST.FINAL_MODEL": ("last_step", "best_val"),
}
MINIMA = {
    **dict.fromkeys(("DATALOADER.TRAIN_X.BATCH_SIZE", "DATALOADER.TEST.BATCH_SIZE"), 1),
    "TRAIN.PRINT_FREQ": 1,
    **dict.fromkeys(("OPTIM.LR", "OPTIM.WEIGHT_DECAY", "OPTIM.MOMENTUM"), 0),
    **dict.fromkeys(("DATALOADER.MEMORY_GB", "TRAIN.MEMORY_GB", "TRAIN.CHECKPOINT_FREQ", "INPUT.VIEWS"), 0),
    "DATASET.VAL_SHOTS": -1,
}


def require_choice(key: str, value: object, choices: Iterable[object]) -> None:
    require(value in choices, f"{key} {value!r} is not implemented. Use one of: {', '.join(map(str, choices))}.")


def require_template(templates: str | Sequence[str]) -> None:
    for template in [templates] if isinstance(templates, str) else templates:
        require("{}" in template, f"The template {template!r} has no {{}} for the class name.")


def validate(settings: Settings, fixed: Settings, counts_steps: bool) -> None:
    """`fixed` and `counts_steps` are the method's."""
    epochs = settings["OPTIM.MAX_EPOCH"]
    require(epochs >= 1 or (counts_steps and epochs == -1), f"OPTIM.MAX_EPOCH must be at least 1, not {epochs}.")
    for key, only in (FIXED | fixed).items():
        require(only in (None, settings[key]), f"{key} {settings[key]!r} is not implemented. Leave it at {only!r}.")
    for key, choices in CHOICES.items():
        require_choice(key, settings[key], choices)
    for key, least in MINIMA.items():
        require(settings[key] >= least, f"{key} must be at least {least}, not {settings[key]}.")
    for key, value in settings.items():
        if key.endswith(".PREC"):
            require_choice(key, value, ("fp16", "fp32", "amp", "bf16"))
    for key in ("OPTIM.ADAM_BETA1", "OPTIM.ADAM_BETA2"):
        require(0 <= settings[key] < 1, f"{key} must be at least 0 and under 1.")
    require(
        not settings["OPTIM.SGD_NESTEROV"] or (settings["OPTIM.MOMENTUM"] and not settings["OPTIM.SGD_DAMPNING"]),
        "OPTIM.SGD_NESTEROV needs OPTIM.MOMENTUM above 0 and OPTIM.SGD_DAMPNING 0.",
    )
    require(settings["DATASET.NUM_SHOTS"], "DATASET.NUM_SHOTS must be 1 or more, or -1 for all images.")
    require(
        (settings["TEST.SPLIT"], settings["TEST.FINAL_MODEL"]) != ("val", "best_val"),
        "TEST.FINAL_MODEL best_val picks the model on the images that TEST.SPLIT val would score. Change either.",
    )
    if settings["DATASET.TEMPLATE"]:
        require_template(settings["DATASET.TEMPLATE"])
    for transform in settings["INPUT.TRANSFORMS"]:
        require_choice("INPUT.TRANSFORMS", transform, [*DECISIVE["INPUT.TRANSFORMS"], "center_crop"])
    require(
        "center_crop" not in settings["INPUT.TRANSFORMS"]
        or {*settings["INPUT.TRANSFORMS"]} <= {"center_crop", "normalize"},
        "With center_crop, INPUT.TRANSFORMS trains on the test views, and can hold nothing random.",
    )
    require("normalize" in settings["INPUT.TRANSFORMS"], "INPUT.TRANSFORMS must include normalize: CLIP needs it.")
    mean, std, scale = (settings[f"INPUT.{name}"] for name in ("PIXEL_MEAN", "PIXEL_STD", "RRCROP_SCALE"))
    require(len(mean) == len(std) == 3 and min(std) > 0, "INPUT.PIXEL_MEAN and PIXEL_STD need 3 values each.")
    require(len(scale) == 2 and 0 < scale[0] <= scale[1], "INPUT.RRCROP_SCALE must be (least, most) of the area.")
