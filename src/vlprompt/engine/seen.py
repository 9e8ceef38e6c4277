"""What a model has seen: its classes, and its images by their content."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlprompt.data.content import ImageSet, holding
from vlprompt.data.dataset import class_key
from vlprompt.data.sample import Sample
from vlprompt.data.task import Task
from vlprompt.errors import Refusal
from vlprompt.runs import format_1
from vlprompt.runs.checkpoint import Checkpoint
from vlprompt.runs.folder import RunFolder
from vlprompt.runs.record import Trained


@dataclass
class Seen:
    """`images` has, by content, each one's class and its `Sample.key`. One that only chose the model has no class."""

    images: dict[str, list[str]] = field(default_factory=dict)
    complete: bool = True

    @classmethod
    def of(cls, images: ImageSet, names: Sequence[str] | None) -> Seen:
        keys = [class_key(name) for name in names or []]
        pairs = zip(images.contents, images.samples)
        return cls({content: [keys[sample.label] if keys else "", sample.key] for content, sample in pairs})

    @classmethod
    def stored(cls, path: Path, checkpoint: Checkpoint, model: Trained, root: Path) -> Seen:
        """Format 1 has only the list of the shots, which are looked for where they were and under `root`."""
        if "seen" in checkpoint or model.assumed:
            return cls(checkpoint.get("seen", {}), complete=not model.assumed)
        for folder in (format_1.data_root(path.parents[1]), root):
            try:
                shots = ImageSet(RunFolder(path.parents[1]).shots(folder), as_seen=False)
            except Refusal:
                continue
            if shots.listing == (model.data.listing or shots.listing):
                return cls.of(shots, model.classes["names"])
        return cls(complete=False)

    def __or__(self, other: Seen) -> Seen:
        return Seen(self.images | other.images, self.complete and other.complete)

    def of_classes(self) -> Seen:
        return Seen({content: image for content, image in self.images.items() if image[0]}, self.complete)

    def without_classes(self) -> Seen:
        return Seen({content: ["", key] for content, (_, key) in self.images.items()}, self.complete)

    def among(self, samples: Sequence[Sample], same_file_only: bool) -> set[str]:
        """The paths of those samples that were seen. A benchmark's official split may keep copies under other names."""
        keys = {key for _, key in self.images.values()}
        candidates = {sample.path: sample.key for sample in samples if not same_file_only or sample.key in keys}
        found = holding(candidates, self.images).items()
        return {path for path, content in found if not same_file_only or self.images[content][1] == candidates[path]}

    def classes_in(self, task: Task) -> Counter[tuple[str, int]]:
        """How many of each trained class's images are under each of the task's labels."""
        labels = dict(task.pool())
        found = {(content, labels[path]) for path, content in holding(labels, self.images).items()}
        return Counter((self.images[content][0], label) for content, label in found if self.images[content][0])

    def class_sizes(self) -> Counter[str]:
        return Counter(name for name, _ in self.images.values() if name)


def is_its_dataset(model: Trained, seen: Seen, name: str, task: Task) -> bool:
    """Whether the model was trained on this dataset, though it may have been moved or renamed."""
    if model.data.name != name or not task.place:
        return model.data.name == name
    shared = {*map(class_key, model.classes["names"])} & {*map(class_key, task.classnames)}
    if not seen.images:
        return bool(shared)
    if shared and model.data.place == task.place:
        return True
    return 2 * seen.classes_in(task).total() >= seen.class_sizes().total()


def trained_labels(model: Trained, seen: Seen, task: Task) -> tuple[list[int], set[int]]:
    """The labels of the model's own classes in its dataset as it is now, and those of all that it was trained on.

    A class that has been renamed is the one that holds most of its images.
    """
    own, sizes = {*map(class_key, model.classes["names"])}, seen.class_sizes()
    now = {class_key(name): label for label, name in enumerate(task.classnames)}
    labels = {name: now[name] for name in (*own, *sizes) if name in now}
    if len(labels) < len({*own, *sizes}):
        moved = seen.classes_in(task).items()
        labels = {name: label for (name, label), count in moved if 2 * count > sizes[name]} | labels
    return sorted({labels[name] for name in own if name in labels}), {*labels.values()}
