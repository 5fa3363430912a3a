import importlib
import sys

import pytest

from wrlib.io.compute import choose_compute
from wrlib.models.aggregators import Mean
from wrlib.models.patch_model import PatchModel
from wrlib.retrieval.patch_retriever import PatchRetriever, load_patch_retriever

PLUGIN = """
import torch

class Flat(torch.nn.Sequential):
    def __init__(self, outputs):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(1024, outputs))
"""


def test_other_encoders_survive_saving_and_a_model_file_imports_none(bank, tmp_path, monkeypatch):
    (tmp_path / "flat_encoder.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    own = {"encoder": importlib.import_module("flat_encoder").Flat, "encoder_settings": {"outputs": 5}}
    compute, path, pages = choose_compute("cpu", "fp32"), tmp_path / "model.safetensors", bank.pages[:2]
    for settings in ({"encoder": "mobilenetv3_small_050"}, own):
        model = PatchModel(Mean, **settings)
        model.initialise(bank.sample(32))
        retriever = PatchRetriever(model, compute, 16)
        retriever.save(path)
        assert load_patch_retriever(path, compute)(pages) == pytest.approx(retriever(pages))
    del sys.modules["flat_encoder"]
    with pytest.raises(ValueError, match=r"encoder flat_encoder:Flat.* --plugin flat_encoder"):
        load_patch_retriever(path, compute)
    assert "flat_encoder" not in sys.modules
