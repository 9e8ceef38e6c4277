"""The package as users install it, and the docs' examples."""

import os
import re
import shutil
import zipfile

import pytest
import torch
from plain_steps import PlainClasses, plain_images
from support import REPOSITORY, python, result

from vlprompt.cli import main
from vlprompt.engine import registry
from vlprompt.engine.method import Batch


def test_a_wheel_works_outside_the_checkout_and_owns_one_name(runs, tmp_path):
    source = shutil.copytree(
        REPOSITORY, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
    )
    python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name.split("-")[0] for path in (tmp_path / "site").iterdir()} == {"vlprompt"}
    for name in ("configs", "scripts"):
        shipped, ours = (tmp_path / "site/vlprompt" / name, REPOSITORY / name)
        assert len(list(shipped.rglob("*.[ys][ah]*"))) == len(list(ours.rglob("*.[ys][ah]*")))
    script = (
        "import sys, vlprompt.cli as c; c.main(['train', *sys.argv[1:]]); c.main(['report', 'run']); print(c.__file__)"
    )
    done = python("-c", script, *runs.words("MMTP"), cwd=tmp_path, env={**os.environ, "PYTHONPATH": "site"})
    assert "MMTP Table I" in done.stdout and done.stdout.strip().endswith("site/vlprompt/cli.py")


def test_the_example_of_a_new_method_trains_and_scores_new_classes(runs, monkeypatch):
    monkeypatch.setattr(registry, "_METHODS", dict(registry.methods()))
    page = (REPOSITORY / "docs/extending.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {"__name__": "both"})
    flags = ["--config-file", "configs/trainers/CoOp/vit_b16.yaml"]
    run = runs.train("Both", options={"WEIGHT": 3}, flags=flags)
    assert result(run)["history"][-1]["drift"] > 0
    assert result(runs.evaluate("Both", run, flags=flags))["total"] == 12


def test_the_demo_prints_its_table(backbone, capsys):
    options = ["MODEL.BACKBONE.NAME", backbone, "INPUT.SIZE", "32,32", "TRAINER.EVOPROMPT.FIRST_LAYER", "2"]
    assert main(["demo", *options, "OPTIM.MAX_EPOCH", "3", "DATASET.NUM_SHOTS", "2"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[0] for row in rows] == ["ZeroshotCLIP", "EvoPrompt", "MMTP"]
    for _, base, new, hm, _ in rows:
        assert float(hm) == pytest.approx(2 / (1 / float(base) + 1 / float(new)), abs=0.1)


def test_the_docs_links_lead_somewhere():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            text = (page.parent / target if target else page).read_text(encoding="utf-8")
            headings = [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", text, re.M)
            ]
            assert not anchor or anchor in headings, (page.name, target, anchor)


def test_the_benchmarks_plain_step_is_the_products(runs, plain):
    """Otherwise their ratio would compare two different computations."""
    pixels, labels = torch.randn(4, 3, 32, 32), torch.arange(4)
    for name in ("KgCoOp", "EvoPrompt", "MMTP"):
        trainer = runs.trainer(name)
        method = trainer.model.method
        ours = method(Batch(trainer.model.images(pixels, True), labels, trainer.classes))
        classes = PlainClasses(plain, method, trainer.classes.listed)
        torch.testing.assert_close(ours, method(Batch(plain_images(plain, method, pixels, True), labels, classes)))
