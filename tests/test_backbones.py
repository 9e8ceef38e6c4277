"""Where weights come from."""

import re
from dataclasses import replace
from unittest.mock import patch

import huggingface_hub
import numpy as np
import pytest
import torch
import trees
from PIL import Image
from plain import PlainClip
from safetensors.torch import save_file
from support import REPOSITORY, assert_same_function, refused, result
from test_runs import Trap
from test_towers import make_encoder

import vlprompt
from vlprompt import Refusal
from vlprompt.backbone import clip, sources
from vlprompt.backbone.prompts import Prompts
from vlprompt.backbone.sources import load_weights
from vlprompt.backbone.tokens import context_row
from vlprompt.config.schema import BACKBONE
from vlprompt.engine.encoder import Texts

SIGLIP = "hf-hub:timm/ViT-B-16-SigLIP"
SHALLOW = {"EvoPrompt": {"FIRST_LAYER": 2}, "MMTP": {"META_EPOCHS": 1, "TASKS": 1}}


def test_a_half_precision_torchscript_file_is_the_same_backbone(runs, tmp_path):
    """As OpenAI ships it: traced by torch 1.7.1, mostly in float16, with three numbers beside the weights.

    This one has two narrow blocks and a transposed matrix. Its values follow a rule, so that it compresses.
    """
    path = REPOSITORY / "tests/data/torchscript.pt"
    tensors = load_weights(str(path)).tensors
    assert [int(tensors.pop(name)) for name in ("input_resolution", "context_length", "vocab_size")] == [32, 77, 49408]
    assert tensors.keys() == PlainClip(text=(64, 2), image=(64, 2), patch=8, side=32, dim=24).state_dict().keys()
    for name, tensor in tensors.items():
        assert torch.equal(tensor.flatten().float(), (torch.arange(tensor.numel()) + len(name)) % 7 / 8 - 0.375)
    save_file({name: t.float().contiguous() for name, t in tensors.items()}, full := tmp_path / "full.safetensors")
    run = runs.train("EvoPrompt", options={"MODEL.BACKBONE.NAME": full})
    assert result(runs.evaluate("EvoPrompt", run, options={"MODEL.BACKBONE.NAME": path}))["total"] == 12


@pytest.mark.slow
def test_vit_l_14s_shapes(runs, tmp_path):
    """Its widths, patches and unequal depths, with fewer blocks."""
    plain = PlainClip(text=(768, 2), image=(1024, 3), patch=14, dim=768)
    save_file(plain.state_dict(), path := tmp_path / "large.safetensors")
    encoder, pixels, rows = make_encoder(str(path)), torch.randn(1, 3, 224, 224), [context_row(2, "cat")]
    image = Prompts(layers={1: torch.randn(2, 1024, requires_grad=True)}, insert=True)
    text = Prompts(torch.randn(2, 768, requires_grad=True))
    assert_same_function(encoder.images(pixels, image).features, plain.image(pixels, image), image.tensors())
    assert_same_function(encoder.texts(Texts(rows), text), plain.text(rows, text), text.tensors())
    options = {"MODEL.BACKBONE.NAME": path, "INPUT.SIZE": (224, 224), "OPTIM.MAX_EPOCH": 1, "DATASET.NUM_SHOTS": 1}
    assert result(runs.train("EvoPrompt", options=options))["total"] == 12


def test_an_open_clip_architecture_brings_its_activation_and_heads(tmp_path, monkeypatch):
    import open_clip

    config = {"embed_dim": 16, "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 8}}
    config["vision_cfg"]["head_width"] = 16
    config["text_cfg"] = {"context_length": 77, "vocab_size": 49408, "width": 64, "heads": 2, "layers": 2}
    theirs = open_clip.CLIP(**config).eval().requires_grad_(False)
    torch.save({"state_dict": {f"module.{k}": v for k, v in theirs.state_dict().items()}}, tmp_path / "epoch_1.pt")
    monkeypatch.setattr(open_clip, "get_model_config", lambda name: config)
    encoder, pixels = make_encoder(f"Mine:{tmp_path / 'epoch_1.pt'}"), torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(encoder.images(pixels, Prompts()).features, theirs.encode_image(pixels, True))
    ours = encoder.texts(Texts([context_row(0, "cat")]), Prompts())
    torch.testing.assert_close(ours, theirs.encode_text(open_clip.tokenize(["cat."]), True))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("convnext_base:laion400m_s13b_b51k", "neither CLIP's towers nor SigLIP's"),
        ("ViT-B-16:opnai", "Did you mean openai"),
        ("~/nowhere/ViT-B-16.pt", "does not exist"),
    ],
)
def test_refusals(name, message):
    with pytest.raises(Refusal, match=message):
        load_weights(name)


