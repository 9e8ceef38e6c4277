"""What a run is. One record answers "is this done?" and "which row is this?". docs/runs.md describes its fields."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vlprompt.config.labels import Label
from vlprompt.config.schema import BACKBONE, Settings, differing, is_for_training
from vlprompt.errors import require

FORMAT = 2
PUBLISHED_BACKBONE, PUBLISHED_FINGERPRINT = "ViT-B/16", "93013ccd87423cc4"
FAR_BELOW = 5.0  # points under zero-shot CLIP, on a model's own classes, that call for a remark
Json = dict[str, Any]


@dataclass(frozen=True)
class Data:
    """Images that were trained on or scored. A field is empty where it is not known."""

    name: str = ""  # DATASET.NAME
    title: str = ""
    place: str = ""  # the folder of the user's own images
    official: bool = False
    subset: str = "all"
    classes: str = ""  # digests: of the class names,
    listing: str = ""  # of the files' names, labels and sizes,
    contents: str = ""  # and of their bytes

    def same_images(self, other: Data) -> bool:
        return _agree(self.listing, other.listing) and _agree(self.contents, other.contents)


@dataclass(frozen=True)
class Trained:
    """What a model is. `labels` has one for each kind of recipe that it may be reported under."""

    settings: Settings
    defaults: Settings = field(default_factory=dict)  # the method's
    backbone: str = ""
    fingerprint: str = ""
    classes: Json = field(default_factory=dict)  # a ClassList
    epoch: int | None = 0
    revision: str = ""  # of the method
    learned: bool = True
    assumed: bool = False  # the weights are another project's, and the rest is as they were configured here
    precision: str = ""
    initial: str = ""  # the content of MODEL.INIT_WEIGHTS
    data: Data = Data()
    labels: dict[str, Label] = field(default_factory=dict)
    epochs: int = 0  # that its training has in all. Where this is 0, OPTIM.MAX_EPOCH says
    class_specific: bool = False
    parameters: int = 0  # the most that were trained at once
    temperature: float = 1.0  # its scores are divided by this
    chosen_on: str = ""  # the images on which a search chose its settings

    @property
    def trainer(self) -> str:
        return str(self.settings["TRAINER.NAME"])

    def as_json(self) -> Json:
        return {"format": FORMAT, **asdict(self)}

    @classmethod
    def from_json(cls, stored: Json) -> Trained:
        nested: Json = {"data": Data(**stored["data"]), "labels": _labels(stored)}
        return cls(**(_own_fields(cls, stored) | nested))


@dataclass(frozen=True)
class Run:
    """A training, which ends with a test, or an evaluation. `settings` are the command's, and `labels` the row's."""

    kind: str  # "train" or "test"
    protocol: str
    settings: Settings
    model: Trained
    scored: Data
    labels: dict[str, Label]
    weights: str | None = None
    source: str = ""  # the title of the dataset that the model was trained on, if that is not the one scored
    precision: str = ""
    drawn: str = ""  # a digest of the shots that the dataset gave, which a resumed run does not follow
    descriptions: str = ""  # a digest of those of the scored classes
    remarks: list[str] = field(default_factory=list)

    def as_json(self) -> Json:
        return {"format": FORMAT, **asdict(self), "model": self.model.as_json()}

    @classmethod
    def from_json(cls, stored: Json) -> Run:
        nested: Json = {"model": Trained.from_json(stored["model"]), "scored": Data(**stored["scored"])}
        nested["labels"] = _labels(stored)
        return cls(**(_own_fields(cls, stored) | nested))

    def differences(self, now: Run, finished: bool, idle: Collection[str] = ()) -> Iterator[str]:
        """What keeps `now` from being this run. Until it is finished, a test image may have needed mending."""
        ours, theirs = self.model, now.model
        # Files are compared by what they hold, so that they may move.
        free = [BACKBONE, "MODEL.INIT_WEIGHTS", "DATASET.DESCRIPTIONS", *idle]
        free += [key for key in now.settings if now.kind == "test" and is_for_training(key)]
        there = theirs.defaults | self.settings  # a key that has been added since had its default
        for key in differing(there, now.settings, free):
            yield f"{key}: {there[key]!r} there, {now.settings[key]!r} now"
        if now.kind == "train" or not theirs.learned:
            agreed = {
                f"code of {theirs.trainer}": _agree(ours.revision, theirs.revision),
                "initial weights": _agree(ours.initial, theirs.initial),
                "training images": ours.data.same_images(theirs.data),
            }
        else:
            agreed = {"weights": self.weights == now.weights}
        agreed |= {
            "kind of run": self.kind == now.kind,
            "backbone": _agree(ours.fingerprint, theirs.fingerprint),
            "classes": _agree(self.scored.classes, now.scored.classes),
            "descriptions": self.descriptions == now.descriptions,
            "test images": not finished or self.scored.same_images(now.scored),
        }
        yield from (f"the {part}" for part, same in agreed.items() if not same)


@dataclass(frozen=True)
class Cost:
    """Of a training's steps or of an evaluation. `cached` says that some of the work was done before."""

    images: int = 0
    seconds: float = 0.0
    cached: bool = False
    peak_bytes: int = 0
    devices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    """A finished run. `zero_shot` is frozen CLIP's accuracy where that is clearly higher."""

    folder: Path
    run: Run
    accuracy: float
    total: int | None
    history: list[Json] = field(default_factory=list)
    zero_shot: float | None = None


def format_of(stored: object, path: Path) -> int:
    version = stored.get("format") if isinstance(stored, dict) and "settings" in stored else None
    require(type(version) is int, f"{path} was not written by vlprompt.")
    assert isinstance(version, int)
    require(version <= FORMAT, f"{path} has format {version}, from a newer vlprompt. Upgrade to read it.")
    return version


def _agree(ours: str, theirs: str) -> bool:
    return ours == theirs or not ours or not theirs


def _own_fields(kind: Any, stored: Json) -> Json:
    return {name: value for name, value in stored.items() if name in kind.__dataclass_fields__}


def _labels(stored: Json) -> dict[str, Label]:
    return {protocol: Label(**label) for protocol, label in stored["labels"].items()}
