"""`vlprompt report`, mostly on trees of logs as CoOp-family code writes them."""

import csv
import io
import json
import shutil
import subprocess

import pytest
from PIL import Image
from support import killed_in, refused

from vlprompt.cli import main
from vlprompt.config import merging
from vlprompt.config.protocols import BENCHMARKS
from vlprompt.config.recipes import shipped_recipes
from vlprompt.data.registry import find_dataset
from vlprompt.engine.registry import all_defaults
from vlprompt.report.published import published
from vlprompt.report.report import Report
from vlprompt.report.tables import harmonic_mean


def write_log(folder, trainer, dataset, classes, accuracy, seed=1, model_dir="", protocol="base2new", **options):
    """A Dassl log of the shipped recipe, with `options` changed. Without an accuracy, it breaks off."""
    shots = options.get("DATASET.NUM_SHOTS", 16)
    source = "imagenet" if protocol == "transfer" else dataset
    settings = merging.merge(all_defaults(), shipped_recipes().settings(trainer, protocol, source, shots))
    settings |= {"TRAINER.NAME": trainer, "DATASET.NAME": find_dataset(dataset).__name__, "SEED": seed}
    settings |= {"DATASET.NUM_SHOTS": 16, "DATASET.SUBSAMPLE_CLASSES": classes, **options}
    total = settings.pop("total", find_dataset(dataset).test_sizes[("all", "base", "new").index(classes)])
    text = f"***\n** Arguments **\n***\neval_only: {bool(model_dir)}\nmodel_dir: {model_dir}\n***\n** Config **\n***\n"
    text += f"{merging.to_cfg(settings)}\nCollecting env info ...\n"
    text += "" if model_dir else "epoch [1/2] batch [1/1]\n=> result\n* accuracy: 1.0%\n"
    if accuracy is not None:
        text += "" if model_dir else "Finish training\n"
        text += f"=> result\n* total: {total:,}\n* accuracy: {accuracy}%\n* error: 0.0%\n"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ("log.txt-2024-01-01" if (folder / "log.txt").exists() else "log.txt")).write_text(text, encoding="utf-8")


def base_to_new(tree, trainer, dataset, base, new, seed=1, cfg="cfg", **options):
    tail = f"{dataset}/shots_16/{trainer}/{cfg}/seed{seed}"
    write_log(tree / "base2new/train_base" / tail, trainer, dataset, "base", base, seed, **options)
    if base is not None:  # as in KgCoOp's scripts, the evaluation does not repeat the training's options
        write_log(
            tree / "base2new/test_new" / tail, trainer, dataset, "new", new, seed, f"old/base2new/train_base/{tail}"
        )


def rows(tree, title):
    table = next(table for table in Report([tree]).tables if table.title.startswith(title))
    return {(row.method, row.source.split()[0]): row for row in table.rows}


def test_mean_spread_n_and_the_difference_to_the_published_row(tmp_path):
    for seed, (base, new) in enumerate([(90, 80), (94, 76), (None, None)], 1):
        base_to_new(tmp_path, "EvoPrompt", "eurosat", base, new, seed)
    row = rows(tmp_path, "base2new: EuroSAT")["EvoPrompt", "measured"]
    assert [(cell.mean, cell.std, cell.n) for cell in row.cells.values()][:2] == [(92, 2, 2), (78, 2, 2)]
    assert row.cells["HM"].mean == pytest.approx(2 * 92 * 78 / 170)
    assert row.differences == pytest.approx({"Base": -2.1, "New": -2.1, "HM": 2 * 92 * 78 / 170 - 86.54})
    (note,) = Report([tmp_path]).notes
    assert note.startswith("Not finished") and note.endswith("seed3")


def test_a_resumed_log_and_a_later_evaluation_into_the_same_folder(tmp_path):
    base_to_new(tmp_path, "CoOp", "dtd", None, None)
    base_to_new(tmp_path, "CoOp", "dtd", 70, 50)
    base_to_new(tmp_path, "CoOp", "dtd", 72, None, seed=2)
    write_log(tmp_path / "base2new/train_base/dtd/shots_16/CoOp/cfg/seed2", "CoOp", "dtd", "new", 5, 3, "here")
    cells = rows(tmp_path, "base2new")["CoOp", "measured"].cells
    assert (cells["Base"].seeds, cells["New"].seeds, cells["HM"].n) == ({1: 70, 2: 72}, {1: 50, 3: 5}, 1)
    assert "Missing: base2new, CoOp, DescribableTextures (new), seed 2" in Report([tmp_path]).notes


