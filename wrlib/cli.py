"""The `wrlib` command: flags to calls. Each command imports what it needs, so that --help is instant."""

import argparse
import io
import json
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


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
    )


def report(arguments: argparse.Namespace) -> int:
    from wrlib.study.report import build_report

    path, failed_summaries = build_report(arguments.folder, arguments.copy_to)
    print(path)
    return int(failed_summaries > 0)


def copy(arguments: argparse.Namespace) -> None:
    from wrlib.study.shipped import copy_shipped

    copy_shipped(arguments.folder)


def fetch(arguments: argparse.Namespace) -> None:
    from wrlib.data.fetch import fetch

    fetch(arguments.name, arguments.to)


def evaluate(arguments: argparse.Namespace) -> None:
    from wrlib.retrieval.evaluate import evaluate_folder

    scores = evaluate_folder(
        arguments.folder, arguments.method, arguments.train, arguments.labels, arguments.rerank
    )
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(
            f"Top-1 {scores['top1']:.1%}, mAP {scores['map']:.1%} "
            f"({scores['queries']} queries among {scores['pages']} pages{', re-ranked' * arguments.rerank})"
        )


def index(arguments: argparse.Namespace) -> int:
    from wrlib.search import export_embeddings, open_index, update_index

    update = update_index(arguments.folder, arguments.out, arguments.model, arguments.labels)
    for name, cause in update.left_out.items():
        print(f"wrlib: left out {name}: {cause}", file=sys.stderr)
    print(f"{arguments.out}: {update}")
    if arguments.export:
        export_embeddings(open_index(arguments.out), arguments.export)
    return int(not update.pages)


def search(arguments: argparse.Namespace) -> int:
    from wrlib.search import find_matches, open_index, query_pages, read_query, results

    opened, answers, pages, errors = open_index(arguments.index, arguments.model), [], [], []

    @contextmanager
    def going_on() -> Iterator[None]:
        try:
            yield
        except (ValueError, OSError) as error:
            if arguments.together:
                raise
            print(f"wrlib: {error}", file=sys.stderr)
            errors.append(error)

    for image in arguments.images:
        with going_on():
            pages += query_pages(image)
    for group in [pages] if arguments.together else [[page] for page in pages]:
        with going_on():
            query = read_query(opened, group, arguments.region)
            for caution in query.cautions:
                print(f"wrlib: warning: {query.name}: {caution}", file=sys.stderr)
            answers.append(find_matches(opened, query, arguments.top, arguments.other_folders))
            print(results.as_text(answers[-1]))
    if answers and arguments.csv:
        results.write_table(arguments.csv, answers)
    if answers and arguments.html:
        results.write_page(arguments.html, opened, answers)
    return int(bool(errors))


def rectangle(text: str) -> tuple[int, ...]:
    numbers = text.replace(",", " ").split()
    if len(numbers) != 4 or not all(number.isdecimal() for number in numbers):
        raise argparse.ArgumentTypeError(f"expected LEFT,TOP,WIDTH,HEIGHT in whole pixels, not {text!r}")
    return tuple(map(int, numbers))


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="wrlib", description="Writer retrieval on historical handwriting.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(call: Callable[[argparse.Namespace], int | None], about: str) -> Callable[..., object]:
        subparser = commands.add_parser(call.__name__, help=about, description=about)
        subparser.set_defaults(call=call)
        return subparser.add_argument

    add = command(run, "run a study, or carry on with it, and write its report")
    add("study", metavar="STUDY", help="a YAML file, or the name of a study in the package, such as demo")
    add("--out", type=Path, metavar="DIR", help="folder for the runs and the report")
    add("--set", dest="settings", action="append", default=[], metavar="KEY=VALUE", help="set a parameter")
    add("--jobs", type=count, default=1, metavar="N", help="runs at a time (default 1)")
    add("--dry-run", action="store_true", help="check and list the runs, and start none")
    add("--gpus-per-run", type=count, default=1, metavar="N", help="GPUs that train each run (default 1)")
    add("--slurm", nargs="*", action="extend", metavar="KEY=VALUE", help="use SLURM, with sbatch settings")

    add = command(report, "write a study's report again from its results")
    add("folder", type=Path, metavar="DIR", help="the study's folder")
    add("--copy-to", type=Path, metavar="DIR", help="also keep the report here, with what rebuilds it")

    add = command(copy, "copy the notebooks and parameter files out of the package, to edit")
    add("folder", type=Path, metavar="DIR", help="where to put them")

    add = command(fetch, "download a data set")
    add("name", metavar="NAME", help="the data set")
    add("--to", type=Path, metavar="DIR", help="folder of data sets (default $WRLIB_DATA)")

    add = command(evaluate, "score a method on a folder of pages whose writers are known")
    add("folder", type=Path, metavar="FOLDER", help="the pages; each queries all the others")
    add(
        "--method",
        default="dense",
        metavar="NAME",
        help="a method, or a trained run's folder (default dense)",
    )
    add("--train", type=Path, metavar="FOLDER", help="pages on which to fit a vocabulary or whitening")
    add("--labels", type=Path, metavar="FILE", help="a table of file names and writers")
    add("--rerank", action="store_true", help="re-rank by the similarity graph")
    add("--json", action="store_true", help="print the scores as one JSON object")

    add = command(index, "make a folder of scans searchable, or bring its index up to date")
    add("folder", type=Path, metavar="FOLDER", help="the scans, in any subfolders")
    add("--out", type=Path, required=True, metavar="INDEX", help="the index, which is a folder")
    add("--labels", type=Path, metavar="FILE", help="a table of file names, and columns to show in results")
    add(
        "--model",
        type=Path,
        metavar="RUN",
        help="a dense run's folder or file, in place of the shipped model",
    )
    add("--export", type=Path, metavar="FILE", help="also write the names and embeddings to this .npz file")

    add = command(search, "find the pages whose writing is most like a query's")
    add("index", type=Path, metavar="INDEX", help="what `wrlib index` made")
    add("images", nargs="+", metavar="IMAGE", help="a scan; FILE#3 is the third page of a TIFF or PDF")
    add("--top", type=count, default=10, metavar="K", help="matches for each query (default 10)")
    add("--csv", type=Path, metavar="FILE", help="write the ranking as a table")
    add("--html", type=Path, metavar="FILE", help="write a page that shows the evidence")
    add("--region", type=rectangle, metavar="LEFT,TOP,WIDTH,HEIGHT", help="use this rectangle, in pixels")
    add("--together", action="store_true", help="the images are one hand: make one query of them")
    add("--other-folders", action="store_true", help="leave out matches from the query's own folder")
    add("--model", type=Path, metavar="RUN", help="stop unless the index was made with this model")
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"wrlib: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may be one that the terminal cannot spell
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return arguments.call(arguments) or 0
    except (ValueError, OSError) as error:
        print(f"wrlib: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("wrlib: interrupted", file=sys.stderr)
        return 130
