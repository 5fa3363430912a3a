"""Download a manifest or a collection into a folder of pages with a label file."""

import statistics
from collections import deque
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path

from tqdm import tqdm

from wrlib.io.files import user_path
from wrlib.io.terminal import join_lines
from wrlib.pages.labels import examples
from wrlib.search.iiif.client import (
    Client,
    Member,
    Refused,
    Stopped,
    Unanswered,
    fill_in_sequences,
    manifests_in,
    read_given,
)
from wrlib.search.iiif.downloader import THUMBNAIL_SIDE, Answer, Downloader
from wrlib.search.iiif.folders import RIGHTS, Destination, ManuscriptFolder, locked, page_files, record_of
from wrlib.search.iiif.label_rows import LABELS, Row, check_labels, update_rows
from wrlib.search.iiif.manifests import Manuscript, is_collection, read_manuscript
from wrlib.search.iiif.records import Record
from wrlib.search.iiif.values import Node

LONG_SIDE = 3000  # pixels
MOST_FAILURES = 3  # after this many failed pages in a row, only samples of the following pages are asked for


@dataclass
class FetchSummary:
    """What a fetch did. `str()` words it for the user."""

    folder: Path
    manuscripts: list[Path] = field(default_factory=list)  # the folder of each manuscript
    downloaded: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # the pages that were already there
    missing: list[str] = field(default_factory=list)  # each page or manifest that failed, with the cause
    notes: list[str] = field(default_factory=list)  # what the user should know, though it is no failure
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
        return join_lines(lines)


def fetch_manifest(
    url: str | Path, folder: str | Path, size: int | None = LONG_SIDE, pages: Container[int] | None = None
) -> FetchSummary:
    """Download what `folder` lacks of a IIIF manifest or collection. `url` may also be a local file.

    `size` is the longer side in pixels, where the server can scale; None is the full size. `pages` are positions in
    each manifest, counted from 1, such as `range(10, 21)`. If the manifest has changed since an earlier fetch, the
    pages are renamed to match it. A fault in `url` itself raises an error. Later faults are listed in the summary,
    which is then not `complete`.
    """
    if size is not None and size < 1:
        raise ValueError(f"the size must be at least 1 pixel, not {size}")
    address, summary = str(url).strip(), FetchSummary(user_path(folder))
    with Client() as client:
        document = read_given(client, address)
        lone = None if is_collection(document) else _read(client, document, address, summary)
        if lone and not any(c.pictures and _is_wanted(c.number, pages) for c in lone.canvases):
            raise ValueError(
                f"{address}: has no image among those pages; it has pages 1-{len(lone.canvases)}"
            )
        members = (
            [Member(document, address, [])]
            if lone
            else manifests_in(client, document, address, summary.missing)
        )
        with locked(summary.folder):
            destination = Destination(summary.folder)
            check_labels(summary.folder, fetched_before=bool(destination.folders))
            for earlier in destination.folders:
                earlier.finish_renames()
            rows: list[tuple[Row, Row]] = []
            try:
                for place, member in enumerate(members, 1):
                    try:
                        manuscript = lone or _read(
                            client, member.manifest, member.address or address, summary
                        )
                    except ValueError as error:
                        summary.missing.append(str(error))
                        continue
                    current = record_of(manuscript, member.address, size)
                    own_folder = destination.folder_for(current, None if lone else place)
                    fetch = _ManuscriptFetch(
                        manuscript, current, own_folder, Downloader(client, size), summary
                    )
                    fetch.run(pages, member.rights, rows)
            except Stopped as error:
                summary.stopped = str(error)
            finally:  # also after an interruption, so that the pages so far can be indexed
                update_rows(summary.folder, rows)
    return summary


def _read(client: Client, manifest: Node, address: str, summary: FetchSummary) -> Manuscript:
    fill_in_sequences(client, manifest, summary.missing)
    return read_manuscript(manifest, address)


def _is_wanted(number: int, pages: Container[int] | None) -> bool:
    return pages is None or number in pages


