"""A trained prompt as a classifier. It needs the run's folder and the backbone, and no dataset."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from vlprompt.backbone.clip import load_clip
from vlprompt.config.schema import BACKBONE, Settings
from vlprompt.config.validate import require_template
from vlprompt.data.dataset import DEFAULT_TEMPLATE
from vlprompt.data.images import Source, Unreadable, faults_in
from vlprompt.data.listing import images_in
from vlprompt.data.loader import Loader
from vlprompt.data.sample import batched
from vlprompt.data.task import require_class_count
from vlprompt.engine import command
from vlprompt.engine.classes import ClassList
from vlprompt.engine.devices import pick_device
from vlprompt.engine.images import Images, Inputs
from vlprompt.engine.model import Model
from vlprompt.engine.registry import all_defaults
from vlprompt.errors import Refusal, require
from vlprompt.files import user_path
from vlprompt.runs import checkpoint
from vlprompt.runs.folder import RESULT, RunFolder

BATCH = 64
Given = Source | Tensor | Iterable[Source | Tensor]


def expand(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """The given files, and the images under the given folders."""
    found = []
    for path in map(os.path.expanduser, paths):
        require(os.path.exists(path), f"{path} does not exist.")
        inside = images_in(path) if os.path.isdir(path) else [path]
        require(inside, f"There are no images in {path}.")
        found += inside
    return found


def _stored(run: Path, epoch: int | None) -> tuple[Path, checkpoint.Checkpoint]:
    result = RunFolder(run).result() if run.is_dir() else None
    if result and not result.run.model.learned:
        return run / RESULT, {"state_dict": {}, "vlprompt": result.run.model.as_json()}
    return checkpoint.read_from_run(run, epoch)


def _assumed(trainer: str, backbone: str, config: str | os.PathLike[str] | None) -> Settings:
    """The settings of another project's checkpoint."""
    words = ["--trainer", trainer, "--dataset-config-file", "folder", "--backbone", backbone]
    settings = command.read_settings(command.parse(words + (["--config-file", os.fspath(config)] if config else [])))
    return settings | {"INPUT.SIZE": [load_clip(backbone, torch.device("cpu")).image.resolution] * 2}


