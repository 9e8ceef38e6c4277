"""A list of classes as a method sees it: names in, text features out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from vlprompt.backbone import tokens
from vlprompt.backbone.prompts import Prompts
from vlprompt.data.loader import upload
from vlprompt.engine.encoder import Encoder, Texts
from vlprompt.errors import Refusal


@dataclass(frozen=True)
class ClassList:
    """`dataset` is DATASET.NAME. `custom_template` says that the user chose `template`, and any `further` ones."""

    names: list[str]
    dataset: str
    template: str
    custom_template: bool = False
    further: list[str] = field(default_factory=list)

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


class Wording(Protocol):
    """What `Classes` asks of a method."""

    @property
    def averages_unit_anchors(self) -> bool: ...

    def row(self, name: str, classes: ClassList) -> tokens.Row: ...

    def anchor_templates(self, classes: ClassList) -> list[str]: ...


class Classes:
    """A `ClassList` bound to a method.

    `trained` says whether it is the list that the method was trained on. Another project's checkpoint does not tell.
    """

    def __init__(self, listed: ClassList, method: Wording, encoder: Encoder, trained: bool | None) -> None:
        self.listed, self.trained = listed, trained
        self._method, self._encoder = method, encoder
        self._texts = self._checked([method.row(name, listed) for name in listed.names])

    def __len__(self) -> int:
        return len(self.listed)

    def encode(self, prompts: Prompts, among: Sequence[int] | None = None, second_order: bool = False) -> Tensor:
        """Unit features of the method's rows under `prompts`, for all classes or those `among`."""
        texts = self._texts if among is None else Texts([self._texts.rows[label] for label in among])
        return self._encoder.texts(texts, prompts, second_order)

    def indices(self, values: Sequence[int]) -> Tensor:
        """Whole numbers as a tensor beside the features."""
        return upload(torch.tensor(values), self._encoder.device)

    def anchor_texts(self) -> list[Texts]:
        """The texts of each anchor template. A name that is too long for one is refused."""
        templates = self._method.anchor_templates(self.listed)
        return [self._checked([tokens.fill(t, name) for name in self.listed.names]) for t in templates]

    @cached_property
    def anchors(self) -> Tensor:
        """Frozen CLIP's unit features [classes, dim], averaged over the method's anchor templates."""
        each = (
            self._encoder.texts(texts, Prompts(), unit=self._method.averages_unit_anchors)
            for texts in self.anchor_texts()
        )
        return F.normalize(sum(each, torch.zeros(())), dim=-1)

    def _checked(self, rows: list[tokens.Row]) -> Texts:
        most = self._encoder.clip.text.max_tokens
        for name, row in zip(self.listed.names, rows):
            if len(row) > most:
                raise Refusal(
                    f"With its prompt, the class name {name!r} takes {len(row)} tokens, and CLIP reads {most}. "
                    "Shorten the name or the prompt."
                )
        return Texts(rows)
