"""Fixtures: a tiny random CLIP, generated datasets, and the real ones where they are at hand."""

import linecache
import os
import sys
import textwrap
import zipfile
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import trees
from hypothesis import settings
from plain import PlainClip
from safetensors.torch import save_file
from support import TINY, Runs, Sweeps

from vlprompt import plugins
from vlprompt.backbone.clip import Clip
from vlprompt.backbone.layers import Placement
from vlprompt.backbone.sources import load_weights
from vlprompt.config import recipes
from vlprompt.data.registry import datasets
from vlprompt.engine import model, registry
from vlprompt.files import write_atomically
from vlprompt.sweeps import local

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # tiny tensors gain nothing from more, and subprocesses must round alike


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))
        if "slow" in item.keywords and not os.environ.get("VLPROMPT_SLOW"):
            item.add_marker(pytest.mark.skip(reason="set VLPROMPT_SLOW=1 to run it"))


@pytest.fixture(autouse=True)
def _environment(request, tmp_path_factory, monkeypatch):
    """A cache of the test's own, and the CPU unless the test is about a GPU."""
    monkeypatch.setenv("VLPROMPT_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # many containers set it, and it hides a missing flush
    if "cuda" not in request.keywords:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    torch.manual_seed(0)
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    torch.set_num_threads(max(1, os.cpu_count() // workers) if "real" in request.keywords else 1)


def random_clip(seed):
    torch.manual_seed(seed)
    model = PlainClip(**TINY)
    for name, parameter in model.named_parameters():
        if "ln_" in name or name.endswith("bias"):  # their defaults of 0 and 1 would hide a mix-up
            parameter += 0.1 * torch.randn_like(parameter)
    model.logit_scale.fill_(2.5)
    return model


@pytest.fixture(scope="session")
def plain():
    return random_clip(0)


@pytest.fixture(scope="session")
def backbone(plain, tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "tiny.safetensors"
    save_file(plain.state_dict(), path)
    return str(path)


@pytest.fixture(scope="session")
def other_backbone(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "other.safetensors"
    save_file(random_clip(1).state_dict(), path)
    return str(path)


@pytest.fixture
def float64(monkeypatch):
    """Models get their backbone in float64. The test converts the method and the pixels."""
    place = Placement(torch.device("cpu"), torch.float64)
    monkeypatch.setattr(model, "load_clip", lambda name, device: Clip(name, load_weights(name), place))
    monkeypatch.setattr(model, "product_dtype", lambda device, setting: torch.float64)


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """All 15 benchmarks, small. Tests that change a dataset make their own."""
    return trees.all_benchmarks(tmp_path_factory.mktemp("data"))


@pytest.fixture
def runs(root, backbone, tmp_path):
    return Runs(root, backbone, tmp_path)


@pytest.fixture
def sweep(runs, capfd, monkeypatch):
    monkeypatch.setattr(local, "run_locally", Sweeps.serve)
    return Sweeps(runs, capfd)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Writes a user's file, as a new process would find it. What it registers ends with the test."""
    monkeypatch.setattr(registry, "_METHODS", dict(registry.methods()))
    monkeypatch.setattr(plugins, "included", [])
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(code, name="mine.py"):
        for module in [module for module in sys.modules if module.startswith("_included_")]:
            del sys.modules[module]
        write_atomically(path := tmp_path / "project" / name, textwrap.dedent(code))
        linecache.clearcache()
        return path

    with patch.dict(recipes.BORROWED), patch.dict(datasets()):
        yield write


def from_environment(name, what):
    if not os.environ.get(name):
        pytest.skip(f"set {name} to {what}")
    return Path(os.environ[name])


@pytest.fixture(scope="session")
def reference():
    return from_environment("VLPROMPT_TEST_DATA", "the folder of real data and CoOp's reference values")


@pytest.fixture(scope="session")
def eurosat_root(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with zipfile.ZipFile(reference / "eurosat.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="session")
def hosts():
    return from_environment("VLPROMPT_TEST_HOSTS", "a folder of CoOp-family checkouts (docs/testing.md)")