def test_the_overall_hm_is_of_the_means_and_papers_are_averaged_over_the_same_datasets(tmp_path):
    base_to_new(tmp_path, "MMTP", "dtd", 90, 10)
    base_to_new(tmp_path, "MMTP", "eurosat", 10, 90)
    overall = rows(tmp_path, "base2new: mean of")
    assert overall["MMTP", "measured"].cells["HM"].mean == 50
    assert overall["MMTP", "MMTP"].cells["Base"].mean == pytest.approx((78.87 + 91.23) / 2)


def test_over_all_eleven_every_row_follows_one_rule_and_the_printed_figure_is_kept(tmp_path):
    for dataset in BENCHMARKS:
        base_to_new(tmp_path, "EvoPrompt", dataset, 80, 70)
    table = Report([tmp_path]).tables[0]
    assert table.dataset == "mean of 11 datasets"
    assert rows(tmp_path, table.title)["EvoPrompt", "EvoPrompt"].cells["HM"].mean == pytest.approx(80.89, abs=0.01)
    assert any("printed as 80.73" in note for note in table.notes)
    assert {"LASP", "MMRLpp", "SkipTuning", "ProVP"} <= {row.method for row in table.rows}


def test_the_published_data_is_whole_and_consistent():
    counts = {name: len(published(name)) for name in ("base2new", "cross-dataset", "domain-gen")}
    assert counts == {"base2new": 42, "cross-dataset": 10, "domain-gen": 7 + 10}
    for row in published("base2new"):
        assert row.paper not in ("EvoPrompt", "MMTP") or len(row.figures) == (1 if " " in row.method else 12)
        for dataset, figures in row.figures.items():
            assert dataset in row.notes or abs(harmonic_mean(figures["base"], figures["new"]) - figures["hm"]) < 0.06


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"OPTIM.MAX_EPOCH": 5}, "OPTIM.MAX_EPOCH 5"),
        ({"TRAINER.COOP.W": 2.0}, "TRAINER.COOP.W 2.0"),
        ({"DATASET.NUM_SHOTS": 4}, "DATASET.NUM_SHOTS 4"),
        ({"MODEL.BACKBONE.NAME": "RN50"}, "RN50"),
        ({"TEST.SPLIT": "val"}, "TEST.SPLIT 'val'"),
        ({"total": 100}, "not the published test set"),
    ],
)
def test_an_altered_run_is_marked_and_not_compared(tmp_path, options, note):
    base_to_new(tmp_path, "KgCoOp", "dtd", 70, 50, **{"TRAINER.COOP.CTX_INIT": True, "TRAINER.COOP.N_CTX": 4})
    base_to_new(tmp_path, "KgCoOp", "dtd", 60, 40, 2, "other", **options)
    found = rows(tmp_path, "base2new")
    official, altered = found["KgCoOp", "measured"], found["KgCoOp *1", "measured"]
    assert (official.cells["Base"].seeds, altered.cells["Base"].seeds) == ({1: 70}, {2: 60})
    assert official.differences and not altered.differences
    for style in ("table", "csv", "json"):
        assert note in Report([tmp_path]).render(style)


def test_a_sweep_stays_in_one_row_where_an_override_is_imagenets_recipe(tmp_path):
    for dataset in ("imagenet", "dtd"):
        base_to_new(tmp_path, "EvoPrompt", dataset, 70, 50, **{"OPTIM.MAX_EPOCH": 5})
    assert rows(tmp_path, "base2new: mean")["EvoPrompt *1", "measured"].cells["Base"].mean == 70


def test_ablations_stand_beside_their_published_rows(tmp_path):
    base_to_new(tmp_path, "EvoPrompt", "imagenet", 77, 70, **{"TRAINER.EVOPROMPT.KCL_WEIGHT": 0.0})
    found = rows(tmp_path, "EvoPrompt ablations: ImageNet")
    assert found["EvoPrompt no_kcl", "measured"].differences["Base"] == pytest.approx(77 - 77.24)


def other_protocols(tree):
    for seed in (1, 2):
        source = f"imagenet/CoOp/cfg_16shots/seed{seed}"
        write_log(tree / source, "CoOp", "imagenet", "all", 70 + seed, seed, protocol="transfer")
        for dataset, accuracy in (("dtd", 40), ("eurosat", 50), ("imagenetv2", 64), ("imagenet_r", 76)):
            folder = tree / f"evaluation/CoOp/cfg_16shots/{dataset}/seed{seed}"
            write_log(folder, "CoOp", dataset, "all", accuracy, seed, f"output/{source}", "transfer")
        for trainer, shots in [(trainer, shots) for trainer in ("CoOp", "MMTP") for shots in (1, 4, 16)]:
            folder, accuracy = (
                tree / f"dtd/{trainer}/cfg_{shots}shots/seed{seed}",
                50 + shots + seed + 3 * (trainer == "MMTP"),
            )
            write_log(
                folder, trainer, "dtd", "all", accuracy, seed, protocol="few-shot", **{"DATASET.NUM_SHOTS": shots}
            )


