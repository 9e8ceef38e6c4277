"""Reading other projects' pickles without running the code that they name."""

from __future__ import annotations

import pickle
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
