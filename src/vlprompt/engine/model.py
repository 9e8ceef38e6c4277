"""A method on a backbone: built from a config, or rebuilt from a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path

import torch
from torch import Tensor

from vlprompt.backbone import tokens
from vlprompt.backbone.clip import load_clip
from vlprompt.backbone.precision import product_dtype
from vlprompt.backbone.sources import is_missing_file
from vlprompt.config.merging import to_cfg
from vlprompt.config.schema import BACKBONE, DECISIVE, PREPROCESSING, Settings, differing, is_decisive
from vlprompt.data.views import Views
from vlprompt.engine.classes import Classes, ClassList
from vlprompt.engine.devices import seeded
from vlprompt.engine.encoder import Encoder
from vlprompt.engine.images import Images, Inputs
from vlprompt.engine.registry import code_of, find_method
from vlprompt.errors import Refusal, require
from vlprompt.files import digest, user_path
from vlprompt.runs.checkpoint import Checkpoint, described
from vlprompt.runs.record import Trained


def decisive_settings(settings: Settings) -> Settings:
    """Those that decide what this trainer computes."""
    keys = (*DECISIVE, *find_method(settings["TRAINER.NAME"]).defaults())
    return {key: settings[key] for key in keys if is_decisive(key)}


def settings_of(trained: Trained, settings: Settings, typed: Collection[str], log: Callable[[str], None]) -> Settings:
    """`settings`, with the model's own method, preprocessing and backbone. `typed` keys were given outright."""
    method = find_method(settings["TRAINER.NAME"])
    free = [method.key(name) for name in method.test_settings]
    theirs = {key: value for key, value in method.defaults().items() if is_decisive(key)} | trained.settings
    own = {
        key: theirs[key]
        for key in (*method.defaults(), *PREPROCESSING, "DATASET.WITHIN_BASE")
        if key in theirs and key not in free
    }
    own |= {key: theirs[key] for key in free if key not in typed and settings[key] == method.defaults()[key]}
    for key in differing(own, settings):
        require(
            key not in typed or key not in PREPROCESSING,
            f"The model was trained with {key} {own[key]!r}, and cannot be scored with another. Leave it out.",
        )
    if BACKBONE not in typed and not is_missing_file(trained.backbone):
        own[BACKBONE] = trained.backbone
    elif BACKBONE not in typed:
        require(
            user_path(settings[BACKBONE]).exists(),
            f"The model's backbone file {trained.backbone} does not exist. Give its new place as the backbone.",
        )
    if changed := differing(own, settings):
        log("From the checkpoint: " + ", ".join(f"{key} {own[key]!r}" for key in changed))
    return settings | own | {key: theirs[key] for key in ("OPTIM.MAX_EPOCH", "INPUT.TRANSFORMS", "INPUT.RRCROP_SCALE")}


