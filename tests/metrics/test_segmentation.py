import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from wrlib.metrics.segmentation import background_floor, class_iu, mean_iu


def label_image(blue, red=0):
    blue = np.atleast_2d(blue)
    return np.stack(np.broadcast_arrays(red, 0, blue), axis=-1).astype(np.uint8)


def test_equals_the_official_evaluator(real_data):
    folder = real_data / "hisdb-evaluator-cases"
    cases = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert len(cases) == 18
    for name, expected in cases.items():
        truth, prediction = (np.asarray(Image.open(folder / f"{name}-{side}.png")) for side in ("gt", "pred"))
        assert mean_iu(truth, prediction) == pytest.approx(expected["mean_iu"], abs=1e-9), name
        per_class = np.array(expected["per_class_iu"], float)
        np.testing.assert_allclose(class_iu(truth, prediction), per_class, atol=1e-9, err_msg=name)


def test_background_is_right_on_a_boundary_pixel_and_wrong_on_ink():
    truth = label_image([1, 1, 8, 8], red=[0, 0, 128, 0])
    np.testing.assert_allclose(class_iu(truth, label_image([1, 1, 1, 1])), [3 / 4, np.nan, np.nan, 1 / 2])
    assert background_floor(truth) == 5 / 8


@given(st.integers(0, 10_000))
def test_equals_a_pixel_by_pixel_count(seed):
    rng = np.random.default_rng(seed)
    truth = label_image(rng.choice([1, 2, 4, 8, 10, 14], (150, 2)), red=rng.choice([0, 128], (150, 2)))
    prediction = rng.integers(0, 256, truth.shape, dtype=np.uint8)
    both, either = np.zeros(4), np.zeros(4)
    for (red, _, blue), guess in zip(truth.reshape(-1, 3), prediction[..., 2].ravel(), strict=True):
        true, predicted = ({c for c in range(4) if value >> c & 1} for value in (blue, guess))
        if red:
            true.add(0)
            predicted |= true if true & predicted else set()
        both[list(true & predicted)] += 1
        either[list(true | predicted)] += 1
    assert mean_iu(truth, prediction) == pytest.approx(np.mean(both / either))


@pytest.mark.parametrize(
    ("truth", "prediction", "cause"),
    [
        (label_image([1, 8]), label_image([1, 8, 8]), "shape"),
        (label_image([1, 8]), label_image([1, 8])[..., 2], "prediction must be an RGB"),
        (label_image([1, 8]) / 255, label_image([1, 8]), "truth must be an RGB"),
        (np.full((1, 2, 3), 200, np.uint8), label_image([1, 8]), "photograph"),
        (label_image([0, 0]), label_image([0, 0]), "labels no pixel"),
    ],
)
def test_refuses_what_is_not_a_pair_of_label_images(truth, prediction, cause):
    with pytest.raises(ValueError, match=cause):
        mean_iu(truth, prediction)
