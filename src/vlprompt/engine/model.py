"""A method on a backbone: built from a config, or rebuilt from a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import load_clip
from vlprompt.backbone.precision import product_dtype
from vlprompt.config.merging import to_cfg
from vlprompt.config.schema import DECISIVE, Settings, differing, is_decisive
from vlprompt.data.views import Views
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.encoder import Encoder, Images
from vlprompt.engine.registry import find_method
from vlprompt.errors import Refusal, require
from vlprompt.files import derive_seed, user_path
from vlprompt.runs.checkpoint import Checkpoint
from vlprompt.runs.record import FORMAT, Record


def pick_device(use_cuda: bool) -> torch.device:
    """One device per run, however many are visible."""
    if use_cuda and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def decisive_settings(settings: Settings) -> Settings:
    """Those that decide what this trainer computes."""
    keys = (*DECISIVE, *find_method(settings["TRAINER.NAME"]).defaults())
    return {key: settings[key] for key in keys if is_decisive(key)}


@contextmanager
def seeded(*values: object) -> Iterator[None]:
    """Seed torch's CPU generator for a while, and leave the caller's stream as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*values))
        yield


class Model:
    """`description` says which method, backbone, settings and classes the weights belong to."""

    def __init__(self, settings: Settings, classes: ClassList, device: torch.device) -> None:
        self.settings, self.cfg, self.device = settings, to_cfg(settings), device
        method, name = find_method(settings["TRAINER.NAME"]), settings["MODEL.BACKBONE.NAME"]
        self.clip = load_clip(name, device)
        side = self.clip.image.resolution
        require(
            settings["INPUT.SIZE"] == [side, side],
            f"INPUT.SIZE is {settings['INPUT.SIZE']}, but {name} takes {side} pixels. Set INPUT.SIZE {side},{side}.",
        )
        self.encoder = Encoder(self.clip, self.cfg, product_dtype(device, settings[method.key("PREC")]))
        with seeded(settings["SEED"]):
            self.method = method(self.cfg, self.clip, classes).to(device)
        self.description: Record = {
            "format": FORMAT,
            "settings": decisive_settings(settings),
            "defaults": method.defaults(),
            "backbone": str(user_path(name)) if user_path(name).is_file() else name,
            "fingerprint": self.clip.weights.fingerprint,
            "classes": asdict(classes),
            "epoch": 0,
        }

    @classmethod
    def restored(
        cls,
        path: Path,
        checkpoint: Checkpoint,
        settings: Settings,
        classes: ClassList,
        device: torch.device,
        log: Callable[[str], None],
    ) -> Model:
        """The checkpoint's model, for evaluation. Its own method settings win over those in `settings`."""
        method = find_method(settings["TRAINER.NAME"])
        description = checkpoint.get("vlprompt")
        if description:
            free = [method.key(name) for name in method.test_settings]
            own = {k: v for k, v in description["settings"].items() if k in method.defaults() and k not in free}
            if changed := differing(own, settings):
                log("From the checkpoint: " + ", ".join(f"{key} {own[key]!r}" for key in changed))
            settings = settings | own | {"OPTIM.MAX_EPOCH": description["settings"]["OPTIM.MAX_EPOCH"]}
            classes = ClassList(**description["classes"])
        model = cls(settings, classes, device)
        model.load(path, checkpoint, classes, log)
        model.description = description or model.description | {
            "assumed": True,
            "epoch": checkpoint.get("epoch"),
        }
        return model

    def load(self, path: Path, checkpoint: Checkpoint, classes: ClassList, log: Callable[[str], None]) -> None:
        """Take a checkpoint's weights, if they belong to this method and backbone."""
        trainer, state = type(self.method).__name__, checkpoint["state_dict"]
        if description := checkpoint.get("vlprompt"):
            theirs = description["settings"]["TRAINER.NAME"]
            require(theirs == trainer, f"{path} was learned by {theirs}, not {trainer}. Use --trainer {theirs}.")
            require(
                description["fingerprint"] == self.description["fingerprint"],
                f"{path} was learned on other weights ({description['backbone']}) than {self.clip.name}'s. "
                "Set MODEL.BACKBONE.NAME to those.",
            )
        else:
            self._check_start_token(path, state.get("token_prefix", state.get("prompt_learner.token_prefix")))
            log(f"{path} does not say how it was trained. Assuming {trainer} on {self.clip.name}, as configured.")
        try:
            self.method.restore(state if description else self.method.from_official(state, classes))
        except (RuntimeError, KeyError) as error:
            raise Refusal(
                f"{path} does not fit {trainer} with these settings. Use the trainer and config that wrote it. "
                + " ".join(str(error).split())[:400]
            ) from None
        self.method.to(self.device)
        if description:
            self.require_usable(description["classes"]["names"] == classes.names)

    def _check_start_token(self, path: Path, stored: Tensor | None) -> None:
        """CoOp's family saves the start token's embedding once per class, which gives its backbone away."""
        if stored is not None and stored.dim() == 3 and (stored == stored[0]).all() and stored.float().std() > 0:
            ours = self.clip.text.embed([tokens.START])
            require(
                stored[0].shape == ours.shape and torch.allclose(stored[0].float(), ours, rtol=0.01, atol=1e-4),
                f"{path} was learned on another backbone than {self.clip.name}. Set MODEL.BACKBONE.NAME to that.",
            )

    def require_usable(self, same_classes: bool) -> None:
        require(
            same_classes or not self.method.class_specific,
            "A class-specific context can only score the classes that it was trained on. Train with CSC False.",
        )

    def bind(self, classes: ClassList) -> Classes:
        trained = ClassList(**self.description["classes"])
        self.require_usable(trained.names == classes.names)
        same = (trained.dataset, trained.names) == (classes.dataset, classes.names)
        return Classes(classes, self.method, self.encoder, None if self.description.get("assumed") else same)

    def views(self, as_seen: bool) -> Views:
        return Views(self.clip.image.resolution, self.settings["INPUT.INTERPOLATION"], as_seen)

    @property
    def image_tower_is_frozen(self) -> bool:
        return not self.method.image_prompts()

    def images(self, pixels: Tensor, training: bool = False) -> Images:
        with_frozen = training and self.method.needs_frozen_images
        return self.encoder.images(pixels, self.method.image_prompts(), with_frozen)

    def start_epoch(self, epoch: int) -> None:
        with seeded(self.settings["SEED"], epoch):
            self.method.start_epoch(epoch)
        self.method.to(self.device)

    def checkpoint(self, epoch: int) -> Checkpoint:
        """The part of a checkpoint that evaluation reads."""
        self.description["epoch"] = epoch
        state = {name: tensor.cpu() for name, tensor in self.method.state_dict().items()}
        return {"state_dict": state, "epoch": epoch, "val_result": None, "vlprompt": self.description}
