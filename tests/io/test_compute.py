import pytest
import torch

from tests.apple_gpu import apple_gpu
from wrlib.io import compute
from wrlib.io.compute import choose_compute


@pytest.fixture
def gpus(monkeypatch):
    """Pretend to have GPUs, and make their tensors on the CPU. `fault(dtype)` may return an error to raise instead."""
    ones = torch.ones

    def pretend(cuda=0, mps=False, fault=lambda dtype: None):
        def make(*shape, device, dtype):
            if error := fault(dtype):
                raise error
            return ones(*shape, dtype=dtype)

        monkeypatch.setattr(compute.torch, "ones", make)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
        monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)

    return pretend


@pytest.mark.parametrize(
    ("present", "asked", "expected"),
    [
        ({}, "auto", "cpu"),
        ({"cuda": 2}, "auto", "cuda:0"),
        ({"cuda": 2}, "cuda:1", "cuda:1"),
        ({"cuda": 2}, "cpu", "cpu"),
        ({"mps": True}, "auto", "mps"),
    ],
)
def test_the_device_that_is_chosen(gpus, present, asked, expected):
    gpus(**present)
    assert str(choose_compute(asked).device) == expected


@pytest.mark.parametrize(
    ("asked", "cause"),
    [("gpu", "must be auto, cpu, cuda, cuda:N or mps"), ("cuda:1", "finds 1 GPU"), ("mps", "finds no GPU")],
)
def test_a_device_that_is_not_there_is_refused(gpus, asked, cause):
    gpus(cuda=1)
    with pytest.raises(ValueError, match=cause):
        choose_compute(asked)


def test_a_card_without_kernels_gives_way_to_the_cpu_only_if_no_gpu_was_asked_for(gpus):
    gpus(cuda=1, fault=lambda _: RuntimeError("CUDA error: no kernel image is available\nFor debugging"))
    with pytest.warns(match="the CPU is used: CUDA error: no kernel image is available$"):
        assert choose_compute("auto").device.type == "cpu"
    for asked in ("cuda", "cuda:0"):
        with pytest.raises(ValueError, match=f"device is {asked}, .* no kernel image is available$"):
            choose_compute(asked)


def test_an_apple_gpu_without_bf16_is_used_unless_bf16_is_asked_for(gpus):
    gpus(mps=True, fault=lambda dtype: dtype == torch.bfloat16 and TypeError("BFloat16 is not supported"))
    assert str(choose_compute()) == "Apple GPU, fp32"
    with pytest.warns(match="BFloat16 is not supported"):
        assert choose_compute("auto", "bf16") == compute.Compute(torch.device("cpu"), True)
    with pytest.raises(ValueError, match="BFloat16 is not supported"):
        choose_compute("mps", "bf16")


@pytest.mark.filterwarnings("error")
def test_float64_is_computed_on_the_cpu_for_an_apple_gpu():
    with apple_gpu():
        on_gpu = torch.tensor([0.5], device=choose_compute().device)
        with pytest.raises(TypeError, match="float64"):
            on_gpu.double()
        moved = compute.as_float64(on_gpu)
        assert (moved.device.type, moved.dtype, moved.tolist()) == ("cpu", torch.float64, [0.5])
