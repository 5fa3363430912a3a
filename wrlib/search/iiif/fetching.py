"""Download a manifest or a collection into a folder of pages with a label file."""

import statistics
import sys
from collections import Counter, deque
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from tqdm import tqdm

from wrlib.io.files import user_path
from wrlib.io.terminal import join_lines
from wrlib.pages.labels import examples
from wrlib.search.iiif import manifests
from wrlib.search.iiif.downloading import (
    MOST_JSON_BYTES,
    THUMBNAIL_SIDE,
    Client,
    Downloader,
    Failed,
    FetchedImage,
    Refused,
    Stopped,
    Unanswered,
)
from wrlib.search.iiif.folders import LABELS, RIGHTS, Destination, LabelRow, LabelSheet, locked
from wrlib.search.iiif.manifests import Manuscript, Node, address_of, is_collection, rights_of
from wrlib.search.iiif.records import page_files, record_of

LONG_SIDE = 3000  # pixels
# The limit for one collection, counting manifests, inner collections and the pages of a paginated collection.
MOST_MEMBERS = 2000
MOST_SEQUENCES = 100  # at most this many sequences of one manifest are requested
MOST_FAILURES = 3  # after this many failed pages in a row, only some of the following pages are asked for
STOP_AFTER = {  # the fetch stops after this many failures of one kind in a row, with this message
    Unanswered: (3, "in a row got no answer. Run the command again later"),
    Refused: (10, "manuscripts in a row were refused. Ask the library for them"),
}


@dataclass
class FetchSummary:
    """What a fetch did. `str()` gives a summary for the user."""

    folder: Path
    manuscripts: list[Path] = field(default_factory=list)  # the folder of each manuscript
    downloaded: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)  # the pages that were already there
    missing: list[str] = field(default_factory=list)  # each page or manifest that failed, with the cause
    notes: list[str] = field(default_factory=list)  # remarks for the user that are not failures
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
        fetch = _Fetch(client, size, range(1, sys.maxsize) if pages is None else pages, summary)
        document = fetch.read_given(address)
        lone = None if is_collection(document) else fetch.read_manuscript(document, address)
        if lone and not any(canvas.pictures and canvas.number in fetch.pages for canvas in lone.canvases):
            raise ValueError(
                f"{address}: has no image among those pages; it has pages 1-{len(lone.canvases)}"
            )
        with locked(summary.folder):
            destination = Destination(summary.folder)
            try:
                members = [(lone, address)] if lone else fetch.manuscripts_in(document, address)
                for place, (manuscript, own_address) in enumerate(members, 1):
                    _ManuscriptFetch(
                        fetch, manuscript, own_address, destination, None if lone else place
                    ).run()
            except Stopped as error:
                summary.stopped = str(error)
            finally:  # also after an interruption, so that the pages so far can be indexed
                LabelSheet(summary.folder).update(fetch.rows)
    return summary


