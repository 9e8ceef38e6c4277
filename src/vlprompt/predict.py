"""A trained prompt as a classifier. It needs the run's folder and the backbone, and no dataset."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from vlprompt.config.schema import BACKBONE
from vlprompt.config.validate import require_template
from vlprompt.data.images import Source, Unreadable, faults_in
from vlprompt.data.listing import images_in
from vlprompt.data.loader import Loader
from vlprompt.data.sample import batched
from vlprompt.data.task import require_class_count
from vlprompt.engine.classes import ClassList
from vlprompt.engine.encoder import Images
from vlprompt.engine.model import Model, pick_device
from vlprompt.engine.registry import all_defaults
from vlprompt.errors import Refusal, require
from vlprompt.files import user_path
from vlprompt.runs import checkpoint
from vlprompt.runs.folder import RESULT, RunFolder

BATCH = 64
Inputs = Source | Tensor | Iterable[Source | Tensor]


def expand(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """The given files, and the images under the given folders."""
    found = []
    for path in map(os.path.expanduser, paths):
        require(os.path.exists(path), f"{path} does not exist.")
        inside = images_in(path) if os.path.isdir(path) else [path]
        require(inside, f"There are no images in {path}.")
        found += inside
    return found


def _restored(run: Path, epoch: int | None, backbone: str | None, device: torch.device) -> Model:
    result = RunFolder(run).result()
    if result and not result.run.model.learned:
        path, saved = run / RESULT, {"state_dict": {}, "vlprompt": result.run.model.as_json()}
    else:
        path, saved = checkpoint.read_from_run(run, epoch)
    if (trained := checkpoint.described(path, saved)) is None:
        raise Refusal(
            f"{path} does not name its method or classes, as vlprompt's checkpoints do. "
            "Score it with `vlprompt train --eval-only`."
        )
    settings = all_defaults() | trained.defaults | trained.settings | {BACKBONE: backbone or trained.backbone}
    listed, log = ClassList(**trained.classes), logging.getLogger(__name__).info
    return Model.restored(path, saved, settings, lambda: listed, device, log, typed=[BACKBONE])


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
    ) -> None:
        run = user_path(run_dir)
        where = torch.device(device) if device else pick_device(use_cuda=True)
        self._model = _restored(run, epoch, backbone, where)
        listed = ClassList(**self._model.trained.classes)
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
        self._classes = self._model.bind(listed)
        self._loader = Loader(min(8, os.cpu_count() or 1), where)
        with torch.no_grad():
            self._score = self._model.method.scorer(self._classes)

    @torch.no_grad()
    def scores(self, images: Inputs) -> Tensor:
        """[images, classes], as evaluation computes them."""
        return torch.cat([self._checked_scores(batch) for batch in self._encode(images)])

    def probabilities(self, images: Inputs) -> Tensor:
        """[images, classes], in the order of `classes`."""
        return self.scores(images).softmax(1)

    __call__ = probabilities

    @torch.no_grad()
    def predict(self, images: Inputs, top: int = 5) -> list[list[tuple[str, float]]]:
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
    def image_features(self, images: Inputs) -> Tensor:
        """Unit features [images, dim], with the method's image prompts if it has any."""
        return torch.cat([batch.features.cpu() for batch in self._encode(images)])

    @torch.no_grad()
    def class_features(self) -> Tensor:
        """Unit features [classes, dim]; for MMTP, [prompts, classes, dim]."""
        return self._model.method.text_features(self._classes).cpu()

    def _checked_scores(self, batch: Images) -> Tensor:
        scores = self._score(batch).cpu()
        require(not scores.isnan().any(), "The scores are NaN. The input or the weights are damaged.")
        return scores

    def _encode(self, images: Inputs) -> Iterator[Images]:
        many = [images] if isinstance(images, str | os.PathLike | Image.Image | Tensor) else images
        items = [item for entry in many for item in self._unpack(entry)]
        require(items, "No images were given.")
        self._model.clip.require_intact()
        centre = self._model.views(as_seen=True).centre
        for preprocessed, run in groupby(items, lambda item: isinstance(item, Tensor)):
            batches: list[Sequence] = batched(list(run), BATCH)  # type: ignore[type-arg]
            if preprocessed:
                stream: Iterator[Tensor] = (self._model.clip.place(torch.stack(list(batch))) for batch in batches)
            else:
                stream = self._loader.stream(centre, batches)
            yield from map(self._model.images, stream)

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
        cfg, side = self._model.cfg.INPUT, self._model.clip.image.resolution
        levels = 255 * (
            stack * torch.tensor(cfg.PIXEL_STD)[:, None, None] + torch.tensor(cfg.PIXEL_MEAN)[:, None, None]
        )
        # Without a negative value it is raw pixels, unless undoing the normalisation gives whole levels.
        raw = stack.min() >= 0 and ((levels - levels.round()).abs().max() > 0.01 or levels.max() > 256)
        require(
            stack.shape[-2:] == (side, side) and not raw,
            f"A float tensor must be {side} x {side} and normalised as CLIP expects. Pass raw pixels as uint8.",
        )