@pytest.mark.parametrize("name", ["cut.safetensors", "cut.pt"])
def test_a_damaged_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"<html>Not found</html>")
    with pytest.raises(Refusal, match="damaged"):
        load_weights(str(tmp_path / name))


def test_without_a_network_the_message_says_what_to_download(runs, monkeypatch):
    def offline(*args):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with refused("resnet101_clip.openai/resolve/main/open_clip_model.safetensors.*MODEL.BACKBONE.NAME"):
        runs.train("CoOp", options={"MODEL.BACKBONE.NAME": "RN101"})


@pytest.mark.parametrize("prefix", ["", "model.", "_orig_mod.", "module._orig_mod."])
@pytest.mark.parametrize("container", ["state_dict", "model_state_dict"])
def test_training_checkpoints_as_people_save_them(plain, backbone, tmp_path, container, prefix):
    state = {prefix + name: tensor for name, tensor in plain.state_dict().items()}
    torch.save({container: state, "best": np.float64(0.7), "trap": Trap(tmp_path / "ran")}, tmp_path / "epoch.pt")
    assert load_weights(str(tmp_path / "epoch.pt")).fingerprint == load_weights(backbone).fingerprint
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["{}", "{}/model.safetensors", "some/model"])
def test_a_hugging_face_clip_model(tmp_path, monkeypatch, name):
    import transformers

    tower = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 3}
    image = tower | {"image_size": 32, "patch_size": 8, "hidden_act": "gelu"}
    config = transformers.CLIPConfig(text_config=tower, vision_config=image, projection_dim=16)
    (theirs := transformers.CLIPModel(config).eval()).save_pretrained(tmp_path)
    monkeypatch.setattr(sources, "_on_hub", lambda repository, *files: sources._in_folder(tmp_path, *files))
    encoder, pixels, row = make_encoder(name.format(tmp_path)), torch.randn(2, 3, 32, 32), context_row(0, "cat")
    expected = theirs(torch.tensor([row]), pixels)
    torch.testing.assert_close(encoder.images(pixels, Prompts()).features, expected.image_embeds)
    torch.testing.assert_close(encoder.texts(Texts([row]), Prompts()), expected.text_embeds)


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "architecture"),
    [(SIGLIP, "ViT-B-16-SigLIP"), pytest.param("ViT-L/14", "ViT-L-14-quickgelu", marks=pytest.mark.slow)],
)
def test_real_features_and_pixels_are_open_clips(tmp_path, name, architecture):
    import open_clip

    path, names = trees.image(tmp_path / "cat/0.png", size=(300, 200)), ["Crème_brûlée (hot)", "F/A-18"]
    trees.class_folders(tmp_path, count=2, start=9)
    ours = vlprompt.train(tmp_path, trainer="ZeroshotCLIP", output=tmp_path / ".run", options={BACKBONE: name}).model
    ours, weights = vlprompt.load(tmp_path / ".run", names), ours.model.clip.weights
    source = open_clip.get_pretrained_cfg(architecture, "webli" if name == SIGLIP else "openai")
    options = {f"image_{key}": source[key] for key in ("mean", "std", "interpolation", "resize_mode")}
    theirs, _, view = open_clip.create_model_and_transforms(architecture, str(weights.path), **options)
    tokenize = open_clip.tokenize
    if name == SIGLIP:
        tokenize = open_clip.tokenizer.HFTokenizer(str(weights.path.parent), 64, "canonicalize")
    with torch.no_grad():
        image = theirs.eval().encode_image(view(Image.open(path))[None], True)
        text = theirs.encode_text(tokenize([f"a photo of a {each.replace('_', ' ')}." for each in names]), True)
    torch.testing.assert_close((ours.image_features(path), ours.class_features()), (image, text), rtol=0, atol=1e-5)


@pytest.mark.real
def test_methods_train_and_score_on_siglip(tmp_path):
    """Its real tokenizer and weights, of which two blocks are kept."""
    weights = load_weights(SIGLIP)
    kept = {key: t for key, t in weights.tensors.items() if not re.search(r"resblocks\.([2-9]|1\d)", key)}
    options = {BACKBONE: SIGLIP, "OPTIM.MAX_EPOCH": 2, "OPTIM.WARMUP_EPOCH": 0, "DATASET.NUM_SHOTS": 1}
    root = trees.class_folders(tmp_path / "pets", count=2)
    clip._load.cache_clear()
    with patch.object(clip, "load_weights", return_value=replace(weights, tensors=kept)):
        for name in ("CoOp", "KgCoOp", "MMTP", "EvoPrompt"):
            own = {f"TRAINER.{name.upper()}.{key}": value for key, value in SHALLOW.get(name, {}).items()}
            found, model = vlprompt.train(root, trainer=name, output=tmp_path / name, options=options | own)
            assert found.history[0]["loss"] != found.history[1]["loss"] and model(root).shape == (8, 4)
    clip._load.cache_clear()
