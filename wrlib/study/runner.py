"""`wrlib run`: check a study, execute the runs that it still lacks, and write its report."""

import ast
import copy
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from tqdm import tqdm

from wrlib.datasets.storage import data_root
from wrlib.io.files import user_path, write_text
from wrlib.io.outputs import check_writable
from wrlib.io.plugins import check_device_name
from wrlib.io.settings import parse_settings
from wrlib.io.terminal import GuardedStream, join_lines, say
from wrlib.study.execute import SKIPPED_ERRORS, Job, Outcome, run_locally, run_on_slurm
from wrlib.study.folders import (
    check_same_study,
    check_study_folder,
    keep_earlier_results,
    location_key,
    write_plan,
)
from wrlib.study.grids import PlannedRun, identify_runs, plan_runs
from wrlib.study.parameters import NOT_IN_IDENTITY, signature_of
from wrlib.study.private_paths import hide_paths
from wrlib.study.report import build_report
from wrlib.study.results import FORMAT_VERSION, RESULT_FILE, REUSED_FILE, run_state
from wrlib.study.shipped import SHIPPED_RUNS, find_notebook, find_study
from wrlib.study.study_files import read_study_file


def run_study(
    study: str,
    out: Path | None = None,
    settings: Sequence[str] = (),
    jobs: int = 1,
    dry_run: bool = False,
    gpus_per_run: int = 1,
    slurm: Sequence[str] | None = None,
    device: str = "auto",
) -> int:
    """Run a study, given by name or path. The arguments are the flags of `wrlib run`.

    Everything that can be checked is checked before the first run starts. Return the exit status, which is 1
    if a run or a summary failed.
    """
    path = find_study(str(study))
    study_file = read_study_file(path)
    folder, store = (user_path(out), "runs") if out else (Path("runs", path.stem), "../store")
    store_folder = Path(os.path.abspath(folder / store))
    check_study_folder(folder)
    check_writable(store_folder / "run")
    cluster = None if slurm is None else _slurm_settings(slurm)
    planned = plan_runs(study_file, path, parse_settings(settings))
    _set_device(planned, device, cluster, gpus_per_run)
    summaries = [find_notebook(name, path.parent).resolve() for name in study_file.summaries]
    missing: set[str] | None = set() if dry_run else None  # a dry run names missing data, and goes on
    runs = identify_runs(planned, missing)
    states = {run.id: _state(store_folder / run.id, study_file.reuse) for run in runs}
    to_do = [run for run in runs if states[run.id] not in ("finished", "reused")]
    reused = [run_id for run_id, state in states.items() if state == "reused"]
    command = ["wrlib", "run", str(study), *(word for setting in settings for word in ("--set", setting))]
    entries = _plan_entries(runs)
    plan = {
        "format_version": FORMAT_VERSION,
        "title": study_file.title or path.stem,
        "about": study_file.about,
        "command": shlex.join(hide_paths(command, [entries, str(study)])),
        "study_file": location_key(path),
        "store": store,
        "added_grids": study_file.added_grids,
        "display_names": study_file.display_names,
        "reused": len(reused),
        "runs": hide_paths(entries, entries),
    }
    check_same_study(folder, plan, "--out")
    try:
        check_runs(to_do, missing)
    except ValueError as error:
        raise ValueError(join_lines(f"{path}, {error}".splitlines())) from error
    if dry_run:
        print(*(f"{states[run.id]:9}{run}" for run in runs), sep="\n")
    count = f"{len(runs)} runs, {len(to_do)} to do"
    count += f", {len(reused)} from wrlib's own results" if reused else ""
    print(*sorted(missing or ()), count, sep="\n", file=sys.stderr)
    if dry_run:
        return 0

    for run_id in reused:
        _reuse(store_folder / run_id)
    keep_earlier_results(folder, states.keys() - {run.id for run in to_do})
    write_plan(folder, plan, summaries)
    failures = 0
    if work := [
        Job(r.notebook.path, r.changes, store_folder / r.id, r.optional, gpus_per_run) for r in to_do
    ]:
        ended = run_locally(work, jobs) if cluster is None else run_on_slurm(work, cluster, folder / "slurm")
        failures = _count_failures(ended, to_do)
    if failures:
        say(f"{failures} of {len(runs)} runs failed; the same command tries them again")
    report, failed_summaries = build_report(folder, workers=jobs)
    print(report)
    return int(bool(failures or failed_summaries))


