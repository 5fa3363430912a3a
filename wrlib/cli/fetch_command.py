"""The command `wrlib fetch`, which downloads either a named data set or a manuscript from a IIIF library."""

import argparse
import re
import sys

from wrlib.cli.flags import NewCommand, path


def fetch(arguments: argparse.Namespace) -> int:
    """Download a manifest or a data set, and return 1 if a page is missing.

    A name without a slash, dot or colon is taken to be a data set, unless a file has that name.
    """
    from wrlib.datasets.fetch import FETCHERS, fetch

    name = arguments.name
    options = {flag: getattr(arguments, flag) for flag in ("size", "pages") if hasattr(arguments, flag)}
    if name in FETCHERS or not (re.search(r"[/\\.:]", name) or path(name).is_file()):
        if options and name in FETCHERS:
            raise ValueError(f"--size and --pages are for a IIIF manifest, and {name} is a data set")
        fetch(name, arguments.to)
        return 0
    if not arguments.to:
        raise ValueError(f"{name}: name a folder for the pages with --to")

    from wrlib.search.iiif.fetching import fetch_manifest

    summary = fetch_manifest(name, arguments.to, **options)
    print(summary)
    return int(not summary.complete)


def long_side(text: str) -> int | None:
    """Parse `--size`. None stands for the full size."""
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
    add = command(fetch, "download a manuscript or a collection from a IIIF library, or a data set")
    add("name", metavar="MANIFEST_URL|NAME", help="a manifest's address or file, or the name of a data set")
    add("--to", type=path, metavar="DIR", help="folder for the pages, or of data sets (default $WRLIB_DATA)")
    unset = argparse.SUPPRESS  # a flag that is not given is then absent from the arguments
    add("--size", type=long_side, default=unset, metavar="PIXELS", help="longer side (default 3000), or full")
    add("--pages", type=page_range, default=unset, metavar="FIRST-LAST", help="only these, counted from 1")
