"""Download a manifest or a collection into a folder of pages with a label file."""

from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from wrlib.pages.labels import examples
from wrlib.search.iiif.client import Client, Stopped, manifests_in, read_given
from wrlib.search.iiif.downloader import ImageGetter
from wrlib.search.iiif.folders import (
    RIGHTS,
    Saved,
    Shelf,
    Shelves,
    locked,
    page_files,
)
from wrlib.search.iiif.label_rows import LABELS, Row, add_rows, check_labels
from wrlib.search.iiif.manifests import Manuscript, is_collection, read_manuscript

LONG_SIDE = 3000


@dataclass
class FetchSummary:
    """What a fetch did. `str()` gives it for the user."""

    folder: Path
    manuscripts: list[Path] = field(default_factory=list)  # their folders
    downloaded: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # from an earlier fetch
    missing: list[str] = field(default_factory=list)  # each page or manifest that failed, with the cause
    notes: list[str] = field(default_factory=list)
    stopped: str = ""  # why the fetch ended early

    @property
    def complete(self) -> bool:
        return not (self.missing or self.stopped)

    def __str__(self) -> str:
        place = self.manuscripts[0] if len(self.manuscripts) == 1 else self.folder
        lines = [
            f"{place}: {len(self.downloaded):,} page(s) downloaded and {len(self.kept):,} already there, "
            f"of {len(self.manuscripts):,} manuscript(s)"
        ]
        if self.downloaded or self.kept:
            lines.append(
                f"{self.folder / LABELS} lists them, and {RIGHTS} beside them has the library's terms"
            )
        lines += [*self.notes, *(f"missing: {cause}" for cause in self.missing)]
        if self.stopped:
            lines.append(f"stopped: {self.stopped}")
        if not self.complete:
            lines.append("The same command fetches only what is missing")
        return "\n".join(lines)


def fetch_manifest(
    url: str | Path, folder: str | Path, size: int | None = LONG_SIDE, pages: Container[int] | None = None
) -> FetchSummary:
    """Download what `folder` lacks of a IIIF manifest or collection. `url` may also be a local file.

    `size` is the longer side in pixels, where the server can scale; None is the full size. `pages` are places in
    each manifest, from 1, such as `range(10, 21)`. A fault in `url` itself is raised. Later faults are in the
    summary, which is then not `complete`.
    """
    if size is not None and size < 1:
        raise ValueError(f"the size must be at least 1 pixel, not {size}")
    address, summary = str(url).strip(), FetchSummary(Path(folder).expanduser())
    with Client() as client:
        document = read_given(client, address)
        lone = None if is_collection(document) else read_manuscript(document, address)
        if lone and not any(leaf.pictures and _is_wanted(leaf.number, pages) for leaf in lone.canvases):
            raise ValueError(
                f"{address}: has no image among those pages; it has pages 1-{len(lone.canvases)}"
            )
        with locked(summary.folder):
            shelves = Shelves(summary.folder)
            check_labels(summary.folder, fetched_before=bool(shelves.by_identity))
            manifests = (
                [(document, address)] if lone else manifests_in(client, document, address, summary.missing)
            )
            try:
                for place, (manifest, origin) in enumerate(manifests, 1):
                    try:
                        manuscript = lone or read_manuscript(manifest, origin)
                    except ValueError as error:
                        summary.missing.append(str(error))
                        continue
                    shelf = shelves.shelf_for(manuscript, None if lone else place)
                    shelf.keep_rights(manuscript, origin)
                    _fetch_pages(manuscript, shelf, ImageGetter(client, size), pages, summary)
            except Stopped as error:
                summary.stopped = str(error)
    return summary


def _is_wanted(number: int, pages: Container[int] | None) -> bool:
    return pages is None or number in pages


def _fetch_pages(
    manuscript: Manuscript,
    shelf: Shelf,
    images: ImageGetter,
    pages: Container[int] | None,
    summary: FetchSummary,
) -> None:
    summary.manuscripts.append(shelf.path)
    wanted = [(name, leaf, p) for name, leaf, p in page_files(manuscript) if _is_wanted(leaf.number, pages)]
    other_size = []
    try:
        for name, leaf, picture in tqdm(wanted, desc=manuscript.shelfmark[:40], unit="page", disable=None):
            try:
                if shelf.holds(name, picture):
                    summary.kept.append(shelf.path / name)
                    if picture.version and shelf.record.pages[name].long_side != images.long_side:
                        other_size.append(name)
                    continue
                content, address = images.get(picture)
            except Stopped:
                raise
            except (OSError, ValueError) as error:
                folio = f" ({leaf.folio})" if leaf.folio else ""
                summary.missing.append(f"{manuscript.shelfmark}, page {leaf.number}{folio}: {error}")
                continue
            shelf.add(
                name, content, Saved(source=picture.source, address=address, long_side=images.long_side)
            )
            summary.downloaded.append(shelf.path / name)
    finally:  # also after an interruption, so that the pages so far can be indexed
        add_rows(summary.folder, _rows(manuscript, shelf, summary.folder))
    blank = [
        str(leaf.number)
        for leaf in manuscript.canvases
        if not leaf.pictures and _is_wanted(leaf.number, pages)
    ]
    for names, note in (
        (blank, "have no image with an http(s) address in the manifest"),
        (other_size, "were fetched at another size; delete them to fetch them again"),
    ):
        if names:
            summary.notes.append(f"{manuscript.shelfmark}: {len(names):,} page(s){examples(names)} {note}")


def _rows(manuscript: Manuscript, shelf: Shelf, top: Path) -> list[Row]:
    rows = []
    for name, leaf, picture in page_files(manuscript):
        path, saved = shelf.path / name, shelf.record.pages.get(name)
        if saved and saved.source == picture.source and path.is_file():
            file = path.relative_to(top).as_posix()
            rows.append((file, manuscript.shelfmark, leaf.folio, leaf.link or saved.address))
    return rows
