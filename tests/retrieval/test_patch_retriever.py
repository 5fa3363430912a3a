import importlib
import sys

import pytest
import torch

from wrlib.io.compute import choose_compute
from wrlib.io.model_files import load_model, save_model
from wrlib.models.aggregators import AGGREGATORS, Mean, Transformer
from wrlib.models.patch_model import PatchModel
from wrlib.retrieval.patch_retriever import PatchRetriever, descriptors_by_count, load_patch_retriever
from wrlib.sampling.patches import PatchBank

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


@pytest.mark.parametrize("patches", [16, 5000])
def test_a_pages_embedding_depends_on_no_other_page_and_survives_saving(bank, patches, tmp_path):
    compute = choose_compute("cpu", "fp32")
    retriever = PatchRetriever(PatchModel(Transformer, width=4), compute, patches, ensemble=2)
    together = retriever.fit_whitening(PatchBank(bank.pages[:3]), 4)(bank.pages[3:6])
    retriever.save(tmp_path / "m.safetensors")
    alone = load_patch_retriever(tmp_path / "m.safetensors", compute)(bank.pages[5:6])
    assert alone[0] == pytest.approx(together[2], abs=1e-3)


@pytest.mark.parametrize("aggregator", ["mean", "transformer"])
def test_each_count_gives_what_its_own_retriever_would(bank, aggregator):
    torch.manual_seed(0)
    model, compute = PatchModel(AGGREGATORS[aggregator], width=4), choose_compute("cpu", "fp32")
    model.initialise(bank.sample(64))
    training, test = PatchBank(bank.pages[:3]), PatchBank(bank.pages[3:6])
    counts = [int(test.counts.min()) + 1, 5]  # out of order, and one more than a page has
    found = descriptors_by_count(model, compute, training, test, counts, ensemble=2, whitening=4)
    for count in counts:
        retriever = PatchRetriever(model, compute, count).fit_whitening(training, 4)
        for retriever.ensemble, descriptors in zip((1, 2), found[count], strict=True):
            expected = retriever.embed(test)  # each whitened direction has an arbitrary sign
            assert descriptors @ descriptors.T == pytest.approx(expected @ expected.T, abs=1e-3)


def test_a_stored_model_may_name_its_aggregator_by_a_released_module_path(tmp_path):
    path, compute = tmp_path / "model.safetensors", choose_compute("cpu")
    PatchRetriever(PatchModel(Mean, width=4), compute).save(path)
    tensors, description = load_model(path)
    save_model(path, tensors, description | {"aggregator": "wrlib.models.pooling:Mean"})
    assert isinstance(load_patch_retriever(path, compute).model.aggregator, Mean)
