import json
import re

import nbformat
import pandas as pd
import pytest

from wrlib.study.report import build_report
from wrlib.study.reporting.files import replace_files
from wrlib.study.reporting.run_pages import run_page

SUMMARY = """
import matplotlib.pyplot as plt
from wrlib.study.analysis import show
from wrlib.study.analysis.verdicts import HOLDS, Claim

show.text("## Scores\\n\\n### Table 1: ours")
show.table([{"method": "=<b>a_b & 5%</b>", "empty": "", "gain": "−1 ± 2"}], note="In percent")
show.text("### Table 1: ours")
plt.plot([0, 1])
plt.show()
show.tally("A paper", [Claim("", verdict=HOLDS), Claim("")])
"""


def write_study(folder, summaries=(), runs=()):
    plan = {"format_version": 1, "title": "T", "about": "", "command": "", "store": "runs", "runs": runs}
    (folder / "study.json").write_text(json.dumps(plan | {"summaries": list(map(str, summaries))}))


def test_every_table_and_figure_is_linked_as_files_to_cite(tmp_path):
    cells = [nbformat.v4.new_code_cell(code) for code in ('study_folder = ""', SUMMARY)]
    cells[0].metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "summary.ipynb")
    write_study(tmp_path, [tmp_path / "summary.ipynb"])
    path, failed = build_report(tmp_path)
    report = path.read_text(encoding="utf-8")
    assert not failed and "&lt;b&gt;a_b" in report and "empty" not in report
    latex, csv, pdf = (tmp_path / link for link in re.findall(r'href="([^#"]+)"', report))
    assert r"=$<$b$>$a\_b \& 5\%$<$/b$>$ & $-$1 $\pm$ 2 \\" in latex.read_text(encoding="utf-8")
    assert pd.read_csv(csv).to_dict("records") == [{"method": "'=<b>a_b & 5%</b>", "gain": "−1 ± 2"}]
    assert pdf.read_bytes().startswith(b"%PDF")
    anchors = re.findall(r'href="#([^"]+)"', report)
    assert len(set(anchors)) == 4 and anchors == re.findall(r'<h[23] id="([^"]+)"', report)
    assert report.index("holds: 1") < report.index("not run: 1") < report.index("<nav")


@pytest.mark.parametrize(("score", "columns"), [("top1", 4), ("val_top1", 3)])
def test_the_list_of_runs_has_a_column_of_test_scores_only_if_there_are_any(tmp_path, score, columns):
    write_study(tmp_path, runs=[{"id": "a", "notebook": "toy", "grids": ["main"], "parameters": {}}])
    result = {"format_version": 1, "scores": {score: 0.5}, "details": {}, "data": "", "device": ""}
    (tmp_path / "runs/a").mkdir(parents=True)
    (tmp_path / "runs/a/result.json").write_text(
        json.dumps(result | {"seconds": 1, "versions": {}, "commit": ""})
    )
    report = build_report(tmp_path)[0].read_text(encoding="utf-8")
    assert report.count("<th>") == report.count("<td>") == columns


def test_only_the_last_reports_files_are_deleted(tmp_path):
    replace_files(tmp_path, [("old.csv", b""), ("kept.csv", b"1")])
    (tmp_path / "report_files/mine.tex").touch()
    replace_files(tmp_path, [("kept.csv", b"2")])
    assert {path.name for path in (tmp_path / "report_files").iterdir()} == {
        "contents.txt",
        "kept.csv",
        "mine.tex",
    }


def test_a_users_folder_of_the_same_name_is_refused(tmp_path):
    write_study(tmp_path)
    (tmp_path / "report_files").mkdir()
    (tmp_path / "report_files/table.csv").write_text("mine")
    with pytest.raises(FileExistsError, match="report_files exists, and wrlib did not write it"):
        build_report(tmp_path)


def test_a_runs_page_shows_prose_results_and_errors_as_text(tmp_path):
    new = nbformat.v4
    outputs = [
        new.new_output("stream", text="\r10%"),
        new.new_output("stream", text="\r100%\n<i>printed</i>"),
        new.new_output("execute_result", {"text/plain": "0.75"}),
        new.new_output("error", ename="E", evalue="", traceback=["\x1b[31mValueError\x1b[0m: <bad>"]),
    ]
    cells = [new.new_markdown_cell("# Question"), new.new_code_cell("1 < 2", outputs=outputs)]
    nbformat.write(new.new_notebook(cells=cells), tmp_path / "run.ipynb")
    page = run_page(tmp_path / "run.ipynb", "toy")
    for part in (
        "<h1>Question",
        "1 &lt; 2",
        "<pre>100%\n&lt;i&gt;printed",
        "0.75",
        "ValueError: &lt;bad&gt;",
    ):
        assert part in page
    assert run_page(tmp_path / "missing.ipynb", "toy") is None
