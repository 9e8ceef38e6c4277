"""The arguments of `vlprompt run`."""

from __future__ import annotations

import argparse

from vlprompt.config.protocols import DATASETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("protocol", choices=DATASETS)
    add("data", nargs="?", metavar="ROOT", help="the same as --root")
    add("--root", help="the folder that holds the datasets")
    add("--output", default="output", help="default: output")
    add("--trainers", nargs="+", default=["EvoPrompt", "MMTP"], metavar="NAME", help="default: EvoPrompt MMTP")
    add(
        "--datasets",
        nargs="+",
        metavar="NAME",
        help="default: the protocol's; for transfer, these are the targets",
    )
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="N", help="default: 1 2 3")
    add("--shots", nargs="+", type=int, metavar="N", help="default: 16, and 1 2 4 8 16 for few-shot")
    add("--ablations", nargs="+", metavar="NAME", help="of the ablations protocol, only these")
    add("--opts", nargs="+", action="extend", default=[], metavar="KEY VALUE", help="config overrides")
    add("--configs", metavar="DIR", help="a configs folder whose files take the place of the shipped ones")
    add("--entry", metavar="TRAIN_PY", help="run each job through this train.py of a CoOp-family checkout")
    add("--dry-run", action="store_true", help="check everything and list the jobs")
    add("--gpus", nargs="+", metavar="ID", help="default: all that are visible")
    add("--jobs-per-gpu", type=int, default=1, metavar="N", help="without a GPU, the jobs to run at once")
    add(
        "--slurm",
        nargs="*",
        metavar="KEY=VALUE",
        help="submit the jobs to Slurm, with any options of submitit's, such as partition=gpu time=240",
    )
