"""`wrlib run`, `report`, `copy` and `fetch`."""

import argparse
import re
import sys
from pathlib import Path

from wrlib.cli.flags import NewCommand, add_device, count


def run(arguments: argparse.Namespace) -> int:
    from wrlib.study.runner import run_study

    return run_study(
        arguments.study,
        arguments.out,
        arguments.settings,
        jobs=arguments.jobs,
        dry_run=arguments.dry_run,
        gpus_per_run=arguments.gpus_per_run,
        slurm=arguments.slurm,
        device=arguments.device,
    )


def report(arguments: argparse.Namespace) -> int:
    from wrlib.study.report import build_report

    path, failed_summaries = build_report(arguments.folder, arguments.copy_to)
    print(path)
    return int(failed_summaries > 0)


def copy(arguments: argparse.Namespace) -> None:
    from wrlib.study.shipped import copy_shipped

    copy_shipped(arguments.folder)


def fetch(arguments: argparse.Namespace) -> int:
    from wrlib.datasets.fetch import FETCHERS, fetch

    name = arguments.name
    options = {flag: getattr(arguments, flag) for flag in ("size", "pages") if hasattr(arguments, flag)}
    if name in FETCHERS or not (re.search(r"[/\\.:]", name) or Path(name).is_file()):
        if options and name in FETCHERS:
            raise ValueError(f"--size and --pages are for a IIIF manifest, and {name} is a data set")
        fetch(name, arguments.to)
        return 0
    if not arguments.to:
        raise ValueError(f"{name}: name a folder for the pages with --to")

    from wrlib.pages.iiif import fetch_manifest

    summary = fetch_manifest(name, arguments.to, **options)
    print(summary)
    return int(not summary.complete)


def long_side(text: str) -> int | None:
    if text.lower() in ("full", "max"):
        return None
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a number of pixels, or full, not {text!r}")
    return int(text)


def page_range(text: str) -> range:
    if found := re.fullmatch(r"(\d+)(?:([-–])(\d*))?", text.replace(" ", "")):
        first, last = int(found[1]), int(found[3] or sys.maxsize) if found[2] else int(found[1])
        if 1 <= first <= last:
            return range(first, last + 1)
    raise argparse.ArgumentTypeError(f"expected places in the manifest, such as 7, 7-20 or 7-, not {text!r}")


def declare(command: NewCommand) -> None:
    add = command(run, "run a study, or carry on with it, and write its report")
    add("study", metavar="STUDY", help="a YAML file, or the name of a study in the package, such as demo")
    add("--out", type=Path, metavar="DIR", help="folder for the runs and the report")
    add("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE", help="set a parameter")
    add("--jobs", type=count, default=1, metavar="N", help="runs at a time (default 1)")
    add("--dry-run", action="store_true", help="check and list the runs, and start none")
    add("--gpus-per-run", type=count, default=1, metavar="N", help="GPUs that train each run (default 1)")
    add("--slurm", nargs="*", action="extend", metavar="KEY=VALUE", help="use SLURM, with sbatch settings")
    add_device(add)

    add = command(report, "write a study's report again from its results")
    add("folder", type=Path, metavar="DIR", help="the study's folder")
    add("--copy-to", type=Path, metavar="DIR", help="also keep the report here, with what rebuilds it")

    add = command(copy, "copy the notebooks and parameter files out of the package, to edit")
    add("folder", type=Path, metavar="DIR", help="where to put them")

    add = command(fetch, "download a manuscript or a collection from a IIIF library, or a data set")
    add("name", metavar="MANIFEST_URL|NAME", help="a manifest's address or file, or the name of a data set")
    add("--to", type=Path, metavar="DIR", help="folder for the pages, or of data sets (default $WRLIB_DATA)")
    unless_given = {"default": argparse.SUPPRESS}
    add(
        "--size", type=long_side, metavar="PIXELS", help="longer side (default 3000), or full", **unless_given
    )
    add("--pages", type=page_range, metavar="FIRST-LAST", help="only these, counted from 1", **unless_given)