class _ManuscriptFetch:
    """Brings the folder of one manuscript up to date, and reports into the summary of the whole fetch."""

    def __init__(
        self,
        manuscript: Manuscript,
        current: Record,
        folder: ManuscriptFolder,
        downloader: Downloader,
        summary: FetchSummary,
    ) -> None:
        self.manuscript, self.current, self.folder = manuscript, current, folder
        self.downloader, self.summary = downloader, summary
        self.files = {name: (canvas, picture) for name, canvas, picture in page_files(manuscript)}
        self.sides: dict[str, int] = {}  # the longer side in pixels of each page that was downloaded
        self.shrunk: set[str] = set()  # the pages that came smaller than expected
        self.placeholders: set[bytes] = set()  # the images that are known to stand in for a page
        self.waiting: deque[str] = deque()  # the pages that are still to be tried
        self.errors: dict[str, Exception] = {}  # why each missing page is missing

    def run(
        self, pages: Container[int] | None, inherited_rights: list[str], rows: list[tuple[Row, Row]]
    ) -> None:
        """Fetch the wanted `pages`. Append to `rows` each page's row as it was and as it is now."""
        folder, summary = self.folder, self.summary
        summary.manuscripts.append(folder.path)
        try:
            renamed, withdrawn = folder.follow(self.current)
        except FileExistsError as error:
            summary.missing.append(f"{self.manuscript.shelfmark}: {error}")
            return
        self._note(renamed, "were renamed, with their rows, because the manifest has changed")
        self._note(withdrawn, "are no longer in the manifest, and were given hidden names")
        rows_before = folder.rows()
        wanted = [name for name, (canvas, _) in self.files.items() if _is_wanted(canvas.number, pages)]
        claimed = folder.adopt(self.current, wanted)
        folder.add_rights([*self.manuscript.rights, *inherited_rights])
        try:
            self._download_all(wanted)
        finally:
            for name in claimed:
                if not folder.holds(name):
                    del folder.record.pages[name]
            folder.write_record()
            folder.add_rights(self.downloader.rights)
            rows += [(rows_before.get(name, row), row) for name, row in folder.rows().items()]
            self._report([name for name in wanted if folder.holds(name) and name not in self.sides], pages)
        closed = self.downloader.client.closed
        if any(map(folder.holds, wanted)):
            closed.end()
        elif any(isinstance(error, Refused) for error in self.errors.values()):
            closed.add(self.manuscript.shelfmark)

    def _download_all(self, names: list[str]) -> None:
        """Download pages in order, without asking for every page of a book that is closed or broken.

        After several failures in a row, the next eight pages are tried by one route only, and then just the 16th, the
        32nd and so on, and the very last. As soon as one arrives, the skipped pages are tried too, going backwards.
        """
        waiting, failures = self.waiting, 0
        waiting.extend(names)
        skipped: list[str] = []
        with tqdm(total=len(names), desc=self.manuscript.shelfmark[:40], unit="page", disable=None) as bar:
            while waiting:
                name = waiting.popleft()
                is_sampling = failures >= MOST_FAILURES and bool(waiting)
                is_due = not is_sampling or len(skipped) < 8 or (len(skipped) + 1).bit_count() == 1
                if self.folder.holds(name) or (is_due and self._download(name, briefly=is_sampling)):
                    waiting.extendleft(skipped)
                    skipped, failures = [], 0
                elif is_sampling:
                    skipped.append(name)
                    continue
                else:
                    failures += 1
                bar.update()
        not_asked = OSError("skipped, because the pages before and after failed; ask for them with --pages")
        self.errors = dict.fromkeys(skipped, not_asked) | self.errors

    def _download(self, name: str, briefly: bool) -> bool:
        """Download one page, and return whether it arrived."""
        picture, unanswered = self.files[name][1], self.downloader.client.unanswered
        try:
            self.folder.check_free(name)
            answer = self.downloader.download(picture, partial(self._reject_copy, picture.source), briefly)
        except Stopped:
            raise
        except (OSError, ValueError) as error:
            self.errors[name] = error
            if isinstance(error, Unanswered):
                unanswered.add(error)
            return False
        unanswered.end()
        self.errors.pop(name, None)
        saved = self.current.pages[name].model_copy(update={"address": answer.address})
        self.folder.add(name, answer.content, saved)
        self.sides[name] = max(answer.size)
        if answer.is_shrunk:
            self.shrunk.add(name)
        return True

    def _reject_copy(self, source: str, answer: Answer) -> None:
        """Raise if another page has the same bytes. If they look like a placeholder, fetch that page anew too."""
        twin = self.folder.copy_of(answer.content, source)
        if twin and not answer.is_flat:
            raise ValueError(f"{answer.address}: gave the same image as for {twin}; check that page too")
        if twin:
            self.placeholders.add(answer.content)
            self.folder.remove(twin)
            self.sides.pop(twin, None)
            self.waiting.appendleft(twin)
        if answer.content in self.placeholders:
            raise ValueError(f"{answer.address}: a placeholder came, the same image as for another page")

    def _report(self, kept: list[str], pages: Container[int] | None) -> None:
        folder, summary = self.folder, self.summary
        summary.kept += [folder.path / name for name in kept]
        summary.downloaded += [folder.path / name for name in sorted(self.sides)]
        for cause, names in groupby(sorted(self.errors), key=lambda name: str(self.errors[name])):
            first, *others = map(self._page_name, names)
            summary.missing.append(
                f"{self.manuscript.shelfmark}, {' to '.join([first, *others[-1:]])}: {cause}"
            )
        canvases = self.manuscript.canvases
        blank = [str(c.number) for c in canvases if not c.pictures and _is_wanted(c.number, pages)]
        self._note(blank, "have no image with an http(s) address in the manifest")
        asked = self.downloader.long_side
        resized = [n for n in kept if self.files[n][1].version and folder.record.pages[n].long_side != asked]
        self._note(resized, "were fetched at another size; delete them to fetch them again")
        # Where nothing states a page's size, only the other pages show that it is too small.
        tiny = min(THUMBNAIL_SIDE, statistics.median_high(self.sides.values()) / 4) if self.sides else 0
        small = [
            f"{n}: {side} pixels" for n, side in sorted(self.sides.items()) if n in self.shrunk or side < tiny
        ]
        self._note(small, "came smaller than expected, and the library gave no larger image")

    def _page_name(self, name: str) -> str:
        canvas = self.files[name][0]
        return f"page {canvas.number} ({canvas.folio})" if canvas.folio else f"page {canvas.number}"

    def _note(self, names: Sequence[str], text: str) -> None:
        if names:
            self.summary.notes.append(
                f"{self.manuscript.shelfmark}: {len(names):,} page(s){examples(names)} {text}"
            )
