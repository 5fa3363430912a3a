"""`wrlib evaluate`."""

import argparse
import json
from pathlib import Path

from wrlib.cli.flags import NewCommand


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


def declare(command: NewCommand) -> None:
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
