import pytest
import torch

from wrlib.io.compute import choose_compute
from wrlib.models.aggregators import AGGREGATORS
from wrlib.models.patch_model import PatchModel
from wrlib.retrieval.patch_retriever import PatchRetriever, descriptors_by_count
from wrlib.sampling.patches import PatchBank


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
