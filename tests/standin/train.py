"""A stand-in for a CoOp checkout. With STANDIN=kgcoop it has that repository's older config."""

import argparse
import json
import os
import random
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from dassl.data.datasets import DATASET_REGISTRY
from dassl.engine import TRAINER_REGISTRY
from yacs.config import CfgNode

from vlprompt.dassl import plug_in

CUSTOM_TEMPLATES = {"EuroSAT": "an edited photo of {}.", "Private": "a private {}."}


@DATASET_REGISTRY.register
class EuroSAT:
    """Draws its shots from the global `random`, as CoOp's datasets do."""

    def __init__(self, cfg):
        folder = Path(cfg.DATASET.ROOT) / "eurosat"
        rows = json.loads((folder / "split_zhou_EuroSAT.json").read_text())
        by_label = [[row for row in rows["train"] if row[1] == label] for label in range(8)]
        rows["train"] = [row for group in by_label for row in random.sample(group, cfg.DATASET.NUM_SHOTS)]
        first = 4 * (cfg.DATASET.SUBSAMPLE_CLASSES == "new")
        self.train_x, self.val, self.test = (
            [
                SimpleNamespace(impath=str(folder / "2750" / path), label=label - first, classname=name)
                for path, label, name in rows[split]
                if first <= label < first + 4
            ]
            for split in ("train", "val", "test")
        )
        self.lab2cname = {item.label: item.classname for item in self.train_x}


@DATASET_REGISTRY.register
class Private(EuroSAT):
    """Only the host knows it. Like ImageNet, it validates on its test set."""

    def __init__(self, cfg):
        super().__init__(cfg)
        self.val = self.test


@DATASET_REGISTRY.register
class ImageNetV2(EuroSAT):
    def __init__(self, cfg):
        super().__init__(cfg)
        self.train_x, self.val = self.test, None


@TRAINER_REGISTRY.register
class CoOp:
    def __init__(self, cfg):
        self.cfg = cfg

    def load_model(self, directory, epoch):
        assert epoch, "there is no model-best.pth.tar"

    def train(self):
        print("epoch [1/1]\nFinish training")
        self.test()

    def test(self):
        print("The host's own trainer\n=> result\n* accuracy: 12.5%")


@TRAINER_REGISTRY.register
class ZeroshotCLIP(CoOp):
    pass


class Tee:
    """Dassl's logger: buffered, and never on an existing log.txt."""

    def __init__(self, folder):
        path = Path(folder, "log.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.console, self.file = sys.stdout, open(f"{path}-{time.time()}" if path.exists() else path, "w")  # noqa: SIM115

    def write(self, text):
        self.console.write(text)
        self.file.write(text)

    def flush(self):
        self.file.flush()


def default_cfg():
    old = os.environ.get("STANDIN") == "kgcoop"
    imagenet = {"PIXEL_MEAN": [0.485, 0.456, 0.406], "PIXEL_STD": [0.229, 0.224, 0.225], "TRANSFORMS": ()}
    return CfgNode(
        {
            "SEED": -1,
            "INPUT": imagenet if old else {**imagenet, "RRCROP_SCALE": (0.08, 1.0)},
            "DATALOADER": {"TRAIN_X": {"SAMPLER": "RandomSampler"}},
            "TRAINER": {"COOP": {"N_CTX": 16, "CTX_INIT": False if old else ""}, "THEIRS": {"KEY": 1}},
        }
    )


def main(words):
    parser = argparse.ArgumentParser()
    for flag in ("root", "output-dir", "trainer", "config-file", "dataset-config-file", "model-dir"):
        parser.add_argument(f"--{flag}", default="")
    parser.add_argument("--seed", type=int, default=-1)
    parser.add_argument("--load-epoch", type=int)
    parser.add_argument("--eval-only", action="store_true")
    parser.add_argument("opts", nargs=argparse.REMAINDER)
    args, cfg = parser.parse_args(words), default_cfg()
    plug_in(cfg, replace=bool(os.environ.get("STANDIN_REPLACE")))
    for file in filter(None, (args.dataset_config_file, args.config_file)):
        cfg.merge_from_file(file)
    cfg.DATASET.ROOT, cfg.OUTPUT_DIR, cfg.TRAINER.NAME = args.root, args.output_dir, args.trainer
    cfg.SEED = args.seed or -1
    cfg.merge_from_list(args.opts)
    cfg.freeze()
    random.seed(cfg.SEED if cfg.SEED >= 0 else None)
    sys.stdout = tee = Tee(cfg.OUTPUT_DIR)
    try:
        print(f"** Arguments **\neval_only: {args.eval_only}\nmodel_dir: {args.model_dir}\n** Config **\n{cfg}\n.")
        trainer = TRAINER_REGISTRY.get(cfg.TRAINER.NAME)(cfg)
        if args.eval_only:
            trainer.load_model(args.model_dir, epoch=args.load_epoch)
            trainer.test()
        else:
            trainer.train()
    finally:
        sys.stdout = tee.console
        tee.file.close()


if __name__ == "__main__":
    main(sys.argv[1:])
