"""Check, before any work, that a study's files replace only files that an earlier study wrote."""

from pathlib import Path

from wrlib.io.outputs import Kind, check_output, starts_with
from wrlib.study.results import STUDY_FILE

TABLE_FILE, REPORT_FILE = "results.csv", "report.html"
FILES_FOLDER, FILES_LIST = "report_files", "contents.txt"
FILES_NOTICE = "wrlib replaces these files whenever it writes the report:"


def _is_report(path: Path) -> bool:
    return (
        starts_with("<!doctype html>")(path)
        and b"</code> executed a notebook for each run." in path.read_bytes()
    )


OUTPUTS = {
    STUDY_FILE: Kind("a study's plan", starts_with(r'\{\s*"format_version":\s*\d+,\s*"title"')),
    # Without a finished run, the table is one empty line.
    TABLE_FILE: Kind("a study's results", starts_with(r"notebook,([^\n]*,)?run,grids\r?\n|\s*\Z")),
    REPORT_FILE: Kind("a study's report", _is_report),
}
RESULT = Kind("a run's result", starts_with(r'\{\s*"format_version":\s*\d+,\s*"notebook"'))


def check_study_folder(folder: Path) -> None:
    for name, kind in OUTPUTS.items():
        check_output(folder / name, kind)
    files = folder / FILES_FOLDER
    check_output(files / FILES_LIST, Kind("a list of a report's files", starts_with(FILES_NOTICE)))
    if any(files.glob("[!.]*")) and not (files / FILES_LIST).exists():
        raise FileExistsError(f"{files} exists, and wrlib did not write it: move it, or give another folder")
