import gzip

import numpy as np
import pytest

from wrlib.datasets import kmnist
from wrlib.datasets.class_sets import load_class_set
from wrlib.datasets.fetch import fetch


def test_kmnist(server, root, monkeypatch):
    images, labels = (
        np.arange(50 * 784).reshape(50, 28, 28).astype(np.uint8),
        np.arange(50, dtype=np.uint8) % 10,
    )
    sums = {}
    for name in kmnist.MD5:
        array = images if "images" in name else labels
        header = np.array([2048 + array.ndim, *array.shape], ">u4").tobytes()
        sums[name] = server.serve(name, gzip.compress(header + array.tobytes()))
    with monkeypatch.context() as patch:
        patch.setattr(kmnist, "URL", server.url)
        patch.setattr(kmnist, "MD5", sums)
        fetch("kmnist")
    with pytest.warns(match="not the official file"):
        data = load_class_set("kmnist")
    assert np.array_equal(data.test.images, images) and np.array_equal(data.test.labels, labels)
    assert np.bincount(data.validation.labels).tolist() == [1] * 10
