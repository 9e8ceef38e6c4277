"""The one place that decides the dtype of the towers' matrix products.

Learned parameters, the residual stream, logits and losses are float32 whatever is chosen here.
"""

from __future__ import annotations

import torch


def product_dtype(device: torch.device, setting: str) -> torch.dtype:
    """`setting` is CoOp's PREC, or "bf16". float16 needs loss scaling, which the optimizer then turns on."""
    if setting == "bf16":
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" and setting != "fp32" else torch.float32
