"""What a run ran on."""

from __future__ import annotations

import platform

import PIL
import torch

from vlprompt import __version__
from vlprompt.engine.model import Model
from vlprompt.runs.record import Json


def environment(model: Model) -> Json:
    return {
        "vlprompt": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "pillow": PIL.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "device": torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else "cpu",
        "products": model.precision,
        "threads": torch.get_num_threads(),
    }
