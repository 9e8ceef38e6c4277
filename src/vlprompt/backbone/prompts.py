"""What a method asks of a tower. Every shortcut that the towers take is derived from this description."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor


@dataclass(frozen=True)
class Adapter:
    """`function(normed, *weights)` is added to a block's output. It must treat each token by itself."""

    function: Callable[..., Tensor]
    weights: tuple[Tensor, ...]


@dataclass(frozen=True)
class Prompts:
    """Learned vectors for one tower. A row is a class for the text tower and an image for the other.

    Attributes:
        context: vectors at the input, [n, width] or, per row, [rows, n, width]. In a text they fill the
            row's slots and get its positional embedding; in an image they are extra tokens. For text,
            [groups, 1 or rows, n, width] encodes every row once per group.
        layers: block index, from 0, to the [n, width] or [rows, n, width] vectors that take positions 1 to n
            of that block's input. They live on until a later block's vectors take their place.
        insert: the first of `layers` push the other tokens back instead of overwriting n of them.
        read: the image tower also returns the last block's output at the prompts' positions.
        adapters: block index to a function beside that block.
    """

    context: Tensor | None = None
    layers: Mapping[int, Tensor] = field(default_factory=dict)
    insert: bool = False
    read: bool = False
    adapters: Mapping[int, Adapter] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.context is not None or bool(self.layers) or bool(self.adapters)

    @property
    def frozen_depth(self) -> int:
        """How many blocks at the bottom compute what they would without these prompts."""
        return 0 if self.context is not None else max(0, min([*self.layers, *self.adapters], default=0))

    @property
    def positions(self) -> int:
        """How many positions after the first hold an image's prompts in the end."""
        counts = [self.layers[index].shape[-2] for index in sorted(self.layers)]
        added = (0 if self.context is None else self.context.shape[-2]) + sum(counts[: int(self.insert)])
        return max([added, *counts])

    def tensors(self) -> list[Tensor]:
        context = [] if self.context is None else [self.context]
        return [*context, *self.layers.values(), *(w for a in self.adapters.values() for w in a.weights)]

    def with_tensors(self, tensors: Iterable[Tensor]) -> Prompts:
        """The same description around other tensors, given in the order of `tensors()`."""
        given = iter(tensors)
        return replace(
            self,
            context=None if self.context is None else next(given),
            layers={index: next(given) for index in self.layers},
            adapters={
                index: Adapter(adapter.function, tuple(next(given) for _ in adapter.weights))
                for index, adapter in self.adapters.items()
            },
        )

    def select(self, rows: slice, groups: slice = slice(None)) -> Prompts:
        """The prompts of some rows and groups."""
        context = self.context
        if context is not None and context.dim() == 4:
            context = context[groups, rows if context.shape[1] > 1 else slice(None)]
        elif context is not None and context.dim() == 3:
            context = context[rows]
        layers = {index: v[rows] if v.dim() == 3 else v for index, v in self.layers.items()}
        return replace(self, context=context, layers=layers)
