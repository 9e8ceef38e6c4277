"""The later baselines' official configs, their counts of steps, and what they do otherwise on purpose."""

import pytest
import torch
import yaml
from support import refused

from vlprompt.config.merging import nest
from vlprompt.config.schema import is_decisive
from vlprompt.engine import command
from vlprompt.engine.shots import TrainingSet
from vlprompt.report.report import Report
from vlprompt.trainers.plot import transport

USUAL = {
    **{"DATALOADER.TRAIN_X.BATCH_SIZE": 32, "DATALOADER.TEST.BATCH_SIZE": 100, "DATALOADER.NUM_WORKERS": 8},
    **{"INPUT.SIZE": "(224, 224)", "INPUT.INTERPOLATION": "bicubic", "MODEL.BACKBONE.NAME": "ViT-B/16"},
    **{"INPUT.TRANSFORMS": ["random_resized_crop", "random_flip", "normalize"], "TRAIN.PRINT_FREQ": 20},
    **{"OPTIM.NAME": "sgd", "OPTIM.LR": 0.002, "OPTIM.MAX_EPOCH": 50, "OPTIM.LR_SCHEDULER": "cosine"},
    **{"OPTIM.WARMUP_EPOCH": 1, "OPTIM.WARMUP_TYPE": "constant", "OPTIM.WARMUP_CONS_LR": "1e-5"},
}


def under(node, **values):
    return {f"{node}.{name}": value for name, value in values.items()}


def batch(size):
    return {"DATALOADER.TRAIN_X.BATCH_SIZE": size}


SKIP = batch(4) | under("OPTIM", WARMUP_CONS_LR="1e-6", WARMUP_MIN_LR="1e-6")
# By our recipe: what the official file adds to USUAL, and the keys in which the two differ.
OFFICIAL = {
    "PLOT/rn50_ep50": (batch(128) | {"MODEL.BACKBONE.NAME": "RN50"}, []),
    "PLOTPP/vit_ep50": ({}, ["OPTIM.MAX_EPOCH", "TRAINER.PLOTPP.MODEL_UPD"]),  # the file is for one stage
    "LASP/vit_b16": (
        under("OPTIM", LR=0.032, MAX_EPOCH=25, WARMUP_EPOCH=3)
        | under("TRAINER.LASP", ENABLE=True, ENABLE_CORRECTION=True, FINETUNE_VIT_LN=True, N_CTX=4, PREC="amp")
        | under("TRAINER.LASP", CTX_INIT="a photo of a", LASP_LOSS_WEIGHT=5.0, LASP_PROMPTS=["{} texture."]),
        ["TRAINER.LASP.LASP_PROMPTS"],  # one of the 35 stands for all
    ),
    "ProVP/vit_b16_b2n_ep100": (under("OPTIM", LR=0.1, MAX_EPOCH=100, WEIGHT_DECAY="1e-3", USE_REF=True), []),
    "MetaPrompt/vit_b16": (
        batch(16) | under("OPTIM", LR=0.0015, MAX_EPOCH=8) | under("TRAINER.META", N_CTX=2, N_PRO=2, LAYERS=12),
        [],
    ),
    "ProDA/vit_b16_c16_ep100_batch4": (
        batch(4) | under("OPTIM", LR=0.001, MAX_EPOCH=100) | under("TRAINER.COOP", N_CTX=16, CTX_INIT="", PREC="fp16"),
        [],
    ),
    "MMRLpp/vit_b16": (
        batch(4)
        | {"INPUT.RRCROP_SCALE": "(0.5, 1)"}
        | under("OPTIM", NAME="adamw", LR=0.001, MAX_EPOCH=10)
        | under("TRAINER.MMRLpp", ALPHA=0.7, BETA=0.9, REG_WEIGHT=1.0, N_REP_TOKENS=5, REP_LAYERS=[*range(6, 13)])
        | under("TRAINER.MMRLpp", PREC="amp", REP_DIM=512, PROJ_LORA_DIM=64, RES_LORA_DIM=4),
        [],
    ),
    "SkipTuning/vit_b16_bs4": (
        SKIP | under("OPTIM", LR="2e-5", MAX_EPOCH=20, STAGED_LR=True, NEW_LR="5e-6"),
        ["OPTIM.WARMUP_MIN_LR"],  # which a constant warm-up does not read
    ),
    "SkipTuning/vit_b16_bs4_few_shot": (
        SKIP | under("OPTIM", LR="1e-5", MAX_EPOCH=40, WARMUP_EPOCH=0),
        ["OPTIM.WARMUP_MIN_LR"],
    ),
}


