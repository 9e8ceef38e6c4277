"""The core settings that others leave without effect."""

from __future__ import annotations

from vlprompt.config.schema import Settings

OPTIMIZERS = {
    "MOMENTUM": ("sgd", "rmsprop"),
    "SGD_DAMPNING": ("sgd",),
    "SGD_NESTEROV": ("sgd",),
    "RMSPROP_ALPHA": ("rmsprop",),
    "ADAM_BETA1": ("adam", "amsgrad", "adamw"),
    "ADAM_BETA2": ("adam", "amsgrad", "adamw"),
}


def idle_settings(
    settings: Settings,
) -> dict[str, str]:
    """Each such key, with the reason."""
    idle = {}

    def unless(effective: object, reason: str, *keys: str) -> None:
        idle.update(dict.fromkeys([] if effective else keys, reason))

    for name, readers in OPTIMIZERS.items():
        unless(settings["OPTIM.NAME"] in readers, f"OPTIM.NAME is {settings['OPTIM.NAME']}", f"OPTIM.{name}")
    unless(settings["OPTIM.LR_SCHEDULER"] != "cosine", "OPTIM.LR_SCHEDULER is cosine", "OPTIM.STEPSIZE", "OPTIM.GAMMA")
    kind = settings["OPTIM.WARMUP_TYPE"]
    warm_up = ("OPTIM.WARMUP_TYPE", "OPTIM.WARMUP_CONS_LR", "OPTIM.WARMUP_MIN_LR")
    unless(kind == "constant", f"OPTIM.WARMUP_TYPE is {kind}", "OPTIM.WARMUP_CONS_LR")
    unless(kind == "linear", f"OPTIM.WARMUP_TYPE is {kind}", "OPTIM.WARMUP_MIN_LR")
    unless(settings["OPTIM.WARMUP_EPOCH"] > 0, "OPTIM.WARMUP_EPOCH is under 1", *warm_up)
    random = {*settings["INPUT.TRANSFORMS"]} - {"normalize", "center_crop"}
    unless("random_resized_crop" in random, "INPUT.TRANSFORMS has no random_resized_crop", "INPUT.RRCROP_SCALE")
    unless(random, "INPUT.TRANSFORMS has nothing random", "INPUT.VIEWS")
    validates = settings["TEST.SPLIT"] == "val" or settings["TEST.FINAL_MODEL"] == "best_val"
    unless(validates, "neither is TEST.SPLIT val nor TEST.FINAL_MODEL best_val", "DATASET.VAL_SHOTS")
    return idle
