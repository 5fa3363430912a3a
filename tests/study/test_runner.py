"""Run studies of a toy notebook with the `wrlib` command, and disturb them with real signals and limits."""

import html
import json
import os
import random
import re
import signal
import subprocess
import sys
import time

import nbformat
import pandas as pd
import psutil
import pytest

from wrlib.cli import main
from wrlib.study.report import build_report

SET_UP = """
import os, time, torch
from wrlib.study.runs import Run
from wrlib.training.loop import train
"""
WORK = """
run = Run("toy", globals())

class Task(torch.nn.Linear):
    def batch(self, step, rng):
        with open(os.environ["STEP_LOG"], "a") as log:
            print(seed, step, file=log)
        if os.environ["WAIT_AT"] == str(step):
            time.sleep(600)
        return torch.randn(4, 200)

    def forward(self, batch):
        return {"loss": super().forward(batch).square().mean()}

task = Task(200, 200)
train(task, run.compute, steps=30, learning_rate=0.01, seed=seed, folder=run.checkpoints)
run.scores["map"] = float(task.weight.detach().abs().mean())
run.finish("synthetic")
"""
# This notebook starts quickly, since it writes its result itself and so needs no PyTorch.
QUICK_SET_UP = "import json, os, pathlib"
QUICK_WORK = """
if trouble == "raise":
    raise ValueError("<b>broken</b>")
if trouble == "exit":
    raise SystemExit(0)
if trouble == "weights":
    from wrlib.models.pretrained import pretrained_state
    pretrained_state("resnet18", "/no/such/file.pth")
with open(os.environ["STEP_LOG"], "a") as log:
    print(seed, file=log)
result = {"format_version": 1, "notebook": "toy", "scores": {"map": seed / 10}, "details": {}, "seconds": 1}
result |= {"data": "", "device": "", "versions": {}, "commit": ""}
pathlib.Path(out, os.environ["WRLIB_RESULT_FILE"]).write_text(json.dumps(result))
"""


class Lab:
    """A user's folder, with the toy notebook and a study file."""

    def __init__(self, folder, grids="{a: {notebook: toy}}", trains=True):
        set_up, work = (SET_UP, WORK) if trains else (QUICK_SET_UP, QUICK_WORK)
        self.folder, self.log = folder, folder / "steps.log"
        cells = [
            nbformat.v4.new_code_cell(code) for code in (set_up, 'seed = 0\ntrouble = ""\nout = ""', work)
        ]
        cells[1].metadata.tags = ["parameters"]
        kernel = {"name": "my-laptop-env", "display_name": "mine", "language": "python"}
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), folder / "toy.ipynb"
        )
        (folder / "study.yml").write_text(f"grids: {grids}")
        self.log.touch()

    def start(self, *flags, study="study.yml", wait_at=None, **settings):
        environment = os.environ | {"STEP_LOG": str(self.log), "WRLIB_CHECKPOINT_SECONDS": "0"}
        environment["WAIT_AT"] = str(wait_at)
        command = [sys.executable, "-m", "wrlib", "run", study, *flags]
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, stderr=subprocess.PIPE, text=True, **settings
        )

    def run(self, *flags, **settings):
        process = self.start(*flags, **settings)
        self.errors = process.communicate(timeout=600)[1]
        return process.returncode

    def steps(self):
        return self.log.read_text().splitlines()

    def scores(self):
        return pd.read_csv(self.folder / "runs/study/results.csv")["map"].tolist()


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("undisturbed"))
    assert lab.run() == 0, lab.errors
    return lab


def test_a_finished_run_is_shared_and_never_computed_again(undisturbed):
    (undisturbed.folder / "other.yml").write_text("include: study")
    assert undisturbed.run(study="other.yml") == 0
    assert "1 runs, 0 to do" in undisturbed.errors and len(undisturbed.steps()) == 30
    (result,) = undisturbed.folder.glob("runs/store/*/result.json")
    assert {"format_version", "parameters", "seed", "versions", "commit", "device"} <= json.loads(
        result.read_text()
    ).keys()
    report = (undisturbed.folder / "runs/other/report.html").read_text()
    (link,) = re.findall(r'(?:href|src)="(?!data:)([^"]+)"', report)
    page = (undisturbed.folder / "runs/other" / link).read_text()
    assert page.startswith("<!doctype html>") and 'run.finish("synthetic")' in html.unescape(page)


def test_a_runs_row_opens_its_notebook_in_a_browser(undisturbed, visit):
    page = visit(undisturbed.folder / "runs/study/report.html")
    page.get_by_text("All 1 runs").click()
    page.get_by_role("link", name="toy").click()
    page.wait_for_url("**/toy-*.html")
    page.locator("summary").last.click()
    text = page.inner_text("body")
    assert "class Task(torch.nn.Linear):" in text and "cell_type" not in text


