"""`wrlib report`: write a study's results.csv, claims.csv and report.html from its finished runs."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from wrlib.io.files import atomic_write, user_path, write_text
from wrlib.io.outputs import write_csv, write_html
from wrlib.io.terminal import join_lines, say
from wrlib.study import folders, results
from wrlib.study.execute import execute_notebook
from wrlib.study.folders import CLAIMS_FILE, FILES_FOLDER, FILES_LIST, FILES_NOTICE, REPORT_FILE, TABLE_FILE
from wrlib.study.private_paths import hide_paths
from wrlib.study.rendering import MARKDOWN, ReportBody, download_link, run_page
from wrlib.study.results import Study, open_study

CLAIM_COLUMNS = ("paper", "claim", "verdict", "difference", "low", "high", "caveat")  # any others follow
LISTED_SCORES = {"top1": "Top-1", "map": "mAP", "accuracy": "accuracy", "mean_iu": "mean IU"}


def build_report(folder: Path, copy_to: Path | None = None, workers: int = 1) -> tuple[Path, int]:
    """Write the report, into a copy of the study if `copy_to` is given.

    `workers` summary notebooks are executed at a time. Return the report's path, and how many of them failed.
    """
    study = open_study(user_path(folder).absolute())
    folders.check_store(study)
    if copy_to and user_path(copy_to).resolve() != study.folder.resolve():
        study = folders.copy_study(study, user_path(copy_to).absolute())
    folders.check_study_folder(study.folder)
    summaries = study.summary_notebooks()
    folders.keep_earlier_results(study.folder, {run.id for run in study.results})
    write_csv(study.folder / TABLE_FILE, results.table(study.results))
    body, failed = _summarise(study.folder.resolve(), summaries, workers)
    if body.claims:
        # A saved notebook sorts the keys of each row, so the order of the columns is restored here.
        columns = list(dict.fromkeys([*CLAIM_COLUMNS, *(key for row in body.claims for key in row)]))
        write_csv(study.folder / CLAIMS_FILE, pd.DataFrame(body.claims, columns=columns))
    elif not failed:
        (study.folder / CLAIMS_FILE).unlink(missing_ok=True)
    written = replace_files(study.folder, chain(body.files.items(), _run_pages(study)))
    runs = _run_rows(study, written)
    unfinished = [run for run in runs if run["state"] != "finished"]
    by_grid: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for run in unfinished:
        by_grid.setdefault((run["grids"][0], run["state"]), []).append(run)
    tables = [study.folder / TABLE_FILE, study.folder / CLAIMS_FILE]
    write_html(
        report := study.folder / REPORT_FILE,
        "report.html",
        plan=study.plan,
        about=Markup(MARKDOWN.render(study.plan["about"])),
        body=body,
        tables=[download_link(path.name, path.read_bytes(), path.name) for path in tables if path.exists()],
        failed_summaries=failed,
        runs=runs,
        unfinished=unfinished,
        unfinished_by_grid=by_grid,
        devices=sorted({run.device for run in study.results}),
        commits=sorted({run.commit for run in study.results if run.commit}),
        without_commit=sum(not run.commit for run in study.results),
        versions=sorted({pair for run in study.results for pair in (run.versions or {}).items()}),
        minutes=sum(run.seconds for run in study.results) / 60,
    )
    return report, len(failed)


def _summarise(folder: Path, notebooks: list[Path], workers: int) -> tuple[ReportBody, list[str]]:
    """Execute the summary notebooks. Return what they show, and a message for each that failed."""
    parameters = {"study_folder": str(folder)}
    undated = {"SOURCE_DATE_EPOCH": "0"}  # so that a PDF changes only when its figure does
    body, failed, without_runs = ReportBody(), [], []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(workers) as pool:
        outputs = [Path(scratch, f"{number}.ipynb") for number in range(len(notebooks))]
        started = [
            pool.submit(execute_notebook, notebook, parameters, output, undated, pdf=True)
            for notebook, output in zip(notebooks, outputs, strict=True)
        ]
        for notebook, output, execution in zip(notebooks, outputs, started, strict=True):
            if not (cause := execution.result()):
                body.add_notebook(hide_paths(json.loads(output.read_bytes())["cells"], parameters))
            elif cause.startswith("NoRuns: "):
                without_runs.append(hide_paths(cause.removeprefix("NoRuns: "), parameters))
            else:
                failed.append(f"the summary {notebook.stem} failed: {cause}")
                say(join_lines(failed[-1].splitlines()))
    for note in without_runs if not body.blocks else ():  # Otherwise the report speaks only of what was run.
        body.add_prose(f"*{note}*")
    return body, hide_paths(failed, parameters)


def replace_files(folder: Path, files: Iterable[tuple[str, bytes]]) -> set[str]:
    """Write the files of a report, and return their names.

    Files that only the previous report had are deleted. Files that wrlib did not write are kept.
    """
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
        path = study.folder / FILES_FOLDER / f"{run['id']}.html"
        if page := run_page(study.store / run["id"] / results.NOTEBOOK_FILE, run["id"]):
            yield path.name, page.encode()
        elif path.exists():  # the page is all that is left of the executed notebook
            yield path.name, path.read_bytes()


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
