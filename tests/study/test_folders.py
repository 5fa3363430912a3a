"""No command replaces a user's files, or results with fewer or with another study's."""

import json
import shutil

import pandas as pd
import pytest

from wrlib.study import runner
from wrlib.study.execute import Outcome
from wrlib.study.folders import check_study_folder
from wrlib.study.report import build_report
from wrlib.study.results import open_study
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


@pytest.fixture
def run(own_folder, write_notebook, monkeypatch):
    """Run a study with these seeds. Each run's result is written without executing its notebook."""

    def finish_at_once(jobs, workers):
        for job in jobs:
            if job.parameters.get("seed") in run.failing:
                yield job, Outcome("failed", "broken")
                continue
            result = {
                "format_version": 1,
                "notebook": "toy",
                "scores": {"map": 0.5},
                "details": {},
                "seconds": 1,
            }
            result |= {"data": "", "device": "", "versions": {}, "commit": ""}
            job.folder.mkdir(parents=True)
            (job.folder / "result.json").write_text(json.dumps(result))
            yield job, Outcome("finished")

    def run(name, seeds, more="", **flags):
        (path := own_folder / f"{name}.yml").parent.mkdir(exist_ok=True)
        write_notebook(path.parent / "toy.ipynb", ['seed = 0\nout = ""'])
        path.write_text(f"grids: {{a: {{notebook: toy, seed: {seeds}}}}}\n{more}")
        return run_study(f"{name}.yml", **flags)

    run.failing = []
    monkeypatch.setattr(runner, "run_locally", finish_at_once)
    return run


def seeds_in(folder):
    return pd.read_csv(f"{folder}/results.csv")["seed"].tolist()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("missing", ["store", "store/toy-*"])
def test_a_report_without_its_store_or_part_of_it_is_refused(run, own_folder, missing):
    run("one", [0, 1])
    shutil.rmtree(next((own_folder / "runs").glob(missing)))
    before = contents(own_folder)
    for copy_to in (None, own_folder / "copy"):
        with pytest.raises(FileNotFoundError, match="have no result"):
            build_report("runs/one", copy_to)
    assert contents(own_folder) == before


def test_lost_runs_are_computed_again_and_their_rows_stay_until_then(run, own_folder):
    run("one", [0, 1])
    shutil.rmtree("runs/store")
    run.failing = [1]
    with pytest.raises(FileNotFoundError, match="left as they are"):
        run("one", [0, 1])
    assert seeds_in("runs/one") == [0, 1]
    run.failing = []
    assert run("one", [0, 1]) == 0 and seeds_in("runs/one") == [0, 1]


def test_an_edited_study_keeps_the_results_that_it_drops(run, own_folder):
    run("one", [0])
    run("one", [0, 1])
    assert not (own_folder / "runs/one/earlier").exists()
    run("one", [2], "title: Another title")
    run("one", [2], settings=["seed=3"])
    assert seeds_in("runs/one") == [3]
    earlier = sorted(own_folder.glob("runs/one/earlier/*"), key=seeds_in)
    assert list(map(seeds_in, earlier)) == [[0, 1], [2]]
    assert len(open_study(earlier[0]).results) == 2


@pytest.mark.parametrize(("name", "seeds"), [("two", [2, 3]), ("two", [0, 1, 2]), ("elsewhere/one", [2, 3])])
def test_another_study_is_refused(run, own_folder, name, seeds):
    run("one", [0, 1], out="first")
    before = contents(own_folder / "first")
    with pytest.raises(FileExistsError, match="another study"):
        run(name, seeds, "title: Other", out="first")
    run(name, seeds, "title: Other", out="second")
    with pytest.raises(FileExistsError, match="another study"):
        build_report("second", copy_to="first")
    assert contents(own_folder / "first") == before


def test_a_renamed_study_carries_on(run):
    run("one", [0], "title: Mine", out="folder")
    assert run("two", [0, 1], "title: Mine", out="folder") == 0


def test_a_copy_is_updated_but_never_with_fewer_results(run, own_folder):
    (own_folder / "copy").mkdir()
    (own_folder / "copy/README.md").write_text("mine")
    for seeds in ([0], [0, 1], [2, 3]):
        run("one", seeds)
        build_report("runs/one", copy_to="copy")
        assert seeds_in("copy") == seeds
    for seeds, settings in (([2], []), ([2, 3], ["seed=[4, 5]"])):
        run("one", seeds, settings=settings)
        with pytest.raises(FileExistsError, match="lacks"):
            build_report("runs/one", copy_to="copy")
    assert seeds_in("copy") == [2, 3] and (own_folder / "copy/README.md").read_text() == "mine"
