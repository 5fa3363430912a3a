"""Flags and value types that several commands share."""

import argparse
from collections.abc import Callable

AddFlag = Callable[..., object]
# (the function that runs a command, its help) -> `add_argument` of that command's parser
NewCommand = Callable[[Callable[[argparse.Namespace], int | None], str], AddFlag]


def add_device(add: AddFlag) -> None:
    add(
        "--device",
        type=str.lower,
        default="auto",
        help="where networks run: auto (default), cpu, cuda or mps",
    )


def rectangle(text: str) -> tuple[int, ...]:
    numbers = text.replace(",", " ").split()
    if len(numbers) != 4 or not all(number.isdecimal() for number in numbers):
        raise argparse.ArgumentTypeError(f"expected LEFT,TOP,WIDTH,HEIGHT in whole pixels, not {text!r}")
    return tuple(map(int, numbers))


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)
