"""The `wrlib` command, which turns flags into calls of the library.

Each subcommand imports the library only when it runs, so that --help does not wait for PyTorch.
"""

import argparse
import io
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NoReturn

from wrlib.cli import evaluate_command, fetch_command, hand_commands, search_commands, study_commands
from wrlib.io.startup import keep_freed_memory
from wrlib.io.terminal import GuardedStream, join_lines, printable, say


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # the message may quote a file's name


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="wrlib", description="Writer retrieval on historical handwriting.")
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
    warnings.formatwarning = lambda message, *_, **__: join_lines([f"wrlib: warning: {message}", ""])
    sys.excepthook = _print_traceback
    # A file's name may have letters that the terminal's encoding lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    keep_freed_memory()
    with (
        redirect_stdout(GuardedStream(sys.stdout)),
        redirect_stderr(GuardedStream(sys.stderr, progress_bars=True)),
    ):
        try:
            return arguments.call(arguments) or 0
        except (ValueError, OSError) as error:
            say(error)
            return 2
        except KeyboardInterrupt:
            say("interrupted")
            return 130


def _print_traceback(*exception: Any) -> None:
    traceback.print_exception(*exception, file=GuardedStream(sys.stderr, newlines=True))
