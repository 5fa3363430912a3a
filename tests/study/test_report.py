import base64
import json
import re
from itertools import product

import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from wrlib.study.papers.studer import learned_nothing
from wrlib.study.rendering import run_page, with_numbers
from wrlib.study.report import build_report, replace_files

SUMMARY = """
import matplotlib.pyplot as plt
from wrlib.study.analysis import show
from IPython.display import HTML, display

show.text("## Scores\\n\\n### Table 1: ours")
show.table([{"method": "=<b>a_b & 5%</b>", "empty": "", "gain": "−1 ± 2"}], note="In percent")
show.text("### Table 1: ours")
plt.plot([0, 1])
plt.show()
claims = [{"paper": "A", "claim": "deep wins", "verdict": "disagrees", "difference": -1.5}]
display(HTML("<p>Claims</p>"), metadata={"wrlib": {"claims": claims}})
"""


def write_study(folder, summaries=(), runs=()):
    plan = {"format_version": 1, "title": "T", "about": "", "command": "", "store": "runs", "runs": runs}
    (folder / "study.json").write_text(json.dumps(plan | {"summaries": list(map(str, summaries))}))


def write_result(folder, scores):
    result = {"format_version": 1, "scores": scores, "details": {}, "data": "", "device": ""}
    folder.mkdir(parents=True)
    (folder / "result.json").write_text(json.dumps(result | {"seconds": 1, "versions": {}, "commit": ""}))


def test_every_table_and_figure_is_embedded_as_files_to_cite(tmp_path, write_notebook):
    write_study(tmp_path, [write_notebook(tmp_path / "summary.ipynb", ['study_folder = ""', SUMMARY])])
    path, failed = build_report(tmp_path)
    report = path.read_text(encoding="utf-8")
    assert not failed and "&lt;b&gt;a_b" in report and "empty" not in report
    links = BeautifulSoup(report, "html.parser").select("a[download]")
    assert [link["download"] for link in links[3:]] == ["results.csv", "claims.csv"]
    latex, csv, pdf = (tmp_path / "report_files" / link["download"] for link in links[:3])
    for link, file in zip(links, (latex, csv, pdf, tmp_path / "results.csv"), strict=False):
        assert base64.b64decode(link["href"].partition(";base64,")[2]) == file.read_bytes()
    assert r"=$<$b$>$a\_b \& 5\%$<$/b$>$ & $-$1 $\pm$ 2 \\" in latex.read_text(encoding="utf-8")
    assert pd.read_csv(csv).to_dict("records") == [{"method": "'=<b>a_b & 5%</b>", "gain": -1, "gain sd": 2}]
    assert pdf.read_bytes().startswith(b"%PDF")
    anchors = re.findall(r'href="#([^"]+)"', report)
    assert len(set(anchors)) == 4 and anchors == re.findall(r'<h[23] id="([^"]+)"', report)
    assert pd.read_csv(tmp_path / "claims.csv")["difference"].tolist() == [-1.5]
    assert build_report(tmp_path)[1] == 0  # the files that it wrote are recognised, and replaced


def test_a_summary_without_runs_leaves_a_note(tmp_path, write_notebook):
    cell = "from wrlib.study.results import NoRuns\nraise NoRuns('No toy runs.')"
    summary = write_notebook(tmp_path / "summary.ipynb", ['study_folder = ""', cell])
    write_study(tmp_path, [summary])
    path, failed = build_report(tmp_path)
    assert not failed and "<em>No toy runs.</em>" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(("score", "columns"), [("top1", 4), ("val_top1", 3)])
def test_the_list_of_runs_has_a_column_of_test_scores_only_if_there_are_any(tmp_path, score, columns):
    write_study(tmp_path, runs=[{"id": "a", "notebook": "toy", "grids": ["main"], "parameters": {}}])
    write_result(tmp_path / "runs/a", {score: 0.5})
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
        new.new_output("display_data", {"application/javascript": "alert(1)", "text/plain": "a script"}),
        new.new_output("error", ename="E", evalue="", traceback=["\x1b[31mValueError\x1b[0m: <bad>"]),
    ]
    cells = [new.new_markdown_cell("# Question"), new.new_code_cell("1 < 2", outputs=outputs)]
    nbformat.write(new.new_notebook(cells=cells), tmp_path / "run.ipynb")
    page = run_page(tmp_path / "run.ipynb", "toy")
    assert "<script" not in page and "<link" not in page and "//" not in page
    text = BeautifulSoup(page, "html.parser").get_text()
    for part in ("Question", "1 < 2", "100%\n<i>printed</i>", "0.75", "ValueError: <bad>"):
        assert part in text
    assert "10%" not in text and "# Question" not in text
    assert run_page(tmp_path / "missing.ipynb", "toy") is None


@pytest.mark.parametrize(
    ("cell", "numbers"),
    [
        ("70.1\xa0±\xa00.4", {"x": 70.1, "x sd": 0.4}),
        ("−1.0 [−1.8,\xa0+0.2]", {"x": -1, "x low": -1.8, "x high": 0.2}),
        ("90.1 / 70.2", {"x 1": 90.1, "x 2": 70.2}),
        ("1,200", {"x": 1200}),
        ("1e-05", {"x": 1e-5}),
        ("12% (one seed)", {"x": 12, "x note": "(one seed)"}),
        ("+2; the rate differs too", {"x": 2, "x note": "the rate differs too"}),
        ("007", {"x": "007"}),
        ("3 layers", {"x": "3 layers"}),
    ],
)
def test_a_tables_cells_become_numbers(cell, numbers):
    assert with_numbers(pd.DataFrame({"x": [cell]})).to_dict("records") == [numbers]


