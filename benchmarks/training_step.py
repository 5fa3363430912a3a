"""Time a training step and inference of the patch model, beside stock fp32 PyTorch, on random patches.

The case `paper` has the size of Mattick et al.: ResNet-18 and a 3-layer Transformer, on 32 pages. The case `study`
has the size of wrlib's study: a quarter of the width, mean pooling, 128 views of 32 patches, and one thread.
"""

import argparse
import time
from collections.abc import Callable

import torch
from timing import in_turns
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models.resnet import BasicBlock, ResNet

from wrlib.io.compute import Compute, choose_compute
from wrlib.io.startup import keep_freed_memory
from wrlib.losses import Terms, infonce
from wrlib.models.aggregators import HEADS, Mean, Transformer
from wrlib.models.patch_model import PatchModel
from wrlib.training.loop import make_optimiser, take_step

TEST_PATCHES = 2000  # of one page, in inference


class StockResNet(ResNet):
    """torchvision's ResNet-18, with `width` channels in its first stage and one input channel."""

    def __init__(self, width: int) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2])
        self.conv1, self.bn1 = nn.Conv2d(1, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.inplanes = width
        for stage in range(4):
            layer = self._make_layer(BasicBlock, width << stage, 2, stride=2 if stage else 1)
            setattr(self, f"layer{stage + 1}", layer)
        self.fc = nn.Linear(8 * width, 64)


class Stock(nn.Module):
    """The patch model built from the stock modules of torchvision and PyTorch."""

    def __init__(self, width: int, transformer: bool) -> None:
        super().__init__()
        self.encoder = StockResNet(width)
        layer = nn.TransformerEncoderLayer(64, HEADS, 256, 0.0, "gelu", batch_first=True, norm_first=True)
        self.layers = (
            nn.TransformerEncoder(layer, 3, enable_nested_tensor=False) if transformer else nn.Identity()
        )

    def forward(self, patches: Tensor, mask: Tensor) -> Tensor:
        return self.layers(self.encoder(patches.float()[:, None]).unflatten(0, mask.shape)).mean(1)


class Task(nn.Module):
    """InfoNCE on patches (views, patches in a view, 32, 32)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def embed(self, views: Tensor) -> Tensor:
        return self.model(views.flatten(0, 1), views.new_ones(views.shape[:2], dtype=torch.bool))

    def forward(self, views: Tensor) -> Terms:
        return infonce(self.embed(views), torch.arange(len(views), device=views.device) // 2)


def stepper(model: nn.Module, compute: Compute, views: Tensor) -> Callable[[], object]:
    task = Task(model).to(compute.device)
    stock = isinstance(model, Stock)
    optimiser = torch.optim.AdamW(task.parameters()) if stock else make_optimiser(task, "adamw", 0.01, 0, {})
    return lambda: take_step(task.train(), views, optimiser, compute, 0)


def embedder(model: nn.Module, compute: Compute, page: Tensor) -> Callable[[], object]:
    return torch.no_grad()(compute.autocast()(lambda: Task(model).eval().embed(page)))


def random_patches(views: int, patches: int, device: torch.device) -> Tensor:
    return (torch.rand(views, patches, 32, 32, device=device) < 0.2).to(torch.uint8)


def multiply_peak(compute: Compute, clock: Callable[[], float]) -> float:
    """Return the floating-point operations a second of a large matrix product."""
    side = 8192 if compute.device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=compute.device, dtype=torch.bfloat16 if compute.bf16 else None)
    return 2 * side**3 / in_turns({"": lambda: matrix @ matrix}, 10, 3, clock)[""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", default="paper", choices=["paper", "study"])
    parser.add_argument("--compile", action="store_true", help="also time compile_encoder")
    arguments = parser.parse_args()
    paper = arguments.case == "paper"
    keep_freed_memory()  # as a study's runs do; it serves both rivals
    compute = choose_compute("auto" if paper else "cpu")
    fp32, on_gpu = Compute(compute.device, bf16=False), compute.device.type == "cuda"
    if paper:
        width, aggregator, shape, clock = 64, Transformer, (32, 2000 if on_gpu else 32), time.perf_counter
    else:  # One thread is timed by its processor time, which leaves out the waits for other programs.
        width, aggregator, shape, clock = 16, Mean, (128, 32), time.process_time
        torch.set_num_threads(1)
    views, page = random_patches(*shape, compute.device), random_patches(1, TEST_PATCHES, compute.device)
    models = {
        "stock fp32": (Stock(width, paper), fp32),
        "wrlib": (PatchModel(aggregator, width=width), compute),
    }
    steps = {name: stepper(*model, views) for name, model in models.items()}
    with FlopCounterMode(display=False) as counter:
        steps["wrlib"]()
    if arguments.compile:
        compiled = PatchModel(aggregator, width=width)
        compiled.encoder.compiles = True
        steps["wrlib, compiled"] = stepper(compiled, compute, views)
    times, peak = in_turns(steps, 7, 2, clock), multiply_peak(compute, clock)
    print(
        f"{compute}; {shape[0]} views × {shape[1]} patches; matrix products peak at {peak / 1e9:,.0f} GFLOP/s"
    )
    for name, step in steps.items():
        line = f"training, {name}: {speed(shape[0] * shape[1], name, times)}"
        if name != "stock fp32":
            line += f", {counter.get_total_flops() / times[name] / peak:.0%} of the peak"
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
            step()
            line += f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB"
        print(line)
    times = in_turns({name: embedder(*model, page) for name, model in models.items()}, 7, 2, clock)
    for name in times:
        print(f"inference, {name}: {speed(TEST_PATCHES, name, times)}")


def speed(patches: int, name: str, times: dict[str, float]) -> str:
    return f"{patches / times[name]:,.0f} patches/s, {times['stock fp32'] / times[name]:.1f}×"


if __name__ == "__main__":
    main()
