"""The features of pairs against their definitions, and the shipped calibration on embeddings of known writers."""

import math

import numpy as np
import pytest
import torch
from sklearn.preprocessing import normalize

from wrlib.dense import load_dense, pair_features, same_hand
from wrlib.dense.adaptation import sample_key
from wrlib.dense.pair_features import LINK_WIDTH, LINKS, Pairs, fit_background, reliabilities_of
from wrlib.dense.same_hand import CHANCES, in_words, load_calibration, network_hash


def pages_by(writers, noise=0.6, size=512):
    """Return embeddings and parts. All pages share a script, and each half of a page has noise of its own."""
    rng = np.random.default_rng(0)
    hands = 0.7 * rng.normal(size=size) + 0.7 * rng.normal(size=(max(writers) + 1, size))
    parts = hands[writers, None, None] + np.reshape(noise, (-1, 1, 1, 1)) * rng.normal(
        size=(len(writers), 1, 2, size)
    )
    parts = parts + 0.5 * rng.normal(size=(len(writers), 3, 2, size))
    parts /= np.linalg.norm(parts, axis=-1, keepdims=True)
    return torch.from_numpy(normalize(parts.sum((1, 2)))).half(), parts.astype(np.float16)


def pairs_of(embeddings, parts):
    background = fit_background(dict(zip(map(sample_key, embeddings.numpy()), parts, strict=True)))
    return Pairs(embeddings, background.reliabilities(embeddings), background.whitening), background


def test_a_reliability_is_the_similarity_of_two_samples_of_one_writing():
    embeddings, parts = pages_by([0] * 40)
    between_pages = (embeddings[:20].float() * embeddings[20:]).sum(1).mean().item()
    assert reliabilities_of(torch.from_numpy(parts)).mean().item() == pytest.approx(between_pages, abs=0.01)


def test_a_page_outside_the_sample_gets_the_reliability_of_pages_like_it():
    writers = np.arange(60) % 2
    embeddings, parts = pages_by(writers, noise=0.4 + writers)
    estimated = pairs_of(embeddings[:40], parts[:40])[1].reliabilities(embeddings[40:])
    measured = reliabilities_of(torch.from_numpy(parts[40:]))
    assert measured.std() > 0.15 and (estimated - measured).abs().mean() < 0.05


def test_the_features_in_blocks_are_those_of_their_definitions(monkeypatch):
    monkeypatch.setattr(pair_features, "BLOCK_ROWS", 7)
    embeddings, parts = pages_by(np.arange(30) // 5)
    pairs, background = pairs_of(embeddings, parts)
    rows, plain = background.whitening(embeddings), (embeddings.float() @ embeddings.float().T).numpy()
    assert pairs.adapted.numpy() == pytest.approx(rows @ rows.T, abs=2e-3)
    adapted = pairs.adapted.float().numpy() - 9 * np.eye(30)
    ordered = -np.sort(-adapted, 1)
    is_near = adapted >= ordered[:, [LINKS - 1]]
    gaps = np.maximum(ordered[:, :1], ordered[:, 0]) - adapted
    links = (is_near & is_near.T) * np.exp(-gaps / LINK_WIDTH) + np.eye(30)
    expanded, shared = normalize(links @ rows), normalize(links)
    reliabilities = reliabilities_of(torch.from_numpy(parts)).numpy()
    corrected = plain / np.sqrt(np.outer(reliabilities, reliabilities))
    expected = np.stack([plain, corrected, rows @ rows.T, expanded @ expanded.T, shared @ shared.T], 2)
    assert pairs.features(slice(3, 20))[..., :5].numpy() == pytest.approx(expected[3:20], abs=5e-3)


@pytest.mark.parametrize("sizes", [[3] * 4, [2] * 30 + [1] * 10, [40, 25, 12], [30, 2, 2, 1]])
def test_clear_hands_are_likely_in_any_shape_and_order_and_strangers_never(sizes, monkeypatch):
    writers = np.repeat(range(len(sizes)), sizes)
    embeddings, parts = pages_by(writers)
    found, same = load_calibration()(pairs_of(embeddings, parts)[0]), writers[:, None] == writers
    assert np.median(found[same & ~np.eye(len(same), dtype=bool)]) >= 0.9 and found[~same].max() < 0.5
    monkeypatch.setattr(same_hand, "BLOCK_PAIRS", 50)
    backwards = load_calibration()(pairs_of(embeddings.flip(0), parts[::-1])[0])
    assert np.array_equal(backwards, backwards.T) and backwards[::-1, ::-1] == pytest.approx(found, abs=0.02)


def test_a_few_strangers_in_a_script_of_their_own_are_not_likely_but_a_hand_is():
    rng, writers = np.random.default_rng(1), np.r_[0:40, 40, 40, 40, 41:46]
    scripts, styles = rng.normal(size=(2, 512)), rng.normal(size=(46, 512))
    pages = np.where(
        writers[:, None] > 40, 0.9 * scripts[1] + 0.45 * styles[writers], 0.3 * scripts[0] + styles[writers]
    )
    parts = (
        pages[:, None, None] + 0.6 * rng.normal(size=(48, 1, 2, 512)) + 0.5 * rng.normal(size=(48, 3, 2, 512))
    )
    parts /= np.linalg.norm(parts, axis=-1, keepdims=True)
    pairs = pairs_of(torch.from_numpy(normalize(parts.sum((1, 2)))).half(), parts.astype(np.float16))[0]
    found = load_calibration()(pairs)
    assert found[43:, 43:].max() < 0.9 <= found[40, 41:43].min()


def test_the_words_agree_with_the_number_and_never_read_as_certain():
    said = [in_words(value) for value in (1, 0.9, 0.8999, 0.5, 0.4999, 0, math.nan)]
    assert said == [
        *("likely (0.99)", "likely (0.90)", "possible (0.89)", "possible (0.50)"),
        *("cannot tell (0.49)", "cannot tell (0.00)", "no verdict"),
    ]


def test_the_shipped_calibration_is_for_the_shipped_network_and_survives_saving(tmp_path):
    shipped = load_calibration()
    assert shipped.network == network_hash(load_dense().network)
    shipped.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == same_hand.SHIPPED_CALIBRATION.read_text()
    assert shipped.chance(1 / (1 + math.exp(-shipped.strangers[5]))) == pytest.approx(CHANCES[5])
    assert shipped.chance(0.99) < shipped.chance(0.9) < 0.01 and math.isnan(shipped.chance(math.nan))
