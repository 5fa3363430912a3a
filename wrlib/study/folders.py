"""Write into a study's folder without losing what it holds.

A folder belongs to one study, and no other study may write into it. The study itself may change, by an edit or by
`--set`. Its finished runs then stay in the store (the folder that holds the runs' folders), and a results.csv that
would lose rows is first copied to `earlier/`. The "plan" is the content of study.json.
"""

import csv
import hashlib
import json
import os
import shlex
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wrlib.io.files import content_hash, write_text
from wrlib.io.outputs import Kind, check_output, check_writable, made_from, starts_with
from wrlib.io.terminal import say
from wrlib.study.private_paths import hide_paths
from wrlib.study.results import (
    FAILED_FILE,
    RESULT_FILE,
    SKIPPED_FILE,
    STUDY_FILE,
    Study,
    open_study,
    read_json,
    run_state,
)
from wrlib.study.shipped import ROOT

TABLE_FILE, CLAIMS_FILE, REPORT_FILE = "results.csv", "claims.csv", "report.html"
FILES_FOLDER = "report_files"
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


def check_study_folder(folder: Path) -> None:
    """Raise if writing a study into the folder would replace a file that wrlib did not write."""
    for name, kind in OWN_FILES.items():
        check_output(folder / name, kind)
    files = folder / FILES_FOLDER
    if any(files.glob("[!.]*")) and not (folder / FILES_LIST).exists():
        raise FileExistsError(f"{files} exists, and wrlib did not write it: move it, or give another folder")


def check_store(study: Study) -> None:
    """Raise if runs that results.csv lists have vanished from the store, since a new report would lose them."""
    if lost := sorted(_tabled_runs(study.folder) & study.unfinished.keys()):
        raise FileNotFoundError(
            f"{len(lost)} of the runs in {study.folder / TABLE_FILE}, such as {lost[0]}, have no {RESULT_FILE} "
            f"in {os.path.normpath(study.store)}, so the results and the report are left as they are. Put those "
            f"runs back, run the study again, or move {TABLE_FILE} away to get a report without them"
        )


def location_key(study_file: Path) -> str:
    """Hash the study file's path, so that study.json can recognise the file without revealing where it is."""
    return hashlib.sha256(os.fsencode(study_file.resolve())).hexdigest()[:12]


def check_same_study(folder: Path, plan: dict[str, Any], flag: str) -> None:
    """Raise if the folder holds results of another study than this plan's. The error suggests the option `flag`.

    A study is the same if it comes from the same file, however that was edited. Files also get moved or renamed,
    so it is enough if two of these hold: the file name is the same, the title is the same, no finished run is dropped.
    """
    if not (folder / STUDY_FILE).exists():
        return
    held = read_json(folder / STUDY_FILE)
    in_store = {
        run["id"] for run in held["runs"] if run_state(folder / held["store"] / run["id"])[0] == "finished"
    }
    finished = in_store | _tabled_runs(folder)
    same_name = _file_name(held) == _file_name(plan)
    # Plans from wrlib 0.1.0 have no `location_key`, so the file names are compared instead.
    same_file = held["study_file"] == plan.get("study_file") if "study_file" in held else same_name
    signs = same_name, held["title"] == plan["title"], finished <= {run["id"] for run in plan["runs"]}
    if finished and not same_file and sum(signs) < 2:
        raise FileExistsError(
            f"{folder} holds the results of another study, {held['title']!r} ({held['command']}): "
            f"give another folder with {flag}, or move that one away"
        )


def keep_earlier_results(folder: Path, staying: set[str]) -> None:
    """If results.csv lists runs besides those `staying`, copy it with its plan and report into `earlier/`."""
    if not (leaving := _tabled_runs(folder) - staying):
        return
    table = folder / TABLE_FILE
    day = time.strftime("%Y-%m-%d", time.localtime(table.stat().st_mtime))
    kept = folder / "earlier" / f"{day}-{content_hash(table)[:8]}"
    if (kept / TABLE_FILE).exists():
        return
    kept.mkdir(parents=True, exist_ok=True)
    if (folder / STUDY_FILE).exists():
        plan = read_json(folder / STUDY_FILE)
        summaries = [
            Path("../..", name).as_posix() if name.endswith(".ipynb") else name for name in plan["summaries"]
        ]
        _write_json(kept / STUDY_FILE, plan | {"store": f"../../{plan['store']}", "summaries": summaries})
    for name in (REPORT_FILE, CLAIMS_FILE):
        if (folder / name).exists():
            shutil.copyfile(folder / name, kept / name)
    # The table is written last, since it marks the copy as complete.
    write_text(kept / TABLE_FILE, table.read_text(encoding="utf-8"))
    say(f"{len(leaving)} earlier result(s) are no longer in the study or its store; they are kept in {kept}")


