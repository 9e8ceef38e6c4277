"""CoOp's train.py: its flags, and the order in which they and the config files are merged."""

from __future__ import annotations

import argparse
import ctypes
import platform
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vlprompt.config import merging
from vlprompt.config.recipes import find_config, recipe_for
from vlprompt.config.schema import Settings
from vlprompt.engine.registry import all_defaults, find_dataset, find_method, lookup_dataset
from vlprompt.errors import require
from vlprompt.files import user_path

if TYPE_CHECKING:
    from vlprompt.engine.trainer import Trainer

# flag: config key, help
FLAGS = {
    "--root": ("DATASET.ROOT", "the folder that holds the datasets"),
    "--output-dir": ("OUTPUT_DIR", "where this run writes"),
    "--trainer": ("TRAINER.NAME", "such as EvoPrompt, MMTP, CoOp, KgCoOp or ZeroshotCLIP"),
    "--seed": ("SEED", "0 or more; without it a seed is drawn and recorded"),
    "--backbone": ("MODEL.BACKBONE.NAME", "such as ViT-B/16 or RN50, or a file"),
    "--resume": ("RESUME", "another run's folder to go on from; a run's own folder needs no flag"),
    "--transforms": ("INPUT.TRANSFORMS", "training augmentations"),
    "--head": ("MODEL.HEAD.NAME", argparse.SUPPRESS),
    "--source-domains": ("DATASET.SOURCE_DOMAINS", argparse.SUPPRESS),
    "--target-domains": ("DATASET.TARGET_DOMAINS", argparse.SUPPRESS),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, (key, text) in FLAGS.items():
        many = flag.endswith(("transforms", "domains"))
        parser.add_argument(flag, dest=key, metavar=flag[2:].upper(), nargs="+" if many else None, help=text)
    parser.add_argument("--dataset-config-file", metavar="YAML", help="or just a name, such as eurosat")
    parser.add_argument("--config-file", metavar="YAML", help="default: the trainer's base-to-new recipe")
    parser.add_argument("--eval-only", action="store_true", help="score the model in --model-dir")
    parser.add_argument("--model-dir", default="", help="the output folder of a training run")
    parser.add_argument("--load-epoch", type=int, help="default: the run's final model")
    parser.add_argument("--no-train", action="store_true", help="check the config and the data, then stop")
    parser.add_argument("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config overrides")


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("vlprompt train")
    add_arguments(parser)
    return parser.parse_args(words)


def read_settings(args: argparse.Namespace) -> Settings:
    """Later wins: defaults, the dataset's file, the trainer's file, flags, pairs."""
    defaults = all_defaults()
    dataset: Settings = {}
    if name := args.dataset_config_file:
        bare = not user_path(name).is_file() and not user_path(name).suffix
        dataset = {"DATASET.NAME": find_dataset(name).__name__} if bare else merging.from_file(find_config(name))
    recipe = merging.from_file(find_config(args.config_file)) if args.config_file else {}
    flags = {key: value for key, _ in FLAGS.values() if (value := getattr(args, key))}
    pairs = merging.from_pairs(args.opts)
    settings = merging.merge(defaults, dataset, recipe, flags, pairs)
    require(settings["TRAINER.NAME"], "Name a method with --trainer, such as --trainer EvoPrompt.")
    require(settings["DATASET.NAME"], "Name a dataset, as in --dataset-config-file configs/datasets/eurosat.yaml.")
    trainer = find_method(settings["TRAINER.NAME"]).__name__
    known = lookup_dataset(settings["DATASET.NAME"])
    if not args.config_file:
        default = recipe_for(trainer, "base2new", known.key if known else "", settings["DATASET.NUM_SHOTS"])
        settings = merging.merge(defaults, dataset, default.settings(), flags, pairs)
    return settings | {"TRAINER.NAME": trainer} | ({"DATASET.NAME": known.__name__} if known else {})


def build_trainer(settings: Settings) -> Trainer:
    from vlprompt.engine.trainer import Trainer, trainer_class

    return trainer_class(find_method(settings["TRAINER.NAME"]), Trainer)(merging.to_cfg(settings))


def keep_freed_memory() -> None:
    """glibc hands each freed activation back to the system, and faulting it in again costs a CPU run a fifth."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((-1, 1 << 30), (-3, 32 << 20)):  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD
            ctypes.CDLL(None).mallopt(option, size)


def run(args: argparse.Namespace) -> None:
    keep_freed_memory()
    require(
        args.eval_only or not (args.model_dir or args.load_epoch is not None),
        "--model-dir and --load-epoch need --eval-only. To train on from a checkpoint, set MODEL.INIT_WEIGHTS.",
    )
    trainer = build_trainer(read_settings(args))
    if args.eval_only:
        trainer.load_model(args.model_dir, args.load_epoch)
        trainer.test()
    elif not args.no_train:
        trainer.train()
    elif trainer.method_class.learns:
        trainer.prepare()
    else:
        trainer.identity("test", trainer.cfg.TEST.SPLIT)
