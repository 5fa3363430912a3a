"""Which device computes, and at which precision."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

import torch


@dataclass(frozen=True)
class Compute:
    device: torch.device
    bf16: bool

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, dtype=torch.bfloat16, enabled=self.bf16)

    def __str__(self) -> str:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        else:
            name = f"{_processor_name()}, {torch.get_num_threads()} thread(s)"
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """A GPU if there is one, and bf16 where the hardware has it: emulated, it is slower than fp32."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        if not torch.cuda.is_available():
            raise ValueError("device is cuda, but PyTorch finds no GPU: set device to cpu or auto")
        chosen = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(chosen)
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        chosen = torch.device(device)
        native = torch.cpu._is_avx512_bf16_supported()
    return Compute(chosen, native if precision == "auto" else precision == "bf16")


def _processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text(encoding="utf-8").splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())
