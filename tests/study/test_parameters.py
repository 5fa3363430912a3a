import json

import pytest

from wrlib.study.parameters import read_notebook


def test_a_notebook_needs_exactly_one_parameters_cell(tmp_path):
    cell = {"cell_type": "code", "metadata": {}, "source": ['tag = "k=64"']}
    (path := tmp_path / "n.ipynb").write_text(json.dumps({"cells": [cell]}))
    with pytest.raises(ValueError, match="exactly one cell"):
        read_notebook(path)
    path.write_text(json.dumps({"cells": [cell | {"metadata": {"tags": ["parameters"]}}]}))
    assert read_notebook(path).defaults == {"tag": "k=64"}


@pytest.mark.parametrize(
    "cell",
    [
        "revision=2",
        "revision: int = 2",
        "revision  =  2  # why",
        "%time pass\nx = 1; revision = (\n2)",
        "%%time\nrevision = 2",
        "revision = 1\nrevision = 2",
    ],
)
def test_a_revision_is_read_however_it_is_spelt(tmp_path, write_notebook, cell):
    assert read_notebook(write_notebook(tmp_path / "n.ipynb", ["seed = 0", cell])).revision == 2


@pytest.mark.parametrize("cell", ["revision = 1 + 1", "revision, x = 2, 3", "if True:\n    revision = 2"])
def test_a_revision_that_cannot_be_read_is_refused(tmp_path, write_notebook, cell):
    with pytest.raises(ValueError, match="with a literal value"):
        read_notebook(write_notebook(tmp_path / "n.ipynb", ["seed = 0", cell]))
