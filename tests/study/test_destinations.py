import pytest

from wrlib.study.report import build_report, check_study_folder
from wrlib.study.runner import run_study
from wrlib.study.shipped import ROOT

RELEASED = ROOT / "tests/releases/1c52950/study"
FOREIGN = {
    "results.csv": "name,score\na,1\n",
    "report.html": "<!doctype html><p>Mine",
    "claims.csv": "claim,mine\n",
    "study.json": '{"title": "mine"}',
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_file_of_another_kind_stops_the_command_before_it_writes(tmp_path, name):
    (tmp_path / name).write_text(FOREIGN[name])
    with pytest.raises(FileExistsError, match=name):
        run_study("demo", tmp_path)
    with pytest.raises(FileExistsError, match=name):
        build_report(RELEASED, copy_to=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: FOREIGN[name]}


def test_a_studys_own_files_may_be_replaced():
    assert check_study_folder(RELEASED) is None
