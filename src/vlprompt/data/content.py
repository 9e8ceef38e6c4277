"""Knowing images by what is in their files, so that renaming and copying hide nothing."""

from __future__ import annotations

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property

from vlprompt.data.cache import Cache
from vlprompt.data.sample import Sample, batched
from vlprompt.errors import require, some
from vlprompt.files import digest

SHARD = 512  # images per cache entry
MAX_COMPARED = (
    200_000  # a larger dataset is not searched for copies; its test images are still checked against a model's
)


def content_of(path: str) -> str:
    """A name for a file's bytes. It begins with their number, which rules most files out unread."""
    with open(path, "rb", buffering=0) as file:
        content = file.readall()
    return f"{len(content)}-{hashlib.sha256(content).hexdigest()[:20]}"


def _sizes(paths: Iterable[str]) -> dict[str, int]:
    """Missing files are left to the run that needs them to name."""
    sizes = {}
    for path in paths:
        with suppress(OSError):
            sizes[path] = os.stat(path).st_size
    return sizes


def holding(paths: Iterable[str], contents: Collection[str]) -> dict[str, str]:
    """The files that have one of `contents`, each with it."""
    wanted = {int(content.partition("-")[0]) for content in contents}
    found = ((path, content_of(path)) for path, size in _sizes(paths if wanted else []).items() if size in wanted)
    return {path: content for path, content in found if content in contents}


def originals(paths: Iterable[str]) -> dict[str, str]:
    """For each file that has a copy among them, the one of the shortest name. Empty files are no copies."""
    sizes = _sizes(paths)
    counts, groups = Counter(sizes.values()), defaultdict(list)
    for path, size in sizes.items():
        if size and counts[size] > 1:
            groups[content_of(path)].append(path)
    copies = (sorted(group, key=lambda path: (len(path), path)) for group in groups.values() if len(group) > 1)
    return {path: group[0] for group in copies for path in group}


def disjoint(splits: dict[str, list[Sample]]) -> tuple[dict[str, list[Sample]], list[str]]:
    """The splits with each image of a class in one of them, and a line for each that has lost any."""
    by_label = defaultdict(list)
    for samples in splits.values():
        for path, label in samples:
            by_label[label].append(path)
    same = {copy: original for paths in by_label.values() for copy, original in originals(paths).items()}
    taken: set[str] = set()
    kept: dict[str, list[Sample]] = {}
    lines = []
    for split in (split for split in ("train", "test", "val") if split in splits):
        listed = list(dict.fromkeys(splits[split]))
        kept[split] = [sample for sample in listed if same.get(sample.path, sample.path) not in taken]
        if repeated := len(splits[split]) - len(listed):
            lines.append(f"Left out of the {split} set: {repeated:,} rows that repeat another")
        if lost := sorted({*listed} - {*kept[split]}):
            others = "training" if split == "test" else "training or test"
            lines.append(
                f"Left out of the {split} set: {len(lost):,} of {len(listed):,} images that are also {others} images, "
                f"such as {lost[0].path}"
            )
        taken |= {same.get(sample.path, sample.path) for sample in listed}
    return kept, lines


def stat_images(samples: Sequence[Sample]) -> list[os.stat_result]:
    """Each image's file status. Missing and empty files are refused, by name."""
    found, bad = [], []
    for path, _ in samples:
        try:
            found.append(os.stat(path))
        except OSError:
            bad.append(path)
        else:
            if not found[-1].st_size:
                bad.append(path)
    require(not bad, f"{len(bad):,} of {len(samples):,} images are missing or empty: {some(bad, 3)}. Restore them.")
    return found


class ImageSet:
    """Samples whose files are there. Nothing is read from them until `contents` is asked for."""

    def __init__(self, samples: Sequence[Sample], as_seen: bool) -> None:
        self.samples, self.as_seen = samples, as_seen
        self.labels = [sample.label for sample in samples]
        self._stats = stat_images(samples)

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def shards(self) -> list[tuple[str, Sequence[Sample]]]:
        """Runs of samples, under names that hold on this disk until a file is touched."""
        files = [(s.path, t.st_size, t.st_mtime_ns, t.st_ctime_ns) for s, t in zip(self.samples, self._stats)]
        return list(zip(map(digest, batched(files, SHARD)), batched(self.samples, SHARD)))

    @cached_property
    def listing(self) -> str:
        """A name for the files' names, labels and sizes, which holds anywhere."""
        return digest([(s.key, s.label, stat.st_size) for s, stat in zip(self.samples, self._stats)])

    @cached_property
    def contents(self) -> list[str]:
        cache = Cache("contents")

        def read(name: str, shard: Sequence[Sample]) -> list[str]:
            if (known := cache.get(name)) is not None:
                return bytes(known).decode().split()
            found = [content_of(sample.path) for sample in shard]
            cache.put(name, " ".join(found).encode())
            return found

        with ThreadPoolExecutor(8) as pool:
            return [content for shard in pool.map(read, *zip(*self.shards)) for content in shard]
