"""CoOp's train.py: its flags, and the order in which they and the config files are merged."""

from __future__ import annotations

import argparse
import ctypes
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vlprompt import plugins
from vlprompt.config import merging, quirks
from vlprompt.config.files import find_config, read_config
from vlprompt.config.recipes import shipped_recipes
from vlprompt.config.schema import CORE, Settings
from vlprompt.data.registry import name_and_key
from vlprompt.engine.registry import all_defaults, find_method
from vlprompt.errors import require
from vlprompt.files import user_path
from vlprompt.runs.folder import RunFolder

if TYPE_CHECKING:
    from vlprompt.engine.tasks import Library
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


def add_include(parser: argparse.ArgumentParser) -> None:
    text = "a file or a folder with your own methods, datasets and configs/"
    parser.add_argument("--include", nargs="+", action="extend", default=[], metavar="PATH", help=text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for flag, (key, text) in FLAGS.items():
        many = flag.endswith(("transforms", "domains"))
        parser.add_argument(flag, dest=key, metavar=flag[2:].upper(), nargs="+" if many else None, help=text)
    parser.add_argument("--dataset-config-file", metavar="YAML", help="or just a name, such as eurosat")
    parser.add_argument("--config-file", metavar="YAML", help="default: the trainer's base-to-new recipe")
    add_include(parser)
    parser.add_argument("--eval-only", action="store_true", help="score the model in --model-dir")
    parser.add_argument("--model-dir", default="", help="the output folder of a training run")
    parser.add_argument("--load-epoch", type=int, help="default: the run's final model")
    parser.add_argument("--no-train", action="store_true", help="check the config and the data, then stop")
    parser.add_argument("opts", nargs=argparse.REMAINDER, metavar="KEY VALUE", help="config overrides")


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("vlprompt train")
    add_arguments(parser)
    return parser.parse_args(words)


def _take_back_pairs(args: argparse.Namespace) -> None:
    """--include takes every word that follows it, the KEY VALUE pairs too."""
    is_key = [bool(re.fullmatch(r"[A-Z][A-Z_]*(\.\w+)*", w)) and not user_path(w).exists() for w in args.include]
    if any(is_key):
        first = is_key.index(True)
        args.include, args.opts = args.include[:first], args.include[first:] + args.opts


def _typed(args: argparse.Namespace) -> Settings:
    flags = {key: value for key, _ in FLAGS.values() if (value := getattr(args, key))}
    flags |= {"RUN.EVAL_ONLY": True} if args.eval_only else {}
    flags |= {"RUN.MODEL_DIR": repr(args.model_dir)} if args.model_dir else {}
    flags |= {} if args.load_epoch is None else {"RUN.LOAD_EPOCH": args.load_epoch}
    return flags | merging.from_pairs(args.opts)


def read_settings(args: argparse.Namespace) -> Settings:
    """Later wins: defaults, the dataset's file, the trainer's file, flags, pairs."""
    _take_back_pairs(args)
    plugins.include(args.include)
    defaults, typed = all_defaults(), _typed(args)
    dataset: Settings = {}
    if name := args.dataset_config_file:
        bare = not user_path(name).is_file() and user_path(name).suffix not in (".yaml", ".yml")
        path = shipped_recipes().path(f"datasets/{name}.yaml") if bare else find_config(name)
        dataset = read_config(path) if path else {"DATASET.NAME": repr(name)}
    recipe = read_config(find_config(args.config_file)) if args.config_file else {}
    settings = merging.merge(defaults, dataset, recipe, typed)
    require(settings["TRAINER.NAME"], "Name a method with --trainer, such as --trainer EvoPrompt.")
    require(settings["DATASET.NAME"], "Name a dataset, as in --dataset-config-file configs/datasets/eurosat.yaml.")
    method, (name, key) = find_method(settings["TRAINER.NAME"]), name_and_key(settings["DATASET.NAME"])
    if args.config_file:
        _require_no_evaluation(find_config(args.config_file), settings, method.learns)
    else:
        default = shipped_recipes().settings(method.__name__, "base2new", key, settings["DATASET.NUM_SHOTS"])
        require(default is not None, no_recipe(method.__name__, "Name one with --config-file"))
        settings = merging.merge(defaults, dataset, default or {}, typed)
    require(
        settings["RUN.EVAL_ONLY"] or not (settings["RUN.MODEL_DIR"] or settings["RUN.LOAD_EPOCH"] >= 0),
        "--model-dir and --load-epoch need --eval-only. To train on from a checkpoint, set MODEL.INIT_WEIGHTS.",
    )
    return settings | {"TRAINER.NAME": method.__name__, "DATASET.NAME": name}


def no_recipe(trainer: str, cure: str) -> str:
    return (
        f"{trainer} has no recipe. {cure}, put one beside its file as configs/trainers/{trainer}/vit_b16.yaml, "
        'or have its class name another method\'s: recipe = "CoOp".'
    )


def _require_no_evaluation(file: Path, settings: Settings, learns: bool) -> None:
    """The config of an evaluation in format 1 does not say that it is one, nor of which model."""
    if file.name == "config.yaml" and learns and not settings["RUN.EVAL_ONLY"]:
        recorded = RunFolder(file.parent).record()
        require(
            not recorded or recorded.kind == "train",
            f"{file} is the config of an evaluation. To repeat that, add --eval-only --model-dir RUN.",
        )


def build_trainer(args: argparse.Namespace, library: Library | None = None, quiet: bool = False) -> Trainer:
    from vlprompt.engine.trainer import Trainer, trainer_class

    settings = read_settings(args)
    typed = [*map(quirks.canonical, _typed(args))]
    method = find_method(settings["TRAINER.NAME"])
    others = {key: settings.get(key) for key in typed if key not in CORE | method.defaults()}
    for key, value in others.items():
        require(
            value == all_defaults().get(key),
            f"{key} {value!r} would have no effect, since {method.__name__} does not read it. "
            f"Its keys are under TRAINER.{method.namespace}: {', '.join(method.settings or ['PREC'])}.",
        )
    return trainer_class(method, Trainer)(merging.to_cfg(settings), typed, library, quiet)


def keep_freed_memory() -> None:
    """glibc hands each freed activation back to the system, and faulting it in again costs a CPU run a fifth."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((-1, 1 << 30), (-3, 32 << 20)):  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD
            ctypes.CDLL(None).mallopt(option, size)


def run(args: argparse.Namespace) -> None:
    keep_freed_memory()
    trainer = build_trainer(args)
    if args.no_train:
        trainer.check()
    else:
        trainer.train()
