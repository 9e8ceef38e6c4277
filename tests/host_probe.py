"""Run inside a real host: steps its own trainer and ours on the same batches, and crosses their checkpoints.

usage: host_probe.py TRAINER BACKBONE ROOT OUTPUT YAML [KEY VALUE ...]
"""

import inspect
import json
import sys

import torch
from safetensors.torch import load_file

name, backbone, root, output, recipe, *opts = sys.argv[1:]
sys.path.insert(0, "")

# What the host's own trainer needs to run here at all: a CPU, float32, a scheduler without `verbose`, the tiny CLIP.
torch.Tensor.cuda = torch.nn.Module.cuda = torch.nn.Module.half = lambda self: self
scheduler = torch.optim.lr_scheduler.LRScheduler
if "verbose" not in inspect.signature(initialise := scheduler.__init__).parameters:
    scheduler.__init__ = lambda self, optimizer, last_epoch=-1, verbose=None: initialise(self, optimizer, last_epoch)

from clip.model import build_model  # noqa: E402
from dassl.config import get_cfg_default  # noqa: E402
from dassl.engine import TRAINER_REGISTRY, build_trainer  # noqa: E402
from dassl.utils import set_random_seed  # noqa: E402

import train  # noqa: E402
from vlprompt.dassl import plug_in  # noqa: E402

sys.modules["clip.model"].convert_weights = lambda model: None
module = sys.modules[TRAINER_REGISTRY.get(name).__module__]
module.load_clip_to_cpu = lambda cfg: build_model(load_file(backbone))

cfg = get_cfg_default()
train.extend_cfg(cfg)
cfg.merge_from_file(recipe)
cfg.merge_from_list(opts)
cfg.TRAINER.NAME, cfg.DATASET.ROOT, cfg.DATASET.NAME, cfg.SEED = name, root, "EuroSAT", 1
cfg.OUTPUT_DIR = f"{output}/theirs"
set_random_seed(1)
theirs = build_trainer(cfg)
plug_in(cfg, replace=True)
cfg = cfg.clone()
cfg.OUTPUT_DIR = f"{output}/ours"
ours = build_trainer(cfg)
assert type(ours) is not type(theirs)

context = theirs.model.prompt_learner.ctx
start = context.detach().clone()
ours.model.method.ctx.data = start.clone()
theirs.num_batches, gaps = 2, []
for step in range(10):
    batch = {"img": torch.randn(4, 3, 32, 32), "label": torch.randint(4, (4,))}
    ours.loop.epoch, theirs.batch_idx = divmod(step, 2)
    if theirs.batch_idx == 0:
        ours.loop.step.start_epoch(ours.loop.epoch)
    gaps.append(abs(theirs.forward_backward(batch)["loss"] - ours.forward_backward(batch)["loss"].item()))
    gaps.append((context - ours.model.method.ctx).abs().max().item())
moved = (context - start).abs().max().item()


def score_gap():
    return (theirs.model_inference(batch["img"]) - ours.model_inference(batch["img"])).abs().max().item()


theirs.save_model(4, theirs.output_dir)
ours.load_model(theirs.output_dir, 5)
gaps.append(score_gap())
ours = build_trainer(cfg)
ours.train()
theirs.load_model(cfg.OUTPUT_DIR, 5)
gaps.append(score_gap())
print(json.dumps({"gap": max(gaps), "moved": moved, "accuracies": [theirs.test(), ours.test()]}))
