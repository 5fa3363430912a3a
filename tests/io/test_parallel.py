import threading

import pytest
import torch

from wrlib.io.parallel import parallel_map


@pytest.fixture
def six_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(6)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(("limit", "workers"), [({}, 4), ({"most_workers": None}, 6)])
def test_only_heavy_work_is_capped_and_results_keep_their_order(six_threads, limit, workers):
    together = threading.Barrier(workers, timeout=60)

    def work(item):
        together.wait()
        return item, threading.get_ident()

    items, threads = zip(*parallel_map(work, range(24), **limit), strict=True)
    assert (items, len(set(threads)), torch.get_num_threads()) == (tuple(range(24)), workers, 6)
