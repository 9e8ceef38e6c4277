"""What the configs of open_clip and of transformers say about a backbone, as the fields of `Weights`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from vlprompt.backbone import tokens
from vlprompt.backbone.weights import Blocks
from vlprompt.errors import require

Config = dict[str, Any]
# An open_clip architecture that sets any other key has other towers than these.
CLIP_KEYS = {
    *("embed_dim", "quick_gelu", "vision_cfg", "text_cfg", "custom_text", "init_logit_bias", "init_logit_scale"),
    *("image_size", "layers", "width", "head_width", "patch_size", "mlp_ratio"),
    *("context_length", "vocab_size", "heads"),
}
SIGLIP = {"timm_pool": "map", "timm_proj": "none", "no_causal_mask": True, "proj_bias": True, "pool_type": "last"}
SIGLIP_KEYS = {*SIGLIP, "timm_model_name", "timm_model_pretrained", "hf_tokenizer_name", "tokenizer_kwargs"}
ACTIVATIONS = {"quick_gelu": "quick_gelu", "gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
BILINEAR = 2  # Pillow's number for it


def of_open_clip(name: str, config: Config, preprocess: Config, tokenizer: Callable[[str], Path]) -> Config:
    """`tokenizer` gives the folder of the one that the config names."""
    image, text = config.get("vision_cfg", {}), config["text_cfg"]
    is_siglip = SIGLIP.items() <= (image | text).items() and "siglip" in image.get("timm_model_name", "")
    known = CLIP_KEYS | ({*SIGLIP_KEYS, "norm_kwargs", "act_kwargs"} if is_siglip else set())
    unusual = sorted({*config, *image, *text} - known)
    require(
        not unusual and preprocess.get("resize_mode") != "longest",
        f"The backbone {name} has neither CLIP's towers nor SigLIP's (it sets {', '.join(unusual) or 'resize_mode'}).",
    )
    activation = "quick_gelu" if config.get("quick_gelu") else "gelu"
    size = image.get("image_size", 224)
    facts = {
        "image": Blocks(activation, image.get("head_width", Blocks().head_width)),
        "text": Blocks(activation, text["width"] // text["heads"]),
        "preprocessing": _inputs(size, *map(preprocess.get, ("mean", "std", "interpolation"))),
        "squash": preprocess.get("resize_mode") == "squash",
    }
    if not is_siglip:
        return facts
    import timm

    with torch.device("meta"):
        block = timm.create_model(image["timm_model_name"]).get_submodule("blocks.0")
    image_tanh = getattr(block.get_submodule("mlp.act"), "approximate", "tanh") == "tanh"
    text_tanh = text.get("act_kwargs", {}).get("approximate") == "tanh"
    eps = text.get("norm_kwargs", {}).get("eps", Blocks().eps)
    of_image: Any = block
    return facts | {
        "image": Blocks("gelu_tanh" if image_tanh else "gelu", of_image.attn.head_dim, of_image.norm1.eps),
        "text": Blocks("gelu_tanh" if text_tanh else "gelu", text["width"] // text["heads"], eps),
        "causal": False,
        "vocabulary": tokens.from_folder(tokenizer(text["hf_tokenizer_name"]), text.get("tokenizer_kwargs", {})),
    }


def of_transformers(name: str, config: Config, processor: Config) -> Config:
    """A saved config leaves out what is as in OpenAI's ViT-B."""

    def blocks(own: Config, width: int, heads: int) -> Blocks:
        activation = own.get("hidden_act", "quick_gelu")
        require(activation in ACTIVATIONS, f"{name} has the activation {activation}, which is not implemented.")
        head_width = own.get("hidden_size", width) // own.get("num_attention_heads", heads)
        return Blocks(ACTIVATIONS[activation], head_width, own.get("layer_norm_eps", Blocks().eps))

    image, text = (
        (config.get(f"{t}_config") or {}) | (config.get(f"{t}_config_dict") or {}) for t in ("vision", "text")
    )
    require(text.get("vocab_size", tokens.END + 1) == tokens.END + 1, f"{name} has another tokenizer than CLIP's.")
    interpolation = "bilinear" if processor.get("resample") == BILINEAR else None
    preprocessing = _inputs(
        image.get("image_size", 224), *map(processor.get, ("image_mean", "image_std")), interpolation
    )
    return {"image": blocks(image, 768, 12), "text": blocks(text, 512, 8), "preprocessing": preprocessing}


def _inputs(size: int | list[int], *values: Any) -> Config:
    given = zip(("INPUT.PIXEL_MEAN", "INPUT.PIXEL_STD", "INPUT.INTERPOLATION"), values)
    found = {key: value if isinstance(value, str) else list(value) for key, value in given if value}
    return found | {"INPUT.SIZE": [size, size] if isinstance(size, int) else list(size)}
