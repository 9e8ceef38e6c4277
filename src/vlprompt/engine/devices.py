"""Which device a run takes, and its random numbers."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from vlprompt.errors import Refusal
from vlprompt.files import derive_seed

SHARED_BY = "VLPROMPT_JOBS_PER_GPU"  # a sweep sets it for its workers


def nvidia_smi(fields: str, *options: str) -> list[list[str]]:
    """A row for each card that the driver lists, whether or not torch can use it."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits", *options]
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
        return [line.split(", ") for line in listing.splitlines()]
    return []


def pick_device(use_cuda: bool) -> torch.device:
    """One device per run, however many are visible."""
    if use_cuda and torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
        try:
            torch.ones(1, device=device).add(1)
        except RuntimeError as error:
            raise _unusable(torch.cuda.get_device_name(device), str(error).partition("\n")[0]) from None
        return device
    if use_cuda:
        require_no_idle_gpu()
    return torch.device("cpu")


def require_no_idle_gpu() -> None:
    """Refuse to run on the CPU beside a card that is meant for this process."""
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    hidden = named is not None and not named.startswith((*"0123456789", "GPU-", "MIG-"))
    if not hidden and not torch.cuda.is_available() and (cards := nvidia_smi("name,driver_version")):
        raise _unusable(cards[0][0], f"the driver is {cards[0][-1]}")


def _unusable(card: str, reason: str) -> Refusal:
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    return Refusal(
        f"torch {torch.__version__}, {build}, cannot use the {card} ({reason}). Install a build that suits the card "
        "and its driver, such as: pip install --force-reinstall torch torchvision --index-url "
        "https://download.pytorch.org/whl/cu126. To run on the CPU, set USE_CUDA False, or give --device cpu."
    )


@contextmanager
def seeded(device: torch.device, *values: object) -> Iterator[None]:
    """Seed torch's generators of the CPU and the device for a while, and leave the caller's streams as they were."""
    gpus = [device.index or 0] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            generator.manual_seed(derive_seed(*values))
        yield