@pytest.mark.parametrize("recipe", OFFICIAL)
def test_an_official_file_gives_our_recipe(recipe, tmp_path):
    (values, differences), path = OFFICIAL[recipe], tmp_path / "official.yaml"
    path.write_text(yaml.safe_dump(nest(USUAL | values)))
    words = ["--trainer", recipe.split("/")[0], "--dataset-config-file", "eurosat", "--seed", "1", "--config-file"]
    theirs, ours = (
        command.build_trainer(command.parse([*words, file])).settings
        for file in (str(path), f"configs/trainers/{recipe}.yaml")
    )
    assert [key for key in ours if is_decisive(key) and ours[key] != theirs[key]] == differences


@pytest.mark.parametrize(("recipe", "factor"), [("vit_b16_bs4", 0.25), ("vit_b16_bs4_few_shot", 1)])
def test_skip_tunings_image_tower_is_slower_except_in_few_shot(runs, recipe, factor):
    trainer = runs.trainer("SkipTuning", flags=["--config-file", f"configs/trainers/SkipTuning/{recipe}.yaml"])
    trainer.check()
    method = trainer.model.method
    factors = {("visual" in name, method.rate_factor(name)) for name, _ in method.named_parameters()}
    assert factors == {(False, 1), (True, factor)}


@pytest.mark.parametrize("options", [{"OPTIM.STAGED_LR": False}, {"OPTIM.NEW_LR": 0}])
def test_skip_tunings_two_keys_for_the_rate_must_agree(runs, options):
    with refused("OPTIM.STAGED_LR True and OPTIM.NEW_LR above 0"):
        runs.train("SkipTuning", options=options)


def course(runs, name, options):
    """For each epoch of a training, the number of steps and the parameters that take them."""
    trainer, epochs = runs.trainer(name, options={"TEST.NO_TEST": True, **options}), []
    trainer.check()
    step = trainer.loop.forward_backward

    def counting(fed):
        learning = {key.split(".")[0] for key, p in trainer.model.method.named_parameters() if p.requires_grad}
        epochs.append((trainer.loop.epoch, " ".join(sorted(learning))))
        return step(fed)

    trainer.loop.forward_backward = counting
    trainer.train()
    return [(epochs.count(epoch), epoch[1]) for epoch in dict.fromkeys(epochs)]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("CLIPLoRA", {"OPTIM.MAX_EPOCH": 2}, [(3, "image text")] * 2),
        ("CLIPLoRA", {"OPTIM.MAX_EPOCH": None, "STEPS_PER_SHOT": 1}, [(3, "image text")]),
        ("TwoStage", {"OPTIM.MAX_EPOCH": 3}, [(3, "norms"), (3, "norms"), (3, "classifier")]),
        ("TwoStage", {"OPTIM.MAX_EPOCH": None, "STEPS_PER_SHOT": 1}, [(1, "norms"), (2, "classifier")]),
        ("PLOTPP", {"OPTIM.MAX_EPOCH": 2}, [(2, "ctx_vision"), (2, "ctx ctx_vision")]),
        ("TipAdapterF", {"OPTIM.MAX_EPOCH": 2}, [(3, "keys")] * 2),
    ],
)
def test_steps_and_stages_follow_the_epochs_once_they_are_set(runs, name, options, expected):
    """There are 3 shots of 4 classes, in batches of 5. PLOT++ drops the short one."""
    assert course(runs, name, {"DATALOADER.TRAIN_X.BATCH_SIZE": 5, **options}) == expected


def test_lasp_reads_the_new_names_only_when_told_to_and_the_report_says_so(runs, monkeypatch):
    other_names, read = TrainingSet.other_names.fget, []
    monkeypatch.setattr(TrainingSet, "other_names", property(lambda self: read.extend(other_names(self)) or read))
    for options, count in (({}, 0), ({"USE_NEW_NAMES": True}, 4)):
        run = runs.train("LASP", f"names{count}", {"OPTIM.MAX_EPOCH": 1, **options})
        assert len(read) == count
        assert ("USE_NEW_NAMES" in Report([run], with_published=False).render("json")) == bool(count)


def test_an_images_transport_plan_depends_on_its_batch_in_training_alone():
    similarity = torch.randn(2, 9, 4, 3) * 0.1 + torch.tensor([0.6, 0.0]).view(2, 1, 1, 1)  # the second settles later
    alone = transport(similarity[:1], together=True)
    torch.testing.assert_close(transport(similarity, together=False)[:1], alone)
    assert (transport(similarity, together=True)[:1] - alone).abs().max() > 1e-4
