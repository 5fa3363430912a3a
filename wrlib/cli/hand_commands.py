"""The commands `wrlib group` and `wrlib compare`. Each checks its output files before it starts to work."""

import argparse

from wrlib.cli.flags import NewCommand, add_device, path, rectangle
from wrlib.io.terminal import say


def group(arguments: argparse.Namespace) -> None:
    from wrlib.search.destinations import GROUPS, check_destination
    from wrlib.search.hands.grouping import HANDS, group_pages, write_table
    from wrlib.search.index import open_index
    from wrlib.search.viewing.group_page import write_groups

    index = open_index(arguments.index, device=arguments.device)
    if arguments.csv:
        check_destination(arguments.csv, HANDS, [*index.inputs, arguments.labels])
    if arguments.html:
        check_destination(arguments.html, GROUPS, [*index.inputs, arguments.labels, arguments.csv])
    grouping = group_pages(index, arguments.in_order, arguments.labels)
    if grouping.decisions.summary:
        say(grouping.decisions.summary)
    print(grouping)
    if arguments.csv:
        write_table(arguments.csv, grouping)
    if arguments.html:
        write_groups(arguments.html, grouping)


def compare(arguments: argparse.Namespace) -> None:
    from wrlib.search.destinations import COMPARISON, check_destination
    from wrlib.search.hands.comparison import compare_pages
    from wrlib.search.index import open_index
    from wrlib.search.viewing.match_page import write_comparison

    index = open_index(arguments.index, device=arguments.device) if arguments.index else None
    if arguments.html:
        check_destination(
            arguments.html, COMPARISON, [*map(path, arguments.images), *(index.inputs if index else ())]
        )
    first, second = arguments.images
    comparison = compare_pages(first, second, index, arguments.region, device=arguments.device)
    print(comparison)
    if arguments.html:
        write_comparison(arguments.html, comparison, index)


def declare(command: NewCommand) -> None:
    add = command(group, "sort the pages of an index into hands")
    add("index", type=path, metavar="INDEX", help="what `wrlib index` made")
    add("--in-order", action="store_true", help="the pages follow a book: find where the hand changes")
    add("--labels", type=path, metavar="FILE", help="your own decisions, which hold and guide the rest")
    add("--csv", type=path, metavar="FILE", help="write each page's hand, as a label file")
    add("--html", type=path, metavar="FILE", help="write a page on which to check and correct the hands")
    add_device(add)

    add = command(compare, "say how unusual the likeness of two pages is")
    add("images", nargs=2, metavar="IMAGE", help="a scan; FILE#3 is the third page of a TIFF or PDF")
    add("--index", type=path, metavar="INDEX", help="take its pages as the yardstick")
    add("--html", type=path, metavar="FILE", help="write a page that shows the evidence")
    add(
        "--region",
        type=rectangle,
        action="append",
        default=[],
        metavar="LEFT,TOP,WIDTH,HEIGHT",
        help="use this rectangle of the first image; repeat the flag for the second image",
    )
    add_device(add)
