"""`vlprompt search`, `vlprompt.train`, and the pages that show them."""

import re
import shlex
import shutil
import subprocess

import pytest
import trees
from PIL import Image
from support import code_blocks, measured, pairs, refused, result, tiny_options

import vlprompt
from vlprompt.report.report import Report
from vlprompt.trainers.coop import CoOp

GRID = ["--datasets", "eurosat", "--grid", "TRAINER.COOP.W", 0, 50, "--grid", "OPTIM.WARMUP_CONS_LR", 0.001, 0.3]


def search(sweep, root, *flags, **kwargs):
    return sweep(root, flags=[*GRID, *flags], command="search", **kwargs)


@pytest.mark.parametrize(
    ("protocol", "flags", "classes"), [("base2new", [], 4), ("base2new", ["--on-new-classes"], 8), ("few-shot", [], 8)]
)
def test_a_search_opens_no_test_image_and_by_default_no_new_class(sweep, tmp_path, protocol, flags, classes):
    trees.split_file(tmp_path)
    for path in tmp_path.glob("eurosat/2750/*/*.jpg"):
        if int(path.stem) >= 200 or int(path.parent.name[1]) >= classes:
            path.unlink()
    assert "4 jobs, 0 of them finished" in search(sweep, tmp_path, *flags, protocol=protocol)
    assert "4 of them finished" in search(sweep, tmp_path, *flags, protocol=protocol)


@pytest.mark.parametrize(("flags", "where"), [([], "the base classes"), (["--on-new-classes"], "base and new classes")])
def test_the_winner_is_a_recipe_and_the_report_says_what_it_was_chosen_on(sweep, root, flags, where):
    printed = search(sweep, root, *flags)
    scores = {}
    for folder in sweep.output.glob("search/base2new/train_base/**/seed1"):
        base, new = (
            result(sweep.output / str(folder).replace("train_base", half)) for half in ("train_base", "test_new")
        )
        key = base["settings"]["TRAINER.COOP.W"], base["settings"]["OPTIM.WARMUP_CONS_LR"]
        scores[key] = 2 * base["accuracy"] * new["accuracy"] / (base["accuracy"] + new["accuracy"])
    assert len(scores) == 4 and Image.open(sweep.output / "search/sensitivity_KgCoOp.png").width > 1000
    sweep.command(*shlex.split(printed.splitlines()[-1])[1:], "--seeds", 1)
    (run,) = sweep.output.glob("base2new/train_base/**/seed1")
    settings = result(run)["settings"]
    assert scores[settings["TRAINER.COOP.W"], settings["OPTIM.WARMUP_CONS_LR"]] == max(scores.values())
    assert settings["TEST.SPLIT"] == "test" and len(measured(sweep.output)) == 3
    assert f"chosen by a search on validation images of {where} of EuroSAT" in "".join(Report([sweep.output]).notes)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--grid", "OPTIM.LRR", 1], "OPTIM.LR"),
        (["--grid", "OPTIM.LR"], "needs the values"),
        (["--grid", "OPTIM.LR", 0.1, "fast"], "'fast'"),
        (["--grid", "TEST.SPLIT", "test"], "sets TEST.SPLIT itself"),
        (["--grid", "OPTIM.GAMMA", 0.2, 0.3], "no effect"),
    ],
)
def test_a_bad_grid_starts_nothing(sweep, root, flags, message):
    with refused(message):
        search(sweep, root, *flags)
    assert not sweep.output.exists()


