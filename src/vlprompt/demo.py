"""`vlprompt demo`: both papers' methods on real CLIP and real images, in a few minutes on a CPU."""

from __future__ import annotations

import io
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout

from tabulate import tabulate

from vlprompt.config.merging import from_pairs
from vlprompt.config.schema import CORE
from vlprompt.engine import command
from vlprompt.engine.method import Method
from vlprompt.engine.registry import all_defaults, find_method
from vlprompt.report.tables import harmonic_mean

# The smallest CLIP and shortened recipes, tried on the validation digits. A cropped or mirrored digit is unreadable.
COMMON = "MODEL.BACKBONE.NAME ViT-B/32 DATASET.NUM_SHOTS 16 INPUT.TRANSFORMS ['normalize']"
SHORTENED = {
    "ZeroshotCLIP": "",
    "EvoPrompt": "OPTIM.MAX_EPOCH 5",
    # CLIP's own text features are near chance on these digits, so MMTP is held to them less.
    "MMTP": "OPTIM.MAX_EPOCH 20 OPTIM.LR 0.01 DATALOADER.TRAIN_X.BATCH_SIZE 16 TRAINER.MMTP.KG_WEIGHT 1 "
    "TRAINER.MMTP.META_EPOCHS 1 TRAINER.MMTP.TASKS 10",
}


def pairs_for(method: type[Method], opts: Sequence[str]) -> list[str]:
    """Without the keys that only the other methods read."""
    others = all_defaults().keys() - CORE.keys() - method.defaults().keys()
    return [word for pair in from_pairs(opts).items() if pair[0] not in others for word in pair]


def demo(opts: Sequence[str]) -> None:
    command.keep_freed_memory()
    print("Tuning CLIP ViT-B/32 on 16 images each of the digits 0 to 4 (base), and testing on 5 to 9 (new) too.")
    rows = []
    for name, shortened in SHORTENED.items():
        print(f"{name} ...")
        began, accuracy = time.monotonic(), {}
        own = pairs_for(find_method(name), opts)
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            for classes in ("base", "new"):
                words = ["--trainer", name, "--seed", "1", "--dataset-config-file", "digits"]
                words += ["--output-dir", f"{folder}/{classes}", *COMMON.split(), *shortened.split(), *own]
                args = command.parse([*words, "DATASET.SUBSAMPLE_CLASSES", classes])
                trainer = command.build_trainer(args)
                if classes == "base":
                    trainer.train()
                else:
                    trainer.load_model(f"{folder}/base")
                    trainer.test()
                result = trainer.folder.result()
                assert result
                accuracy[classes] = result.accuracy
        rows.append([name, *accuracy.values(), harmonic_mean(**accuracy), time.monotonic() - began])
    print(tabulate(rows, ["Method", "Base", "New", "HM", "Seconds"], floatfmt=".1f"))
