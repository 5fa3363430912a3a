from collections import Counter

import pytest

from wrlib.datasets.class_sets import FAMILIES, SCRIPT_LIST, load_class_set, manuscript_folds
from wrlib.datasets.github_sets import CROP_LIST, read_list


@pytest.fixture
def listed_hands(root):
    """A data root in which the sets of `hands` load. Loading them reads no image."""
    (root / "hands" / "grey").mkdir(parents=True)


def manuscripts_by_split(data):
    return [set(split.manuscripts) for split in (data.train, data.validation, data.test)]


def test_the_script_list_covers_every_hand_and_agrees_with_the_sources_as_stated():
    rows = read_list(SCRIPT_LIST)
    sources = {row["hand"]: row["script"] for row in read_list(CROP_LIST)}
    assert {row["hand"]: row["source_script"] for row in rows} == sources
    named = [row for row in rows if row["source_script"]]
    agreed = [row for row in named if FAMILIES[row["source_script"]] == row["model_labelled_family"]]
    assert (len(agreed), len(named)) == (21, 26)


def test_scripts_fall_into_five_families_and_a_source_overrules_the_model(listed_hands):
    data = load_class_set("hands-script")
    family = {
        hand: data.classes[label]
        for split in (data.train, data.validation, data.test)
        for hand, label in zip(split.manuscripts, split.labels, strict=True)
    }
    sizes = {"caroline": 13, "cursiva": 33, "humanistic": 18, "modern": 89, "textualis": 46}
    assert Counter(family.values()) == sizes
    assert family["129"] == "humanistic"  # the model took it for the Caroline minuscule that it imitates
    assert "model-labelled" in data.description


@pytest.mark.parametrize("folds", [0, 2, 3, 5])
@pytest.mark.parametrize("name", ["hands-century", "hands-script"])
def test_no_manuscript_is_on_two_sides_and_every_split_has_every_class(listed_hands, name, folds):
    data = load_class_set(name)
    for part in manuscript_folds(data, folds):
        splits = manuscripts_by_split(part)
        assert sum(map(len, splits)) == len(set.union(*splits))
        assert set.union(*splits) == set.union(*manuscripts_by_split(data))
        assert all(len(set(s.labels)) == len(data.classes) for s in (part.train, part.validation, part.test))


def test_the_folds_test_each_image_once_with_its_own_label(listed_hands):
    def labelled(splits):
        return Counter(pair for split in splits for pair in zip(split.images, split.labels, strict=True))

    data = load_class_set("hands-century")
    tests = [part.test for part in manuscript_folds(data, 3)]
    assert labelled(tests) == labelled([data.train, data.validation, data.test])


@pytest.mark.parametrize(
    ("name", "folds", "cause"),
    [("digits", 3, "name 0 manuscripts"), ("hands-script", 1, "from 2"), ("hands-script", 200, "name 199")],
)
def test_folds_that_cannot_be_made_are_refused(listed_hands, name, folds, cause):
    with pytest.raises(ValueError, match=cause):
        manuscript_folds(load_class_set(name), folds)


def test_a_class_with_a_single_manuscript_cannot_be_cross_validated(tmp_path, picture):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        for number in range(5):
            (tmp_path / name / f"{number}.png").write_bytes(picture())
    with pytest.raises(ValueError, match=r"the class 'a' .* too few manuscripts"):
        manuscript_folds(load_class_set(str(tmp_path)), 2)
