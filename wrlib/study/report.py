"""`wrlib report`: write a study's results.csv, claims.csv and report.html from its finished runs."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from wrlib.io.files import atomic_write, write_text
from wrlib.io.outputs import Kind, check_output, check_writable, made_from, starts_with, write_csv, write_html
from wrlib.study import results
from wrlib.study.execute import execute_notebook
from wrlib.study.rendering import FILES_FOLDER, MARKDOWN, ReportBody, run_page
from wrlib.study.results import STUDY_FILE, Study, open_study
from wrlib.study.shipped import find_notebook

TABLE_FILE, CLAIMS_FILE, REPORT_FILE = "results.csv", "claims.csv", "report.html"
FILES_LIST = f"{FILES_FOLDER}/contents.txt"
FILES_NOTICE = "wrlib replaces these files whenever it writes the report:"  # the first line of that list
OWN_FILES = {
    STUDY_FILE: Kind("a study's plan", starts_with(r'\{\s*"format_version":\s*\d+,\s*"title"')),
    # Without a finished run, the table is one empty line.
    TABLE_FILE: Kind("a study's results", starts_with(r"notebook,([^\n]*,)?run,grids\r?\n|\s*\Z")),
    CLAIMS_FILE: Kind("a study's claims", starts_with(r"paper,([^\n]*,)?verdict[,\r\n]")),
    REPORT_FILE: Kind("a study's report", made_from("report")),
    FILES_LIST: Kind("a list of a report's files", starts_with(FILES_NOTICE)),
}
OWN_RESULT = Kind("a run's result", starts_with(r'\{\s*"format_version":\s*\d+,\s*"notebook"'))
LISTED_SCORES = {"top1": "Top-1", "map": "mAP", "accuracy": "accuracy", "mean_iu": "mean IU"}


def build_report(folder: Path, copy_to: Path | None = None, workers: int = 1) -> tuple[Path, int]:
    """Write the report, into a copy of the study if `copy_to` is given.

    `workers` summary notebooks are executed at a time. Return the report's path, and how many of them failed.
    """
    study = open_study(Path(folder).absolute())
    check_study_folder(Path(copy_to or study.folder))
    if copy_to:
        study = _copy_results(study, copy_to)
    write_csv(study.folder / TABLE_FILE, results.table(study.results))
    body, failed = _summarise(study, workers)
    if body.claims:
        write_csv(study.folder / CLAIMS_FILE, pd.DataFrame(body.claims))
    elif not failed:
        (study.folder / CLAIMS_FILE).unlink(missing_ok=True)
    written = replace_files(study.folder, chain(body.files.items(), _run_pages(study)))
    runs = _run_rows(study, written)
    unfinished = [run for run in runs if run["state"] != "finished"]
    by_grid: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for run in unfinished:
        by_grid.setdefault((run["grids"][0], run["state"]), []).append(run)
    write_html(
        path := study.folder / REPORT_FILE,
        "report.html",
        plan=study.plan,
        about=Markup(MARKDOWN.render(study.plan["about"])),
        body=body,
        failed_summaries=failed,
        runs=runs,
        unfinished=unfinished,
        unfinished_by_grid=by_grid,
        devices=sorted({run.device for run in study.results}),
        commits=sorted({run.commit for run in study.results if run.commit}),
        versions=sorted({pair for run in study.results for pair in (run.versions or {}).items()}),
        minutes=sum(run.seconds for run in study.results) / 60,
    )
    return path, len(failed)


def check_study_folder(folder: Path) -> None:
    """Raise if writing a study into the folder would replace a file that wrlib did not write."""
    for name, kind in OWN_FILES.items():
        check_output(folder / name, kind)
    files = folder / FILES_FOLDER
    if any(files.glob("[!.]*")) and not (folder / FILES_LIST).exists():
        raise FileExistsError(f"{files} exists, and wrlib did not write it: move it, or give another folder")


def _copy_results(study: Study, target: Path) -> Study:
    """Copy what is needed to rebuild the report. Models and executed notebooks, which show the data, stay behind."""
    check_writable(target / "runs" / "run")
    for run in study.results:
        check_output(target / "runs" / run.id / results.RESULT_FILE, OWN_RESULT)
    for run in study.plan["runs"]:
        for name in (results.RESULT_FILE, results.FAILED_FILE, results.SKIPPED_FILE):
            source, copy = study.store / run["id"] / name, target / "runs" / run["id"] / name
            if source.exists() and source.resolve() != copy.resolve():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
    plan = json.dumps(study.plan | {"store": "runs"}, separators=(",", ":"))
    write_text(target / STUDY_FILE, plan + "\n")
    return open_study(target)


def _summarise(study: Study, workers: int) -> tuple[ReportBody, list[str]]:
    """Execute the summary notebooks. Return what they show, and a message for each that failed."""
    notebooks = [find_notebook(name) for name in study.plan["summaries"]]
    parameters = {"study_folder": str(study.folder.resolve())}
    undated = {"SOURCE_DATE_EPOCH": "0"}  # so that a PDF changes only when its figure does
    body, failed = ReportBody(), []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(workers) as pool:
        outputs = [Path(scratch, f"{number}.ipynb") for number in range(len(notebooks))]
        started = [
            pool.submit(execute_notebook, notebook, parameters, output, undated, pdf=True)
            for notebook, output in zip(notebooks, outputs, strict=True)
        ]
        for notebook, output, execution in zip(notebooks, outputs, started, strict=True):
            if not (cause := execution.result()):
                body.add_notebook(json.loads(output.read_bytes())["cells"])
            elif cause.startswith("NoRuns: "):
                body.add_prose(f"*{cause.removeprefix('NoRuns: ')}*")
            else:
                failed.append(f"the summary {notebook.stem} failed: {cause}")
                print(f"wrlib: {failed[-1]}", file=sys.stderr)
    return body, failed


def replace_files(folder: Path, files: Iterable[tuple[str, bytes]]) -> set[str]:
    """Write the files of a report, and return their names. Delete only those that just the last report had."""
    listing = folder / FILES_LIST
    if not listing.exists():
        write_text(listing, FILES_NOTICE + "\n")
    earlier, names = listing.read_text(encoding="utf-8").splitlines()[1:], set()
    for name, content in files:
        with atomic_write(listing.parent / name) as temporary:
            temporary.write_bytes(content)
        names.add(name)
    for path in list(listing.parent.iterdir()):
        if path.name in earlier and path.name not in names:
            path.unlink(missing_ok=True)
    write_text(listing, "\n".join([FILES_NOTICE, *sorted(names)]) + "\n")
    return names


def _run_pages(study: Study) -> Iterator[tuple[str, bytes]]:
    for run in study.plan["runs"]:
        if page := run_page(study.store / run["id"] / results.NOTEBOOK_FILE, run["id"]):
            yield f"{run['id']}.html", page.encode()


def _run_rows(study: Study, files: set[str]) -> list[dict[str, Any]]:
    """Return the report's list of runs. Each shows the parameters that vary among the runs of its notebook."""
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
        listed = [f"{title} {100 * own[name]:.1f}" for name, title in LISTED_SCORES.items() if name in own]
        link = f"{FILES_FOLDER}/{page}" if page in files else ""
        shown = {"varied": " ".join(varied), "scores": ", ".join(listed), "link": link}
        rows.append(run | shown | {"state": state, "cause": cause})
    return rows
