import json
from pathlib import Path

import pytest

from wrlib.study.grids import identify_runs, parse_settings, plan_runs
from wrlib.study.local import shares
from wrlib.study.parameters import read_notebook
from wrlib.study.shipped import ROOT, find_notebook
from wrlib.study.study_files import read_study_file


@pytest.fixture
def plan(tmp_path):
    def planned(text, *settings):
        (path := tmp_path / "study.yml").write_text(text)
        return identify_runs(plan_runs(read_study_file(path), path, parse_settings(settings)))

    return planned


def grid(values):
    return f"grids: {{a: {{notebook: aggregator_loss, {values}}}}}"


def test_axes_multiply_and_set_replaces_one(plan):
    study = grid("loss: [vicreg, triplet], seed: [0, 1, 2], learning_rate: 1e-3")
    assert len(plan(study)) == 6
    runs = plan(study, "seed=7", "rezero=false", "loss=[InfoNCE, vicreg]")
    assert [str(run) for run in runs] == ["aggregator_loss seed=7", "aggregator_loss loss=vicreg seed=7"]


def test_a_rule_yields_to_the_grid_and_beats_shared(plan):
    study = "shared: {steps: 1}\nrules: [{when: {loss: vicreg}, set: {steps: 2, width: 2}}]\n"
    runs = plan(study + grid("loss: [vicreg, triplet], width: 3"))
    assert [(run.parameters["steps"], run.parameters["width"]) for run in runs] == [(2, 3), (1, 3)]


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        (grid("agregator: mean"), "Did you mean 'aggregator'"),
        (grid("loss: vicregg"), "Did you mean 'vicreg'"),
        (grid("steps: -1"), "steps = -1"),
        (grid("seed: 1, seed: 2"), "seed is given twice"),
        (grid(f"seed: {list(range(200))}, steps: {list(range(200))}"), "at most 10,000 runs"),
        ("shared: {stepps: 1}\n" + grid("seed: 0"), "Did you mean 'steps'"),
        ("grid: {}", "Did you mean 'grids'"),
        ("include: study", "includes itself"),
    ],
)
def test_mistakes_stop_a_study_before_it_starts(plan, study, cause):
    with pytest.raises(ValueError, match=cause):
        plan(study)


def test_identity_ignores_defaults_and_the_device(plan):
    plain, spelt_out, other = (plan(grid(v))[0].id for v in ("seed: 0", "width: 8, device: cpu", "seed: 1"))
    assert plain == spelt_out != other


def test_a_notebook_needs_exactly_one_parameters_cell(tmp_path):
    cell = {"cell_type": "code", "metadata": {}, "source": ['tag = "k=64"']}
    (path := tmp_path / "n.ipynb").write_text(json.dumps({"cells": [cell]}))
    with pytest.raises(ValueError, match="exactly one cell"):
        read_notebook(path)
    path.write_text(json.dumps({"cells": [cell | {"metadata": {"tags": ["parameters"]}}]}))
    assert read_notebook(path).defaults == {"tag": "k=64"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("params/*.yml")), ids=lambda path: path.stem)
def test_every_shipped_study_is_valid(path):
    study = read_study_file(path)
    assert plan_runs(study, path, {}) and all(find_notebook(name) for name in study.summaries)


def test_notebooks_are_committed_clean():
    for path in ROOT.glob("notebooks/*.ipynb"):
        notebook = json.loads(Path(path).read_bytes())
        assert notebook["metadata"]["kernelspec"]["name"] == "python3"
        assert not any(cell.get("outputs") for cell in notebook["cells"]), path


def test_workers_share_out_cores_and_gpus():
    environments = shares(3, 8, ["4", "5"])
    assert [(e["OMP_NUM_THREADS"], e["CUDA_VISIBLE_DEVICES"]) for e in environments] == [
        ("2", "4"),
        ("3", "5"),
        ("3", "4"),
    ]
