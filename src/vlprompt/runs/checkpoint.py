"""Checkpoint files: where they are in a run, and reading and writing them."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from vlprompt import pickles
from vlprompt.errors import Refusal, require, some
from vlprompt.files import write_atomically
from vlprompt.runs import format_1
from vlprompt.runs.folder import saved_epochs
from vlprompt.runs.record import Trained, format_of

BEST = "model-best.pth.tar"
EXPORTED = ("vlprompt", "epoch", "seen", "served")
Checkpoint = dict[str, Any]  # Dassl's keys; in ours, "vlprompt" says what the model is and "seen" what it has seen


def read(path: Path) -> Checkpoint:
    """Read ours or another project's, whose scheduler and optimizer objects become inert stand-ins."""
    require(path.is_file(), f"There is no checkpoint at {path}.")
    try:
        checkpoint = _read_exported(path) if path.suffix == ".safetensors" else pickles.load_torch_file(path)
        if "state_dict" not in checkpoint:
            checkpoint = {"state_dict": checkpoint}
        state = checkpoint["state_dict"].items()
        checkpoint["state_dict"] = {name.removeprefix("module."): t.detach() for name, t in state}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise Refusal(f"{path} is damaged or is not a checkpoint ({error}). Restore it, or move it away.") from None
    if "vlprompt" in checkpoint:
        format_of(checkpoint["vlprompt"], path)
    return dict(checkpoint)


def _read_exported(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, "pt") as file:
        stored = {name: json.loads(text) for name, text in (file.metadata() or {}).items() if name in EXPORTED}
    return {**stored, "state_dict": safetensors.torch.load_file(path)}


def write_exported(path: Path, checkpoint: Checkpoint) -> None:
    """What was learned and what the model is, without the optimizer."""
    tensors = {
        name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in checkpoint["state_dict"].items()
    }
    metadata = {name: json.dumps(checkpoint[name]) for name in EXPORTED if name in checkpoint}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def described(path: Path, checkpoint: Checkpoint) -> Trained | None:
    """None for another project's."""
    if (stored := checkpoint.get("vlprompt")) is None:
        return None
    return format_1.trained(stored, path.parents[1]) if stored["format"] == 1 else Trained.from_json(stored)


def read_from_run(run: Path, epoch: int | None) -> tuple[Path, Checkpoint]:
    """The checkpoint of `epoch`, or the model that the run ended with. `run` may also be its folder of checkpoints,
    or one file.
    """
    if run.is_file():
        checkpoint = read(run)
        require(epoch in (None, checkpoint.get("epoch")), f"{run} is of epoch {checkpoint.get('epoch')}, not {epoch}.")
        return run, checkpoint
    run = run.parent if any(run.glob("model*.pth.tar*")) else run
    saved = saved_epochs(run)
    best = next(run.glob(f"*/{BEST}"), None)
    if epoch is None and best and not saved:
        return best, read(best)
    require(saved, f"{run} holds no checkpoint. Give the output folder of a training run.")
    require(
        epoch is None or epoch in saved,
        f"{run} has no checkpoint of epoch {epoch}, only of {some([*saved])}.",
    )
    path = saved[max(saved) if epoch is None else epoch]
    checkpoint = read(path)
    if epoch is not None:
        return path, checkpoint
    if "vlprompt" in checkpoint:
        stored = checkpoint["vlprompt"]
        done, planned = checkpoint["epoch"], stored.get("epochs") or stored["settings"]["OPTIM.MAX_EPOCH"]
        require(
            done == planned,
            f"The run in {run} stopped after epoch {done} of {planned}. Start it again to finish it, "
            f"or ask for that epoch (--load-epoch {done}).",
        )
        best = best if stored["settings"]["TEST.FINAL_MODEL"] == "best_val" else None
    return (best, read(best)) if best else (path, checkpoint)


def write(path: Path, checkpoint: Checkpoint) -> None:
    content = io.BytesIO()
    torch.save(checkpoint, content)
    write_atomically(path, content.getvalue())


def write_epoch(folder: Path, checkpoint: Checkpoint, keep_every: int) -> Path:
    """Write an epoch's checkpoint, then remove the earlier ones that were there only to resume from."""
    path = folder / f"model.pth.tar-{checkpoint['epoch']}"
    write(path, checkpoint)
    write_atomically(folder / "checkpoint", path.name + "\n", durable=False)
    for epoch, old in saved_epochs(folder.parent).items():
        if old != path and not (keep_every and epoch % keep_every == 0):
            old.unlink()
    return path
