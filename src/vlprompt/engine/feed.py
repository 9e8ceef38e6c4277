"""From samples to what a step consumes: cached features if the image tower is frozen, else pixels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import PIL
import torch
from torch import Tensor
from tqdm import tqdm

from vlprompt.backbone.prompts import Prompts
from vlprompt.data.cache import Cache
from vlprompt.data.content import ImageSet
from vlprompt.data.loader import Loader, upload
from vlprompt.data.sample import batched
from vlprompt.data.views import Augmentation, Views
from vlprompt.engine.encoder import Images
from vlprompt.engine.method import Draw
from vlprompt.engine.model import Model
from vlprompt.files import digest

CACHE_VERSION = 1  # raise it when views or frozen features change
BATCH = 128


class Feed:
    def __init__(self, model: Model) -> None:
        self._model, self._cache = model, Cache("features")
        self._kept: dict[tuple[ImageSet, Views], Tensor] = {}
        self._loader = Loader(model.cfg.DATALOADER.NUM_WORKERS, model.device)
        weights, device = model.clip.weights, model.device
        stat = weights.path.stat()
        self._tower = digest(
            CACHE_VERSION,
            (weights.fingerprint, stat.st_size, stat.st_mtime_ns),
            (model.cfg.INPUT.PIXEL_MEAN, model.cfg.INPUT.PIXEL_STD),
            (
                str(model.encoder.dtype),
                torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            ),
            (torch.__version__, PIL.__version__),
        )

    def training(self, images: ImageSet, epoch: int, draws: Sequence[Draw]) -> Iterator[dict[str, Any]]:
        """Dassl's batches, with "features" in place of "img" where they are frozen."""
        cfg, device = self._model.cfg, self._model.device
        crop = tuple(cfg.INPUT.RRCROP_SCALE) if "random_resized_crop" in cfg.INPUT.TRANSFORMS else None
        flip = "random_flip" in cfg.INPUT.TRANSFORMS
        turn = epoch % cfg.INPUT.VIEWS if cfg.INPUT.VIEWS else epoch
        how = Augmentation(cfg.SEED, turn, crop, flip) if crop or flip else Augmentation(0, 0, None, False)
        views = replace(self._model.views(images.as_seen), augmentation=how)
        if self._model.image_tower_is_frozen:
            features = self.frozen(images, views)
            name = "features"
            inputs: Iterator[Tensor] = (features[upload(torch.tensor(d.indices), device)] for d in draws)
        else:
            batches = ([images.samples[i] for i in draw.indices] for draw in draws)
            name, inputs = "img", self._loader.stream(views, batches)
        for draw, tensor in zip(draws, inputs):
            labels = upload(torch.tensor([images.labels[i] for i in draw.indices]), device)
            yield {name: tensor, "label": labels, "plan": draw.plan, "update": draw.update}

    def testing(self, images: ImageSet) -> Iterator[Images]:
        views, size = self._model.views(images.as_seen), self._model.cfg.DATALOADER.TEST.BATCH_SIZE
        if self._model.image_tower_is_frozen:
            yield from (Images(features, features) for features in self.frozen(images, views).clone().split(size))
        else:
            for pixels in _shown(self._loader.stream(views, batched(images.samples, size)), len(images)):
                yield self._model.images(pixels)

    def frozen(self, images: ImageSet, views: Views) -> Tensor:
        """Unit features [images, dim]. Views that will be used again stay in memory."""
        if (features := self._kept.get((images, views))) is None:
            features = self._encoded(images, views)
            if views.augmentation is None or self._model.cfg.INPUT.VIEWS:
                self._kept[images, views] = features
        return features

    def _encoded(self, images: ImageSet, views: Views) -> Tensor:
        """Shards and batches are fixed, so what was cached changes nothing."""
        shards = [(digest(self._tower, asdict(views), name), shard) for name, shard in images.shards]
        found = {key: self._cache.get(key) for key, _ in shards}
        missing = [shard for key, shard in shards if found[key] is None]
        stream = self._loader.stream(views, (batch for shard in missing for batch in batched(shard, BATCH)))
        stream = _shown(stream, sum(map(len, missing)))
        parts = []
        for key, shard in shards:
            if (entry := found[key]) is None:
                encoded = [self._model.encoder.images(next(stream), Prompts()) for _ in batched(shard, BATCH)]
                entry = torch.cat([batch.features for batch in encoded]).cpu().numpy().tobytes()
                self._model.clip.require_intact()
                self._cache.put(key, entry)
            parts.append(np.frombuffer(entry, np.float32).reshape(len(shard), -1))
        return torch.from_numpy(np.concatenate(parts)).to(self._model.device)


def _shown(stream: Iterator[Tensor], total: int) -> Iterator[Tensor]:
    with tqdm(total=total, desc="encoding", unit="image", leave=False, disable=None, delay=1) as bar:
        for pixels in stream:
            yield pixels
            bar.update(len(pixels))
