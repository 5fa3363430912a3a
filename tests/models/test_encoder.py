import ctypes
import platform
from copy import deepcopy

import pytest
import torch
import torchvision

from wrlib.models import encoder
from wrlib.models.encoder import PatchEncoder


@pytest.fixture
def stock():
    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=64).double()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.normal_(0.5, 0.5)
            module.running_mean.normal_(0, 0.1)
    return network


@pytest.mark.parametrize(("x86", "count"), [(False, 12), (True, 12), (True, 51)])  # 51 is 3 groups of 17
@pytest.mark.parametrize("training", [True, False])
def test_the_patch_encoder_is_torchvisions_resnet18(stock, training, x86, count, monkeypatch):
    monkeypatch.setattr(encoder, "IS_X86", x86)
    ours = PatchEncoder().double().train(training)
    ours.load_resnet18(stock.state_dict())
    ours.project.load_state_dict(stock.fc.state_dict())
    patches = (torch.rand(count, 32, 32) < 0.2).double()
    outputs = ours(patches), stock.train(training)(patches[:, None].expand(-1, 3, -1, -1))
    for output in outputs:
        output.square().sum().backward()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(ours.conv1.weight.grad, stock.conv1.weight.grad[:, :1])
    torch.testing.assert_close(ours.layer3[1].conv1.weight.grad, stock.layer3[1].conv1.weight.grad)
    torch.testing.assert_close(ours.bn1.bias.grad, stock.bn1.bias.grad)
    torch.testing.assert_close(ours.bn1.running_var, stock.bn1.running_var)


@pytest.fixture
def dirty_memory():
    """Make glibc fill new memory with NaN, which shows up any kernel that reads what it has not written."""
    is_glibc = platform.libc_ver()[0] == "glibc"
    set_option, m_perturb = ctypes.CDLL(None).mallopt if is_glibc else lambda *_: None, -6
    set_option(m_perturb, 256)
    yield
    set_option(m_perturb, 0)


@pytest.mark.parametrize("width", [4, 16])
@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.1)])
def test_the_fast_kernels_agree_with_double_precision(width, bf16, tolerance, dirty_memory):
    """PyTorch takes other kernels for float64, so the test against torchvision does not reach these."""
    torch.manual_seed(0)
    ours, patches = PatchEncoder(width=width), (torch.rand(512, 32, 32) < 0.2).float()
    exact = deepcopy(ours).double()
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        output = ours(patches)
    outputs = output, exact(patches.double())
    for output in outputs:
        output.square().sum().backward()
    assert (outputs[0] - outputs[1]).norm() < tolerance * outputs[1].norm()
    torch.testing.assert_close(ours.bn1.running_var.double(), exact.bn1.running_var, rtol=1e-3, atol=0)
    for got, expected in zip(ours.parameters(), exact.parameters(), strict=True):
        if got.ndim > 1:  # The few numbers of a normalisation's gradient are too noisy in bf16.
            assert torch.cosine_similarity(got.grad.flatten(), expected.grad.flatten(), 0) > 1 - 2 * tolerance


def test_a_missing_compiler_costs_only_the_speed(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", (str(tmp_path / "no-compiler"),))
    # Tracing the whole network takes a minute, and PyTorch looks for the compiler only afterwards.
    monkeypatch.setattr(PatchEncoder, "_encode", lambda self, patches: patches.flatten(1) + 1)
    monkeypatch.setattr(encoder, "_compiled", encoder._compiled.__wrapped__)
    ours = PatchEncoder(width=4)
    ours.compiles = True
    with pytest.warns(UserWarning, match="cannot be compiled.*compiler"):
        assert torch.equal(ours(torch.zeros(2, 32, 32)), torch.ones(2, 1024))
    assert not ours.compiles
