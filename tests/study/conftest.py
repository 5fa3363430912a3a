import sys

import nbformat
import pytest

from wrlib.io.settings import parse_settings
from wrlib.study.grids import identify_runs, plan_runs
from wrlib.study.study_files import read_study_file


@pytest.fixture
def plan(tmp_path):
    def planned(text, *settings):
        (path := tmp_path / "study.yml").write_text(text)
        return identify_runs(plan_runs(read_study_file(path), path, parse_settings(settings)))

    return planned


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """The folder from which a user runs wrlib. The modules that are imported from it are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


@pytest.fixture
def write_notebook():
    """Write a notebook of code cells, of which the first holds the parameters."""

    def write(path, sources):
        cells = [nbformat.v4.new_code_cell(source, id=f"cell-{n}") for n, source in enumerate(sources)]
        cells[0].metadata.tags = ["parameters"]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
        return path

    return write
