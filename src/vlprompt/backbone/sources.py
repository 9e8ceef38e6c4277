"""From a backbone's name to its weights."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from vlprompt.backbone import architectures
from vlprompt.backbone.files import read_tensors
from vlprompt.backbone.weights import Weights
from vlprompt.errors import Refusal, require, unknown
from vlprompt.files import read_json, user_path

HUB_FILE = "open_clip_model.safetensors"
OPEN_CLIP_CONFIG = "open_clip_config.json"
TOKENIZER = ("tokenizer_config.json", "tokenizer.json")
OPENAI = {
    "ViT-B/16": "timm/vit_base_patch16_clip_224.openai",
    "ViT-B/32": "timm/vit_base_patch32_clip_224.openai",
    "ViT-L/14": "timm/vit_large_patch14_clip_224.openai",
    "ViT-L/14@336px": "timm/vit_large_patch14_clip_336.openai",
    "RN50": "timm/resnet50_clip.openai",
    "RN101": "timm/resnet101_clip.openai",
}
FILE_SUFFIXES = (".pt", ".pth", ".bin", ".safetensors", ".ckpt", ".tar")
Finder = Callable[..., Path | None]  # the first of some files that a folder or a repository has


def load_weights(name: str) -> Weights:
    """See docs/backbones.md for the names."""
    path, (architecture, colon, tag) = user_path(name), name.partition(":")
    if name in OPENAI:
        return _openai(name)
    if path.is_file():
        return _from_file(path)
    if path.is_dir():
        return _from_repository(str(path), partial(_in_folder, path))
    if architecture == "hf-hub":
        return _from_repository(tag, partial(_on_hub, tag))
    if colon and len(architecture) > 1:
        return _from_open_clip(architecture, tag)
    require(not name.endswith(FILE_SUFFIXES) and not Path(name).is_absolute(), f"The backbone {path} does not exist.")
    if re.fullmatch(r"[\w.-]+/[\w.-]+", name) and not name.lower().startswith("vit-"):
        return _from_repository(name, partial(_on_hub, name))
    others = "A file, a folder, a Hugging Face name or an open_clip name:tag also works."
    raise Refusal(f"{unknown('backbone', name, OPENAI)} {others}")


def is_missing_file(name: str) -> bool:
    """Whether a backbone's name is, or ends in, the path of a file or folder that is not there."""
    path = name if Path(name).is_absolute() else name.partition(":")[2]
    return Path(path).is_absolute() and not Path(path).exists()


def _in_folder(folder: Path, *files: str) -> Path | None:
    return next((folder / file for file in files if (folder / file).is_file()), None)


def _on_hub(repository: str, *files: str) -> Path | None:
    """What is cached needs no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in files:
        if isinstance(cached := try_to_load_from_cache(repository, file), str):
            return Path(cached)
    for file in files:
        with suppress(Exception):  # the hub client's exceptions differ between its versions
            return Path(hf_hub_download(repository, file))
    return None


def _tokenizer(beside: Path, repository: str) -> Path:
    """The folder of a tokenizer's files: `beside` the weights, or from the hub."""
    if all(_in_folder(beside, file) for file in TOKENIZER):
        return beside
    paths = [path for file in TOKENIZER if (path := _on_hub(repository, file))]
    require(
        len(paths) == len(TOKENIZER),
        f"The tokenizer of {repository} is not cached and could not be downloaded. Download its "
        f"{' and '.join(TOKENIZER)} elsewhere, and put them beside the weights.",
    )
    return paths[0].parent


def _openai(name: str) -> Weights:
    if (path := _on_hub(OPENAI[name], HUB_FILE)) is None:
        raise Refusal(
            f"The weights of {name} are not cached and could not be downloaded. "
            f"Download https://huggingface.co/{OPENAI[name]}/resolve/main/{HUB_FILE} elsewhere, put it in "
            "any folder, and give its path as MODEL.BACKBONE.NAME. OpenAI's own file, which CoOp keeps in "
            "~/.cache/clip, works in the same way."
        )
    return Weights(path, read_tensors([path]))


def _from_file(path: Path) -> Weights:
    """It has OpenAI's architecture, unless a config beside it says otherwise."""
    beside = partial(_in_folder, path.parent)
    if path.name.startswith("open_clip") and beside(OPEN_CLIP_CONFIG):
        return _from_repository(str(path.parent), beside, path)
    if (config := beside("config.json")) and _is_of_clip_model(config) and "model" in path.name:
        return _from_transformers(config, [path], beside)
    tensors = read_tensors([path])
    require(
        "logit_bias" not in tensors, f"{path} is a SigLIP. Name its architecture too, as in ViT-B-16-SigLIP:{path}."
    )
    return Weights(path, tensors)


def _is_of_clip_model(config: Path) -> bool:
    with suppress(Refusal, AttributeError):
        return bool(read_json(config).get("model_type") == "clip")
    return False


def _from_repository(name: str, find: Finder, file: Path | None = None) -> Weights:
    def found(*files: str) -> Path:
        if (path := find(*files)) is None:
            raise Refusal(
                f"The backbone {name} has no {' or '.join(files)}, or it is not cached and could not be downloaded. "
                "Check the name, or download the model's files elsewhere and give their folder."
            )
        return path

    config = found(OPEN_CLIP_CONFIG, "config.json")
    if config.name == OPEN_CLIP_CONFIG:
        path, stored = file or found(HUB_FILE, "open_clip_pytorch_model.bin"), read_json(config)
        tokenizer = partial(_tokenizer, Path(name))
        facts = architectures.of_open_clip(name, stored["model_cfg"], stored.get("preprocess_cfg", {}), tokenizer)
        return Weights(path, read_tensors([path]), **facts)
    require(_is_of_clip_model(config), f"The backbone {name} is neither a CLIPModel nor in open_clip's format.")
    path = found(
        "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"
    )
    shards = sorted({*read_json(path)["weight_map"].values()}) if path.suffix == ".json" else []
    return _from_transformers(config, [*map(found, shards)] or [path], find)


def _from_transformers(config: Path, paths: list[Path], find: Finder) -> Weights:
    processor = find("preprocessor_config.json")
    facts = architectures.of_transformers(str(config), read_json(config), read_json(processor) if processor else {})
    return Weights(paths[0], read_tensors(paths), **facts)


def _from_open_clip(architecture: str, tag: str) -> Weights:
    import open_clip

    config = open_clip.get_model_config(architecture)
    if config is None:
        raise unknown("open_clip architecture", architecture, open_clip.list_models())
    path, tags = user_path(tag), open_clip.list_pretrained_tags_by_model(architecture)
    source: dict[str, Any] = {} if path.is_file() else open_clip.get_pretrained_cfg(architecture, tag)
    if not source and not path.is_file():
        raise unknown(f"tag of {architecture}", tag, tags)
    # All of a SigLIP's tags share their preprocessing, which a file does not name.
    like = open_clip.get_pretrained_cfg(architecture, tags[0]) if tags and "init_logit_bias" in config else {}
    quick = {"quick_gelu": True} if source.get("quick_gelu") else {}
    facts = architectures.of_open_clip(architecture, config | quick, source or like, partial(_tokenizer, path.parent))
    if source:
        try:
            path = Path(open_clip.download_pretrained(source))
        except Exception as error:
            raise Refusal(
                f"Could not download {architecture}:{tag} ({type(error).__name__}). Download "
                f"{source.get('hf_hub') or source['url']} elsewhere and give {architecture}:PATH_TO_THE_FILE."
            ) from None
    return Weights(path, read_tensors([path]), **facts)
