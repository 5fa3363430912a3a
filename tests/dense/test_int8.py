import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from wrlib.datasets.writer_sets import load_writer_set
from wrlib.dense import SHIPPED, load_dense
from wrlib.dense.int8 import Int8Convolution, Int8DenseNetwork, Levels, rounded_weights, scribble
from wrlib.dense.network import DenseNetwork
from wrlib.io.compute import choose_compute

pytestmark = pytest.mark.skipif(not choose_compute("cpu").int8, reason="int8 needs an x86 processor")


def test_rounding_errors_do_not_add_up():
    weight = torch.randn(8, 16, 3, 3, generator=torch.manual_seed(0))
    weight[0] = 0
    levels, steps = rounded_weights(weight)
    errors = levels.flatten(1) - weight.flatten(1) / steps[:, None]
    assert errors.abs().max() <= 1 and errors.cumsum(1).abs().max() <= 0.501


def test_a_convolution_with_a_shortcut_agrees_with_floating_point():
    torch.manual_seed(0)
    convolution = nn.Conv2d(8, 16, 3, 2, 1).requires_grad_(False)
    maps, shortcut = (
        torch.randint(128, shape, dtype=torch.uint8).contiguous(memory_format=torch.channels_last)
        for shape in ((2, 8, 10, 12), (2, 16, 5, 6))
    )
    expected = F.relu(convolution(maps * 0.02) + (shortcut.float() - 64) * 0.01)
    found = Int8Convolution(convolution, Levels(0.02), Levels(0.02)).add_to(shortcut, Levels(0.01, 64), maps)
    assert expected.max() > 1 and (found * 0.02 - expected).abs().max() < 0.04


@pytest.mark.parametrize("settings", [(16, 32, 1), (6, 10, 2), (8, 8, 0)])
def test_any_dense_network_has_a_close_copy(settings):
    torch.manual_seed(0)
    network, ink = (
        DenseNetwork(*settings).eval(),
        F.interpolate(torch.rand(2, 1, 16, 24), scale_factor=4) > 0.8,
    )
    with torch.no_grad():
        expected = network(ink.float())
    assert (Int8DenseNetwork(network)(ink) - expected).norm() < 0.04 * expected.norm()


def test_pages_are_embedded_nearly_as_in_floating_point():
    exact, quick = (load_dense(SHIPPED, choose_compute("cpu", precision)) for precision in ("fp32", "auto"))
    inks = [exact.read(page).ink for page in load_writer_set("synthetic-tiny").train[:3]]
    cosines = np.sum(exact.embed(inks) * quick.embed(inks), 1)
    assert cosines.min() > 0.99 and cosines.max() < 0.9999
    assert np.array_equal(pickle.loads(pickle.dumps(quick)).embed(inks[:1]), quick.embed(inks[:1]))


def test_it_can_be_turned_off_and_is_named(monkeypatch):
    assert "int8" in str(choose_compute("cpu"))
    monkeypatch.setenv("WRLIB_INT8", "0")
    assert not choose_compute("cpu").int8 and "int8" not in str(choose_compute("cpu"))


@pytest.mark.parametrize("operator", ["qconv_prepack", "qconv2d_pointwise"])
@pytest.mark.parametrize("error", [RuntimeError, AttributeError])
def test_floating_point_takes_over_when_an_operator_fails(monkeypatch, operator, error):
    def fail(*arguments):
        raise error("could not create a primitive")

    ink, compute = scribble(), choose_compute("cpu")
    expected = load_dense(compute=replace(compute, int8=False)).embed([ink])
    monkeypatch.setattr(torch.ops.onednn, operator, fail)
    with pytest.warns(UserWarning, match="int8 does not work here.*could not create a primitive"):
        assert np.array_equal(load_dense(compute=compute).embed([ink]), expected)