def test_the_other_protocols(tmp_path):
    other_protocols(tmp_path)
    cross, domain = (rows(tmp_path, name)["CoOp", "measured"] for name in ("cross-dataset", "domain-gen"))
    assert [cell.mean for cell in cross.cells.values()] == [71.5, 40, 50, 45]
    assert cross.differences["Mean"] == pytest.approx(45 - (41.92 + 46.39) / 2)
    assert domain.differences["Mean"] == pytest.approx(70 - (64.20 + 75.21) / 2)
    few = rows(tmp_path, "few-shot: Desc")["CoOp", "measured"].cells
    assert {column: cell.mean for column, cell in few.items()} == {"1 shot": 52.5, "4 shots": 55.5, "16 shots": 67.5}


def test_a_log_without_its_config_goes_by_its_path(tmp_path):
    for half, accuracy in (("train_base", 80), ("test_new", 60)):
        (folder := tmp_path / f"base2new/{half}/dtd/shots_16/IVLP/cfg/seed1").mkdir(parents=True)
        (folder / "log.txt").write_bytes(f"\ufeff=> result\r\n* accuracy: {accuracy}%\r\n".encode())
    assert rows(tmp_path, "base2new: Desc")["IVLP *1", "measured"].cells["HM"].mean == pytest.approx(480 / 7)


NASTY = "=cmd|猫_é & 100% {x} \\input #1 $"


@pytest.fixture
def nasty(tmp_path):
    other_protocols(tmp_path)
    base_to_new(tmp_path, "EvoPrompt", "eurosat", 99, 10)
    write_log(tmp_path / "own", "KgCoOp", "dtd", "base", 5, **{"DATASET.NAME": NASTY, "DATASET.TEMPLATE": "[a] ^~{}"})
    return Report([tmp_path])


def test_users_text_stays_text(nasty):
    assert NASTY in nasty.render("table")
    assert NASTY in {figure["dataset"] for figure in json.loads(nasty.render("json"))["figures"]}
    assert f"'{NASTY}" in {row["dataset"] for row in csv.DictReader(io.StringIO(nasty.render("csv")))}
    assert r"=cmd\|猫\_é \& 100% {x} \\input \#1 \$" in nasty.render("markdown")
    assert r"猫\_é \& 100\% \{x\} \textbackslash{}input \#1 \$" in nasty.render("latex")


def test_the_best_is_bold(nasty):
    assert r"EvoPrompt & \textbf{99.00} & 10.00" in nasty.render("latex")
    assert "**99.00**" in nasty.render("markdown")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(nasty, tmp_path):
    (tmp_path / "report.tex").write_text(nasty.render("latex"), encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-1500:]


def test_our_own_runs_unfinished_damaged_or_scored_early(runs, tmp_path):
    run = runs.train("CoOp", "tree/1", {"TRAIN.CHECKPOINT_FREQ": 1})
    runs.evaluate("CoOp", run, "tree/early", flags=["--load-epoch", 1])
    with killed_in(1):
        runs.train("CoOp", "tree/2", seed=2)
    (runs.train("CoOp", "tree/3", seed=3) / "result.json").write_text("{")
    notes = "\n".join(Report([tmp_path / "tree"]).notes)
    assert f"Not finished: {tmp_path}/tree/2" in notes and "3/result.json is not valid JSON" in notes
    assert "scored at epoch 1" in notes and "not the published test set" in notes


def test_an_empty_tree_is_refused(tmp_path):
    with refused("no finished runs"):
        main(["report", str(tmp_path)])


def test_plots(runs, tmp_path):
    other_protocols(tmp_path / "tree")
    for dataset, base in (("dtd", 80), ("eurosat", 50)):
        base_to_new(tmp_path / "tree", "MMTP", dataset, base, 60)
    runs.train("EvoPrompt", "tree/evo", {"TEST.EVERY_EPOCH": True})
    assert main(["report", str(tmp_path / "tree"), "--plots", str(tmp_path / "plots"), "--baseline", "CoOp"]) == 0
    paths = sorted((tmp_path / "plots").iterdir())
    assert {path.name.split("_")[0] for path in paths} == {"accuracy", "base", "few", "gain", "magnitude"}
    assert all(len(Image.open(path).getcolors(1 << 20)) > 20 for path in paths)
    with refused("Did you mean CoOp"):
        main(["report", str(tmp_path / "tree"), "--plots", str(tmp_path / "plots"), "--baseline", "CoOP2"])
