"""What frozen CLIP makes of a set of images, computed once and kept on disk: features, and its lower blocks' output.

Shards and batches are fixed, so what was cached changes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import PIL
import torch
from torch import Tensor

from vlprompt.backbone.layers import upload
from vlprompt.data.cache import Cache
from vlprompt.data.content import ImageSet
from vlprompt.data.loader import Loader
from vlprompt.data.sample import Sample, batched
from vlprompt.data.views import Views
from vlprompt.engine.images import Inputs, joined
from vlprompt.engine.model import Model
from vlprompt.files import digest

CACHE_VERSION = 2  # raise it when views or frozen features change
BATCH = 128


class Stores:
    """`reused` counts the images whose pass, or a part of it, was read and not computed."""

    def __init__(self, model: Model, loader: Loader) -> None:
        self._model, self._loader, self.reused = model, loader, 0
        self._features, self._blocks = Cache("features"), Cache("blocks")
        weights, device = model.clip.weights, model.device
        stat = weights.path.stat()
        self._tower = digest(
            CACHE_VERSION,
            (weights.fingerprint, stat.st_size, stat.st_mtime_ns),
            (model.cfg.INPUT.PIXEL_MEAN, model.cfg.INPUT.PIXEL_STD),
            (str(model.encoder.dtype), torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"),
            (torch.__version__, PIL.__version__),
        )

    def lower_bytes(self, images: ImageSet) -> int:
        return len(images) * self._model.clip.image.tokens * self._model.clip.image.width * 4

    def features(self, images: ImageSet, views: Views) -> Tensor:
        """[images, dim] on the device, not normalised."""
        shards = [(digest(self._tower, views.key, name), shard) for name, shard in images.shards]
        found = {key: self._read(self._features, key, len(shard)) for key, shard in shards}
        missing = [batch for key, shard in shards if found[key] is None for batch in batched(shard, BATCH)]
        stream, parts = self._loader.stream(views, missing, shown=True), []
        for key, shard in shards:
            if (features := found[key]) is None:
                features = joined([self._frozen(Inputs(next(stream))) for _ in batched(shard, BATCH)])
                self._write(self._features, key, features)
            parts.append(features)
        return joined(parts)

    def lowers(self, images: ImageSet, views: Views, depth: int, with_frozen: bool, sets: int = 1) -> Iterator[Inputs]:
        """Batch by batch. The run needs so many `sets` of views: if they would push each other out, none is written."""
        fits = sets * self.lower_bytes(images) <= self._blocks.capacity * 0.9
        worthwhile = fits and self._model.device.type == "cpu"  # a GPU computes them faster than a disk returns them
        shards = [(digest(self._tower, views.key, name), batched(shard, BATCH)) for name, shard in images.shards]
        batches = {digest(key, depth, index): batch for key, parts in shards for index, batch in enumerate(parts)}
        missing = {key: batch for key, batch in batches.items() if not self._blocks.has(key)}
        stream, keys = self._loader.stream(views, [*missing.values()], shown=True), iter(batches)

        def lower(key: str, batch: Sequence[Sample]) -> Tensor:
            if key not in missing and (stored := self._read(self._blocks, key, len(batch))) is not None:
                return stored.view(len(batch), -1, self._model.clip.image.stream_width)
            pixels = next(stream if key in missing else self._loader.stream(views, [batch]))
            x = self._model.encoder.retrying(lambda: self._model.encoder.lower(pixels, depth))
            if worthwhile:
                self._write(self._blocks, key, x)
            return x

        for shard_key, parts in shards:
            known = self._read(self._features, shard_key, sum(map(len, parts))) if with_frozen else None
            features = [] if known is None else list(known.split(BATCH))
            for index, batch in enumerate(parts):
                inputs = Inputs(lower=lower(next(keys), batch), depth=depth)
                if with_frozen and known is None:
                    features.append(self._frozen(inputs))
                    if len(features) == len(parts):
                        self._write(self._features, shard_key, joined(features))
                yield inputs._replace(frozen=features[index] if with_frozen else None)

    def _frozen(self, inputs: Inputs) -> Tensor:
        return self._model.encoder.retrying(lambda: self._model.encoder.frozen(inputs))

    def _read(self, cache: Cache, key: str, count: int) -> Tensor | None:
        if (entry := cache.get(key)) is None:
            return None
        self.reused += count
        return upload(torch.from_numpy(np.frombuffer(entry, np.float32).reshape(count, -1)), self._model.device)

    def _write(self, cache: Cache, key: str, values: Tensor) -> None:
        self._model.clip.require_intact()
        cache.put(key, values.cpu().contiguous().numpy().data.cast("B"))
