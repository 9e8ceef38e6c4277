"""OpenAI's weights and real data, against values that CoOp's own code computed."""

import csv
import json

import numpy as np
import pytest
import torch
from plain import PlainClip
from support import mostly_slow, result
from test_towers import make_encoder

from vlprompt.backbone import tokens
from vlprompt.backbone.prompts import Prompts
from vlprompt.backbone.tokens import context_row
from vlprompt.cli import main
from vlprompt.data.dataset import Sample
from vlprompt.data.registry import find_dataset
from vlprompt.data.task import Sampling, few_shot_task
from vlprompt.data.views import Views
from vlprompt.engine.encoder import Texts
from vlprompt.runs.record import PUBLISHED_FINGERPRINT

pytestmark = pytest.mark.real


@pytest.mark.parametrize("position", ["end", "middle", "front"])
def test_text_features_and_gradients_are_coops(reference, position):
    stored = json.loads((reference / "reference/coop_text_features.json").read_text(encoding="utf-8"))
    expected, angles = stored["positions"][position], torch.arange(5120, dtype=torch.float64).view(10, 512)
    context = (0.02 * angles[:4].sin()).float().requires_grad_()
    rows = [context_row(4, name, position) for name in stored["classnames"]]
    features = make_encoder("ViT-B/16").texts(Texts(rows), Prompts(context))
    probe = (features * angles.cos()).sum()
    probe.backward()
    torch.testing.assert_close(features[:, :8], torch.tensor(expected["features_first_8"]), rtol=0, atol=1e-4)
    torch.testing.assert_close(context.grad[:, :8], torch.tensor(expected["probe_grad_first_8"]), rtol=1e-4, atol=1e-4)
    assert probe.item() == pytest.approx(expected["probe"], abs=1e-4)
    assert context.grad.norm().item() == pytest.approx(expected["probe_grad_norm"], rel=1e-4)


def test_shots_are_coops(reference, eurosat_root):
    (eurosat_root / "caltech-101/101_ObjectCategories").mkdir(parents=True)
    split = "split_zhou_Caltech101.json"
    (eurosat_root / "caltech-101" / split).write_bytes((reference / "splits" / split).read_bytes())
    for case, expected in json.loads((reference / "reference/coop_shots.json").read_text()).items():
        name, shots, seed = case.replace("shots_", "").replace("seed", "").split("/")
        task = few_shot_task(find_dataset(name)(eurosat_root), Sampling(int(shots), 0, seed=int(seed)), print)
        assert {split: [sample.key for sample in task.samples(split)] for split in expected} == expected


@pytest.mark.parametrize("count", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_zero_shot_predictions_are_coops(reference, eurosat_root, count):
    with (reference / "reference/coop_zeroshot_eurosat.csv").open() as file:
        every = list(csv.DictReader(file))
    rows = [every[index * len(every) // count] for index in range(count)]
    assert len({row["label"] for row in rows}) == 10
    dataset, encoder = find_dataset("eurosat")(eurosat_root), make_encoder("ViT-B/16")
    views = [Views(224, "bicubic", False)(Sample(f"{eurosat_root}/eurosat/2750/{row['image']}", 0)) for row in rows]
    text = encoder.texts(Texts([tokens.fill(dataset.template, name) for name in dataset.classnames()]), Prompts())
    best = (
        encoder.clip.logit_scale * encoder.images(torch.from_numpy(np.stack(views)), Prompts()).features @ text.T
    ).max(1)
    agreeing = sum(int(row["predicted_of_all"]) == label for row, label in zip(rows, best.indices.tolist()))
    assert agreeing >= 0.998 * count
    assert best.values.tolist() == pytest.approx([float(row["top_logit_of_all"]) for row in rows], abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "correct"), [("base", 2904), ("new", 2637)])
def test_coops_own_checkpoint_gets_coops_score(reference, eurosat_root, tmp_path, classes, correct):
    words = ["--root", eurosat_root, "--trainer", "CoOp", "--dataset-config-file", "eurosat", "--output-dir", tmp_path]
    words += [
        "--eval-only",
        "--model-dir",
        reference / "reference/coop_eurosat_base",
        "DATASET.SUBSAMPLE_CLASSES",
        classes,
    ]
    assert main(["train", *map(str, words)]) == 0
    assert result(tmp_path)["correct"] == pytest.approx(correct, abs=1)


def test_coops_own_checkpoint_loads_on_its_backbone_alone(reference, runs):
    options = {"MODEL.BACKBONE.NAME": "ViT-B/16", "INPUT.SIZE": (224, 224), "INIT_WORDS": "", "N_CTX": 16}
    trainer = runs.trainer("CoOp", options=options)
    trainer.load_model(reference / "reference/coop_eurosat_base")
    assert trainer.model.method.ctx.shape == (4, 512)
    assert trainer.model.clip.weights.fingerprint == PUBLISHED_FINGERPRINT
    with pytest.raises(SystemExit, match="another backbone than ViT-B/32"):
        runs.evaluate(
            "CoOp", reference / "reference/coop_eurosat_base", options=options | {"MODEL.BACKBONE.NAME": "ViT-B/32"}
        )


@pytest.mark.parametrize("name", mostly_slow(["ViT-B/32", "RN50"], "RN50"))
def test_other_backbones_equal_open_clips(name, runs):
    import open_clip

    encoder, pixels, texts = make_encoder(name), torch.randn(2, 3, 224, 224), ["a crème brûlée", "an F/A-18 jet."]
    theirs = open_clip.create_model(name.replace("/", "-") + "-quickgelu").eval().requires_grad_(False)
    theirs.load_state_dict(encoder.clip.weights.tensors)
    image, text = theirs.encode_image(pixels, normalize=True), theirs.encode_text(open_clip.tokenize(texts), True)
    rows = [tokens.row(tokens.encode(each)) for each in texts]
    torch.testing.assert_close(encoder.images(pixels, Prompts()).features, image)
    torch.testing.assert_close(encoder.texts(Texts(rows), Prompts()), text)
    if name == "ViT-B/32":  # the tests' oracle is itself right
        plain = PlainClip(patch=32).holding(encoder.clip.weights.tensors)
        torch.testing.assert_close((plain.image(pixels), plain.text(rows)), (image, text))
    options = {"MODEL.BACKBONE.NAME": name, "INPUT.SIZE": (224, 224), "OPTIM.MAX_EPOCH": 1, "DATASET.NUM_SHOTS": 1}
    assert result(runs.train("KgCoOp", options=options))["total"] == 12
    if name == "RN50":
        with pytest.raises(SystemExit, match="the backbone is a ResNet"):
            runs.train("EvoPrompt", "refused", options)
