"""Our trainers inside a CoOp-family codebase, the host. It supplies the config, the data and the evaluator."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any

from yacs.config import CfgNode

from vlprompt.config import quirks
from vlprompt.config.merging import flatten, nest
from vlprompt.config.schema import Settings
from vlprompt.data.dataset import DEFAULT_TEMPLATE, Sample
from vlprompt.data.registry import lookup_dataset
from vlprompt.data.task import Task
from vlprompt.engine.experiment import TaskSource
from vlprompt.engine.registry import all_defaults, methods
from vlprompt.engine.trainer import Trainer, trainer_class
from vlprompt.errors import exit_on_refusal, require

DASSL_PIXEL_MEAN = [0.485, 0.456, 0.406]
# In these trainers' modules, CUSTOM_TEMPLATES is the hand-written prompt of each dataset. Hosts edit it.
TEMPLATE_OWNERS = ("ZeroshotCLIP", "ZeroshotCLIP2", "KgCoOp", "MMRL")
_host_templates: dict[str, Mapping[str, str]] = {}


def plug_in(cfg: CfgNode, replace: bool = False) -> None:
    """Register our trainers with Dassl and add the config keys that `cfg` lacks. Call it last in `extend_cfg`.

    A trainer that the host has already stays the host's, unless `replace` is set.
    """
    from dassl.engine import TRAINER_REGISTRY

    defaults = all_defaults()
    aliases = dict.fromkeys(filter(None, map(quirks.alias, defaults)), "")
    _add_missing(cfg, CfgNode(nest(defaults | aliases)))
    for name, method in methods().items():
        if name in TRAINER_REGISTRY.registered_names():
            present = TRAINER_REGISTRY.get(name)
            if issubclass(present, HostedTrainer):
                continue
            if name in TEMPLATE_OWNERS:
                _host_templates[name] = getattr(sys.modules[present.__module__], "CUSTOM_TEMPLATES", {})
            if not replace:
                continue
        TRAINER_REGISTRY.register(trainer_class(method, HostedTrainer), force=True)


def _add_missing(node: CfgNode, defaults: CfgNode) -> None:
    for name, value in defaults.items():
        if name not in node:
            node[name] = value
        elif isinstance(value, CfgNode) and isinstance(node[name], CfgNode):
            _add_missing(node[name], value)


class HostedTrainer(Trainer):
    """Bad input ends the host's script with one message, as it does `vlprompt train`."""

    @exit_on_refusal()
    def __init__(self, cfg: CfgNode) -> None:
        self.host_cfg = cfg
        super().__init__(cfg)
        # This is the first to draw from `random`, so the shots are those of the host's trainers.
        self._task = cache(self._build_task)
        self._task(self.settings["DATASET.SUBSAMPLE_CLASSES"])

    train = exit_on_refusal()(Trainer.train)
    test = exit_on_refusal()(Trainer.test)
    load_model = exit_on_refusal()(Trainer.load_model)

    def read_settings(self, cfg: Mapping[str, Any]) -> Settings:
        host, settings = flatten(cfg), super().read_settings(cfg)
        for key in settings:
            settings[key] = host.get(quirks.alias(key) or "") or settings[key]
        require(
            settings["INPUT.PIXEL_MEAN"] != DASSL_PIXEL_MEAN,
            "The config has no INPUT block, so Dassl would normalise with ImageNet's statistics, not CLIP's. "
            "Use a recipe from `vlprompt configs .`, or copy its INPUT block.",
        )
        for key in (
            "DATASET.VAL_SHOTS",
            "DATASET.SHOTS_FILE",
            "DATASET.LAYOUT",
            "DATASET.LABEL_COLUMN",
            "DATASET.WITHIN_BASE",
            "DATASET.FOLDER",
        ):
            usual = key == "DATASET.VAL_SHOTS" and settings["TEST.FINAL_MODEL"] == "best_val"  # recipes set it
            require(usual or not settings[key], f"{key} has no effect on a host's datasets. Unset it.")
        # The trainer that we replace may have had other templates, and only the host knows its own datasets'.
        name, known = settings["DATASET.NAME"], lookup_dataset(settings["DATASET.NAME"])
        fallback = {} if known else _host_templates.get("ZeroshotCLIP", {})
        theirs = _host_templates.get(self.method_class.__name__, fallback).get(name)
        if (
            theirs
            and not self.method_class.has_ensemble
            and theirs != self.method_class.templates.get(name, known and known.template)
        ):
            settings["DATASET.TEMPLATE"] = settings["DATASET.TEMPLATE"] or theirs
        return settings

    def build_source(self) -> TaskSource:
        return TaskSource(lambda settings, subset: self._task(subset), gives_halves=True)

    def _build_task(self, classes: str) -> Task:
        from dassl.data.datasets import build_dataset

        cfg = self.host_cfg.clone()
        cfg.defrost()
        cfg.DATASET.SUBSAMPLE_CLASSES = classes
        cfg.freeze()
        dataset = build_dataset(cfg)
        parts = {"train": dataset.train_x, "val": dataset.val, "test": dataset.test}
        # CoOp's classes pass the test set where they have no other: ImageNet as val, its variants as train.
        splits = tuple(name for name, part in parts.items() if part and (name == "test" or part is not dataset.test))
        labels = sorted(dataset.lab2cname)
        require(
            labels == list(range(len(labels))),
            f"The labels of {cfg.DATASET.NAME} must run from 0 without gaps.",
        )
        known = lookup_dataset(cfg.DATASET.NAME)
        return Task(
            title=cfg.DATASET.NAME,
            classnames=[str(dataset.lab2cname[label]) for label in labels],
            template=known.template if known else DEFAULT_TEMPLATE,
            splits=splits,
            official=known is not None and known.published_size(classes) == len(dataset.test),
            read=lambda split: [Sample(os.path.abspath(item.impath), int(item.label)) for item in parts[split]],
        )

    def build_evaluator(self) -> Any:
        from dassl.evaluation import build_evaluator

        evaluator = build_evaluator(self.host_cfg, lab2cname=dict(enumerate(self.task.classnames)))
        evaluator.reset()
        return evaluator