def test_several_datasets_of_ones_own_and_a_transfer_between_them(sweep, tmp_path):
    configs = []
    for name, start in (("birds", 0), ("cars", 50)):
        trees.class_folders(tmp_path / "data" / name, [f"{name} {letter}" for letter in "abcd"], start=start)
        configs.append(tmp_path / f"{name}.yaml")
        configs[-1].write_text(f"DATASET: {{NAME: {name.title()}, FOLDER: {name}, TEMPLATE: 'some {name}: {{}}'}}")
    sweep(tmp_path / "data", flags=["--datasets", *configs])
    sweep(tmp_path / "data", flags=["--source", configs[0], "--datasets", configs[1]], protocol="cross-dataset")
    found = {(protocol, dataset, column) for protocol, dataset, _, column in measured(sweep.output)}
    assert {("base2new", "mean of Birds, Cars", "HM"), ("cross-dataset", "from Birds", "Cars")} <= found
    (run,) = sweep.output.glob("base2new/train_base/cars/**/seed1")
    assert result(run)["model"]["classes"]["template"] == "some cars: {}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_page_from_an_idea_to_a_paper(sweep, plugin, root, backbone, monkeypatch):
    monkeypatch.chdir(plugin(code_blocks("paper", "python")[0], "related.py").parent)
    for line in code_blocks("paper", "bash")[0].replace("\\\n", "").splitlines():
        program, *words = shlex.split(line.replace("DATA", str(root)))
        if program == "pdflatex":
            done = subprocess.run([program, "-halt-on-error", *words], capture_output=True, input="", text=True)
            assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-1500:]
        elif ">" in words:
            latex = sweep.command(*words[:-2], errors=False)
            open(words[-1], "w").write(latex)  # noqa: SIM115
        else:
            tiny = tiny_options(backbone) | {"OPTIM.MAX_EPOCH": 1}
            printed = sweep.command(*words, *(["--opts", *pairs(tiny)] if words[0] != "report" else []))
    assert "Related less KgCoOp" in printed
    assert re.findall(r"^(CLIP|KgCoOp|Ours)(?: \{\*\}\d)? &", latex, re.M) == ["CLIP", "KgCoOp", "Ours"]
    assert latex.count(r"\includegraphics") >= 2 and r"\textbf" in latex


def test_train_returns_the_result_and_the_model_and_takes_a_class(runs, plugin, tmp_path):
    class InACell(CoOp):
        pass

    seen, options = [], tiny_options(runs.backbone) | {"DATASET.TEMPLATE": ""}
    arguments = {"root": runs.root, "dataset": "eurosat", "trainer": InACell, "output": tmp_path / "run"}
    found, model = vlprompt.train(**arguments, options=options, on_epoch=seen.append)
    assert seen == found.history and [figures["epoch"] for figures in seen] == [1, 2, 3]
    images = sorted(runs.root.glob("eurosat/2750/*/20?.jpg"))
    right = [label == int(path.parent.name[1]) for path, label in zip(images, model(images).argmax(1).tolist())]
    assert found.accuracy == pytest.approx(100 * sum(right) / 24)
    assert vlprompt.train(**arguments, options=options, on_epoch=seen.append).result == found and len(seen) == 3
    with pytest.raises(vlprompt.Refusal, match=r"OPTIM\.LR"):
        vlprompt.train(**arguments, options=options | {"OPTIM.LRR": 1})


def test_the_example_of_logging_to_mlflow(runs, tmp_path, monkeypatch):
    for name, value in {
        "TRACKING_URI": tmp_path.as_uri() + "/log",
        "ALLOW_FILE_STORE": "true",
        "DISABLE_TELEMETRY": "true",
    }.items():
        monkeypatch.setenv(f"MLFLOW_{name}", value)
    monkeypatch.chdir(tmp_path)
    train, found = vlprompt.train, {}
    monkeypatch.setattr(
        vlprompt, "train", lambda **given: train(**given | {"root": runs.root}, options=tiny_options(runs.backbone))
    )
    exec(code_blocks("python", "python")[1], found)
    mlflow = found["mlflow"]
    logged = mlflow.MlflowClient().get_metric_history(mlflow.last_active_run().info.run_id, "loss")
    assert [(m.step, m.value) for m in logged] == [(e["epoch"], e["loss"]) for e in found["result"].history]