def test_the_report_fits_a_phone_and_its_files_download(tmp_path, write_notebook, visit):
    wide = "show.table([{f'column {n}': n for n in range(20)}])\nshow.text('`' + 'x' * 99 + '`')"
    write_study(tmp_path, [write_notebook(tmp_path / "summary.ipynb", ['study_folder = ""', SUMMARY, wide])])
    page = visit(build_report(tmp_path)[0])
    page.set_viewport_size({"width": 360, "height": 640})
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    with page.expect_download() as started:
        page.get_by_role("link", name="CSV", exact=True).first.click()
    assert pd.read_csv(started.value.path())["gain"].tolist() == [-1]


def report_of_gains(folder, gains):
    """Report on three seeds of each data set and network, which gains this much accuracy from pre-training."""
    runs = []
    for (data, network), weights, seed in product(gains, ("scratch", "imagenet"), range(3)):
        given = {"data": data, "network": network, "weights": weights, "seed": seed, "patience": 3}
        given |= {"labelled_share": 1.0, "stretch": 1}
        runs.append({"id": str(len(runs)), "notebook": "classification", "grids": ["g"], "parameters": given})
        noise = 0.001 if data == "kmnist" else 0.02
        accuracy = 0.6 + noise * seed + gains[data, network] * (weights == "imagenet")
        write_result(folder / "runs" / runs[-1]["id"], {"accuracy": accuracy})
    write_study(folder, ["summary_claims"], runs)
    return build_report(folder)[0]


def test_an_undecided_gain_is_positive_even_where_the_paper_says_loses(tmp_path, visit):
    page = visit(report_of_gains(tmp_path, {("kmnist", "densenet121"): 0.001}))
    assert "Whether DenseNet121 loses on characters (+0.1)." in page.locator("#findings ~ ul").inner_text()


def test_a_finding_names_the_parts_that_it_leaves_open(tmp_path, visit):
    page = visit(
        report_of_gains(tmp_path, {("kmnist", "densenet121"): 0.01, ("kmnist", "inception_v3"): 0.002})
    )
    assert (
        "DenseNet121 does not lose on characters (the reverse, by 1.0 points), "
        "but it is open whether InceptionV3 gains on characters (+0.2)."
    ) in page.locator("#findings ~ ul").inner_text()


def test_only_a_baseline_at_the_floor_counts_as_having_learned_nothing(tmp_path):
    runs, baselines = [], {"hisdb-cb55": 0.6, "hisdb-cs18": 0.5, "hisdb-cs863": 0.6}
    arms = [("cnn5", "scratch"), ("deeplabv3", "scratch"), ("deeplabv3", "imagenet")]
    for data, (network, weights), seed in product(baselines, arms, range(3)):
        given = {"data": data, "network": network, "weights": weights, "seed": seed, "patience": 3}
        given |= {"labelled_share": 1.0, "stretch": 1}
        runs.append({"id": str(len(runs)), "notebook": "segmentation", "grids": ["g"], "parameters": given})
        score = baselines[data] if network == "cnn5" else 0.8 + 0.001 * seed
        write_result(tmp_path / "runs" / runs[-1]["id"], {"mean_iu": score, "floor_mean_iu": 0.5})
    write_study(tmp_path, ["summary_claims"], runs)
    report = build_report(tmp_path)[0].read_text(encoding="utf-8")
    assert "holds in 6 (2 of them against a network that learned nothing)" in report
    assert not learned_nothing([])


def test_the_first_screen_words_each_finding_and_has_the_figure_beside_them(tmp_path, visit):
    gains = {
        ("kmnist", "inception_v3"): 0.05,
        ("kmnist", "densenet121"): 0.01,  # In the paper, this one loses.
        ("hands-script", "resnet18"): 0.1,
        ("hands-script", "densenet121"): 0.0,
        ("hands-century", "densenet121"): -0.002,
    }
    page = visit(report_of_gains(tmp_path, gains))
    findings, figure = page.locator("#findings ~ ul"), page.locator("img")
    assert findings.inner_text().splitlines() == [
        "We find the same: Pre-training helps with characters: InceptionV3 by 5.0 points. "
        "Pre-training helps with scripts: ResNet-18 by 10.0 points, but too close to call for DenseNet121 (+0.0). "
        "On characters, InceptionV3 gains more than DenseNet121 by 4.0 points.",
        "We find this in part: As in the paper, InceptionV3 gains on characters by 5.0 points. "
        "Unlike there, DenseNet121 does not lose on characters (the reverse, by 1.0 points).",
        "Too close to call: Whether DenseNet121 gains on dates (−0.2).",
        "Of its 13 claims, 6 are not run.",
        "No verdict speaks of VGG19, ResNet-152, SegNet and DeepLabV3, which this study did not run.",
    ]
    text, plot = findings.bounding_box(), figure.bounding_box()
    assert text["x"] + text["width"] < plot["x"] and plot["y"] < text["y"]
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    page.set_viewport_size({"width": 360, "height": 640})
    text, plot = findings.bounding_box(), figure.bounding_box()
    assert text["y"] + text["height"] < plot["y"] and plot["x"] + plot["width"] <= 360
