"""`wrlib run`: check a study, execute the runs that it still lacks, and write its report."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from wrlib.io.files import write_text
from wrlib.study.execute import Job
from wrlib.study.grids import PlannedRun, identify_runs, parse_settings, plan_runs
from wrlib.study.local import run_locally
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
) -> int:
    """The exit status: 1 if a run or a summary failed, else 0."""
    path = find_study(str(study))
    spec = read_study_file(path)
    planned = plan_runs(spec, path, parse_settings(settings))
    summaries = [find_notebook(name, path.parent).resolve() for name in spec.summaries]
    folder, store = (Path(out), "runs") if out else (Path("runs", path.stem), "../store")
    missing: set[str] = set()
    runs = identify_runs(planned, missing if dry_run else None)
    folders = {run.id: Path(os.path.abspath(folder / store / run.id)) for run in runs}
    to_do = [run for run in runs if run_state(folders[run.id])[0] != "finished"]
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
        "runs": [
            {"id": run.id, "notebook": run.notebook.name, "grids": run.grids, "parameters": _recorded(run)}
            for run in runs
        ],
    }
    write_text(folder / STUDY_FILE, json.dumps(plan, separators=(",", ":")) + "\n")
    print(f"{len(runs)} runs, {len(to_do)} to do", file=sys.stderr)
    work = [Job(r.notebook.path, _injected(r), folders[r.id], r.optional, gpus_per_run) for r in to_do]
    failures = _execute(work, to_do, jobs, slurm, folder / "slurm") if work else 0
    report, broken_summaries = build_report(folder, workers=jobs)
    print(report)
    if failures:
        print(
            f"wrlib: {failures} of {len(runs)} runs failed; the same command tries them again",
            file=sys.stderr,
        )
    return int(bool(failures or broken_summaries))


def _execute(
    work: list[Job], runs: list[PlannedRun], jobs: int, slurm: Sequence[str] | None, logs: Path
) -> int:
    if slurm is None:
        outcomes = run_locally(work, jobs)
    else:
        from wrlib.study.slurm import run_on_slurm

        outcomes = run_on_slurm(work, parse_settings(slurm), logs)
    labels, failures = {run.id: str(run) for run in runs}, 0
    for job, outcome in tqdm(outcomes, total=len(work), unit="run", smoothing=0):
        if outcome.state != "finished":
            tqdm.write(f"{outcome.state}: {labels[job.folder.name]}\n  {outcome.cause}", sys.stderr)
        failures += outcome.state == "failed"
    return failures


def _injected(run: PlannedRun) -> dict[str, object]:
    return {name: value for name, value in run.parameters.items() if value != run.notebook.defaults[name]}


def _recorded(run: PlannedRun) -> dict[str, object]:
    return {name: value for name, value in run.parameters.items() if name not in ("out", "device")}