def check_runs(runs: Sequence[PlannedRun], missing: set[str] | None = None) -> None:
    """Execute each run's notebook cells with the tag `checks`, which refuse values that do not go together.

    Raise if a data set has not been downloaded, unless `missing` is given to collect the messages.
    """
    passed = set()
    for run in runs:
        for cell in run.notebook.checks:
            try:
                # Execute a cell only once for all the runs that agree in the parameters which it reads.
                used = {node.id for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name)}
                key = cell, run.optional, repr([item for item in run.parameters.items() if item[0] in used])
                if key not in passed:
                    passed.add(key)
                    with redirect_stdout(GuardedStream(sys.stderr, progress_bars=True, newlines=True)):
                        # Use the CPU, since the runner may be on a cluster's login node.
                        exec(cell, copy.deepcopy(run.parameters) | {"device": "cpu"})
            except Exception as error:  # the cell runs the user's own code
                is_download = str(error) in (missing or ()) or str(error).startswith(str(data_root()))
                if isinstance(error, FileNotFoundError) and is_download and missing is not None:
                    missing.add(str(error))
                elif type(error).__name__ not in SKIPPED_ERRORS or not run.optional:
                    kind = "" if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: "
                    raise ValueError(f"grid {run.grids[0]!r}: {kind}{error}\n  in the run: {run}") from error


def _state(folder: Path, reuse: bool) -> str:
    """Return the run's `run_state`, or "reused" if it is to have the result that comes with wrlib.

    A run's id covers the content of its data, so an equal id means the same experiment on the same pages.
    """
    if (folder / REUSED_FILE).exists() or not folder.exists():
        is_at_hand = any((place / RESULT_FILE).exists() for place in (folder, SHIPPED_RUNS / folder.name))
        return "reused" if reuse and is_at_hand else "not run"
    return run_state(folder)[0]


def _reuse(folder: Path) -> None:
    if not (folder / RESULT_FILE).exists():
        write_text(folder / REUSED_FILE, "This result came with wrlib, without its model and embeddings.\n")
        write_text(folder / RESULT_FILE, (SHIPPED_RUNS / folder.name / RESULT_FILE).read_text("utf-8"))


def _slurm_settings(slurm: Sequence[str]) -> dict[str, Any]:
    from wrlib.io.cluster import checked_settings  # needs submitit, which is optional

    return checked_settings(parse_settings(slurm))


def _set_device(runs: Sequence[PlannedRun], device: str, slurm: dict[str, Any] | None, gpus: int) -> None:
    """Apply --device to the runs, unless it is auto. Raise if a run needs a GPU that this machine lacks.

    Where GPUs are asked for, by --gpus-per-run or from SLURM, auto becomes cuda. A run then stops at once if it
    cannot use its GPU, and does not train on the CPU for days.
    """
    device, asked = check_device_name(device), slurm or {}
    wants_gpu = gpus > 1 or asked.get("gpus_per_node") or "gpu" in str(asked.get("gres", ""))
    runs = [run for run in runs if "device" in run.parameters]
    for run in runs:
        if device != "auto":
            run.parameters["device"] = run.notebook.checked("device", device)
        elif wants_gpu and run.parameters["device"] == "auto":
            run.parameters["device"] = "cuda"
    for name in {str(run.parameters["device"]) for run in runs} - {"auto", "cpu"}:
        if ":" in name and gpus > 1:
            raise ValueError(f"device is {name}, but --gpus-per-run needs several GPUs: set device to cuda")
        if slurm is None:
            from wrlib.io.compute import find_device  # unlike choose_compute, this takes no GPU memory

            try:
                find_device(name)
            except ValueError:
                if gpus == 1:
                    raise
                raise ValueError(f"--gpus-per-run is {gpus}, but PyTorch finds no GPU") from None


def _count_failures(ended: Iterator[tuple[Job, Outcome]], runs: Sequence[PlannedRun]) -> int:
    """Wait for the runs with a progress bar, and print why any of them has no result."""
    labels, failures = {run.id: str(run) for run in runs}, 0
    for job, outcome in tqdm(ended, total=len(runs), unit="run", smoothing=0):
        if outcome.state != "finished":
            cause = (f"  {line}" for line in outcome.cause.splitlines())
            tqdm.write(join_lines([f"{outcome.state}: {labels[job.folder.name]}", *cause]), sys.stderr)
        failures += outcome.state == "failed"
    return failures


def _plan_entries(runs: Sequence[PlannedRun]) -> list[dict[str, Any]]:
    """Return the runs as study.json lists them.

    If some runs set a dotted parameter (`role.setting`), the entries of the other runs record its default value.
    """
    flat = [run.notebook.dotted(run.parameters) for run in runs]
    changed = {name for parameters in flat for name in parameters if "." in name}
    entries = []
    for run, parameters in zip(runs, flat, strict=True):
        kept = {name: value for name, value in parameters.items() if name not in NOT_IN_IDENTITY}
        entry = {"id": run.id, "notebook": run.notebook.name, "grids": run.grids, "parameters": kept}
        defaults = {
            f"{role}.{name}": value
            for role in (run.notebook.roles if changed else ())
            for name, value in signature_of(role, run.parameters).defaults().items()
            if f"{role}.{name}" in changed - kept.keys()
        }
        entries.append(entry | ({"default_settings": defaults} if defaults else {}))
    return entries
