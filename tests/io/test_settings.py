import pytest

from wrlib.io.settings import plain, read_yaml


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[010, 08, 1_000, 1e-3, .5, 0x10, -01]", [10, 8, 1000, 0.001, 0.5, 16, -1]),
        ("[1:30, no, 2024-01-02, '010', true, null]", ["1:30", "no", "2024-01-02", "010", True, None]),
        ("[16,64,256]", [16, 64, 256]),
        ("[0,1]", [0, 1]),
        ("%YAML 1.1\n---\n- 010\n- 1:30", [10, "1:30"]),
        ("01: &a {b: 1}\nc: {<<: *a, d: 2}", {"01": {"b": 1}, "c": {"b": 1, "d": 2}}),
    ],
)
def test_values_mean_what_was_typed(text, value):
    assert plain(read_yaml(text)) == value


@pytest.mark.parametrize(
    "text", ["[1,000]", "[1,500, 3,500]", "[0,5, 1,5]", "[0,001]", "{a: 1,500}", "{a: 0,5, b: 1}"]
)
def test_a_comma_within_a_number_is_refused(text):
    with pytest.raises(ValueError, match="may be one number or several"):
        read_yaml(text)