def test_failures_do_not_stop_the_others_and_show_in_the_report(tmp_path, monkeypatch):
    (too_long_for_a_socket := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setenv("TMPDIR", str(too_long_for_a_socket))
    grids = "{a: {notebook: toy, trouble: [raise, exit, '']}, b: {notebook: toy, trouble: weights, optional: true}}"
    lab = Lab(tmp_path, grids, trains=False)
    assert lab.run("--jobs", "2") == 1
    assert "2 of 4 runs failed" in lab.errors and len(lab.scores()) == 1
    report = (tmp_path / "runs/study/report.html").read_text()
    assert (
        "&lt;b&gt;broken" in report and "<b>skipped</b>" in report and "without calling run.finish" in report
    )


def test_a_data_set_that_was_not_fetched_stops_a_study_unless_its_grid_is_optional(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("WRLIB_DATA", str(tmp_path))
    for optional, status in (("false", 2), ("true", 0)):
        grid = f"{{notebook: finder, data: whole-scans, steps: 0, optional: {optional}}}"
        (tmp_path / "study.yml").write_text(f"grids: {{a: {grid}}}")
        assert main(["run", str(tmp_path / "study.yml"), "--out", str(tmp_path / "out")]) == status
        assert "wrlib fetch whole-scans" in capsys.readouterr().err
    assert "<b>skipped</b>" in (tmp_path / "out/report.html").read_text()


def test_kills_and_ctrl_c_lose_nothing_and_leave_no_kernel(tmp_path, undisturbed):
    lab, moments = Lab(tmp_path), sorted(random.Random(0).sample(range(3, 25), 3))
    for moment, sent in zip(moments, (signal.SIGKILL, signal.SIGINT, signal.SIGKILL), strict=True):
        # If pytest runs in the background it ignores Ctrl-C, and the runner would inherit that.
        runner = lab.start(wait_at=moment, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_for(lambda: f"0 {moment}" in lab.steps())  # noqa: B023
        children = psutil.Process(runner.pid).children(recursive=True)
        (children[-1] if moment == moments[-1] else runner).send_signal(sent)  # the last kill hits the kernel
        runner.communicate(timeout=120)
        assert runner.returncode and len(children) >= 2
        wait_for(lambda: all(map(is_gone, children)))  # noqa: B023
    assert lab.run() == 0, lab.errors
    assert lab.scores() == undisturbed.scores()
    assert len(lab.steps()) == 30 + len(moments)


def test_runs_that_share_a_worker_survive_its_kernel_and_end_with_the_runner(tmp_path, undisturbed):
    lab = Lab(tmp_path, "{a: {notebook: toy, seed: [1, 2, 3, 0]}}")
    (tmp_path / "profile.py").touch()  # a user's file with the name of a module that PyTorch imports
    runner = lab.start(wait_at=5)
    wait_for(lambda: "1 5" in lab.steps())
    psutil.Process(runner.pid).children(recursive=True)[-1].kill()
    wait_for(lambda: "2 5" in lab.steps())
    *_, parent, kernel = psutil.Process(runner.pid).children(recursive=True)
    parent.kill()
    wait_for(lambda: is_gone(kernel) and "3 5" in lab.steps())
    children = psutil.Process(runner.pid).children(recursive=True)
    runner.kill()
    assert "Kernel died" in runner.communicate(timeout=120)[1]
    wait_for(lambda: all(map(is_gone, children)))
    assert lab.run() == 0, lab.errors
    assert len(set(lab.scores())) == 4 and lab.scores()[-1] == undisturbed.scores()[0]


def test_a_write_that_fails_half_way_loses_nothing(tmp_path, undisturbed):
    resource = pytest.importorskip("resource")
    lab = Lab(tmp_path)
    assert lab.run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))) == 1
    assert "training.safetensors" in lab.errors and "File too large" in lab.errors
    assert lab.run() == 0 and lab.scores() == undisturbed.scores()


def test_two_runners_on_one_folder_compute_each_run_once(tmp_path):
    lab = Lab(tmp_path, "{a: {notebook: toy, seed: [0, 1]}}", trains=False)
    other = lab.start()
    assert lab.run() == 0 and other.communicate(timeout=600) and other.returncode == 0
    assert sorted(lab.steps()) == ["0", "1"] and lab.scores() == [0, 0.1]


def test_submitit_runs_the_same_study(tmp_path):
    lab = Lab(tmp_path, "{a: {notebook: toy, seed: 3}}", trains=False)
    assert lab.run("--slurm", "cluster=local") == 0, lab.errors
    assert lab.scores() == [0.3]


def test_one_run_as_a_notebook_for_each_rank(tmp_path):
    lab = Lab(tmp_path)
    assert lab.run("--gpus-per-run", "2") == 0, lab.errors
    (result,) = tmp_path.glob("runs/store/*/result.json")
    assert len(lab.steps()) == 60 and "2 processes" in json.loads(result.read_text())["device"]


def test_nothing_that_is_shared_holds_a_path_of_the_users_disk(tmp_path, write_notebook, monkeypatch):
    (home := tmp_path / "ada king").mkdir()
    (work := tmp_path / "work").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (home / "table.csv").write_text("1")
    parameters = 'table = ""\nseed = 0\nout = ""'
    cell = (
        "run = Run('own', globals())\nprint(table, out)\nrun.scores['map'] = int(open(table).read()) / seed"
    )
    write_notebook(home / "own.ipynb", [parameters, SET_UP, cell, "run.finish(table)"])
    write_notebook(
        home / "summary.ipynb",
        ['study_folder = ""', "from IPython.display import Markdown\nMarkdown('In ' + study_folder)"],
    )
    (home / "own.yml").write_text(
        "grids: {a: {notebook: ~/own.ipynb, seed: [0, 1]}}\nsummaries: ~/summary.ipynb"
    )
    lab = Lab(work)
    assert lab.run("--out=~/thesis {draft}", "--set", "table=~/table.csv", study="~/own.yml") == 1
    assert "1 of 2 runs failed" in lab.errors and "summary" not in lab.errors
    assert build_report("~/thesis {draft}", copy_to=work / "copy")[1] == 0
    assert pd.read_csv(work / "copy/results.csv")["table"].tolist() == [".../table.csv"]
    written = [path for folder in (home / "thesis {draft}", work / "copy") for path in folder.rglob("*.*")]
    assert sum(path.suffix == ".html" for path in written) == 4
    for path in written:
        if path.name != "run.ipynb":
            assert not re.search(
                f"ada king|{tmp_path.name}|{sys.prefix}", path.read_text(encoding="utf-8")
            ), path
