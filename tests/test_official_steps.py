"""Whole training steps on a small CLIP against numbers from the official codes. See docs/baselines.md."""

import json
import random
import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import official
import pytest
import torch
from safetensors.torch import save_file
from support import pairs

from vlprompt.data.registry import datasets
from vlprompt.engine import command
from vlprompt.engine.classes import ClassList
from vlprompt.engine.images import Inputs
from vlprompt.engine.model import Model
from vlprompt.engine.step import Fed, Step
from vlprompt.trainers.metaprompt import halves_of

EXPECTED = json.loads((Path(__file__).parent / "data/official_steps.json").read_text())
TWO_EACH = [0, 1, 2, 3, 4] * 2
TIP = {"TRAINER.TIP.KEY_VIEWS": 2, "TRAINER.TIP.MAX_ALPHA": 30, "TRAINER.TIP.MAX_BETA": 20}
# What makes a shipped recipe the one that the official code ran, and the epochs in which one step is taken.
CASES = {
    "PLOT": ({}, [2]),
    "PLOT, ImageNet": ({}, [2]),
    "PLOTPP, first stage": ({}, [2]),
    "PLOTPP, second stage": ({}, [202]),
    "PLOTPP, ImageNet": ({}, [52]),
    "LASP": ({}, [4]),
    "LASP, new names and noise": ({"TRAINER.LASP.USE_NEW_NAMES": True}, [4]),
    "ProVP": ({}, [2]),
    "MetaPrompt": ({}, [2, 2]),
    "MetaPrompt, ImageNet": ({}, [2]),
    "ProDA": ({}, [2]),
    "MMRLpp": ({}, [2]),
    "SkipTuning": ({}, [2]),
    "CLIPLoRA": ({"TRAINER.CLIPLORA.STEPS_PER_SHOT": 2, "DATASET.NUM_SHOTS": 1}, [0, 1]),
    "TwoStage": ({"TRAINER.TWOSTAGE.STEPS_PER_SHOT": 5, "DATASET.NUM_SHOTS": 1}, [0, 1, 2, 3, 4]),
    "LinearProbe": ({}, [0]),
    "TipAdapter": (TIP, [0]),
    "TipAdapterF": ({**TIP, "OPTIM.MAX_EPOCH": 2}, [0, 1]),
}


class Case:
    """A trainer's model under its shipped recipe. This is also its training set."""

    labels, other_names = TWO_EACH, official.OTHERS

    def __init__(self, case, backbone, side=official.SIDE):
        self.case, self.name, self.side = case, case.split(",")[0], side
        dataset = "ImageNet" if "ImageNet" in case else official.DATASET
        options = {"INPUT.SIZE": (side, side), "DATASET.NUM_SHOTS": 16, **CASES[case][0]}
        words = ["--trainer", self.name, "--dataset-config-file", dataset, "--backbone", backbone, "--seed", "1"]
        settings = command.read_settings(command.parse([*words, *pairs(options)]))
        names = official.CLASSES + official.OTHERS * (self.name == "SkipTuning")
        self.listed = ClassList(names, dataset, datasets()[dataset].template)
        with patch.object(torch, "rand", official.fixed_lots):
            self.model = Model(settings, self.listed, torch.device("cpu"))
        self.method, self.classes = self.model.method, self.model.bind(self.listed)
        self.method.shots = self
        self.method.check_training(self.labels)

    @torch.no_grad()
    def images(self, view=None):
        return self.model.images(official.images(f"view {view}", self.labels, self.side))

    @torch.no_grad()
    def validation(self):
        return self.model.images(official.images("validation", TWO_EACH, self.side)), torch.tensor(TWO_EACH)

    @torch.no_grad()
    def scores(self, classes=None):
        self.method.eval()
        images = self.model.images(official.images("test", official.LABELS, self.side))
        return self.model.scorer(classes or self.classes)(images)

    def ours(self, state):
        """Tensors under our names. The codes without Dassl have no checkpoints that `from_official` reads."""
        if self.name == "CLIPLoRA":
            blocks = [f"transformer.resblocks.{i}.attn.{part}_proj" for i in range(official.BLOCKS) for part in "qkv"]
            return {
                f"{tower}.{ours}": torch.stack([state[f"{prefix}{block}.w_lora_{theirs}"] for block in blocks])
                for tower, prefix in (("text", ""), ("image", "visual."))
                for ours, theirs in (("down", "A"), ("up", "B"))
            }
        if self.name == "TwoStage":
            return self.method.norms.taken_from(state, "norms") | {"classifier": state["classifier"]}
        return self.method.from_official(state, self.listed)

    def theirs(self, tensors, shapes):
        """The inverse, found by passing each element's number through `ours`. What `tensors` lack is 0."""
        sizes = [torch.Size(shape).numel() for shape in shapes.values()]

        def split(flat):
            return {name: part.view(shape) for (name, shape), part in zip(shapes.items(), flat.split(sizes))}

        flat, places = torch.zeros(sum(sizes)), self.ours(split(torch.arange(sum(sizes))))
        for name, tensor in tensors.items():
            flat[places[name]] = tensor
        return split(flat)

    def load(self, state):
        if self.name in ("CLIPLoRA", "TwoStage"):
            self.method.restore(self.ours(state | {"classifier": self.method.state_dict().get("classifier")}))
        elif state and self.name != "TipAdapterF":
            self.model.load(Path("official"), {"state_dict": state}, self.listed, lambda line: None)

    def plan(self):
        if self.name == "MetaPrompt":
            return halves_of(official.LABELS, official.SHUFFLED)
        return self.method.by_position(official.CONTEXTS) if self.name == "ProDA" else "noise" in self.case

    def train(self):
        """Returns each backward pass's loss and gradients, each parameter's change, and the last epoch's figures."""
        method, step, passes, start = self.method, Step(self.model), [], {}
        backward = method.backward

        def recording(losses):
            backward(losses)
            gradients = {name: p.grad.clone() for name, p in method.named_parameters() if p.grad is not None}
            passes.append((sum(losses.values()).item(), gradients))

        with ExitStack() as stack:
            stack.enter_context(patch.object(method, "backward", recording))
            stack.enter_context(patch.object(torch, "randn_like", official.fixed_noise))
            stack.enter_context(patch.object(torch.nn.functional, "dropout", official.fixed_dropout))
            for number, epoch in enumerate(CASES[self.case][1]):
                step.start_epoch(epoch)
                start = {n: p.detach().clone() for n, p in method.named_parameters() if p.requires_grad} | start
                inputs = Inputs(official.images(f"step {number}", official.LABELS, self.side))
                for draw in method.draws(epoch, self.labels, random.Random(0))[:1]:
                    step(Fed(inputs, torch.tensor(official.LABELS), self.plan(), rate=draw.rate), self.classes)
                figures = self.model.end_epoch(epoch)
        return passes, {name: method.get_parameter(name).detach() - value for name, value in start.items()}, figures


