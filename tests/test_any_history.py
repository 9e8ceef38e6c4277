"""Whatever is done to a sweep's inputs and outputs, it reports what a clean rerun would, or names what differs."""

import json
import random
import shutil
from pathlib import Path

import pytest
import trees
from support import measured, mostly_slow

from vlprompt.cli import main
from vlprompt.runs import predictions

CAUSES = ("the training images", "the test images", "the classes", "OPTIM.WARMUP_CONS_LR")


class Project:
    def __init__(self, sweep, folder, generator):
        self.sweep, self.folder, self.random = sweep, folder, generator
        self.root, self.output, self.count = trees.class_folders(folder / "pets", count=8), sweep.output, 100
        main(["configs", str(folder)])
        self.recipe = folder / "configs/trainers/KgCoOp/vit_b16_ep100_ctxv1.yaml"
        self.text = self.recipe.read_text()

    def _fresh_name(self):
        self.count += 1
        return f"{self.random.choice('azM')}{self.count}"

    def _pick(self, folder, pattern):
        return self.random.choice(sorted(folder.glob(pattern)) or [None])

    def delete_a_run(self):
        if run := self._pick(self.output, "base2new/*/*/*/*/*/seed*"):
            shutil.rmtree(run)

    def delete_the_trainings(self):
        shutil.rmtree(self.output / "base2new/train_base", ignore_errors=True)

    def edit_the_recipe(self):
        self.recipe.write_text(self.text.replace("CONS_LR: 1e-5", f"CONS_LR: {self.random.choice([0.1, 0.3])}"))

    def rename_a_class(self):
        self._pick(self.root, "*").rename(self.root / self._fresh_name())

    def rename_an_image(self):
        (path := self._pick(self.root, "*/*")).rename(path.with_stem(self._fresh_name()))

    def add_an_image(self):
        trees.image(self._pick(self.root, "*") / f"{self._fresh_name()}.png", 9, self.count)

    def copy_an_image(self):
        shutil.copy(self._pick(self.root, "*/*"), self._pick(self.root, "*") / f"{self._fresh_name()}.png")

    def report(self, output):
        self.sweep.output = output
        self.sweep(self.root, flags=["--configs", self.folder / "configs", "--seeds", 1, 2])
        runs = sorted(output.glob("base2new/*/*/*/*/*/seed*"))
        for run in runs:
            shots = json.loads(Path(str(run).replace("test_new", "train_base"), "shots.json").read_text())
            seen = {(self.root / path).read_bytes() for path, _ in shots}
            assert seen.isdisjoint((self.root / path).read_bytes() for path in predictions.read(run).images)
        return measured(output), [json.loads((run / "result.json").read_text())["weights"] for run in runs]


ACTIONS = [name for name in vars(Project) if not name.startswith("_") and name != "report"]


@pytest.mark.parametrize("seed", mostly_slow(range(10), 0, 1))
def test_a_sweep_equals_a_clean_rerun_or_names_the_cause(sweep, tmp_path, seed):
    generator = random.Random(seed)
    project, outcomes = Project(sweep, tmp_path, generator), set()
    project.report(project.output)
    for turn in range(8):
        for action in generator.choices(ACTIONS, k=generator.randint(1, 2)):
            getattr(project, action)()
        clean = project.report(tmp_path / f"clean {turn}")
        try:
            assert project.report(project.output) == clean
            outcomes.add("equal")
        except SystemExit as refusal:
            assert any(cause in str(refusal) for cause in CAUSES), refusal
            outcomes.add("refused")
            project.output = tmp_path / f"clean {turn}"
    assert outcomes == {"equal", "refused"}
