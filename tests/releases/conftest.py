import pytest
import torch


@pytest.fixture(autouse=True)
def in_single_precision(monkeypatch):
    """The pinned answers were computed on a CPU in fp32."""
    monkeypatch.setenv("WRLIB_INT8", "0")
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    for accelerator in (torch.cuda, torch.backends.mps):
        monkeypatch.setattr(accelerator, "is_available", lambda: False)