@dataclass
class _Fetch:
    """Reads the library's documents, and holds what all the manuscripts of one fetch share."""

    client: Client
    size: int | None
    pages: Container[int]
    summary: FetchSummary
    rows: list[tuple[LabelRow, LabelRow]] = field(
        default_factory=list
    )  # each page's row as it was, and as it is now
    in_a_row: Counter[type] = field(default_factory=Counter)  # failures of each kind since the last success

    def count_failure(self, error: Exception) -> None:
        self.in_a_row[kind := type(error)] += 1
        if kind in STOP_AFTER and self.in_a_row[kind] >= STOP_AFTER[kind][0]:
            raise Stopped(f"{error}: {self.in_a_row[kind]} {STOP_AFTER[kind][1]}")

    def read_given(self, given: str) -> Node:
        """Read the document that the user named. It is the only one that may come from the disk."""
        if address := address_of(given):
            return manifests.parse_document(self.client.read(address)[0], address)
        if not (path := user_path(given)).is_file():
            raise FileNotFoundError(f"{given}: neither a file nor an address that starts with http(s)://")
        if path.stat().st_size > MOST_JSON_BYTES:
            raise ValueError(f"{given}: larger than the limit of {MOST_JSON_BYTES / 1e6:g} MB")
        return manifests.parse_document(path.read_bytes(), given)

    def read_manuscript(self, manifest: Node, address: str) -> Manuscript:
        """Request the sequences that the manifest only links to, as version 2 prescribes, and interpret it."""
        for sequence in manifests.nodes(manifest.get("sequences"))[:MOST_SEQUENCES]:
            if not sequence.get("canvases") and (link := address_of(sequence)):
                try:
                    sequence.update(manifests.parse_json(self.client.read(link)[0], link))
                except (Failed, ValueError) as error:
                    if "canvases" not in sequence:  # a sequence with an empty list may really have no pages
                        self.summary.missing.append(f"a further sequence of pages: {error}")
        try:
            return manifests.read_manuscript(manifest, address)
        except RecursionError:
            raise ValueError(f"{address}: the manifest is nested too deeply") from None

    def manuscripts_in(self, collection: Node, address: str) -> Iterator[tuple[Manuscript, str]]:
        """Yield each manuscript of a collection once and in order, with its address if it has one."""
        if not manifests.members_of(collection):
            raise ValueError(f"{address}: the collection is empty")
        seen = {address}
        waiting: list[tuple[Node, list[str]]] = [(collection, [])]  # members, with their inherited rights
        while waiting:
            member, rights = waiting.pop()
            link = address_of(member)
            try:
                if not (link or manifests.is_embedded(member)):
                    raise ValueError(f"{address}: a member of the collection has no http(s) address")
                document = member if manifests.is_embedded(member) else self.read_given(link)
                manuscript = (
                    None if is_collection(document) else self.read_manuscript(document, link or address)
                )
            except (Failed, ValueError) as error:
                self.summary.missing.append(str(error))
                self.count_failure(error)
                continue
            if manuscript:
                yield manuscript._replace(rights=manuscript.rights + rights), link
                continue
            new = []
            for inner in manifests.members_of(document):
                if address_of(inner) not in seen:
                    seen.add(address_of(inner) or f"member {len(seen)}")
                    new.append((inner, [*rights, *rights_of(document), *rights_of(inner)]))
            if len(seen) > MOST_MEMBERS + 1:
                raise Stopped(f"{address}: has more than {MOST_MEMBERS:,} members; fetch a part of it")
            waiting += reversed(new)


