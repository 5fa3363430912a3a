"""The images of the test library, and ways to look at a fetched folder."""

import csv
import functools
import io

from PIL import Image

WEB_PAGE = b"<!DOCTYPE html><html><body>Are you a robot?"


@functools.cache
def jpeg(mark, size=(2000, 3000)):
    """Return a JPEG whose comment is `mark`, so that each page has its own bytes."""
    Image.linear_gradient("L").resize(size).save(content := io.BytesIO(), "JPEG", comment=mark)
    return content.getvalue()


def marks(folder):
    """Return the mark of each visible page, by its name."""
    return {name: Image.open(folder / name).info["comment"].decode() for name in files(folder)}


def page(number, book="a", size="2000,"):
    return f"/{book}/{number}/full/{size}/0/default.jpg"


def rows(folder):
    return list(csv.DictReader((folder / "labels.csv").read_text("utf-8-sig").splitlines(keepends=True)))


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.jpg"))
