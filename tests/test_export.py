"""`vlprompt export`."""

import json
import shutil

import pytest
import torch
import trees
from support import ALL_METHODS, code_blocks, mostly_slow, refused

import vlprompt
from vlprompt import export
from vlprompt.cli import main

CLASSES = ["猫", "a {} dog", "owl"]


def exported(run, kind, path, *flags):
    assert main(["export", str(run), "--format", kind, "--output", str(path), *flags]) == 0
    return path


@pytest.mark.parametrize("name", ["EvoPrompt", "MMTP"])
def test_the_docs_server_gives_our_probabilities(runs, tmp_path, monkeypatch, name):
    run, served = runs.train(name), {}
    paths = [trees.image(tmp_path / f"{n}.png", n, n, size) for n, size in enumerate([(40, 33), (21, 90), (32, 32)])]
    shutil.copy(paths[0], tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    exported(run, "onnx", "birds.onnx", "--classes", *CLASSES)
    exec(code_blocks("export", "python")[0], served)
    assert served["about"]["classes"] == CLASSES and b"site-packages" not in (tmp_path / "birds.onnx").read_bytes()
    ours = vlprompt.load(run, CLASSES)(paths)
    torch.testing.assert_close(torch.from_numpy(served["probabilities"](paths)), ours, rtol=0, atol=1e-5)


# One of each kind of scorer and of image prompt.
KINDS = {
    "ZeroshotCLIP",
    "EvoPromptPlus",
    "MMRLpp",
    "MultiModalAdapter",
    "CLIPLoRA",
    "PLOT",
    "TipAdapter",
    "LinearProbe",
}


@pytest.mark.parametrize("name", mostly_slow(sorted({*ALL_METHODS} - {"CoCoOp"}), *KINDS))
def test_every_method_is_a_program_and_a_small_file(runs, tmp_path, name):
    run, extra = runs.train(name), {"vlprompt": ""}
    pixels = torch.randint(256, (5, 3, 32, 32), dtype=torch.uint8)
    ours = vlprompt.load(run)
    program = torch.export.load(exported(run, "torch", tmp_path / "model.pt2"), extra_files=extra).module()
    torch.testing.assert_close(program(pixels.permute(0, 2, 3, 1).contiguous()), ours(pixels), rtol=0, atol=1e-4)
    assert json.loads(extra["vlprompt"])["classes"] == ours.classes
    small = exported(run, "safetensors", tmp_path / "model.safetensors")
    shutil.rmtree(run)
    assert torch.equal(vlprompt.load(small)(pixels), ours(pixels)) and small.stat().st_size < 4e6


def test_a_small_file_keeps_its_classes_takes_others_and_names_no_image(runs, tmp_path, capsys):
    root = trees.class_folders(tmp_path / "secret")
    run = runs.train("EvoPrompt", dataset="folder", root=root)
    small = exported(run, "safetensors", tmp_path / "model.safetensors", "--classes", *CLASSES)
    assert (vlprompt.load(small).classes, vlprompt.load(small, ["a", "b"]).classes) == (CLASSES, ["a", "b"])
    assert b".png" not in small.read_bytes() and str(root).encode() not in small.read_bytes()
    assert main(["predict", str(small), str(root / "cat/0.png")]) == 0 and "猫" in capsys.readouterr().out


def test_what_cannot_be_exported_says_why_and_writes_nothing(runs, plugin, tmp_path, monkeypatch):
    code = """
        from vlprompt import register
        from vlprompt.trainers.coop import CoOp

        @register
        class Branching(CoOp):
            def logits(self, image, text):
                return super().logits(image, text) * (2 if image.sum() > -1e9 else 1)
    """
    run, path = runs.train("Branching", flags=["--include", plugin(code)]), tmp_path / "model.pt2"
    with refused("cannot export Branching.*safetensors works"):
        exported(run, "torch", path)
    with refused("CoCoOp cannot be exported as a graph, since its text"):
        exported(runs.train("CoCoOp", "conditional"), "torch", path)
    with refused("must end in .onnx"):
        exported(run, "onnx", path)
    forward = export.Serving.forward
    monkeypatch.setattr(export.Serving, "forward", lambda self, pixels: forward(self, 255 - pixels))
    with refused("differs from ours"):
        exported(runs.train("CoOp", "sound"), "torch", path)
    assert not path.exists()
    path.write_text("mine")
    with refused("exists"):
        exported(run, "torch", path)
