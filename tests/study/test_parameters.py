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
