"""`report --compare`, `--efficiency`, `--rows` and `--layout paper`."""

import csv
import json
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from support import refused, result
from test_report import NASTY, base_to_new, other_protocols

from vlprompt.config.protocols import BENCHMARKS
from vlprompt.report.statistics import LEVEL, Paired, difference


def simulated(generator, images, seeds, by_seed, by_image, gain=0.0):
    """Two methods that are equal over all seeds and images, but for `gain`, though each has its good ones of both."""
    shared = generator.normal(0.8, 1.5, images)
    own = generator.normal(0, by_seed, (2, seeds, 1)) + generator.normal(0, by_image, (2, 1, images))
    correct = shared + own + [[[gain]], [[0]]] + generator.normal(0, 0.5, (2, seeds, images)) > 0
    return Paired(correct.mean(2), images, correct)


@pytest.mark.parametrize(
    ("seeds", "by_seed", "by_image", "parts"),
    [(3, 0.3, 0, 1), (3, 0, 1, 1), (3, 0.08, 0.7, 1), (2, 0.1, 0.5, 1), (5, 0.1, 1, 2), (3, 0.3, 0.3, 2)],
)
def test_equal_methods_are_called_different_no_more_often_than_the_level(seeds, by_seed, by_image, parts):
    generator, trials = np.random.default_rng(0), 200
    found = (
        difference([[simulated(generator, 400, seeds, by_seed, by_image)] for _ in range(parts)]) for _ in range(trials)
    )
    assert stats.binomtest(sum(each.is_clear for each in found), trials, LEVEL, "greater").pvalue > 0.05


def test_a_real_difference_is_found():
    generator = np.random.default_rng(0)
    found = [difference([[simulated(generator, 2000, 3, 0.03, 0.3, gain=0.3)]]) for _ in range(30)]
    assert sum(each.is_clear and each.mean > each.margin for each in found) >= 27


def test_where_only_seeds_vary_it_is_the_paired_t_test():
    accuracies = np.array([[0.8, 0.85, 0.83], [0.78, 0.79, 0.80]])
    ours, theirs = difference([[Paired(accuracies, 10**12)]]), stats.ttest_rel(*accuracies)
    assert (ours.p, ours.mean + ours.margin) == pytest.approx((theirs.pvalue, 100 * theirs.confidence_interval().high))


def test_a_comparison_with_predictions_and_the_classes_that_moved(sweep, root, tmp_path):
    sweep(root, ["KgCoOp", "TwoStage"], ["--datasets", "eurosat", "dtd", "--seeds", 1, 2, 3], {"OPTIM.MAX_EPOCH": 2})
    words = ["report", sweep.output, "--compare", "TwoStage", "KgCoOp"]
    printed = sweep.command(*words, "--predictions", tmp_path / "each.csv")
    assert "Overall" in printed and "3 seeds cannot tell" in printed
    each, classes = ([*csv.DictReader((tmp_path / name).open())] for name in ("each.csv", "each_classes.csv"))
    assert (len(each), len(classes)) == (2 * 2 * 3 * 24, 2 * 8)
    base = [row for row in each if (row["dataset"], row["part"]) == ("EuroSAT", "base")]
    gain = sum((row["label"] == row["predicted"]) * (1 if "Two" in row["method"] else -1) for row in base) / 36
    found = json.loads(sweep.command(*words, "--format", "json"))["figures"]
    (line,) = (row for row in found if (row["dataset"], row["column"]) == ("EuroSAT", "Base"))
    assert line["difference"] == pytest.approx(100 * gain) and line["low"] <= line["difference"] <= line["high"]
    with refused("Did you mean KgCoOp"):
        sweep.command("report", sweep.output, "--compare", "TwoStage", "KgCop")


def test_cached_work_is_never_a_methods_speed(sweep, runs, tmp_path):
    first, _ = (runs.train(name, f"tree/{name}") for name in ("KgCoOp", "CoOp"))
    rows = json.loads(sweep.command("report", tmp_path / "tree", "--efficiency", "--format", "json"))["figures"]
    cached, fresh = sorted(rows, key=lambda row: row["method"])
    assert cached["training_ms_per_image"] == cached["test_images_per_second"] == "cached"
    cost = json.loads((first / "cost.json").read_text())["training"]
    assert fresh["training_ms_per_image"] == pytest.approx(1000 * cost["seconds"] / 36)
    assert fresh["parameters"] == result(first)["model"]["parameters"] == 4 * 128 and "CPU" in fresh["device"]


@pytest.fixture
def table(tmp_path):
    for dataset in BENCHMARKS:
        base_to_new(tmp_path / "tree", "EvoPrompt", dataset, 99.9, 10)
        base_to_new(tmp_path / "tree", "KgCoOp", dataset, 99.8, 20)
    base_to_new(tmp_path / "tree", "EvoPrompt", "imagenet", 77, 70, cfg="b", **{"TRAINER.EVOPROMPT.KCL_WEIGHT": 0.0})
    other_protocols(tmp_path / "tree")
    return ["report", tmp_path / "tree", "--layout", "paper", "--format", "latex"]


def test_rows_are_chosen_ordered_renamed_and_ranked(sweep, table):
    latex = sweep.command(*table, "--rows", "MMRL", "KgCoOp", "EvoPrompt=Ours", errors=False)
    lines = [line.split(" & ")[:2] for line in latex.partition("\\midrule\n")[2].splitlines()[:3]]
    assert lines == [[r"MMRL$^\dagger$", "85.68"], ["KgCoOp", r"\underline{99.80}"], ["Ours", r"\textbf{99.90}"]]
    assert "Ours no\\_kcl" in latex and "MaPLe" not in latex
    with refused("Did you mean KgCoOp"):
        sweep.command(*table, "--rows", "KgCop")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("rows", [[], ["--rows", "CoOp", f"EvoPrompt={NASTY}"]])
def test_the_papers_layout_compiles_and_fits_the_page(sweep, table, tmp_path, rows):
    (tmp_path / "paper.tex").write_text(sweep.command(*table, *rows, errors=False), encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0 and b"Overfull" not in done.stdout and b"too large" not in done.stdout, done.stdout[
        -1500:
    ]
