"""`wrlib run`: check a study, execute the runs that it still lacks, and write its report."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from wrlib.io.files import write_text
from wrlib.io.outputs import check_writable
from wrlib.io.settings import converted, parse_settings
from wrlib.study.destinations import check_study_folder
from wrlib.study.execute import Job
from wrlib.study.grids import PlannedRun, identify_runs, plan_runs
from wrlib.study.local import run_locally
from wrlib.study.method_settings import signature_of
from wrlib.study.parameter_types import Device
from wrlib.study.preflight import check_runs
from wrlib.study.report import build_report
from wrlib.study.results import FORMAT_VERSION, STUDY_FILE, run_state
from wrlib.study.shipped import ROOT, find_notebook, find_study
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
    """The exit status: 1 if a run or a summary failed, else 0."""
    path = find_study(str(study))
    spec = read_study_file(path)
    folder, store = (Path(out), "runs") if out else (Path("runs", path.stem), "../store")
    check_study_folder(folder)
    check_writable(Path(os.path.abspath(folder / store / "run")))
    cluster = None if slurm is None else _slurm_settings(slurm)
    planned = plan_runs(spec, path, parse_settings(settings))
    _choose_device(planned, device, here=slurm is None, processes=gpus_per_run)
    summaries = [find_notebook(name, path.parent).resolve() for name in spec.summaries]
    missing: set[str] = set()
    runs = identify_runs(planned, missing if dry_run else None)
    folders = {run.id: Path(os.path.abspath(folder / store / run.id)) for run in runs}
    to_do = [run for run in runs if run_state(folders[run.id])[0] != "finished"]
    try:
        check_runs(to_do, missing if dry_run else None)
    except ValueError as error:
        raise ValueError(f"{path}, {error}") from error
    if dry_run:
        for run in runs:
            print(f"{run_state(folders[run.id])[0]:9}{run}")
        print(*sorted(missing), f"{len(runs)} runs, {len(to_do)} to do", sep="\n", file=sys.stderr)
        return 0

    plan = {
        "format_version": FORMAT_VERSION,
        "title": spec.title or path.stem,
        "about": spec.about,
        "command": shlex.join(["wrlib", "run", str(study), *(w for s in settings for w in ("--set", s))]),
        "store": store,
        # A shipped summary goes by its name, so that the report can be rebuilt on another machine.
        "summaries": [p.stem if p.parent == ROOT.resolve() / "notebooks" else str(p) for p in summaries],
        "runs": _recorded(runs),
    }
    write_text(folder / STUDY_FILE, json.dumps(plan, separators=(",", ":")) + "\n")
    print(f"{len(runs)} runs, {len(to_do)} to do", file=sys.stderr)
    work = [Job(r.notebook.path, _injected(r), folders[r.id], r.optional, gpus_per_run) for r in to_do]
    failures = _execute(work, to_do, jobs, cluster, folder / "slurm") if work else 0
    report, broken_summaries = build_report(folder, workers=jobs)
    print(report)
    if failures:
        print(
            f"wrlib: {failures} of {len(runs)} runs failed; the same command tries them again",
            file=sys.stderr,
        )
    return int(bool(failures or broken_summaries))


def _slurm_settings(slurm: Sequence[str]) -> dict[str, Any]:
    from wrlib.study.slurm import checked_settings

    return checked_settings(parse_settings(slurm))


def _choose_device(runs: Sequence[PlannedRun], device: str, here: bool, processes: int) -> None:
    """--device beats the study file, unless it is auto. A GPU that is named must exist, if the runs stay `here`."""
    try:
        device = converted(device, Device)
    except ValueError as error:
        raise ValueError(f"--device: {error}") from None
    runs = [run for run in runs if "device" in run.parameters]
    for run in runs if device != "auto" else ():
        run.parameters["device"] = run.notebook.checked("device", device)
    for name in {str(run.parameters["device"]) for run in runs} - {"auto", "cpu"}:
        if ":" in name and processes > 1:
            raise ValueError(f"device is {name}, but --gpus-per-run needs several GPUs: set device to cuda")
        if here:
            from wrlib.io.compute import find_device  # unlike choose_compute, it leaves the GPU untouched

            find_device(name)


def _execute(
    work: list[Job], runs: list[PlannedRun], jobs: int, slurm: dict[str, Any] | None, logs: Path
) -> int:
    if slurm is None:
        outcomes = run_locally(work, jobs)
    else:
        from wrlib.study.slurm import run_on_slurm

        outcomes = run_on_slurm(work, slurm, logs)
    labels, failures = {run.id: str(run) for run in runs}, 0
    for job, outcome in tqdm(outcomes, total=len(work), unit="run", smoothing=0):
        if outcome.state != "finished":
            tqdm.write(f"{outcome.state}: {labels[job.folder.name]}\n  {outcome.cause}", sys.stderr)
        failures += outcome.state == "failed"
    return failures


def _injected(run: PlannedRun) -> dict[str, object]:
    return {name: value for name, value in run.parameters.items() if value != run.notebook.defaults[name]}


def _recorded(runs: Sequence[PlannedRun]) -> list[dict[str, Any]]:
    """The runs as study.json lists them. Where a setting is changed in some, the others state their default."""
    flat = [run.notebook.dotted(run.parameters) for run in runs]
    changed = {name for parameters in flat for name in parameters if "." in name}
    entries = []
    for run, parameters in zip(runs, flat, strict=True):
        kept = {name: value for name, value in parameters.items() if name not in ("out", "device")}
        entry = {"id": run.id, "notebook": run.notebook.name, "grids": run.grids, "parameters": kept}
        defaults = {
            f"{role}.{name}": value
            for role in (run.notebook.roles if changed else ())
            for name, value in signature_of(role, run.parameters).defaults().items()
            if f"{role}.{name}" in changed - kept.keys()
        }
        entries.append(entry | ({"default_settings": defaults} if defaults else {}))
    return entries
