"""A study's results.csv, and its report.html: the prose and outputs of its summary notebooks, in one page."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

from markupsafe import Markup

from wrlib.io.files import write_text
from wrlib.io.outputs import check_output, check_writable, write_csv, write_html
from wrlib.study import results
from wrlib.study.destinations import FILES_FOLDER, REPORT_FILE, RESULT, TABLE_FILE, check_study_folder
from wrlib.study.execute import execute_notebook
from wrlib.study.reporting.body import Body
from wrlib.study.reporting.files import replace_files
from wrlib.study.reporting.outputs import MARKDOWN
from wrlib.study.reporting.run_pages import run_page
from wrlib.study.results import Study, open_study
from wrlib.study.shipped import find_notebook

HEADLINE_SCORES = {"top1": "Top-1", "map": "mAP", "accuracy": "accuracy", "mean_iu": "mean IU"}


def build_report(folder: Path, copy_to: Path | None = None, workers: int = 1) -> tuple[Path, int]:
    """The report's path, and the number of summaries that failed."""
    study = open_study(Path(folder).absolute())
    check_study_folder(Path(copy_to or study.folder))
    if copy_to:
        study = _copy_results(study, copy_to)
    write_csv(study.folder / TABLE_FILE, results.table(study.results))
    with ThreadPoolExecutor(workers) as pool:
        summaries = list(pool.map(lambda name: _summary(name, study), study.plan["summaries"]))
    failed = [cause for _, cause in summaries if cause]
    for cause in failed:
        print(f"wrlib: {cause}", file=sys.stderr)
    body = Body()
    for cells, _ in summaries:
        body.add_notebook(cells)
    written = replace_files(study.folder, chain(body.files.items(), _run_pages(study)))
    runs = _run_rows(study, written)
    write_html(
        path := study.folder / REPORT_FILE,
        "report.html",
        plan=study.plan,
        about=Markup(MARKDOWN.render(study.plan["about"])),
        body=body,
        failed_summaries=failed,
        runs=runs,
        unfinished=[run for run in runs if run["state"] != "finished"],
        devices=sorted({run.device for run in study.results}),
        commits=sorted({run.commit for run in study.results if run.commit}),
        versions=sorted({pair for run in study.results for pair in (run.versions or {}).items()}),
        minutes=sum(run.seconds for run in study.results) / 60,
    )
    return path, len(failed)


def _copy_results(study: Study, target: Path) -> Study:
    """Only what rebuilds the report: no checkpoint, and no executed notebook with its pictures of the data."""
    check_writable(target / "runs" / "run")
    for run in study.results:
        check_output(target / "runs" / run.id / results.RESULT_FILE, RESULT)
    for run in study.plan["runs"]:
        for name in (results.RESULT_FILE, results.FAILED_FILE, results.SKIPPED_FILE):
            source, copy = study.store / run["id"] / name, target / "runs" / run["id"] / name
            if source.exists() and source.resolve() != copy.resolve():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
    plan = json.dumps(study.plan | {"store": "runs"}, separators=(",", ":"))
    write_text(target / results.STUDY_FILE, plan + "\n")
    return open_study(target)


def _summary(name: str, study: Study) -> tuple[list[dict[str, Any]], str]:
    """The executed notebook's cells, or why it failed."""
    with tempfile.TemporaryDirectory() as scratch:
        output, parameters = Path(scratch, "summary.ipynb"), {"study_folder": str(study.folder.resolve())}
        # Without a date in it, a PDF changes only when its figure does.
        if cause := execute_notebook(
            find_notebook(name), parameters, output, {"SOURCE_DATE_EPOCH": "0"}, pdf=True
        ):
            if cause.startswith("NoRuns: "):
                note = {"cell_type": "markdown", "source": f"*{cause.removeprefix('NoRuns: ')}*"}
                return [{}, note], ""
            return [], f"the summary {name} failed: {cause}"
        return json.loads(output.read_bytes())["cells"], ""


def _run_pages(study: Study) -> Iterator[tuple[str, bytes]]:
    for run in study.plan["runs"]:
        if page := run_page(study.store / run["id"] / results.NOTEBOOK_FILE, run["id"]):
            yield f"{run['id']}.html", page.encode()


def _run_rows(study: Study, files: set[str]) -> list[dict[str, Any]]:
    """Each run with the parameters that set it apart from the other runs of its notebook."""
    values: dict[tuple[str, str], set[str]] = {}
    for run in study.plan["runs"]:
        for name, value in run["parameters"].items():
            values.setdefault((run["notebook"], name), set()).add(repr(value))
    scores = {run.id: run.scores for run in study.results}
    rows = []
    for run in study.plan["runs"]:
        state, cause = study.unfinished.get(run["id"], ("finished", ""))
        page, own = f"{run['id']}.html", scores.get(run["id"], {})
        given = run["parameters"] | run.get("default_settings", {})
        varied = [f"{k}={v}" for k, v in given.items() if "." in k or len(values[run["notebook"], k]) > 1]
        headline = [
            f"{title} {100 * own[name]:.1f}" for name, title in HEADLINE_SCORES.items() if name in own
        ]
        link = f"{FILES_FOLDER}/{page}" if page in files else ""
        rows.append(run | {"varied": " ".join(varied), "scores": ", ".join(headline), "link": link})
        rows[-1] |= {"state": state, "cause": cause}
    return rows
