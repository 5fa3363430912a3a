"""The `wrlib` command, which turns flags into calls of the library.

Each subcommand imports the library only when it runs, so that --help does not wait for PyTorch.
"""

import argparse
import io
import sys
import warnings
from collections.abc import Callable

from wrlib.cli import evaluate_command, fetch_command, hand_commands, search_commands, study_commands
from wrlib.io.startup import keep_freed_memory


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="wrlib", description="Writer retrieval on historical handwriting.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(call: Callable[[argparse.Namespace], int | None], about: str) -> Callable[..., object]:
        subparser = commands.add_parser(call.__name__, help=about, description=about)
        subparser.set_defaults(call=call)
        return subparser.add_argument

    for group in (study_commands, evaluate_command, fetch_command, search_commands, hand_commands):
        group.declare(command)
    return parser


def main(argv: list[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input gives a one-line message and the status 2."""
    arguments = build_parser().parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"wrlib: warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may be one that the terminal cannot spell
        sys.stdout.reconfigure(errors="backslashreplace")
    keep_freed_memory()
    try:
        return arguments.call(arguments) or 0
    except (ValueError, OSError) as error:
        print(f"wrlib: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("wrlib: interrupted", file=sys.stderr)
        return 130
