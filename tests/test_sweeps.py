"""The protocol scripts and `vlprompt run`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trees
from support import ALL_METHODS, REPOSITORY, mostly_slow, pairs, refused, tiny_options, wait_until

from vlprompt.cli import main
from vlprompt.config.protocols import BENCHMARKS, VARIANTS
from vlprompt.config.recipes import shipped_recipes
from vlprompt.report.report import Report
from vlprompt.sweeps import gpus, local

PAPERS = ("EvoPrompt", "MMTP")


def arguments(runs, *flags, trainers=PAPERS, output="out", options=(), root=None):
    words = [root or runs.root, "--output", runs.folder / output, "--trainers", *trainers, "--seeds", 1, *flags]
    short = {"TRAINER.MMTP.TASKS": 1} if "MMTP" in trainers else {}
    opts = pairs(tiny_options(runs.backbone, *trainers) | short | dict(options))
    return [*map(str, words), "--opts", *opts]


def script(name, words, cwd):
    """Start a protocol script from another folder, as a process group of its own."""
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # background shells ignore it
    return subprocess.Popen(["bash", REPOSITORY / f"scripts/{name}.sh", *words], cwd=cwd, env=environment, **options)


def finish(process):
    printed = process.communicate()[0]
    assert process.returncode == 0, printed[-3000:]
    return printed


def measured(output):
    figures = json.loads(Report([output], with_published=False).render("json"))["figures"]
    return {(f["protocol"], f["dataset"], f["method"].split(" *")[0], f["column"]): f["mean"] for f in figures}


def test_all_four_scripts_over_all_15_datasets(runs, tmp_path):
    short = {"OPTIM.MAX_EPOCH": 2, "TRAINER.MMTP.META_EPOCHS": 1, "DATALOADER.TRAIN_X.BATCH_SIZE": 32}
    words, output = arguments(runs, output="my output", options=short), tmp_path / "my output"
    assert "mean of 11 datasets" in finish(script("base2new", words, tmp_path))
    finish(script("cross_dataset", words, tmp_path))
    sources = {path: path.stat().st_mtime_ns for path in output.glob("imagenet/*/*/seed1/result.json")}
    finish(script("domain_gen", words, tmp_path))
    assert len(sources) == 2 and all(path.stat().st_mtime_ns == time for path, time in sources.items())
    finish(script("few_shot", ["--shots", "2", *words[1:], "--root", words[0]], tmp_path))
    assert len(list(output.glob("base2new/t*/*/shots_16/*/*/seed1/result.json"))) == 2 * 2 * len(BENCHMARKS)
    assert {path.parts[-3] for path in output.glob("evaluation/MMTP/*_16shots/*/seed1/result.json")} == {
        *BENCHMARKS[1:],
        *VARIANTS,
    }
    figures = measured(output)
    for name in PAPERS:
        assert ("base2new", "mean of 11 datasets", name, "HM") in figures
        assert ("few-shot", "mean of 11 datasets", name, "2 shots") in figures
        for protocol in ("cross-dataset", "domain-gen"):
            assert {(protocol, "", name, "ImageNet (source)"), (protocol, "", name, "Mean")} <= figures.keys()


def test_the_ablation_script(runs, tmp_path):
    finish(script("ablations", arguments(runs, "--datasets", "dtd", "--shots", 2), tmp_path))
    figures = measured(tmp_path / "out")
    for trainer in PAPERS:
        names = {f"{trainer} {name}" for name in shipped_recipes().ablations(trainer)} | {trainer}
        assert {method for protocol, _, method, _ in figures if protocol == f"{trainer} ablations"} == names


@pytest.mark.parametrize("protocol", ["cross-dataset", "few-shot"])
def test_every_methods_recipes_pass_a_sweeps_checks(runs, sweep, protocol):
    words = arguments(runs, "--datasets", "ucf101", "--shots", 2, "--dry-run", trainers=ALL_METHODS)
    assert f"{len(ALL_METHODS)} jobs" in sweep.command("run", protocol, *words)


@pytest.mark.parametrize("protocol", mostly_slow(["base2new", "cross-dataset", "few-shot"], "base2new"))
def test_every_method_runs_the_protocols_or_leaves_its_cells_empty(runs, sweep, tmp_path, protocol):
    sweep.command("run", protocol, *arguments(runs, "--datasets", "ucf101", "--shots", 2, trainers=ALL_METHODS))
    figures = [(method, column) for found, _, method, column in measured(tmp_path / "out") if found == protocol]
    specific = {"LinearProbe", "TipAdapter", "TipAdapterF", "Discriminant"}
    assert {method for method, _ in figures} == {*ALL_METHODS}  # the generated datasets all have the same classes
    assert specific.isdisjoint(method for method, column in figures if column in ("New", "HM"))


def planned(capsys, *words):
    assert main(["run", *map(str, words), "--dry-run"]) == 0
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("vlprompt train")]


def test_dry_run_lists_each_datasets_recipe_and_writes_nothing(runs, tmp_path, capsys):
    flags = ["--datasets", "imagenet", "DescribableTextures", "--seeds", 1, 2, 3]
    lines = planned(capsys, "base2new", *arguments(runs, *flags, trainers=["EvoPrompt", "KgCoOp"]))
    assert len(lines) == 2 * 2 * 3 * 2
    assert "EvoPrompt/vit_b16_imagenet.yaml" in lines[0] and "EvoPrompt/vit_b16.yaml" in lines[12]
    assert "KgCoOp" in lines[2] and "--seed 1" in lines[2]  # jobs that share images follow each other
    assert "test_new/dtd/shots_16_8.0/KgCoOp/" in lines[-1]
    lines = planned(capsys, "few-shot", *arguments(runs, "--datasets", "dtd", trainers=["CoOp"]))
    assert [line.split(".yaml")[1].rsplit("/")[-1] for line in lines] == [
        *("vit_b16_ep50", "vit_b16_ep100", "vit_b16_ep100", "vit_b16", "vit_b16")
    ]
    assert "_16shots/nctx16_cscFalse_ctpend/seed1" in lines[-1]
    assert not (tmp_path / "out").exists()


def test_all_that_is_wrong_is_reported_at_once(runs, tmp_path):
    trees.split_file(tmp_path / "data")
    (tmp_path / "data/eurosat/2750/c7/200.jpg").unlink()
    options = {"OPTIM.LRR": 1, "SEED": 4, "TRAINER.EVOPROMPT.FIRST_LAYER": 9, "TRAINER.MMTP.META_EPOCHS": 5}
    words = arguments(runs, "--datasets", "eurosat", "dtd", "flowers", options=options, root=tmp_path / "data")
    with refused("Nothing was started") as caught:
        main(["run", "base2new", *words])
    for part in ("OPTIM.LRR", "--seeds", "oxford_flowers", "FIRST_LAYER", "c7/200.jpg", "DescribableTextures", "META"):
        assert part in str(caught.value)
    assert not (tmp_path / "out").exists()


def test_a_failed_job_stops_no_other_and_is_retried_alone(runs, tmp_path, capsys):
    data = shutil.copytree(runs.root, tmp_path / "data")
    os.truncate(data / "dtd/images/c7/200.jpg", 700)
    words = ["run", "base2new", *arguments(runs, "--datasets", "dtd", "eurosat", trainers=["MMTP"], root=data)]
    assert main(words) == 1
    errors = capsys.readouterr().err
    assert "base2new/dtd/" in errors and "c7/200.jpg" in errors and Path(errors.split("log: ")[1].strip()).is_file()
    done = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("result.json")}
    assert len(done) == 3
    trees.image(data / "dtd/images/c7/200.jpg")
    assert main(words) == 0
    assert "2 jobs, 1 of them finished" in capsys.readouterr().out
    assert all(path.stat().st_mtime_ns == time for path, time in done.items())


def test_a_failed_job_that_is_slow_to_say_why_is_heard_and_its_log_is_in_order(runs, plugin, capsys):
    code = """
        import sys, time, types
        from vlprompt import register
        from vlprompt.errors import Refusal
        from vlprompt.trainers.coop import CoOp

        @register
        class Failing(CoOp):
            def logits(self, image, text):
                print("the last step")
                slowly = lambda text: time.sleep(0.3) or sys.__stderr__.write(text)
                sys.stderr = types.SimpleNamespace(write=slowly, flush=sys.__stderr__.flush)
                raise Refusal("the cause")
    """
    flags = ["--datasets", "eurosat", "--include", plugin(code)]
    assert main(["run", "base2new", *arguments(runs, *flags, trainers=["Failing"])]) == 1
    errors = capsys.readouterr().err
    assert "seed1: vlprompt: the cause" in errors
    assert Path(errors.split("log: ")[1].strip()).read_text().endswith("the last step\nvlprompt: the cause\n")


@pytest.mark.usefixtures("sweep")
def test_own_images_own_recipes_and_other_overrides(runs, tmp_path):
    main(["configs", str(tmp_path)])
    images = trees.class_folders(tmp_path / "my pets")

    def sweep(**options):
        options = {"DATASET.TEMPLATE": "a pet {}; $(touch pwned) 'x'", **options}
        flags = ["--datasets", "folder", "--configs", tmp_path / "configs"]
        return main(["run", "base2new", *arguments(runs, *flags, trainers=["KgCoOp"], options=options, root=images)])

    assert sweep() == sweep(**{"OPTIM.LR": 0.1}) == 0
    assert len(list(tmp_path.glob("out/base2new/test_new/folder_my pets/*/KgCoOp/*/seed1/result.json"))) == 2
    assert len(Report([tmp_path / "out"]).tables[0].rows) == 2
    recipe = tmp_path / "configs/trainers/KgCoOp/vit_b16_ep100_ctxv1.yaml"
    recipe.write_text(recipe.read_text().replace("LR: 0.002", "LR: 0.003"))
    with refused("OPTIM.LR: 0.002 there, 0.003 now"):
        sweep()


def workers(marker):
    """The live processes that have this folder in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [path] if f"MARKER={marker}\0".encode() in path.read_bytes() else []
        except OSError:
            continue
    return found


@pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")
def test_a_sweep_that_is_killed_or_interrupted_leaves_nothing_and_ends_the_same(runs, sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("MARKER", str(tmp_path))
    flags, options = ["--datasets", "dtd", "--seeds", 1, 2], {"OPTIM.MAX_EPOCH": 12}
    words = arguments(runs, *flags, trainers=["EvoPrompt"], output="broken", options=options)
    for number, pattern in ((signal.SIGKILL, "EvoPrompt/*/seed1"), (signal.SIGINT, "EvoPrompt/*/seed2")):
        process = script("base2new", words, tmp_path)
        wait_until(lambda: any(tmp_path.glob(f"broken/**/{pattern}/*/model.pth.tar-*")))  # noqa: B023
        assert len(workers(tmp_path)) == 2
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[0] and process.returncode in (-9, 130)
        wait_until(lambda: not workers(tmp_path), 10)
    assert "Not finished" in Report([tmp_path / "broken"]).render("table")
    sweep.command("run", "base2new", *words)
    sweep.command("run", "base2new", *arguments(runs, *flags, trainers=["EvoPrompt"], output="whole", options=options))
    assert Report([tmp_path / "broken"]).render("json") == Report([tmp_path / "whole"]).render("json")


def test_jobs_spread_over_the_gpus(monkeypatch):
    monkeypatch.setattr(gpus.torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    devices = []
    monkeypatch.setattr(local.Slot, "run", lambda self, job: devices.append(self._environment["CUDA_VISIBLE_DEVICES"]))
    assert sorted(local.run_locally(range(4), gpus.chosen_gpus(None), 2)) == [0, 1, 2, 3]
    assert set(devices) == {"4", "6"}


@pytest.mark.parametrize(("names", "methods"), [("abcd", {"EvoPrompt"}), ("abcdefgh", {*PAPERS})])
def test_a_method_that_cannot_run_on_so_few_classes_holds_up_no_other(sweep, tmp_path, names, methods):
    printed = sweep(trees.class_folders(tmp_path / "few", names), PAPERS, options={"OPTIM.MAX_EPOCH": 3})
    assert {method for _, _, method, _ in measured(sweep.output)} == methods
    assert ("Not run" in printed) == ("MMTP" not in methods)


def test_two_equal_sweeps_at_once_both_end_well(runs, tmp_path):
    words = arguments(runs, "--datasets", "dtd", "--seeds", 1, 2, trainers=["KgCoOp"])
    first, second = (finish(process) for process in [script("base2new", words, tmp_path) for _ in range(2)])
    assert first.partition("base2new: ")[2] == second.partition("base2new: ")[2] != ""


def test_a_run_goes_on_once_its_broken_test_image_is_removed(sweep, tmp_path):
    root = trees.class_folders(tmp_path / "pets/train").parent
    os.truncate(trees.class_folders(root / "test", start=50) / "cat/0.png", 200)
    with pytest.raises(AssertionError, match="1 failed"):
        sweep(root)
    (root / "test/cat/0.png").unlink()
    assert "HM" in sweep(root) and "1 of them finished" in sweep(root)
