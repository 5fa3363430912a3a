"""Choose the device on which networks run, and their numerical precision."""

import os
import platform
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch

from wrlib.io.plugins import check_device_name


@dataclass(frozen=True)
class Compute:
    """A device with the precision to use on it. `choose_compute` makes one."""

    device: torch.device
    bf16: bool
    int8: bool = False  # whether the shipped retriever may run its network in 8-bit integers

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.bf16)

    def __str__(self) -> str:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        elif self.device.type == "mps":
            name = "Apple GPU"
        else:
            name = f"{_processor_name()}, {torch.get_num_threads()} thread(s)"
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}{', int8 allowed' * self.int8}"


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """Return a device that works, with its precision.

    `device` is auto, cpu, cuda, cuda:N or mps (Apple's GPU). A GPU must pass a small trial computation. If it fails,
    auto falls back to the CPU with a warning. A GPU that was asked for by name raises `ValueError` instead, since a
    job that was meant for a GPU could take days on the CPU.

    `precision` is auto, bf16 or fp32. auto takes bf16 only where the hardware supports it, since emulated bf16 is
    slower than fp32. On an x86 processor it also allows int8, unless $WRLIB_INT8 is 0.
    """
    if precision not in ("auto", "bf16", "fp32"):
        raise ValueError(f"precision must be auto, bf16 or fp32, not {precision!r}")
    chosen = find_device(str(device))
    if chosen.type != "cpu":
        try:
            compute = _at_precision(chosen, precision)
            _try_operations(compute)
            return compute
        except (RuntimeError, TypeError) as error:  # MPS raises TypeError for a type that it lacks
            cause = str(error).strip().partition("\n")[0]
            if str(device).lower() != "auto":
                raise ValueError(f"device is {device}, but that GPU cannot run wrlib: {cause}") from error
            warnings.warn(f"the GPU ({chosen}) cannot run wrlib, so the CPU is used: {cause}", stacklevel=2)
    return _at_precision(torch.device("cpu"), precision)


def as_float64(tensor: torch.Tensor) -> torch.Tensor:
    """Like `tensor.double()`, but a tensor on Apple's GPU, which has no float64, moves to the CPU."""
    return (tensor.cpu() if tensor.device.type == "mps" else tensor).double()


def find_device(name: str) -> torch.device:
    """Return the device of this name, or raise if the machine lacks it. This allocates nothing on a GPU."""
    name = check_device_name(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if name != "cpu" and not (torch.backends.mps if name == "mps" else torch.cuda).is_available():
        raise ValueError(f"device is {name}, but PyTorch finds no GPU of that kind: choose cpu or auto")
    if name in ("cpu", "mps"):
        return torch.device(name)
    number = name.partition(":")[2]
    if number and int(number) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is {name}, but PyTorch finds {count} GPU(s), numbered from 0")
    return torch.device("cuda", int(number or os.environ.get("LOCAL_RANK", "0")))


def _at_precision(device: torch.device, precision: str) -> Compute:
    if device.type == "cuda":
        torch.cuda.set_device(device)
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    if precision != "auto":
        return Compute(device, precision == "bf16")
    int8 = device.type == "cpu" and os.environ.get("WRLIB_INT8") != "0" and _has_int8_kernels()
    return Compute(device, native, int8)


def _has_int8_kernels() -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and hasattr(torch.ops.onednn, "qconv_prepack") and torch.backends.mkldnn.is_available()


def _try_operations(compute: Compute) -> None:
    """Run a small computation, since PyTorch calls a GPU available even if it has no kernels for it.

    The computation draws no random numbers, so it does not change a seeded run.
    """
    dtype = torch.bfloat16 if compute.bf16 else torch.float32
    ones = torch.ones(8, 8, 3, 3, device=compute.device, dtype=dtype)
    rows = torch.nn.functional.conv2d(ones, ones).relu().flatten(1)
    (rows @ rows).sum().item()  # waits for the GPU, which reports its errors late


def _processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