def write_plan(
    folder: Path, plan: dict[str, Any], summaries: Sequence[Path], standalone: bool = False
) -> None:
    """Write study.json, with the summary notebooks named so that no absolute path is needed to find them.

    A summary notebook that comes with wrlib is listed by its name. A user's notebook is listed by its path relative
    to `folder`, if both are inside the working folder. Otherwise, and always for a `standalone` folder, the notebook
    is copied into `folder` without its outputs.
    """
    names, real = [], folder.resolve()
    for number, notebook in enumerate(map(Path.resolve, summaries), 1):
        nearby = not standalone and all(path.is_relative_to(Path.cwd()) for path in (notebook, real))
        if notebook.parent == ROOT.resolve() / "notebooks":
            names.append(notebook.stem)
        elif nearby or notebook.is_relative_to(real):
            names.append(Path(os.path.relpath(notebook, real)).as_posix())
        else:
            names.append(f"own_summaries/{number}/{notebook.name}")
            content = json.loads(notebook.read_bytes())
            content["cells"] = [
                cell | {"outputs": []} if "outputs" in cell else cell for cell in content["cells"]
            ]
            _write_json(folder / names[-1], content)
    _write_json(folder / STUDY_FILE, plan | {"summaries": names})


def copy_study(study: Study, target: Path) -> Study:
    """Copy what is needed to rebuild the report.

    Models are not copied, nor are the executed notebooks, which show the data.
    """
    summaries = study.summary_notebooks()
    check_study_folder(target)
    check_same_study(target, study.plan, "--copy-to")
    check_writable(target / "runs" / "run")
    for run in study.results:
        check_output(target / "runs" / run.id / RESULT_FILE, OWN_RESULT)
    staying = {run.id for run in study.results}
    staying |= {run for run in study.unfinished if (target / "runs" / run / RESULT_FILE).exists()}
    if leaving := (held := _tabled_runs(target)) - staying:
        # Results may be replaced only by the same study and command, and only by at least as many new ones.
        plan = read_json(target / STUDY_FILE) if (target / STUDY_FILE).exists() else {}
        if len(staying) < len(held) or any(plan.get(key) != study.plan[key] for key in ("title", "command")):
            raise FileExistsError(
                f"{target} holds {len(leaving)} result(s) that {study.folder} lacks: "
                "give another folder with --copy-to, or move that one away"
            )
    keep_earlier_results(target, staying)
    for run in study.results:
        result = read_json(study.store / run.id / RESULT_FILE)
        _write_json(target / "runs" / run.id / RESULT_FILE, hide_paths(result, result.get("parameters")))
    for run_id, (state, cause) in study.unfinished.items():
        if name := {"failed": FAILED_FILE, "skipped": SKIPPED_FILE}.get(state):
            write_text(target / "runs" / run_id / name, cause + "\n")
    write_plan(target, study.plan | {"store": "runs"}, summaries, standalone=True)
    return open_study(target)


def _tabled_runs(folder: Path) -> set[str]:
    """Return the ids of the runs in the folder's results.csv."""
    if not (folder / TABLE_FILE).exists():
        return set()
    with (folder / TABLE_FILE).open(encoding="utf-8", newline="") as file:
        return {row["run"] for row in csv.DictReader(file) if row.get("run")}


def _file_name(plan: dict[str, Any]) -> str:
    """Return the name of the plan's study file, from its command `wrlib run FILE ...`."""
    return Path("".join(shlex.split(plan["command"])[2:3])).stem


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, separators=(",", ":")) + "\n")
