"""The package as users install it, and the docs' examples."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
from plain_steps import PlainClasses, plain_images
from support import REPOSITORY, code_blocks, pairs, python, refused, result, tiny_options

from vlprompt import plugins
from vlprompt.cli import main
from vlprompt.engine import registry
from vlprompt.engine.method import Batch
from vlprompt.files import write_atomically
from vlprompt.testing import check_method

IMPORTS = "from vlprompt import Prompts, register\nfrom vlprompt.trainers.coop import CoOp"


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
    write_atomically(tmp_path / "mine/trainers/both.py", (REPOSITORY / "tests/data/both.txt").read_text())
    write_atomically(tmp_path / "mine/configs/trainers/Both/vit_b16.yaml", "TRAINER: {BOTH: {WEIGHT: 3}}")
    words = ["run", "base2new", runs.root, "--datasets", "dtd", "--seeds", 1, "--include", "mine", "--trainers", "Both"]
    environment = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": "site"}}
    printed = python("-m", "vlprompt", *words, "--opts", *pairs(tiny_options(runs.backbone)), **environment).stdout
    (run,) = tmp_path.glob("output/base2new/train_base/**/seed1")
    assert re.search(r"Both.*measured", printed) and "MMTP Table I" in printed
    assert result(run)["settings"]["TRAINER.BOTH.WEIGHT"] == 3 and result(run)["history"][-1]["drift"] > 0
    script = "import sys, vlprompt.cli as c; c.main(sys.argv[1:]); print(c.__file__)"
    printed = python(
        "-c", script, "predict", run, runs.root / "dtd/images/c0", "--include", "mine", **environment
    ).stdout
    assert printed.count("%") == 27 and printed.strip().endswith("site/vlprompt/cli.py")


@pytest.mark.parametrize(("block", "name"), [(0, "Both"), (1, "Norms")])
def test_the_examples_of_a_new_method_pass_every_check(plugin, block, name):
    plugins.include([plugin(code_blocks("extending", "python")[block])])
    check_method(registry.methods()[name], blocks=3)


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("def text_prompts(self, classes): return Prompts(self.ctx.detach() + 0 * self.ctx)", "raises_accuracy"),
        ("def start_epoch(self, epoch): self.ctx.data += vars(self).setdefault('n', epoch)", "resumes_exactly"),
        ("def logits(self, image, text): return 20 * (image - image.mean(0)) @ text.T", "predicts_as_it_scored"),
    ],
)
def test_check_method_finds_planted_faults(plugin, fault, check):
    plugins.include([plugin(f"{IMPORTS}\n@register\nclass Faulty(CoOp):\n    {fault}")])
    with pytest.raises(AssertionError, match=f"Faulty fails {check}"):
        check_method(registry.methods()["Faulty"], blocks=2, checks=[check])


@pytest.mark.parametrize("body", ["def logits(self, image, text): return image @ text", "def logits(self:", "x = y"])
def test_a_mistake_in_a_users_file_gets_its_own_traceback(runs, plugin, body):
    with pytest.raises(SystemExit, match=r'mine\.py", line 5') as caught:
        runs.train("Faulty", flags=["--include", plugin(f"{IMPORTS}\n@register\nclass Faulty(CoOp):\n    {body}")])
    assert "src/vlprompt" not in str(caught.value)


def test_a_runs_folder_makes_no_code_run(runs, plugin):
    run = runs.train("Mine", flags=["--include", plugin(f"{IMPORTS}\n@register\nclass Mine(CoOp): pass")])
    del registry.methods()["Mine"]
    with refused("Mine.*--include"):
        main(["predict", str(run), str(runs.root / "dtd/images/c0")])


def test_the_demo_prints_its_table(backbone, capsys):
    options = ["MODEL.BACKBONE.NAME", backbone, "INPUT.SIZE", "32,32", "TRAINER.EVOPROMPT.FIRST_LAYER", "2"]
    assert main(["demo", *options, "OPTIM.MAX_EPOCH", "3", "DATASET.NUM_SHOTS", "2"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[0] for row in rows] == ["ZeroshotCLIP", "EvoPrompt", "MMTP"]
    for _, base, new, hm, _ in rows:
        assert float(hm) == pytest.approx(2 / (1 / float(base) + 1 / float(new)), abs=0.1)


def test_a_command_whose_reader_has_left_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        words = [sys.executable, "-m", "vlprompt", "report", REPOSITORY / "results"]
        done = subprocess.run(words, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_docs_links_lead_somewhere():
    for page in (REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            text = (page.parent / target if target else page).read_text(encoding="utf-8", errors="ignore")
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
