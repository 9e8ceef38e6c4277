"""The `vlprompt` command. Each subcommand imports what it needs, so that most start without torch."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from vlprompt import __version__, plugins
from vlprompt.data.dataset import Options
from vlprompt.data.registry import datasets, find_dataset
from vlprompt.engine import command
from vlprompt.errors import exit_on_refusal, exit_when_unread, require
from vlprompt.files import prepare_console, user_path
from vlprompt.sweeps import arguments

if TYPE_CHECKING:
    from vlprompt.predict import Classifier


def _train(args: argparse.Namespace) -> int:
    command.run(args)
    return 0


def _run(args: argparse.Namespace) -> int:
    from vlprompt.sweeps.sweep import sweep

    return sweep(args)


def _search(args: argparse.Namespace) -> int:
    from vlprompt.sweeps.search import search

    return search(args)


def _report(args: argparse.Namespace) -> int:
    from vlprompt.report.command import report

    report(args)
    return 0


def _fit(args: argparse.Namespace) -> int:
    from vlprompt.fitting.fit import fit

    command.keep_freed_memory()
    fit(args)
    return 0


def _export(args: argparse.Namespace) -> int:
    from vlprompt.export import export

    export(_classifier(args, "cpu"), args.format, user_path(args.output), print)
    return 0


def _check(args: argparse.Namespace) -> int:
    from vlprompt.data.check import check_all

    names = args.names or [dataset.key for dataset in datasets().values() if dataset.test_sizes]
    options = Options(args.layout, args.label_column)
    return 0 if check_all(names, user_path(args.root), options, args.decode, all_needed=bool(args.names)) else 1


def _download(args: argparse.Namespace) -> int:
    from vlprompt.data.download import download

    require(len(args.names) == 1 or not args.source, "--source is for one dataset at a time.")
    for dataset in [find_dataset(name) for name in args.names]:
        download(dataset, user_path(args.root), user_path(args.source) if args.source else None)
    return 0


def _classifier(args: argparse.Namespace, device: str | None) -> Classifier:
    from vlprompt.api import load

    options = {name: getattr(args, name) for name in ("template", "backbone", "trainer", "include")}
    return load(args.run_dir, args.classes, epoch=args.load_epoch, config=args.config_file, device=device, **options)


def _predict(args: argparse.Namespace) -> int:
    from vlprompt.predict import expand

    command.keep_freed_memory()
    paths = expand(args.images)
    faults: list[str] = []
    rows = list(_classifier(args, args.device).predict_readable(paths, args.top, faults.append))
    if args.json:
        listed = [{"image": p, "classes": [{"name": n, "probability": v} for n, v in best]} for p, best in rows]
        print(json.dumps(listed, indent=1))
    else:
        for path, best in rows:
            print(path, *(f"{name} {100 * probability:.1f}%" for name, probability in best), sep="\t")
    require(not faults, "\n".join([f"{len(faults):,} of {len(paths):,} images were not classified:", *faults]))
    return 0


def _configs(args: argparse.Namespace) -> int:
    from vlprompt.config.recipes import copy_out

    written, kept = copy_out(user_path(args.folder))
    print(f"Wrote {len(written)} files under {user_path(args.folder)}, and left {len(kept)} that were there.")
    return 0


def _demo(args: argparse.Namespace) -> int:
    from vlprompt.demo import demo

    demo(args.opts)
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("vlprompt", description="Prompt tuning of CLIP.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, function: object, text: str, under: Any = commands) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = under.add_parser(name, help=text, description=text)
        sub.set_defaults(function=function)
        return sub

    sub = add("demo", _demo, "tune real CLIP on handwritten digits, in a few minutes")
    sub.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config overrides")

    command.add_arguments(add("train", _train, "train or evaluate one model, with the flags of CoOp's train.py"))
    arguments.add_run(add("run", _run, "run a whole protocol over trainers, datasets and seeds"))
    arguments.add_search(add("search", _search, "try a grid of settings on validation images, and keep the best"))

    sub = add("report", _report, "tabulate runs, ours or CoOp's, beside the published figures")
    sub.add_argument("folders", nargs="*", default=["output"], metavar="FOLDER", help="default: output")
    sub.add_argument("--format", default="table", choices=("table", "markdown", "latex", "csv", "json"))
    sub.add_argument("--layout", default="full", choices=("full", "paper"), help="paper: datasets side by side")
    sub.add_argument("--rows", nargs="+", metavar="NAME[=SHOWN]", help="these rows, in this order, under these names")
    sub.add_argument("--compare", nargs=2, metavar=("A", "B"), help="A less B, with intervals and a paired test")
    sub.add_argument("--efficiency", action="store_true", help="parameters, speed and memory")
    sub.add_argument(
        "--predictions", metavar="CSV", help="write each image's prediction; with --compare, each class's gain too"
    )
    sub.add_argument("--no-published", action="store_true", help="leave out the published rows")
    sub.add_argument("--plots", metavar="DIR", help="also draw plots into this folder")
    sub.add_argument("--plot-format", default="png", choices=("png", "pdf", "svg"))
    sub.add_argument("--baseline", default="ZeroshotCLIP", help="the row that the gain plots compare with")

    actions = add("data", None, "check or download datasets").add_subparsers(required=True, metavar="ACTION")
    check = add("check", _check, "say what is there, what is missing and how to mend it", actions)
    check.add_argument("names", nargs="*", metavar="NAME", help="such as eurosat; default: all benchmarks")
    check.add_argument("--decode", action="store_true", help="also decode every image")
    check.add_argument("--layout", default="", help="for your own images, as DATASET.LAYOUT")
    check.add_argument("--label-column", default="", help="for your own images, as DATASET.LABEL_COLUMN")
    fetch = add("download", _download, "fetch benchmarks into CoOp's layout", actions)
    fetch.add_argument("names", nargs="+", metavar="NAME", help="such as eurosat")
    fetch.add_argument("--source", help="your copy of ImageNet, or the dataset's zip file")
    for sub in (check, fetch):
        sub.add_argument("--root", required=True, help="the folder that holds the datasets")

    sub = add("fit", _fit, "make the best classifier that the time allows from a folder of labelled images")
    sub.add_argument("images", metavar="IMAGES", help="class folders, or images with a table of labels")
    sub.add_argument("--output", required=True, metavar="DIR", help="predict, export and vlprompt.load take it")
    sub.add_argument("--minutes", type=float, default=5, help="default: 5")
    sub.add_argument("--backbone", default="ViT-B/16", help="default: ViT-B/16")
    sub.add_argument("--template", default="", help='such as "a photo of a {}, a type of bird."')
    sub.add_argument("--seed", type=int, default=1, help="default: 1")
    sub.add_argument("--device", choices=("cpu",), help="default: a GPU if there is one")
    sub.add_argument("--layout", default="", help="as DATASET.LAYOUT")
    sub.add_argument("--label-column", default="", help="as DATASET.LABEL_COLUMN")

    predict = add("predict", _predict, "classify images with a trained run")
    export = add("export", _export, "write a trained run as ONNX, a torch.export program, or one small file")
    for sub in (predict, export):
        sub.add_argument("run_dir", metavar="RUN", help="a run's folder, a checkpoint, or an exported safetensors file")
        sub.add_argument("--classes", nargs="+", metavar="NAME", help="default: the training classes")
        sub.add_argument("--template", help='such as "a photo of a {}."; default: the run\'s')
        sub.add_argument("--load-epoch", type=int, help="default: the run's final model")
        sub.add_argument("--backbone", help="where the run's weights file is now, if it has moved")
        sub.add_argument("--trainer", help="for another project's checkpoint, with --backbone and --classes")
        sub.add_argument("--config-file", metavar="YAML", help="for such a checkpoint; default: the trainer's recipe")
        command.add_include(sub)
    predict.add_argument("images", nargs="+", metavar="IMAGE", help="files or folders")
    predict.add_argument("--top", type=int, default=3, help="names per image (default: 3)")
    predict.add_argument("--device", help="such as cpu or cuda:1; default: a GPU if there is one")
    predict.add_argument("--json", action="store_true")
    export.add_argument("--format", required=True, choices=("onnx", "torch", "safetensors"))
    export.add_argument("--output", required=True, metavar="FILE")

    sub = add("configs", _configs, "copy the recipes and scripts into a folder, overwriting nothing")
    sub.add_argument("folder", metavar="DIR")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    prepare_console()
    args = build_parser().parse_args(argv)
    try:
        with exit_on_refusal(), plugins.users_tracebacks(), exit_when_unread():
            return int(args.function(args))
    except KeyboardInterrupt:
        print("\nvlprompt: interrupted. The same command goes on from here.", file=sys.stderr)
        return 130