def family(name):
    """The same tensor of all blocks is stored as one."""
    return re.sub(r"\.\d+\.", ".{}.", name)


def summaries(tensors):
    """`official.summary` of each family that is not all 0."""
    families = {}
    for name in sorted(tensors):
        families.setdefault(family(name), []).append(tensors[name].flatten())
    return {name: official.summary(name, torch.cat(own)) for name, own in families.items() if torch.cat(own).any()}


def assert_summaries(tensors, expected, tolerance):
    found = summaries(tensors)
    assert found.keys() == expected.keys()
    for name, (norm, along) in expected.items():
        assert found[name] == pytest.approx([norm, along], abs=tolerance * norm), name


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    paths = [str(tmp_path_factory.mktemp("clip") / "small.safetensors") for _ in range(2)]
    for resnet, path in enumerate(paths):
        save_file(official.small_clip(resnet), path)
    return paths


@pytest.mark.parametrize("name", CASES)
def test_steps_are_the_official_ones(name, small):
    case, expected = Case(name, small[name.split(",")[0] == "PLOT"]), EXPECTED[name]
    shapes = {
        pattern.format(block): shape
        for pattern, (shape, *blocks) in expected["learned"].items()
        for block in (range(*blocks) if blocks else [0])
    }
    learned = {key: official.small_weight(key, shape) for key, shape in shapes.items()}
    case.load(learned | {key: torch.zeros(1) for key in expected.get("others", [])})
    if "folder" in expected:
        assert case.method.checkpoint_folder == expected["folder"]
    if "scores" in expected:
        case.model.start_epoch(CASES[name][1][0])
        official.assert_scores(case.scores(), expected["scores"])
    if "new_scores" in expected:
        official.assert_scores(
            case.scores(case.model.bind(replace(case.listed, dataset="other"))), expected["new_scores"]
        )

    passes, change, figures = case.train()
    assert [loss for loss, _ in passes] == pytest.approx(expected["losses"], abs=1e-4)
    for number, gradients in expected["gradients"].items():
        assert_summaries(case.theirs(passes[int(number)][1], shapes), gradients, 1e-4)
    if "change" in expected:
        assert_summaries(case.theirs(change, shapes), expected["change"], 1e-4 if case.name == "MetaPrompt" else 1e-2)
    assert figures == pytest.approx(expected.get("chosen", {}))
    if "end_scores" in expected:
        official.assert_scores(case.scores(), expected["end_scores"])
    if "mixed_scores" in expected:
        mixed = case.model.bind(replace(case.listed, names=official.MIXED))
        official.assert_scores(case.scores(mixed), expected["mixed_scores"])
