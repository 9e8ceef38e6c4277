"""The arguments of `vlprompt run` and `vlprompt search`."""

from __future__ import annotations

import argparse

from vlprompt.config.protocols import DATASETS
from vlprompt.engine.command import add_include


def _add_common(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="?", metavar="ROOT", help="the same as --root")
    add("--root", help="the folder that holds the datasets")
    add("--output", default="output", help="default: output")
    add("--trainers", nargs="+", default=["EvoPrompt", "MMTP"], metavar="NAME", help="default: EvoPrompt MMTP")
    add(
        "--datasets",
        nargs="+",
        metavar="NAME",
        help="or dataset configs. Default: the protocol's. A transfer's targets",
    )
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N", help="default: 1 2 3")
    add("--shots", nargs="+", type=int, metavar="N", help="default: 16, and 1 2 4 8 16 for few-shot")
    add("--opts", nargs="+", action="extend", default=[], metavar="KEY VALUE", help="config overrides")
    add("--configs", metavar="DIR", help="a configs folder whose files take the place of the shipped ones")
    add_include(parser)
    add("--dry-run", action="store_true", help="check everything and list the jobs")
    add("--gpus", nargs="+", metavar="ID", help="places among the visible GPUs, from 0; default: all")
    add("--jobs-per-gpu", type=int, metavar="N", help="default: as many as fit. Without a GPU, the jobs to run at once")
    add(
        "--slurm",
        nargs="*",
        metavar="KEY=VALUE",
        help="submit the jobs to Slurm, with any options of submitit's, such as partition=gpu time=4:00:00",
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("protocol", choices=DATASETS)
    _add_common(parser)
    add("--source", metavar="NAME", help="the dataset that a transfer trains on; default: imagenet")
    add("--ablations", nargs="+", metavar="NAME", help="of the ablations protocol, only these")
    add("--entry", metavar="TRAIN_PY", help="run each job through this train.py of a CoOp-family checkout")


def add_search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("protocol", choices=("base2new", "few-shot"))
    _add_common(parser)
    add("--grid", nargs="+", action="append", required=True, metavar="KEY VALUE", help="a key and its values to try")
    add("--on-new-classes", action="store_true", help="score the real new classes' validation images; reports say so")
    add("--plot-format", default="png", choices=("png", "pdf", "svg"))
    parser.set_defaults(source=None, ablations=None, entry=None)
