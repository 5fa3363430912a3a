"""The study's commands: `wrlib run`, `report` and `copy`."""

import argparse

from wrlib.cli.flags import NewCommand, add_device, count, path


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

    written, failed_summaries = build_report(arguments.folder, arguments.copy_to)
    print(written)
    return int(failed_summaries > 0)


def copy(arguments: argparse.Namespace) -> None:
    from wrlib.study.shipped import copy_shipped

    copy_shipped(arguments.folder)


def declare(command: NewCommand) -> None:
    add = command(run, "run a study, or carry on with it, and write its report")
    add("study", metavar="STUDY", help="a YAML file, or the name of a study in the package, such as demo")
    add("--out", type=path, metavar="DIR", help="folder for the runs and the report")
    add("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE", help="set a parameter")
    add("--jobs", type=count, default=1, metavar="N", help="runs at a time (default 1)")
    add("--dry-run", action="store_true", help="check and list the runs, and start none")
    add("--gpus-per-run", type=count, default=1, metavar="N", help="GPUs that train each run (default 1)")
    add("--slurm", nargs="*", action="extend", metavar="KEY=VALUE", help="use SLURM, with sbatch settings")
    add_device(add)

    add = command(report, "write a study's report again from its results")
    add("folder", type=path, metavar="DIR", help="the study's folder")
    add("--copy-to", type=path, metavar="DIR", help="copy the report and its results to this folder")

    add = command(copy, "copy the notebooks and study files out of the package, to edit")
    add("folder", type=path, metavar="DIR", help="where to put them")