class _ManuscriptFetch:
    """Brings the folder of one manuscript up to date, and reports into the summary of the whole fetch."""

    def __init__(
        self, fetch: _Fetch, manuscript: Manuscript, address: str, destination: Destination, place: int | None
    ) -> None:
        self.fetch, self.summary, self.manuscript = fetch, fetch.summary, manuscript
        self.current = record_of(manuscript, address, fetch.size)
        self.folder = destination.folder_for(self.current, place, self._sample)
        self.downloader = Downloader(fetch.client, fetch.size, self._reject_copy)
        self.files = {name: (canvas, picture) for name, canvas, picture in page_files(manuscript)}
        self.wanted = [name for name, (canvas, _) in self.files.items() if canvas.number in fetch.pages]
        self.waiting = deque(self.wanted)  # the pages that are still to be tried
        self.sides: dict[str, int] = {}  # the longer side in pixels of each page that was downloaded
        self.shrunk: set[str] = set()  # the pages that came smaller than expected
        self.misshapen: list[str] = []  # the pages that came in another shape than the manifest states
        self.placeholders: set[bytes] = set()  # the images that are known to stand in for a page
        self.errors: dict[str, Exception] = {}  # why each missing page is missing

    def run(self) -> None:
        folder = self.folder
        self.summary.manuscripts.append(folder.path)
        try:
            renamed, withdrawn = folder.follow(self.current)
        except FileExistsError as error:
            self.summary.missing.append(f"{self.manuscript.shelfmark}: {error}")
            return
        self._note(renamed, "were renamed, with their rows, because the manifest has changed")
        self._note(withdrawn, "are no longer in the manifest, and were given hidden names")
        rows_before = folder.rows()
        claimed = folder.adopt(self.current, self.wanted)
        folder.add_rights(self.manuscript.rights)
        try:
            self._download_all()
        finally:
            for name in claimed:
                if not folder.holds(name):
                    del folder.record.pages[name]
            folder.write_record()
            folder.add_rights(self.downloader.rights)
            self.fetch.rows += [(rows_before.get(name, row), row) for name, row in folder.rows().items()]
            self._report()
        if any(map(folder.holds, self.wanted)):
            self.fetch.in_a_row[Refused] = 0
        elif any(isinstance(error, Refused) for error in self.errors.values()):
            self.fetch.count_failure(Refused(self.manuscript.shelfmark))

    def _sample(self, name: str) -> bytes:
        """Return a page's image, by which an earlier folder may be recognised, or nothing if it does not arrive."""
        picture = next(picture for own, _, picture in page_files(self.manuscript) if own == name)
        with suppress(Failed, ValueError):
            downloader = Downloader(self.fetch.client, self.fetch.size, lambda *_: None)
            answer, _ = downloader.download(picture, briefly=True)
            return b"" if answer.is_flat else answer.content
        return b""

    def _download_all(self) -> None:
        """Download pages in order, without asking for every page of a book that is restricted or broken.

        After several failures in a row, the next eight pages are tried at one size only, and then just the 16th, the
        32nd and so on, and the very last. As soon as a page arrives, the skipped pages are tried too, going backwards.
        """
        waiting, failures = self.waiting, 0
        skipped: list[str] = []
        with tqdm(total=len(waiting), desc=self.manuscript.shelfmark[:40], unit="page", disable=None) as bar:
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
        try:
            self.folder.check_free(name)
            answer, is_shrunk = self.downloader.download(self.files[name][1], briefly)
        except (Failed, FileExistsError, ValueError) as error:
            self.errors[name] = error
            if isinstance(error, Unanswered):
                self.fetch.count_failure(error)
            return False
        self.fetch.in_a_row[Unanswered] = 0
        self.errors.pop(name, None)
        self.folder.add(
            name, answer.content, self.current.pages[name].model_copy(update={"address": answer.address})
        )
        self.sides[name] = max(answer.size)
        if is_shrunk:
            self.shrunk.add(name)
        if not self.downloader.has_expected_shape(answer):
            self.misshapen.append(name)
        return True

    def _reject_copy(self, answer: FetchedImage, source: str) -> None:
        """Raise if another page has the same bytes.

        If the image looks like a placeholder, also delete that other page and queue it to be fetched again.
        """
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

    def _report(self) -> None:
        folder, summary, sides = self.folder, self.summary, self.sides
        kept = [name for name in self.wanted if folder.holds(name) and name not in sides]
        summary.kept += [folder.path / name for name in kept]
        summary.downloaded += [folder.path / name for name in sorted(sides)]
        for cause, names in groupby(sorted(self.errors), key=lambda name: str(self.errors[name])):
            first, *others = map(self._page_name, names)
            summary.missing.append(
                f"{self.manuscript.shelfmark}, {' to '.join([first, *others[-1:]])}: {cause}"
            )
        blank = [
            str(c.number) for c in self.manuscript.canvases if not c.pictures and c.number in self.fetch.pages
        ]
        self._note(blank, "have no image with an http(s) address in the manifest")
        scalable = [name for name in kept if self.files[name][1].version]
        resized = [name for name in scalable if folder.record.pages[name].long_side != self.fetch.size]
        self._note(resized, "were fetched at another size; delete them to fetch them again")
        # Where nothing states a page's size, only the other pages show that it is too small.
        tiny = min(THUMBNAIL_SIDE, statistics.median_high(sides.values()) / 4) if sides else 0
        small = [f"{n}: {sides[n]} pixels" for n in sorted(sides) if n in self.shrunk or sides[n] < tiny]
        self._note(small, "came smaller than expected, and the library gave no larger image")
        misshapen = sorted(sides.keys() & self.misshapen)
        self._note(misshapen, "have another shape than the manifest states; check that they are pages")

    def _page_name(self, name: str) -> str:
        canvas = self.files[name][0]
        return f"page {canvas.number} ({canvas.folio})" if canvas.folio else f"page {canvas.number}"

    def _note(self, names: Sequence[str], text: str) -> None:
        if names:
            self.summary.notes.append(
                f"{self.manuscript.shelfmark}: {len(names):,} page(s){examples(names)} {text}"
            )
