"""Reading other projects' pickles without running the code that they name."""

from __future__ import annotations

import pickle
import sys
import zipfile
from pathlib import Path
from typing import IO, Any

# Enough to rebuild tensors and ordered dictionaries. torch resolves its storage classes by itself.
ALLOWED = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch._utils", "_rebuild_parameter"),
}


class Inert:
    """Stands in for any other class or function. It keeps an object's attributes in `state`."""

    state: Any = None

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state

    def _discard(self, *args: object) -> None:
        pass

    __setitem__ = __call__ = append = extend = _discard


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if (module, name) in ALLOWED else Inert


def load(file: IO[bytes], **options: Any) -> Any:
    """With `Unpickler`, this makes the module a `pickle_module` for `torch.load`."""
    return Unpickler(file, **options).load()


def is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def load_torch_file(path: Path) -> Any:
    """What `torch.save` wrote, with stand-ins for all objects but tensors."""
    import torch

    with path.open("rb") as file:
        plain_pickle = file.read(1) == b"\x80"
    # torch.load would hand TorchScript and tar archives to other readers than our unpickler.
    if not (plain_pickle or zipfile.is_zipfile(path)) or is_torchscript(path):
        raise ValueError("not written by torch.save")
    return torch.load(path, map_location="cpu", pickle_module=sys.modules[__name__], weights_only=False)
