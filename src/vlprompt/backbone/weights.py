"""From a backbone's name to its tensors, under the names that OpenAI gave them."""

from __future__ import annotations

import hashlib
import pickle
import warnings
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from vlprompt.errors import Refusal, require, unknown
from vlprompt.files import user_path

HUB_FILE = "open_clip_model.safetensors"
OPENAI = {
    "ViT-B/16": "timm/vit_base_patch16_clip_224.openai",
    "ViT-B/32": "timm/vit_base_patch32_clip_224.openai",
    "ViT-L/14": "timm/vit_large_patch14_clip_224.openai",
    "ViT-L/14@336px": "timm/vit_large_patch14_clip_336.openai",
    "RN50": "timm/resnet50_clip.openai",
    "RN101": "timm/resnet101_clip.openai",
}
HEAD_WIDTH = 64
# An open_clip architecture that sets any other key has towers that are not CLIP's.
PLAIN_KEYS = {
    *("embed_dim", "quick_gelu", "vision_cfg", "text_cfg"),
    *("image_size", "layers", "width", "head_width", "patch_size", "mlp_ratio"),
    *("context_length", "vocab_size", "heads"),
}


@dataclass(frozen=True)
class Weights:
    """CLIP's tensors, with the facts that their shapes do not tell."""

    path: Path
    tensors: dict[str, Tensor]
    quick_gelu: bool = True
    image_head_width: int = HEAD_WIDTH
    text_head_width: int = HEAD_WIDTH

    def under(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): t for name, t in self.tensors.items() if name.startswith(prefix)}

    @cached_property
    def fingerprint(self) -> str:
        """Tells models apart, and is the same for one model's float16 and float32 files.

        It samples each matrix, so that a run which needs only the text tower reads little of the rest.
        """
        sha = hashlib.sha256(str((self.quick_gelu, self.image_head_width, self.text_head_width)).encode())
        for name, tensor in sorted(self.tensors.items()):
            if tensor.dim():
                flat = tensor.flatten()
                sha.update(name.encode() + flat[:: max(1, len(flat) // 61)].half().numpy().tobytes())
        return sha.hexdigest()[:16]


def load_weights(name: str) -> Weights:
    """Load by OpenAI's name, from a file, or by open_clip's `architecture:tag` or `architecture:file`."""
    if name in OPENAI:
        return _read(_download(name))
    if user_path(name).is_file():
        return _read(user_path(name))
    architecture, colon, tag = name.partition(":")
    if colon and len(architecture) > 1:
        return _from_open_clip(architecture, tag)
    require(not Path(name).suffix, f"The backbone file {user_path(name)} does not exist.")
    raise Refusal(f"{unknown('backbone', name, OPENAI)} A file or an open_clip name:tag also works.")


def is_missing_file(name: str) -> bool:
    """Whether a backbone's name is, or ends in, the path of a file that is not there."""
    path = name if Path(name).is_absolute() else name.partition(":")[2]
    return Path(path).is_absolute() and not Path(path).is_file()


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = OPENAI[name]
    cached = try_to_load_from_cache(repository, HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, HUB_FILE))
    except Exception as error:  # the hub client's exceptions differ between its versions
        raise Refusal(
            f"The weights of {name} are not cached and could not be downloaded ({type(error).__name__}). "
            f"Download https://huggingface.co/{repository}/resolve/main/{HUB_FILE} elsewhere, put it in "
            "any folder, and give its path as MODEL.BACKBONE.NAME. OpenAI's own file, which CoOp keeps in "
            "~/.cache/clip, works in the same way."
        ) from None


def _from_open_clip(architecture: str, tag: str) -> Weights:
    import open_clip

    config = open_clip.get_model_config(architecture)
    if config is None:
        raise unknown("open_clip architecture", architecture, open_clip.list_models())
    image, text = config.get("vision_cfg", {}), config["text_cfg"]
    unusual = sorted({*config, *image, *text} - PLAIN_KEYS)
    require(
        not unusual,
        f"The backbone {architecture} does not have CLIP's plain towers (it sets {', '.join(unusual)}). "
        "Use a CLIP ViT or ResNet.",
    )
    path, source = user_path(tag), {}
    if not path.is_file():
        source = open_clip.get_pretrained_cfg(architecture, tag)
        if not source:
            tags = open_clip.list_pretrained_tags_by_model(architecture)
            raise unknown(f"tag of {architecture}", tag, tags)
        try:
            path = Path(open_clip.download_pretrained(source))
        except Exception as error:
            raise Refusal(
                f"Could not download {architecture}:{tag} ({type(error).__name__}). Download "
                f"{source.get('hf_hub') or source['url']} elsewhere and give {architecture}:PATH_TO_THE_FILE."
            ) from None
    return _read(
        path,
        quick_gelu=bool(config.get("quick_gelu") or source.get("quick_gelu")),
        image_head_width=image.get("head_width", HEAD_WIDTH),
        text_head_width=text["width"] // text["heads"],
    )


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _read(path: Path, **architecture: Any) -> Weights:
    try:
        if path.suffix == ".safetensors":
            state: Any = load_file(path)
        elif is_torchscript(path):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # TorchScript is deprecated, but it is what OpenAI ships
                state = torch.jit.load(path, map_location="cpu").state_dict()
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state)
    except (SafetensorError, RuntimeError, pickle.UnpicklingError, EOFError, AttributeError) as error:
        raise Refusal(
            f"{path} is damaged or does not hold weights ({type(error).__name__}). Download it again."
        ) from None
    tensors = {n.removeprefix("module."): t for n, t in state.items() if isinstance(t, Tensor)}
    tensors.pop("attn_mask", None)
    require(
        {"token_embedding.weight", "text_projection", "visual.conv1.weight", "logit_scale"} <= tensors.keys()
        and not any(".ls_1." in n or "attn_pool" in n or n == "logit_bias" for n in tensors),
        f"The backbone {path} is not a CLIP ViT or ResNet with OpenAI's tensor names.",
    )
    return Weights(path, tensors, **architecture)
