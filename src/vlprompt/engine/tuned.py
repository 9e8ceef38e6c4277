"""A method's own copies of some of CLIP's weights."""

from __future__ import annotations

from collections.abc import Mapping

from torch import Tensor, nn

from vlprompt.backbone.clip import Clip


class Tuned(nn.Module):
    """Parameters that start as the weights whose names hold the regular expression `pattern`."""

    def __init__(self, clip: Clip, pattern: str) -> None:
        super().__init__()
        copies = clip.copies(pattern)
        self._names = {name: name.replace(".", "/") for name in copies}  # torch allows no dot in a name
        for name, tensor in copies.items():
            self.register_parameter(self._names[name], nn.Parameter(tensor))

    @property
    def text(self) -> dict[str, Tensor]:
        """For `Prompts(weights=...)` of the text tower."""
        return {name: getattr(self, own) for name, own in self._names.items() if not name.startswith("visual.")}

    @property
    def image(self) -> dict[str, Tensor]:
        return {name: getattr(self, own) for name, own in self._names.items() if name.startswith("visual.")}

    def taken_from(self, tensors: Mapping[str, Tensor], attribute: str) -> dict[str, Tensor]:
        """Its part of a method's state, in which it is that `attribute`, from tensors under CLIP's names."""
        return {f"{attribute}.{own}": tensors[name] for name, own in self._names.items()}
