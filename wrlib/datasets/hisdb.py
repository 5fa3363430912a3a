"""Download DIVA-HisDB, and arrange whatever copy of it the user has as one folder for each manuscript.

There are two outer archives, one public and one with the private test set. Each holds an inner archive for every
manuscript and kind of file (scans, or label images). Users may have unpacked either level by hand.
"""

import hashlib
import itertools
import shutil
import tempfile
from pathlib import Path

from wrlib.datasets.storage import unpack, unpacking_lock, unpacking_place
from wrlib.io.download import download
from wrlib.io.files import cache_folder

URL = "https://diuf.unifr.ch/main/hisdoc/sites/diuf.unifr.ch.main.hisdoc/files/uploads/diva-hisdb/hisdoc"
MANUSCRIPTS = ("CB55", "CS18", "CS863")
PUBLIC, PRIVATE = "all.zip", "all-privateTest.zip"
KINDS = ("img", "pixel-level-gt")
SPLITS = {PUBLIC: ("training", "validation", "public-test"), PRIVATE: ("private-test",)}

Folders = dict[tuple[str, str], Path]  # the folder for each kind of file and split


def fetch_hisdb(root: Path) -> Path:
    """Download and unpack what is missing. No checksums are published, so only the zip archives' CRCs are checked."""
    home = root / "hisdb"
    for archive, url in ((PUBLIC, f"{URL}/{PUBLIC}"), (PRIVATE, f"{URL}/private-test/{PRIVATE}")):
        if not all(_has_splits(home, manuscript, SPLITS[archive]) for manuscript in MANUSCRIPTS):
            download(url, home / archive)
    for manuscript in MANUSCRIPTS:
        hisdb_folder(root, manuscript)
    return home


def hisdb_folder(root: Path, manuscript: str) -> Path:
    """Return a folder with the manuscript's `img/<split>` and `pixel-level-gt/<split>`.

    Normally that is `root/hisdb/<manuscript>`, into which the archives are unpacked. If the user's copy is read-only,
    or was unzipped by hand into folders such as `img-CS18/img`, it is a folder in the cache.
    """
    home = root / "hisdb"
    place = unpacking_place(home)
    for archive, splits in SPLITS.items():
        inner = [path for kind in KINDS for path in _inner_copies(home, manuscript, kind, archive, ".zip")]
        for source in filter(Path.is_file, [*inner, home / archive]):
            if not _has_splits(home, manuscript, splits[:1]):
                with unpacking_lock(place):
                    if not _has_splits(home, manuscript, splits[:1]):  # another process may have been faster
                        _unpack(source, place)
    found = _find_folders(home, manuscript)
    for folder in (home / manuscript, place / manuscript):
        if folder.is_dir() and all(path.is_relative_to(folder) for path in found.values()):
            return folder
    if not found:
        raise FileNotFoundError(
            f"{home / manuscript} is missing: run `wrlib fetch hisdb`, or put {PUBLIC} or its contents in {home}"
        )
    return _linked_copy(found)


def _has_splits(home: Path, manuscript: str, splits: tuple[str, ...]) -> bool:
    return _find_folders(home, manuscript).keys() >= set(itertools.product(KINDS, splits))


def _inner_names(manuscript: str, kind: str, archive: str) -> list[str]:
    """Return the possible names of an inner archive, without ".zip". The private ones spell CS18 as CSG18."""
    end = "-privateTest" if archive == PRIVATE else ""
    return [f"{kind}-{name}{end}" for name in dict.fromkeys([manuscript, manuscript.replace("CS", "CSG")])]


def _inner_copies(home: Path, manuscript: str, kind: str, archive: str, suffix: str = "") -> list[Path]:
    """Find an inner archive (with `suffix` ".zip") or its folder, wherever unzipping may have left it."""
    folders = (home, home / Path(archive).stem, home / manuscript, home.parent)
    names = _inner_names(manuscript, kind, archive)
    paths = (folder / f"{name}{suffix}" for folder in folders for name in names)
    return [path for path in paths if path.exists()]


def _find_folders(home: Path, manuscript: str) -> Folders:
    """Find those splits of a manuscript that are already unpacked."""
    found: Folders = {}
    for kind in KINDS:
        own = [home / manuscript, unpacking_place(home) / manuscript]
        for folder in [*own, *_inner_copies(home, manuscript, kind, PUBLIC)]:
            for split in (*SPLITS[PUBLIC], *SPLITS[PRIVATE]):
                if (folder / kind / split).is_dir():
                    found.setdefault((kind, split), folder / kind / split)
        for folder in _inner_copies(home, manuscript, kind, PRIVATE):
            found.setdefault((kind, "private-test"), folder)
    return found


def _unpack(archive: Path, place: Path) -> None:
    """Unpack an outer or an inner archive into the manuscripts' folders under `place`."""
    with tempfile.TemporaryDirectory(dir=place, prefix=".unpacking-") as name:
        temporary, inner = Path(name), [archive]
        if archive.name in SPLITS:
            unpack(archive, temporary)
            inner = sorted(temporary.rglob("*.zip"))
        for manuscript, kind, path in itertools.product(MANUSCRIPTS, KINDS, inner):
            private = place / manuscript / kind / "private-test"
            if path.stem in _inner_names(manuscript, kind, PUBLIC):
                unpack(path, place / manuscript)
            elif path.stem in _inner_names(manuscript, kind, PRIVATE) and not private.exists():
                unpack(path, temporary / "private")
                private.parent.mkdir(parents=True, exist_ok=True)
                (temporary / "private").rename(private)


def _linked_copy(found: Folders) -> Path:
    """Return a folder in the cache with the official layout, made of links to the user's scattered files."""
    files = {
        Path(kind, split, path.relative_to(folder)): path.resolve()
        for (kind, split), folder in found.items()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    state = [(name, path, path.stat().st_mtime_ns) for name, path in files.items()]
    view = cache_folder() / "hisdb" / hashlib.sha256(ascii(state).encode()).hexdigest()[:16]
    with unpacking_lock(view.parent):
        if not view.is_dir():
            partial = Path(tempfile.mkdtemp(dir=view.parent))
            for name, path in files.items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    (partial / name).symlink_to(path)
                except OSError:  # Windows lets few users make links
                    shutil.copyfile(path, partial / name)
            partial.rename(view)
    return view
