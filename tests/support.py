"""Starting runs on the tiny CLIP, and looking at what they leave."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from vlprompt.cli import main
from vlprompt.config.files import whole_text
from vlprompt.config.recipes import shipped_recipes
from vlprompt.config.schema import CORE
from vlprompt.engine import command
from vlprompt.engine.loop import Loop
from vlprompt.engine.registry import methods
from vlprompt.files import write_atomically
from vlprompt.report.report import Report
from vlprompt.runs import checkpoint
from vlprompt.sweeps import worker
from vlprompt.trainers.schedules import Fitted

REPOSITORY = Path(__file__).parents[1]
TINY = {"text": (128, 3), "image": (128, 3), "patch": 8, "side": 32, "dim": 24}
ALL_METHODS = sorted(methods())
LEARNERS = [name for name in ALL_METHODS if methods()[name].learns]
# What a method needs to fit three blocks and three epochs.
FITTED = {
    "EvoPrompt": {"FIRST_LAYER": 2, "DIM": 16, "RANK_EPOCHS": [2, 3]},
    "EvoPromptPlus": {"FIRST_LAYER": 2, "DIM": 16},
    "MMTP": {"META_EPOCHS": 2, "TASKS": 3},
    "MaPLe": {"PROMPT_DEPTH": 2},
    "PromptSRC": {"PROMPT_DEPTH_VISION": 2, "PROMPT_DEPTH_TEXT": 2, "GPA_MEAN": 2},
    "TCP": {"CLASS_LAYER": 2},
    "MultiModalAdapter": {"ADAPTER_START": 2, "ADAPTER_END": 3, "ADAPTER_SCALE": 0.1},
    "MMRL": {"REP_LAYERS": [2, 3], "REP_DIM": 16},
    "MMRLpp": {"REP_LAYERS": [2, 3], "REP_DIM": 16},
    "MetaPrompt": {"LAYERS": 3},
    "SkipTuning": {"START_LAYER": 1},
    "ProDA": {"N_PROMPT": 8, "N_CTX": 4},
    "LASP": {"LASP_PROMPTS": ["a photo of {}.", "art of the {}."]},
    "TipAdapter": {"KEY_VIEWS": 2},
    "TipAdapterF": {"KEY_VIEWS": 2},
}


def mostly_slow(values, *usual):
    """Parameters of which all but the `usual` ones need VLPROMPT_SLOW."""
    return [pytest.param(value, marks=[] if value in usual else pytest.mark.slow) for value in values]


def tiny_options(backbone, *trainers):
    trainers = [name for name in trainers if name in methods()]  # a user's is not there before it is included
    options = {"MODEL.BACKBONE.NAME": backbone, "INPUT.SIZE": (32, 32), "OPTIM.MAX_EPOCH": 3}
    options |= {"DATALOADER.TRAIN_X.BATCH_SIZE": 4, "DATALOADER.NUM_WORKERS": 1}
    if trainers and all(issubclass(methods()[trainer], Fitted) for trainer in trainers):
        del options["OPTIM.MAX_EPOCH"], options["DATALOADER.TRAIN_X.BATCH_SIZE"]
    for trainer in trainers:
        options |= {methods()[trainer].key(name): value for name, value in FITTED.get(trainer, {}).items()}
    return options


def pairs(options):
    return [str(word) for pair in options.items() for word in pair]


class Runs:
    """Builds and runs `vlprompt train` commands. Options whose key has no dot go to the method's namespace.

    An option of None is left out.
    """

    def __init__(self, root, backbone, folder):
        self.root, self.backbone, self.folder = root, backbone, folder

    def words(self, trainer, out="run", options=(), flags=(), dataset="eurosat", seed=1, root=None):
        merged = tiny_options(self.backbone, trainer) | {"DATASET.NUM_SHOTS": 3, "DATASET.SUBSAMPLE_CLASSES": "base"}
        merged |= {k if "." in k or k in CORE else methods()[trainer].key(k): v for k, v in dict(options).items()}
        merged = {key: value for key, value in merged.items() if value is not None}
        words = ["--root", root or self.root, "--trainer", trainer, "--output-dir", self.folder / out]
        words += ["--dataset-config-file", f"configs/datasets/{dataset}.yaml"]
        words += [] if seed is None else ["--seed", seed]
        return [str(word) for word in (*words, *flags, *pairs(merged))]

    def train(self, trainer, out="run", *args, **kwargs):
        assert main(["train", *self.words(trainer, out, *args, **kwargs)]) == 0
        return self.folder / out

    def evaluate(self, trainer, model, out="new", options=(), flags=(), **kwargs):
        options = {"DATASET.SUBSAMPLE_CLASSES": "new", **dict(options)}
        return self.train(trainer, out, options, ["--eval-only", "--model-dir", model, *flags], **kwargs)

    def trainer(self, *args, **kwargs):
        return command.build_trainer(command.parse(self.words(*args, **kwargs)))


class Sweeps:
    """Runs `vlprompt run` and `search` with their jobs in this process, which spares a worker's start."""

    def __init__(self, runs, capfd):
        self.runs, self.output, self._capfd = runs, runs.folder / "out", capfd

    @staticmethod
    def serve(jobs, gpus, per_gpu):
        for job in jobs:
            with patch.object(os, "dup2"), suppress(SystemExit):
                worker.run_job(job)
            yield job

    def words(self, root, trainers=("KgCoOp",), flags=(), options=(), protocol="base2new", command="run"):
        words = [command, protocol, root, "--output", self.output, "--datasets", "folder", "--seeds", 1, "--shots", 2]
        merged = tiny_options(self.runs.backbone, *trainers)
        merged = {k: v for k, v in (merged | {"OPTIM.MAX_EPOCH": 1} | dict(options)).items() if v is not None}
        return [str(word) for word in (*words, "--trainers", *trainers, *flags, "--opts", *pairs(merged))]

    def __call__(self, *args, **kwargs):
        """Returns what it printed."""
        return self.command(*self.words(*args, **kwargs))

    def command(self, *words, errors=True):
        self._capfd.readouterr()
        status, (out, err) = main([*map(str, words)]), self._capfd.readouterr()
        assert status == 0, (out + err)[-3000:]
        return err * errors + out


