"""A stand-in for Apple's GPU (PyTorch's device "mps"), for tests on machines that have none.

    with apple_gpu():
        retriever = load_retriever("dense", "auto")

The CPU does all the arithmetic. Tensors that were sent to "mps" report that device and follow three of its rules: they
cannot be float64, cannot be mixed with tensors on the CPU, and cannot become NumPy arrays. The stand-in does not know
which operators the real GPU lacks, or how it rounds.
"""

import threading
import weakref
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

MPS = torch.device("mps", 0)
NO_FLOAT64 = "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64"
UNCHECKED = {
    "device",
    "_parse_to",
    "_has_compatible_shallow_copy_type",
    "__set__",
    "backward",
    "untyped_storage",
}
FOLLOW_FIRST_ARGUMENT = {"copy_", "__getitem__", "__setitem__"}  # these accept tensors from either device


@contextmanager
def apple_gpu():
    """Pretend that this machine has Apple's GPU and no other, also in threads that start meanwhile."""
    on_gpu, run = weakref.WeakSet(), threading.Thread.run

    def run_with_gpu(thread):
        with _AppleGpu(on_gpu):
            run(thread)

    with (
        patch("torch.backends.mps.is_available", cache(lambda: True)),  # dynamo expects a cached function
        patch("torch.cuda.is_available", lambda: False),
        patch("threading.Thread.run", run_with_gpu),
        _AppleGpu(on_gpu),
    ):
        yield


class _AppleGpu(TorchFunctionMode):
    """Intercepts every PyTorch call. `storages` holds the memory that counts as being on the GPU."""

    def __init__(self, storages):
        super().__init__()
        self.storages = storages

    def holds(self, tensor):
        return tensor.layout == torch.strided and tensor.untyped_storage() in self.storages

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if function == torch.Tensor.device.__get__ and self.holds(args[0]):
            return MPS
        if name in UNCHECKED:
            return function(*args, **kwargs)
        inputs = _tensors((args, kwargs))
        if name in ("numpy", "__array__") and self.holds(args[0]):
            raise TypeError("can't convert mps:0 device type tensor to numpy. Use Tensor.cpu() first.")
        to_gpu = self.gives_gpu_tensors(name, args, kwargs, inputs)
        args, kwargs = tree_map(
            lambda value: "cpu" if _device_type(value) == "mps" else value, (args, kwargs)
        )
        result = function(*args, **kwargs)
        if name in ("to", "cpu", "as_tensor") and to_gpu != self.holds(result):
            result = result.clone()  # it would otherwise share its memory with the tensor on the other device
        for tensor in _tensors(result) if to_gpu else ():
            if tensor.dtype == torch.float64:
                raise TypeError(NO_FLOAT64)
            self.storages.add(tensor.untyped_storage())
        return result

    def gives_gpu_tensors(self, name, args, kwargs, inputs):
        named = {_device_type(value) for value in (*args, kwargs.get("device"))} - {None}
        if named or name == "cpu":
            return "mps" in named
        if name == "to":
            return self.holds(inputs[-1])
        if name in FOLLOW_FIRST_ARGUMENT:
            return self.holds(args[0])
        any_on_gpu = any(map(self.holds, inputs))
        if any_on_gpu and any(tensor.ndim and not self.holds(tensor) for tensor in inputs):
            raise RuntimeError(
                f"{name}: expected all tensors to be on the same device, but found mps:0 and cpu"
            )
        return any_on_gpu


def _tensors(nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def _device_type(value):
    if isinstance(value, torch.device):
        return value.type
    return value.partition(":")[0] if isinstance(value, str) and value in ("cpu", "mps", "mps:0") else None
