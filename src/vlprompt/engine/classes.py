"""A list of classes as a method sees it: names in, text features out."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from vlprompt.backbone import tokens
from vlprompt.backbone.layers import upload
from vlprompt.backbone.prompts import Prompts
from vlprompt.data.dataset import class_key
from vlprompt.engine.encoder import Encoder
from vlprompt.engine.images import unit
from vlprompt.engine.texts import Texts
from vlprompt.errors import Refusal

T = TypeVar("T")


@dataclass(frozen=True)
class ClassList:
    """`dataset` is DATASET.NAME. `custom_template` says that the user chose `template`, and any `further` ones.

    `descriptions` are the user's sentences, by `class_key`. They may cover other classes too.
    """

    names: list[str]
    dataset: str
    template: str
    custom_template: bool = False
    further: list[str] = field(default_factory=list)
    descriptions: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def templates(self) -> list[str]:
        return [self.template, *self.further]

    def with_template(self, chosen: str | Sequence[str]) -> ClassList:
        """With the user's template or templates, if they gave any."""
        if not chosen:
            return self
        first, *further = [chosen] if isinstance(chosen, str) else chosen
        return replace(self, template=first, custom_template=True, further=further)

    def template_among(self, own: dict[str, str]) -> str:
        """The template, for a method whose authors wrote their own for some datasets."""
        return self.template if self.custom_template else own.get(self.dataset, self.template)

    def labels_in(self, trained: ClassList) -> list[int]:
        """Each class's label in a training, or -1. A name that another dataset happens to share is not that class."""
        if self.names == trained.names:
            return [*range(len(self))]
        labels = {class_key(name): label for label, name in enumerate(trained.names)}
        found = [labels.get(class_key(name), -1) for name in self.names]
        return found if self.dataset == trained.dataset or -1 not in found else [-1] * len(self)


class Wording(Protocol):
    """What `Classes` asks of a method."""

    @property
    def averages_unit_anchors(self) -> bool: ...

    def row(self, name: str, classes: ClassList) -> tokens.Row: ...

    def anchor_templates(self, classes: ClassList) -> list[str]: ...

    def anchor_row(self, template: str, name: str) -> tokens.Row: ...


class Classes:
    """A `ClassList` bound to a method.

    Attributes:
        trained: whether it is the list that the method was trained on. Another project's checkpoint does not tell.
        known: each class's label in that training, or -1.
    """

    def __init__(
        self, listed: ClassList, method: Wording, encoder: Encoder, trained: bool | None, known: Sequence[int]
    ) -> None:
        self.listed, self.trained, self.known = listed, trained, known
        self._method, self._encoder = method, encoder
        self._kept: dict[Hashable, Any] = {}
        self._own = self.worded("row", lambda name: method.row(name, listed))

    def __len__(self) -> int:
        return len(self.listed)

    def encode(
        self,
        prompts: Prompts,
        among: Sequence[int] | Tensor | None = None,
        second_order: bool = False,
        *,
        texts: Texts | None = None,
        normalise: bool = True,
    ) -> Tensor:
        """Unit features of the method's rows, or of other `texts`, under `prompts`: of all, or of those `among`."""
        chosen = among if among is None or isinstance(among, Tensor) else self.indices(among)
        return self._encoder.texts(texts or self._own, prompts, second_order, normalise, chosen)

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """Whatever depends on these classes alone is made once for each `key`."""
        if key not in self._kept:
            with tokens.speaking(self._encoder.clip.text.vocabulary):
                self._kept[key] = make()
        found: T = self._kept[key]
        return found

    def texts(self, key: Hashable, rows: Callable[[], Sequence[tokens.Row]]) -> Texts:
        """Any rows of tokens, for `encode`."""
        return self.kept(key, lambda: Texts(rows()))

    def worded(self, key: Hashable, row: Callable[[str], tokens.Row], names: Sequence[str] | None = None) -> Texts:
        """`texts` with a row for each class, or for each of `names`."""
        return self.texts(key, lambda: [self._fitting(row(name), name) for name in names or self.listed.names])

    def indices(self, values: Sequence[int]) -> Tensor:
        """Whole numbers as a tensor beside the features."""
        return upload(torch.tensor(values, dtype=torch.long), self._encoder.device)

    def anchor_texts(self) -> list[Texts]:
        """The texts of each anchor template, then any descriptions. One that is too long is refused."""
        found = [
            self.worded(("anchors", template), lambda name: self._method.anchor_row(template, name))  # noqa: B023
            for template in self._method.anchor_templates(self.listed)
        ]
        return [*found, self.texts("descriptions", self._described)] if self._sentences else found

    @cached_property
    def _sentences(self) -> list[tuple[int, str]]:
        described = self.listed.descriptions
        return [(i, text) for i, name in enumerate(self.listed.names) for text in described.get(class_key(name), [])]

    def _described(self) -> list[tokens.Row]:
        names = self.listed.names
        return [self._fitting(tokens.fill(text, names[label]), names[label]) for label, text in self._sentences]

    @cached_property
    def anchors(self) -> Tensor:
        """Frozen CLIP's unit features [classes, dim]: the mean over the anchor templates and a class's descriptions."""
        each = [
            self.encode(Prompts(), texts=texts, normalise=self._method.averages_unit_anchors)
            for texts in self.anchor_texts()
        ]
        described = each.pop() if self._sentences else None
        total = sum(each[1:], each[0])
        if described is not None:
            total = total.index_add(0, self.indices([label for label, _ in self._sentences]), described)
        return unit(total)

    def _fitting(self, row: tokens.Row, name: str) -> tokens.Row:
        if len(row) > (most := self._encoder.clip.text.max_tokens):
            raise Refusal(
                f"With its prompt, the class name {name!r} takes {len(row)} tokens, and CLIP reads {most}. "
                "Shorten the name or the prompt."
            )
        return row
