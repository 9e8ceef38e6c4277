"""From samples to what a step consumes: as little of the image tower's work as the method leaves to be done."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vlprompt.backbone.layers import upload
from vlprompt.data.content import ImageSet
from vlprompt.data.images import Decoded
from vlprompt.data.loader import Loader
from vlprompt.data.sample import Sample, batched
from vlprompt.data.views import Augmentation, Views
from vlprompt.engine.batches import Draw
from vlprompt.engine.images import Images, Inputs, joined
from vlprompt.engine.model import Model
from vlprompt.engine.step import Fed
from vlprompt.engine.stores import Stores


class Feed:
    def __init__(self, model: Model) -> None:
        self._model, self._memory = model, 1e9 * model.cfg.DATALOADER.MEMORY_GB
        self.loader, self._decoded = Loader(model.cfg.DATALOADER.NUM_WORKERS, model.device), Decoded(self._memory)
        self.stores = Stores(model, self.loader)
        self._kept: dict[tuple[ImageSet, Views, int | None], Inputs] = {}  # of views that will be used again

    def training_views(self, images: ImageSet, epoch: int) -> Views:
        views, cfg = self._model.views(images.as_seen), self._model.cfg
        if "center_crop" in cfg.INPUT.TRANSFORMS:
            return views
        turn = epoch % cfg.INPUT.VIEWS if cfg.INPUT.VIEWS else epoch
        how = Augmentation(cfg.SEED, turn, views.crop_scale, "random_flip" in cfg.INPUT.TRANSFORMS)
        how = how if how.crop_scale or how.flip else Augmentation(0, 0, None, False)
        return replace(views, augmentation=how, decoded=self._decoded)

    def training(self, images: ImageSet, epoch: int, draws: Sequence[Draw]) -> Iterator[Fed]:
        """The draws' labels and plans go to the device at once, so that no step waits for an upload."""
        if not draws:
            return
        device, views, sizes = self._model.device, self.training_views(images, epoch), [len(d.indices) for d in draws]
        places = torch.tensor([index for draw in draws for index in draw.indices])
        labels = upload(torch.tensor(images.labels)[places], device).split(sizes)
        if (whole := self._whole_epoch(images, views)) is None:
            inputs = self._pixels(views, [[images.samples[i] for i in draw.indices] for draw in draws])
        else:
            inputs = map(whole.take, upload(places, device).split(sizes))
        for draw, each, own in zip(draws, inputs, labels):
            yield Fed(each, own, uploaded(draw.plan, device), draw.update, draw.rate)

    def _whole_epoch(self, images: ImageSet, views: Views) -> Inputs | None:
        """The frozen work on all images, unless the method leaves none or it does not fit the memory."""
        model, depth, size = self._model, self._model.stored_depth(), self.stores.lower_bytes(images)
        varies = views.augmentation not in (None, Augmentation(0, 0, None, False))
        sets = (model.cfg.INPUT.VIEWS or model.epochs) if varies else 1
        if (key := (images, views, depth)) in self._kept:
            self.stores.reused += len(images)
            return self._kept[key]
        if depth is None:
            whole, size = Inputs(frozen=self.stores.features(images, views)), 0
        elif depth > 0 and size <= min(self._memory, model.encoder.budget):
            parts = list(self.stores.lowers(images, views, depth, model.method.needs_frozen_images, sets))
            lower, frozen = ([t for part in parts if (t := getattr(part, n)) is not None] for n in ("lower", "frozen"))
            whole = Inputs(lower=joined(lower), frozen=joined(frozen) if frozen else None, depth=depth)
        else:
            return None
        if sets < model.epochs and sets * size <= min(self._memory, model.encoder.budget):
            self._kept[key] = whole
        return whole

    def _pixels(self, views: Views, batches: Sequence[Sequence[Sample]], shown: bool = False) -> Iterator[Inputs]:
        return map(self._model.inputs, self.loader.stream(views, batches, shown))

    def testing(self, images: ImageSet, views: Views | None = None) -> Iterator[Images]:
        model, depth = self._model, self._model.stored_depth()
        views, size = views or model.views(images.as_seen), model.cfg.DATALOADER.TEST.BATCH_SIZE
        if depth is None:
            stream: Iterator[Inputs] = (Inputs(frozen=part) for part in self.frozen(images, views).clone().split(size))
        elif depth > 0:
            stream = self.stores.lowers(images, views, depth, model.method.scores_frozen_images)
        else:
            stream = self._pixels(views, batched(images.samples, size), shown=True)
        for inputs in stream:
            yield model.encoder.retrying(lambda: model.images(inputs))  # noqa: B023

    def frozen(self, images: ImageSet, views: Views) -> Tensor:
        """CLIP's own features [images, dim], not normalised."""
        views = replace(views, extra=0)
        self.stores.reused += len(images) * ((images, views, None) in self._kept)
        kept = self._kept.get((images, views, None)) or Inputs(frozen=self.stores.features(images, views))
        if views.augmentation is None:
            self._kept[images, views, None] = kept
        assert kept.frozen is not None
        return kept.frozen


def uploaded(plan: Any, device: torch.device) -> Any:
    if isinstance(plan, Tensor):
        return upload(plan, device)
    if isinstance(plan, list | tuple):
        parts = [uploaded(part, device) for part in plan]
        return getattr(plan, "_make", type(plan))(parts)
    return plan
