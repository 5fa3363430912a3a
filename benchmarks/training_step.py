"""One training step of ResNet-18 and a 3-layer Transformer, beside stock fp32 PyTorch, on random patches."""

import argparse
from collections.abc import Callable

import torch
import torchvision
from timing import in_turns
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from wrlib.io.compute import Compute, choose_compute
from wrlib.losses import Terms, infonce
from wrlib.models.aggregators import HEADS, Transformer
from wrlib.models.patch_model import PatchModel
from wrlib.training.loop import make_optimiser, take_step

PAGES = 32


class Stock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = torchvision.models.resnet18(num_classes=64)
        layer = nn.TransformerEncoderLayer(64, HEADS, 256, 0.0, "gelu", batch_first=True, norm_first=True)
        self.aggregator = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)

    def forward(self, patches: Tensor, mask: Tensor) -> Tensor:
        features = self.encoder(patches.float()[:, None].expand(-1, 3, -1, -1))
        return self.aggregator(features.unflatten(0, mask.shape)).mean(1)


class Task(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, patches: Tensor) -> Terms:
        mask = torch.ones(PAGES, len(patches) // PAGES, dtype=torch.bool, device=patches.device)
        return infonce(self.model(patches, mask), torch.arange(PAGES, device=patches.device) // 2)


def stepper(model: nn.Module, compute: Compute, patches: Tensor) -> Callable[[], object]:
    task = Task(model).to(compute.device).train()
    stock = isinstance(model, Stock)
    optimiser = torch.optim.AdamW(task.parameters()) if stock else make_optimiser(task, "adamw", 0.01, 0, {})
    return lambda: take_step(task, patches, optimiser, compute, 0)


def multiply_peak(compute: Compute) -> float:
    """Floating-point operations a second."""
    side = 8192 if compute.device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=compute.device).to(
        torch.bfloat16 if compute.bf16 else torch.float32
    )
    return 2 * side**3 / in_turns({"": lambda: matrix @ matrix}, 10, 3)[""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="also time compile_encoder")
    arguments, compute = parser.parse_args(), choose_compute()
    on_gpu = compute.device.type == "cuda"
    count = PAGES * (2000 if on_gpu else 32)
    patches = (torch.rand(count, 32, 32, device=compute.device) < 0.2).to(torch.uint8)
    steps = {
        "stock fp32": stepper(Stock(), Compute(compute.device, bf16=False), patches),
        "wrlib": stepper(PatchModel(Transformer), compute, patches),
    }
    with FlopCounterMode(display=False) as counter:
        steps["wrlib"]()
    if arguments.compile:
        model = PatchModel(Transformer)
        model.encoder.compiles = True
        steps["wrlib, compiled"] = stepper(model, compute, patches)
    times, peak = in_turns(steps, 7, 2), multiply_peak(compute)
    print(
        f"{compute}; {PAGES} pages × {count // PAGES} patches; matrix products peak at {peak / 1e9:,.0f} GFLOP/s"
    )
    for name, step in steps.items():
        line = f"{name}: {count / times[name]:,.0f} patches/s, {times['stock fp32'] / times[name]:.1f}×"
        if name != "stock fp32":
            line += f", {counter.get_total_flops() / times[name] / peak:.0%} of the peak"
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
            step()
            line += f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
        print(line)


if __name__ == "__main__":
    main()
