"""Execute a toy notebook's cells in IPython, in the orders in which a user might."""

import json
import sys

import pytest
from IPython import InteractiveShell
from traitlets.config import Config

from wrlib.study.by_hand import Guard, notebook_in_use
from wrlib.study.runs import Run
from wrlib.study.shipped import ROOT

CELLS = {
    "parameters": 'steps: Count = 1\nloss: Loss = "InfoNCE"\nloss_settings: Settings = {}\nout = "result"',
    "run": 'run = Run("toy", globals())',
    "model": "model = [loss]",
    "plot": "shown = len(model)\nprint(shown)",
    "train": "run.checkpoints\nmodel.append(steps / (interrupted is False))",
    "score": 'run.details["used"] = list(model)',
    "finish": '(run.folder / "model.txt").write_text(str(model))\nrun.finish("none")',
}
ALL = " ".join(CELLS)


@pytest.fixture
def execute(own_folder, write_notebook, monkeypatch):
    """Execute cells by name, and code that is given as a list. Return the last cell's error."""
    write_notebook(own_folder / "toy.ipynb", CELLS.values())
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it
    monkeypatch.setenv("IPYTHONDIR", str(own_folder / "ipython"))
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell(
        "from wrlib.study.parameter_types import *\nfrom wrlib.study.runs import Run\ninterrupted = False"
    )

    def execute(*steps):
        for step in steps:
            for source in step if isinstance(step, list) else map(CELLS.get, step.split()):
                error = shell.run_cell(source, store_history=True).error_in_exec
        return error

    yield execute
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def result(folder="result"):
    with open(f"{folder}/result.json") as file:
        return json.load(file)


@pytest.mark.parametrize(
    "order",
    [
        ALL,
        "parameters run model train score plot score finish",
        "parameters run model parameters train score finish",
        "parameters run model train score run model train score finish",
    ],
)
def test_harmless_repeats_and_skips_pass(execute, order):
    assert execute(order) is None
    assert result()["details"]["used"] == ["infonce", 1]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["parameters run", ["steps = 2"], "model train score finish"], "steps changed"),
        (
            ["parameters run", ["loss_settings['temperature'] = 1"], "model train score finish"],
            "loss_settings",
        ),
        (["parameters run", ["loss = 'vicreg'"], "model parameters train score finish"], "loss changed"),
        (["parameters run model train score", ["steps = 0"], "run finish"], "steps changed"),
        (["parameters run model train score", ["loss = 'vicreg'"], "run train score finish"], "model = "),
        (["parameters run model train score", ["steps = 2"], "run model score finish"], "run.checkpoints"),
        (["parameters run model train model score finish"], "run.checkpoints"),
        (["parameters run model score train finish"], "run.details"),
        (["parameters run model train train score finish"], "run.checkpoints"),
        (["parameters run model", ["interrupted = True"], "train score finish"], "did not end"),
    ],
)
def test_no_result_states_settings_that_were_not_used(execute, own_folder, steps, cause):
    assert cause in str(execute(*steps))
    assert not (own_folder / "result/result.json").exists()
    assert execute(["interrupted = False"], ALL) is None


def test_a_cell_that_jupyter_never_ran_is_missed(execute, own_folder, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", str(own_folder / "toy.ipynb"))
    assert "was skipped" in str(execute("parameters run model score finish"))


@pytest.mark.parametrize("change", ["loss = 'vicreg'", "pass"])
def test_a_finished_run_is_never_written_into(execute, own_folder, change):
    execute(ALL)
    before = {path: path.read_bytes() for path in own_folder.glob("result/*")}
    assert "holds a finished run" in str(execute([change], "run"))
    assert execute("model train score finish")
    assert {path: path.read_bytes() for path in own_folder.glob("result/*")} == before


@pytest.mark.parametrize("in_jupyter", [True, False])
def test_a_renamed_copy_records_its_new_parameter(
    execute, own_folder, write_notebook, monkeypatch, in_jupyter
):
    cells = CELLS | {"parameters": CELLS["parameters"] + "\nblur = 0.5", "run": "revision=2\n" + CELLS["run"]}
    write_notebook(own_folder / "mine.ipynb", cells.values())
    if in_jupyter:
        monkeypatch.setenv("JPY_SESSION_NAME", "projects/mine.ipynb")
    assert execute(list(cells.values())) is None
    assert (result()["parameters"]["blur"], result()["revision"]) == (0.5, 2)
    assert result()["notebook"] == ("mine" if in_jupyter else "toy")


def test_a_notebook_may_compute_a_variable_from_the_parameter_of_that_name(
    execute, own_folder, write_notebook
):
    cells = CELLS | {"model": "loss = [loss]\nmodel = loss"}
    write_notebook(own_folder / "toy.ipynb", cells.values())
    assert execute(list(cells.values())) is None


def test_every_parameter_of_the_shipped_notebooks_is_watched():
    for path in ROOT.glob("notebooks/*.ipynb"):
        if "run = Run(" in path.read_text(encoding="utf-8"):
            notebook = notebook_in_use(path.stem, {})
            assert Guard(path.stem, notebook, {}, notebook.defaults)._changed() == {
                name for name, value in notebook.defaults.items() if value is not None
            }, path


def test_the_home_folder_is_expanded_and_not_recorded(own_folder, monkeypatch):
    monkeypatch.setenv("HOME", str(own_folder / "ada"))
    namespace = {"out": "~/mine", "data": "~/my scans/cvl"}
    Run("sift_vlad", namespace).finish(f"{namespace['data']}: 3 pages")
    assert namespace["data"] == str(own_folder / "ada/my scans/cvl")
    stored = result(own_folder / "ada/mine")
    assert (stored["parameters"], stored["data"]) == ({"data": ".../cvl"}, ".../cvl: 3 pages")
