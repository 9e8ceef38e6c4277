"""Where weights come from."""

import huggingface_hub
import pytest
import torch
from conftest import random_clip
from plain import PlainClip
from safetensors.torch import save_file
from support import assert_same_function, refused, result
from test_towers import make_encoder

from vlprompt import Refusal
from vlprompt.backbone.prompts import Prompts
from vlprompt.backbone.sources import load_weights
from vlprompt.backbone.tokens import context_row
from vlprompt.engine.encoder import Texts


@pytest.mark.filterwarnings("ignore")
def test_a_half_precision_torchscript_file_is_the_same_backbone(runs, tmp_path):
    """As OpenAI ships it, with three numbers beside the weights."""

    class Archive(torch.nn.Module):
        def forward(self, x):
            return x

    archive = Archive()
    archive.__dict__.update({key: value for key, value in vars(random_clip(0).half()).items() if key[0] == "_"})
    for name, value in (("input_resolution", 32), ("context_length", 77), ("vocab_size", 49408)):
        archive.register_buffer(name, torch.tensor(value))
    torch.jit.trace(archive, torch.ones(1)).save(tmp_path / "ViT-B-16.pt")
    run = runs.train("EvoPrompt")
    assert result(runs.evaluate("EvoPrompt", run, options={"MODEL.BACKBONE.NAME": tmp_path / "ViT-B-16.pt"}))["total"]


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
        ("ViT-B-16-SigLIP:webli", "ViT-B-16-SigLIP does not have CLIP's plain towers"),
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
