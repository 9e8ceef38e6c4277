"""Reading a file of weights, whichever library named its tensors."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from vlprompt import pickles
from vlprompt.backbone import torchscript
from vlprompt.errors import Refusal, require

CONTAINERS = ("state_dict", "model_state_dict", "model")
WRAPPERS = r"^((module|model|_orig_mod)\.)+"
# Replaced in turn: transformers' CLIPModel, then open_clip's text tower and timm's image tower.
RENAMED = {
    r"^vision_model\.": "visual.",
    r"^text_model\.|^text\.": "",
    r"encoder\.layers|trunk\.blocks": "transformer.resblocks",
    r"embeddings\.patch_embedding|trunk\.patch_embed\.proj": "conv1",
    r"embeddings\.position_embedding\.weight|trunk\.pos_embed": "positional_embedding",
    r"embeddings\.": "",
    r"pre_layrnorm": "ln_pre",
    r"post_layernorm|trunk\.norm": "ln_post",
    r"final_layer_norm": "ln_final",
    r"\.(?:layer_)?norm(\d)": r".ln_\1",
    r"self_attn": "attn",
    r"attn\.qkv\.": "attn.in_proj_",
    r"attn\.proj": "attn.out_proj",
    r"mlp\.fc1": "mlp.c_fc",
    r"mlp\.fc2": "mlp.c_proj",
    r"trunk\.attn_pool": "attn_pool",
    r"^text_projection\.bias": "text_projection_bias",
}
TRANSPOSED = {"text_projection.weight": "text_projection", "visual_projection.weight": "visual.proj"}
NEEDED = {"token_embedding.weight", "text_projection", "visual.conv1.weight", "logit_scale"}


def read_tensors(paths: Sequence[Path]) -> dict[str, Tensor]:
    """Those of one file, or of a model's shards."""
    tensors = {_renamed(name): tensor for path in paths for name, tensor in _read(path).items()}
    tensors = {name: t for name, t in tensors.items() if not name.endswith(("attn_mask", "position_ids"))}
    tensors |= {ours: tensors.pop(theirs).T.contiguous() for theirs, ours in TRANSPOSED.items() if theirs in tensors}
    for match in filter(None, [re.fullmatch(r"(.*\.attn\.)q_proj\.(\w+)", name) for name in tensors]):
        thirds = [tensors.pop(f"{match[1]}{part}_proj.{match[2]}") for part in "qkv"]
        tensors[f"{match[1]}in_proj_{match[2]}"] = torch.cat(thirds)
    require(
        tensors.keys() >= NEEDED and not any(".ls_1." in name or "attn_pool.query" in name for name in tensors),
        f"The backbone {paths[0]} is not a CLIP ViT or ResNet, nor a SigLIP in open_clip's format.",
    )
    if "visual.attn_pool.latent" in tensors:
        tensors["visual.positional_embedding"] = tensors["visual.positional_embedding"][0]
    return tensors


def _renamed(name: str) -> str:
    name = re.sub(WRAPPERS, "", name)
    for theirs, ours in RENAMED.items():
        name = re.sub(theirs, ours, name)
    return name


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            state: Any = load_file(path)
        elif pickles.is_torchscript(path):
            state = torchscript.read_tensors(path)
        else:
            state = pickles.load_torch_file(path)
        state = next((state[name] for name in CONTAINERS if isinstance(state.get(name), dict)), state)
        return {name: tensor.detach() for name, tensor in state.items() if isinstance(tensor, Tensor)}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise Refusal(
            f"{path} is damaged or does not hold weights ({type(error).__name__}). Download it again."
        ) from None