def measured(*folders):
    """A report's means, by protocol, dataset, row and column."""
    figures = json.loads(Report(folders, with_published=False).render("json"))["figures"]
    return {(f["protocol"], f["dataset"], f["method"], f["column"]): f["mean"] for f in figures}


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / f"docs/{page}.md").read_text(encoding="utf-8"), re.S)


def refused(match):
    """The command ends with one message and a status that is not 0."""
    return pytest.raises(SystemExit, match=f"(?s)^vlprompt: .*{match}")


def result(folder):
    return json.loads((folder / "result.json").read_text())


def weights(folder):
    return checkpoint.read_from_run(folder, None)[1]["state_dict"]


def assert_identical(a, b):
    torch.testing.assert_close(dict(a), dict(b), rtol=0, atol=0)


def assert_same_function(ours, theirs, inputs, tolerance=1e-5):
    """Equal values, and equal gradients of a random projection of them."""
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    probe = torch.randn_like(ours)
    gradients = [
        torch.autograd.grad(y, inputs, probe, retain_graph=True, materialize_grads=True) for y in (ours, theirs)
    ]
    for a, b in zip(*gradients):
        assert (a - b).norm() <= 10 * tolerance * b.norm() + tolerance / 100


def python(*words, check=True, **options):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def host_words(runs, trainer, out="run", options=(), flags=(), **kwargs):
    """A host has no default recipe and does not look for configs in our package."""
    recipe = shipped_recipes().recipe(trainer, "base2new", "eurosat", 16)
    path = runs.folder / "recipes" / recipe.file
    write_atomically(path, whole_text(REPOSITORY / "configs" / recipe.file))
    options = {
        key: value for key, value in recipe.overrides.items() if not key.endswith(("REP_DIM", "MAX_EPOCH"))
    } | dict(options)
    words = runs.words(trainer, out, options, ["--config-file", path, *flags], **kwargs)
    return [str(REPOSITORY / word) if word.startswith("configs/datasets") else word for word in words]


class Killed(BaseException):
    pass


@contextmanager
def killed_in(epoch):
    """The run inside dies at the second step of that epoch, counted from 0."""
    step, steps = Loop.forward_backward, []

    def dying(self, batch):
        steps.extend([None] * (self.epoch == epoch))
        if len(steps) == 2:
            raise Killed
        return step(self, batch)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Loop, "forward_backward", dying)
        yield


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
