"""Which cards a local sweep takes, and how many jobs share each."""

from __future__ import annotations

import os
from collections.abc import Sequence

import psutil
import torch

from vlprompt.engine.devices import nvidia_smi
from vlprompt.errors import require

# What one job needs. A step of most datasets waits on Python, so that several jobs leave each other room on a card.
GPU_GB, HOST_GB, CORES, MOST = 6, 10, 3, 6


def chosen_gpus(asked: Sequence[str] | None) -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them. `asked` are places among the visible ones, or their names there."""
    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = [name.strip() for name in named.split(",")][:count] if named else [*map(str, range(count))]
    words = [part.strip() for word in asked or [] for part in word.split(",") if part.strip()]
    places = {str(place): name for place, name in enumerate(visible)}
    if places.keys() >= {*words}:
        return list(dict.fromkeys(places[word] for word in words)) or visible
    require({*visible} >= {*words}, f"--gpus {' '.join(words)}: {count} GPUs are visible, and they count from 0.")
    return list(dict.fromkeys(words))


def jobs_per_gpu(gpus: Sequence[str]) -> int:
    """As many as the fullest card's memory, its compute mode, and the host's cores and memory allow."""
    cards = nvidia_smi("memory.free,compute_mode", f"--id={','.join(gpus)}") if gpus else []
    if not cards or any(mode != "Default" or not free.isdigit() for free, mode in cards):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    by_host = min(cores // CORES, int(psutil.virtual_memory().available / 1e9 // HOST_GB)) // len(gpus)
    return max(1, min(MOST, by_host, *(int(free) // 1024 // GPU_GB for free, _ in cards)))