class Model:
    """`trained` says which method, backbone, settings and classes the weights belong to."""

    def __init__(self, settings: Settings, classes: ClassList, device: torch.device, as_stored: bool = False) -> None:
        """With `as_stored`, the settings are a checkpoint's. Else CLIP's preprocessing gives way to the backbone's."""
        method, name = find_method(settings["TRAINER.NAME"]), settings[BACKBONE]
        self.clip = load_clip(name, device)
        own = {} if as_stored else self.clip.weights.preprocessing
        settings = settings | {key: value for key, value in own.items() if settings[key] == DECISIVE[key]}
        self.settings, self.cfg, self.device = settings, to_cfg(settings), device
        side = self.clip.image.resolution
        require(
            settings["INPUT.SIZE"] == [side, side],
            f"INPUT.SIZE is {settings['INPUT.SIZE']}, but {name} takes {side} pixels. Set INPUT.SIZE {side},{side}.",
        )
        self.encoder = Encoder(self.clip, self.cfg, product_dtype(device, settings[method.key("PREC")]))
        with seeded(device, settings["SEED"]), tokens.speaking(self.clip.text.vocabulary):
            self.method = method(self.cfg, self.clip, classes)
        self.method.encoder = self.encoder
        self.clip.require_intact(self.method.parameters())
        self.method.to(device).eval()
        self.trained = Trained(
            settings=decisive_settings(settings),
            defaults=method.defaults(),
            backbone=str(user_path(name)) if user_path(name).exists() else name,
            fingerprint=self.clip.weights.fingerprint,
            classes=asdict(classes),
            revision=code_of(method).revision,
            learned=method.learns,
            class_specific=self.method.class_specific,
            precision=self.precision,
        )

    @property
    def precision(self) -> str:
        return str(self.encoder.dtype).removeprefix("torch.")

    @classmethod
    def restored(
        cls,
        path: Path,
        checkpoint: Checkpoint,
        settings: Settings,
        classes: Callable[[], ClassList],
        device: torch.device,
        log: Callable[[str], None],
        typed: Collection[str] = (),
    ) -> Model:
        """The checkpoint's model, for evaluation. `classes` is asked only if the checkpoint does not name its own."""
        if trained := described(path, checkpoint):
            _require_trainer(path, trained, settings["TRAINER.NAME"])
            settings = settings_of(trained, settings, typed, log)
        listed = ClassList(**trained.classes) if trained else classes()
        model = cls(settings, listed, device, as_stored=bool(trained))
        model.load(path, checkpoint, listed, log)
        model.trained = trained or replace(model.trained, assumed=True, epoch=checkpoint.get("epoch"), precision="")
        return model

    def load(self, path: Path, checkpoint: Checkpoint, classes: ClassList, log: Callable[[str], None]) -> None:
        """Take a checkpoint's weights, if they belong to this method and backbone."""
        trainer, state = type(self.method).__name__, checkpoint["state_dict"]
        if trained := described(path, checkpoint):
            _require_trainer(path, trained, trainer)
            require(
                trained.fingerprint == self.trained.fingerprint,
                f"{path} was learned on other weights ({trained.backbone}) than those of {self.clip.name} now. "
                "Set MODEL.BACKBONE.NAME to those.",
            )
        else:
            self._check_start_token(path, state.get("token_prefix", state.get("prompt_learner.token_prefix")))
            log(f"{path} does not say how it was trained. Assuming {trainer} on {self.clip.name}, as configured.")
        try:
            self.method.restore(state if trained else self.method.from_official(state, classes))
        except (RuntimeError, KeyError) as error:
            raise Refusal(
                f"{path} does not fit {trainer} with these settings. Use the trainer and config that wrote it. "
                + " ".join(str(error).split())[:400]
            ) from None
        self.method.to(self.device).eval()
        self.trained = replace(self.trained, class_specific=self.method.class_specific)
        if trained:
            self.require_usable(trained.classes["names"] == classes.names)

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
            f"This {type(self.method).__name__} is class-specific: it scores only the classes that it was trained on.",
        )

    def bind(self, classes: ClassList) -> Classes:
        trained = ClassList(**self.trained.classes)
        self.require_usable(trained.names == classes.names)
        same = (trained.dataset, trained.names) == (classes.dataset, classes.names)
        return Classes(
            classes, self.method, self.encoder, None if self.trained.assumed else same, classes.labels_in(trained)
        )

    def scorer(self, classes: Classes) -> Callable[[Images], Tensor]:
        """The method's, with the temperature that was fitted to it if any was."""
        score, temperature = self.encoder.retrying(lambda: self.method.scorer(classes)), self.trained.temperature
        return score if temperature == 1 else lambda images: score(images) / temperature

    def views(self, as_seen: bool) -> Views:
        """The test views."""
        inputs, side = self.cfg.INPUT, self.clip.image.resolution
        scale = tuple(inputs.RRCROP_SCALE) if "random_resized_crop" in inputs.TRANSFORMS else None
        return Views(
            side, inputs.INTERPOLATION, as_seen, None, self.clip.weights.squash, self.method.extra_views, scale
        )

    def inputs(self, viewed: Tensor) -> Inputs:
        """From a batch of what `views` gives."""
        return Inputs(viewed[:, 0], viewed[:, 1:]) if self.method.extra_views else Inputs(viewed)

    @property
    def epochs(self) -> int:
        return sum(int(stage.MAX_EPOCH) for stage in self.method.stages())

    @torch.no_grad()
    def stored_depth(self) -> int | None:
        """How many of the image tower's blocks can come from the cache. None if its features can."""
        if self.method.needs_pixels or self.method.extra_views:
            return 0
        prompts = self.method.image_prompts()
        return max(0, self.clip.image.frozen_depth(prompts)) if prompts else None

    def images(self, inputs: Inputs | Tensor, training: bool = False) -> Images:
        """A tensor is taken as `Inputs.pixels`."""
        method, inputs = self.method, Inputs(inputs) if isinstance(inputs, Tensor) else inputs
        if method.extra_views and inputs.views is None:
            raise Refusal(f"{type(method).__name__} makes views of an image, so it needs the image and not a tensor.")
        with_frozen = method.needs_frozen_images if training else method.scores_frozen_images
        images = self.encoder.images(inputs, method.image_prompts(), with_frozen)
        if method.needs_pixels and inputs.pixels is not None:
            images = images._replace(pixels=self.encoder.normalised(inputs.pixels))
        return images if inputs.views is None else images._replace(views=self.encoder.normalised(inputs.views))

    def start_epoch(self, epoch: int) -> None:
        with seeded(self.device, self.settings["SEED"], epoch):
            self.method.start_epoch(epoch)
        self.method.to(self.device).train()

    def end_epoch(self, epoch: int) -> dict[str, float]:
        with seeded(self.device, "end", self.settings["SEED"], epoch):
            figures = self.method.eval().end_epoch(epoch)
        self.clip.require_intact(self.method.to(self.device).parameters())
        self.trained = replace(self.trained, epoch=epoch + 1)
        return figures

    def weights_name(self) -> str:
        state = self.method.state_dict()
        return digest({name: sha256(t.cpu().numpy().tobytes()).hexdigest() for name, t in state.items()})

    def checkpoint(self) -> Checkpoint:
        """The part of a checkpoint that prediction reads."""
        state = {name: tensor.cpu() for name, tensor in self.method.state_dict().items()}
        return {
            "state_dict": state,
            "epoch": self.trained.epoch,
            "val_result": None,
            "vlprompt": self.trained.as_json(),
        }


def _require_trainer(path: Path, trained: Trained, trainer: str) -> None:
    theirs = trained.trainer
    require(theirs == trainer, f"{path} was learned by {theirs}, not {trainer}. Use --trainer {theirs}.")
