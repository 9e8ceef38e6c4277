"""The tensors of a TorchScript archive, which is what OpenAI ships and what torch 2.16 cannot load."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch
from torch import Tensor

from vlprompt import pickles

STORAGES = {
    **{"HalfStorage": torch.half, "BFloat16Storage": torch.bfloat16, "FloatStorage": torch.float},
    **{"DoubleStorage": torch.double, "IntStorage": torch.int, "LongStorage": torch.long, "BoolStorage": torch.bool},
}


class _Modules(pickles.Unpickler):
    """Reads `data.pkl`, a tree of modules whose tensors are views of the files in `data/`."""

    def __init__(self, archive: ZipFile) -> None:
        self._archive, self._top = archive, archive.namelist()[0].partition("/")[0]
        super().__init__(archive.open(f"{self._top}/data.pkl"))

    def find_class(self, module: str, name: str) -> Any:
        if name == "_rebuild_tensor_v2":
            return lambda values, offset, shape, strides, *_: values.as_strided(shape, strides, offset)
        return STORAGES[name] if module == "torch" and name.endswith("Storage") else super().find_class(module, name)

    def persistent_load(self, reference: Any) -> Tensor:
        _, dtype, file, *_ = reference
        return torch.frombuffer(bytearray(self._archive.read(f"{self._top}/data/{file}")), dtype=dtype)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """By their names in a state dict. None of the archive's code runs."""
    with ZipFile(path) as archive:
        return dict(_named(_Modules(archive).load(), ""))


def _named(module: pickles.Inert, prefix: str) -> Iterator[tuple[str, Tensor]]:
    for name, value in module.state.items():
        if isinstance(value, Tensor):
            yield prefix + name, value
        elif isinstance(value, pickles.Inert) and isinstance(value.state, dict):
            yield from _named(value, f"{prefix}{name}.")
