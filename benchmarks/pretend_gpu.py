"""A pretend cuda:0. Tensors stay ordinary CPU tensors, and a note on their storage says where they would be.

Python is told that the marked ones are on the GPU. Operations that mix the two kinds fail as CUDA's do, and those that
would make the host wait are recorded. No CUDA kernel runs.
"""

import traceback
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten, GPU, CPU = torch.ops.aten, torch.device("cuda", 0), torch.device("cpu")
HOST, PINNED, CARD, EITHER = "host", "pinned", "card", "either"  # torch's own temporaries follow their operands
READ_BACK = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten.bincount, aten._unique2}
INDEXED = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


def place(tensor):
    return getattr(tensor.untyped_storage(), "place", HOST)


def put(tensor, where):
    tensor.untyped_storage().place = where
    return tensor


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


class Card(TorchDispatchMode):
    """`waits` has each cause of a wait, with the line of ours that led to it."""

    def __init__(self):
        super().__init__()
        self.waits, self.operations = [], 0

    def wait(self, cause):
        frames = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_filename != __file__]
        ours = next(frame for frame in frames if "site-packages/torch" not in frame.f_code.co_filename)
        self.waits.append(f"{cause} at {ours.f_code.co_filename}:{ours.f_lineno}")

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            inputs = [(tensor, place(tensor)) for tensor in tensors_in([*args, *(kwargs or {}).values()])]
            places = {where for _, where in inputs}
            if CARD in places:
                self.operations += not operation.is_view and operation is not aten._unsafe_view.default
                self._check(operation, args, [tensor for tensor, where in inputs if where in (HOST, PINNED)])
            result = operation(*args, **(kwargs or {}))
            known = CARD if CARD in places else HOST if any(t.dim() and w != EITHER for t, w in inputs) else EITHER
            for tensor in tensors_in([result]):
                is_new = all(tensor.untyped_storage() is not given.untyped_storage() for given, _ in inputs)
                if is_new or place(tensor) == EITHER:
                    put(tensor, known)
        return result

    def _check(self, operation, args, on_host):
        kind = operation.overloadpacket
        if kind in READ_BACK:
            self.wait(kind.__name__)
        if kind is aten.copy_:
            if on_host and on_host[0].dim():
                self.wait("a copy between devices")
        elif kind in INDEXED and place(args[0]) == CARD:
            if any(place(index) == HOST or index.dtype == torch.bool for index in tensors_in(args[1])):
                self.wait("an index that is a mask or is on the host")
        elif any(tensor.dim() or kind in (aten.stack, aten.cat) for tensor in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")


class Facade(TorchFunctionMode):
    """Answers Python's questions about devices, and carries out its moves."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__" and (asked := function.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            there = place(args[0]) in (CARD, EITHER)
            return {"device": GPU if there else CPU, "is_cuda": there, "is_cpu": not there}[asked]
        if function is Tensor.pin_memory:
            assert place(args[0]) != CARD, "only a CPU tensor can be pinned"
            return put(args[0].clone(), PINNED)
        if function is Tensor.cpu:
            return self._moved(args[0], HOST, False)
        if function is Tensor.to:
            device, dtype, lazily, _ = torch._C._nn._parse_to(
                *args[1:], **{k: v for k, v in kwargs.items() if k != "copy"}
            )
            like = next(tensors_in(args[1:]), None)
            where = place(like) if like is not None else device and (CARD if device.type == "cuda" else HOST)
            tensor = args[0].to(dtype or args[0].dtype, copy=kwargs.get("copy", False))
            return self._moved(tensor, where, lazily and place(args[0]) == PINNED) if where else tensor
        if function in (Tensor.tolist, Tensor.numpy) and place(args[0]) == CARD:
            assert function is Tensor.tolist, "a CUDA tensor has no numpy()"
            self.card.wait("tolist")
        if function is torch._C._nn._parse_to:
            return function(*args, **kwargs)
        device = kwargs.pop("device", None)
        result = function(*args, **kwargs)
        if isinstance(result, Tensor) and (device is not None or not [*tensors_in([*args, *kwargs.values()])]):
            put(result, CARD if torch.device(device or CPU).type == "cuda" else HOST)
        if function in (torch.tensor, Tensor.new_tensor) and (place(result) == CARD or function is Tensor.new_tensor):
            put(result, CARD if function is torch.tensor else place(args[0]))
            if place(result) == CARD:
                self.card.wait("a pageable upload")
        return result

    def _moved(self, tensor, where, without_waiting):
        if (place(tensor) == CARD) == (where == CARD):
            return tensor
        if place(tensor) == EITHER:
            return put(tensor, where)
        if not without_waiting:
            self.card.wait("a pageable upload" if where == CARD else "a download")
        return _Move.apply(tensor, where)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, where):
        ctx.origin = place(tensor)
        return put(tensor.clone(), where)

    @staticmethod
    def backward(ctx, gradient):
        return put(gradient.clone(), ctx.origin), None


@contextmanager
def pretend_gpu():
    card = Card()
    facade, run_backward, group = (
        Facade(card),
        torch.autograd._engine_run_backward,
        torch._C._group_tensors_by_device_and_dtype,
    )

    def backward(*args, **kwargs):  # torch has left the facade by now, and a replay runs our code again
        with facade:
            return run_backward(*args, **kwargs)

    def grouped(*args):
        return {(GPU, dtype): lists for (_, dtype), lists in group(*args).items()}

    answers = {"is_available": True, "current_device": 0, "device_count": 1, "get_device_name": "pretend"}
    answers |= {"get_device_properties": SimpleNamespace(total_memory=8e10), "max_memory_allocated": 1}
    answers |= dict.fromkeys(
        ["reset_peak_memory_stats", "get_rng_state", "set_rng_state", "is_current_stream_capturing"]
    )
    with ExitStack() as stack:
        for context in (
            patch.multiple(torch.cuda, **{name: lambda *a, v=value, **k: v for name, value in answers.items()}),
            patch.multiple(
                torch.cuda, synchronize=lambda *a: card.wait("synchronize"), default_generators=[torch.Generator()]
            ),
            patch.object(torch.autograd, "_engine_run_backward", backward),
            patch.object(torch._C, "_group_tensors_by_device_and_dtype", grouped),
            patch.object(torch.accelerator, "current_accelerator", return_value=None),
            facade,
            card,
        ):
            stack.enter_context(context)
        yield card