class Classifier:
    """What `vlprompt.load` returns. Results are on the CPU, with one row per image.

    Images are one or many of: paths, folders, PIL images, uint8 tensors [3, height, width], and float tensors
    [3, side, side] that have been through CLIP's preprocessing. Tensors may be stacked.
    """

    def __init__(
        self,
        run_dir: str | os.PathLike[str],
        classes: Sequence[str] | None = None,
        *,
        template: str | Sequence[str] | None = None,
        epoch: int | None = None,
        backbone: str | None = None,
        device: str | None = None,
        trainer: str | None = None,
        config: str | os.PathLike[str] | None = None,
    ) -> None:
        where = torch.device(device) if device else pick_device(use_cuda=True)
        (path, saved), log = _stored(user_path(run_dir), epoch), logging.getLogger(__name__).info
        if trained := checkpoint.described(path, saved):
            require(
                not config and trainer in (None, trained.trainer),
                f"{path} says how it was trained, by {trained.trainer}. Leave out --trainer and --config-file.",
            )
            settings = all_defaults() | trained.defaults | trained.settings | {BACKBONE: backbone or trained.backbone}
            listed = ClassList(**trained.classes)
        elif trainer and backbone and classes:
            settings, listed = _assumed(trainer, backbone, config), ClassList([], "", DEFAULT_TEMPLATE)
        else:
            raise Refusal(
                f"{path} does not name its method, backbone or classes, as vlprompt's checkpoints do. "
                "Give them as --trainer, --backbone and --classes."
            )
        served = saved.get("served", {})  # what an export was made for
        classes, template = served.get("classes") if classes is None else classes, template or served.get("template")
        if classes is not None:
            names = [] if isinstance(classes, str) else [str(name) for name in classes]
            require(
                names and all(map(str.strip, names)),
                "The classes must be a list of names, none of them empty.",
            )
            require_class_count(len(names))
            listed = replace(listed, names=names)
        if template is not None:
            require_template(template)
            listed = listed.with_template(template)
        self.classes = listed.names
        self.model = Model.restored(path, saved, settings, lambda: listed, where, log, typed=[BACKBONE])
        self._classes, self.seen = self.model.bind(listed), saved.get("seen", {})
        self.served = {"classes": listed.names, "template": listed.templates if listed.custom_template else None}
        self._loader = Loader(min(8, os.cpu_count() or 1), where)
        with torch.no_grad():
            self.score = self.model.scorer(self._classes)

    @torch.no_grad()
    def scores(self, images: Given) -> Tensor:
        """[images, classes], as evaluation computes them."""
        return torch.cat([self._checked_scores(batch) for batch in self._encode(images)])

    def probabilities(self, images: Given) -> Tensor:
        """[images, classes], in the order of `classes`."""
        return self.scores(images).softmax(1)

    __call__ = probabilities

    @torch.no_grad()
    def predict(self, images: Given, top: int = 5) -> list[list[tuple[str, float]]]:
        """For each image, the likeliest names with their probabilities."""
        require(top >= 1, f"The number of names to show must be 1 or more, not {top}.")
        return [
            [(self.classes[label], probability) for probability, label in zip(*row)]
            for batch in self._encode(images)
            for best in [self._checked_scores(batch).softmax(1).topk(min(top, len(self.classes)))]
            for row in zip(best.values.tolist(), best.indices.tolist())
        ]

    def predict_readable(
        self, paths: Sequence[str], top: int, fault: Callable[[str], None]
    ) -> Iterator[tuple[str, list[tuple[str, float]]]]:
        """Each file with its prediction. One that cannot be read goes to `fault`, and holds up no other."""
        for batch in batched(paths, 16 * BATCH):
            try:
                yield from zip(batch, self.predict(batch, top))
            except Unreadable:
                faults = dict(zip(batch, faults_in(batch, as_seen=True)))
                for message in filter(None, faults.values()):
                    fault(message)
                if readable := [path for path in batch if not faults[path]]:
                    yield from zip(readable, self.predict(readable, top))

    @torch.no_grad()
    def image_features(self, images: Given) -> Tensor:
        """Unit features [images, dim], with the method's image prompts if it has any."""
        return torch.cat([batch.features.cpu() for batch in self._encode(images)], -2)

    @torch.no_grad()
    def class_features(self) -> Tensor:
        """Unit features [classes, dim]; for MMTP, [prompts, classes, dim]."""
        return self.model.method.text_features(self._classes).cpu()

    def _checked_scores(self, batch: Images) -> Tensor:
        scores = self.score(batch).cpu()
        require(not scores.isnan().any(), "The scores are NaN. The input or the weights are damaged.")
        return scores

    def _encode(self, images: Given) -> Iterator[Images]:
        many = [images] if isinstance(images, str | os.PathLike | Image.Image | Tensor) else images
        items = [item for entry in many for item in self._unpack(entry)]
        require(items, "No images were given.")
        self.model.clip.require_intact()
        model, view = self.model, self.model.views(as_seen=True).of_source
        for preprocessed, run in groupby(items, lambda item: isinstance(item, Tensor)):
            batches: list[Sequence] = batched(list(run), BATCH)  # type: ignore[type-arg]
            if preprocessed:
                stream: Iterator[Inputs] = (Inputs(model.clip.place(torch.stack(list(batch)))) for batch in batches)
            else:
                stream = map(model.inputs, self._loader.stream(view, batches))
            yield from (model.encoder.retrying(partial(model.images, inputs)) for inputs in stream)

    def _unpack(self, entry: Source | Tensor) -> Sequence[Source | Tensor]:
        if isinstance(entry, Image.Image):
            entry.load()  # here, since the same image may be listed twice and reach two threads
            return [entry]
        if isinstance(entry, str | os.PathLike):
            return expand([entry])
        if not isinstance(entry, Tensor) or entry.dim() not in (3, 4) or entry.shape[-3] != 3:
            raise Refusal("An image must be a path, a PIL image, or a tensor [3, height, width].")
        stack = entry.detach().cpu().reshape(-1, *entry.shape[-3:])
        if stack.dtype == torch.uint8:
            return [Image.fromarray(pixels.permute(1, 2, 0).numpy()) for pixels in stack]
        self._require_preprocessed(stack.float())
        return list(stack)

    def _require_preprocessed(self, stack: Tensor) -> None:
        cfg, side = self.model.cfg.INPUT, self.model.clip.image.resolution
        levels = 255 * (
            stack * torch.tensor(cfg.PIXEL_STD)[:, None, None] + torch.tensor(cfg.PIXEL_MEAN)[:, None, None]
        )
        # Without a negative value it is raw pixels, unless undoing the normalisation gives whole levels.
        raw = stack.min() >= 0 and ((levels - levels.round()).abs().max() > 0.01 or levels.max() > 256)
        require(
            stack.shape[-2:] == (side, side) and not raw,
            f"A float tensor must be {side} x {side} and normalised as CLIP expects. Pass raw pixels as uint8.",
        )
