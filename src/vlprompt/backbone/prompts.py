"""What a method asks of a tower. Every shortcut that the towers take is derived from this description."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

Rows = slice | Tensor
EVERY = slice(None)


@dataclass(frozen=True)
class Adapter:
    """`function(tokens, *weights)`. Whatever in it needs a gradient must be among `weights`."""

    function: Callable[..., Tensor]
    weights: tuple[Tensor, ...]


@dataclass(frozen=True)
class LowRank:
    """Adds `up @ down` to a matrix: [rows, rank] and [rank, columns]. `dropout` acts on this branch's input alone."""

    up: Tensor
    down: Tensor
    dropout: float = 0.0


Changes = Mapping[str, Tensor | LowRank]


@dataclass(frozen=True)
class Prompts:
    """All that a method changes in one tower, and reads from it. A row is a text or an image. Blocks count from 0.

    Vectors are [n, width]. Like any tensor they broadcast, so [rows, n, width] gives each row its own.

    Attributes:
        context: vectors at the input. In a text they fill the row's slots and get its positional embedding; in an
            image they are extra tokens. `Prompts.each` gives several, for a pass with each.
        layers: by block, the vectors that take positions 1 to n of its input. They live on until others replace them.
        insert: the first of `layers` push the other tokens back instead of overwriting n of them.
        updates: by block, what makes its prompts from the previous block's output at their positions.
        adapters: by block, what is added to its output, from its normed input. It must treat each token by itself.
        weights: by CLIP's own name, a tensor to use in its place, or a `LowRank` to add to it. The thirds of an
            `attn.in_proj_weight` also go by `attn.q_proj_weight`, `k_proj_weight` and `v_proj_weight`.
        read: the image tower also returns its output at the prompts' positions.
        patches: the image tower also returns its output at the patches.
    """

    context: Tensor | None = None
    layers: Mapping[int, Tensor] = field(default_factory=dict)
    insert: bool = False
    read: bool = False
    adapters: Mapping[int, Adapter] = field(default_factory=dict)
    updates: Mapping[int, Adapter] = field(default_factory=dict)
    weights: Changes = field(default_factory=dict)
    patches: bool = False

    @classmethod
    def each(cls, contexts: Tensor) -> Prompts:
        """A pass with each of [groups, n, width]. The features are then [groups, rows, dim]."""
        return cls(contexts[:, None])

    def __bool__(self) -> bool:
        return self.context is not None or len(self.blocks) + len(self.weights) > 0 or self.patches

    @property
    def blocks(self) -> list[int]:
        """Those that it names."""
        return [*self.layers, *self.updates, *self.adapters]

    @property
    def groups(self) -> int | None:
        return len(self.context) if self.context is not None and self.context.dim() == 4 else None

    @property
    def context_per_row(self) -> bool:
        return self.context is not None and is_per_row(self.context)

    @property
    def has_dropout(self) -> bool:
        return any(isinstance(change, LowRank) and change.dropout > 0 for change in self.weights.values())

    def count_at(self, block: int) -> int:
        """How many prompts were last put in, at or below this block."""
        below = [index for index in self.layers if index <= block]
        vectors = self.layers[max(below)] if below else self.context
        return 0 if vectors is None else vectors.shape[-2]

    @property
    def positions(self) -> int:
        """How many positions hold an image's prompts in the end."""
        counts = [self.layers[index].shape[-2] for index in sorted(self.layers)]
        added = (0 if self.context is None else self.context.shape[-2]) + sum(counts[: int(self.insert)])
        return max([added, *counts])

    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []

        def note(tensor: Tensor) -> Tensor:
            found.append(tensor)
            return tensor

        self._mapped(note)
        return found

    def with_tensors(self, tensors: Iterable[Tensor]) -> Prompts:
        """The same description around other tensors, given in the order of `tensors()`."""
        given = iter(tensors)
        return self._mapped(lambda _: next(given))

    def _mapped(self, to: Callable[[Tensor], Tensor]) -> Prompts:
        def functions(by_block: Mapping[int, Adapter]) -> dict[int, Adapter]:
            return {index: Adapter(each.function, tuple(map(to, each.weights))) for index, each in by_block.items()}

        return replace(
            self,
            context=None if self.context is None else to(self.context),
            layers={index: to(vectors) for index, vectors in self.layers.items()},
            adapters=functions(self.adapters),
            updates=functions(self.updates),
            weights={
                name: LowRank(to(own.up), to(own.down), own.dropout) if isinstance(own, LowRank) else to(own)
                for name, own in self.weights.items()
            },
        )

    def select(self, rows: Rows, groups: slice) -> Prompts:
        """The prompts of some rows and groups."""

        def of_rows(vectors: Tensor) -> Tensor:
            return vectors[..., rows, :, :] if is_per_row(vectors) else vectors

        context = self.context
        if context is not None:
            context = of_rows(context if self.groups is None or groups == EVERY else context[groups])
        return replace(self, context=context, layers={index: of_rows(v) for index, v in self.layers.items()})


def is_per_row(vectors: Tensor) -> bool:
    """Whether [..., rows, n, width] differ between the rows, or one set is broadcast over them."""
    return vectors.dim() > 2 and vectors.shape[-3] > 1
