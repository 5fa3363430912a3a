"""DIVA-HisDB: its official archives become a folder for each manuscript."""

import tempfile
from pathlib import Path

from filelock import FileLock

from wrlib.io.download import download, unpack

URL = "https://diuf.unifr.ch/main/hisdoc/sites/diuf.unifr.ch.main.hisdoc/files/uploads/diva-hisdb/hisdoc"
MANUSCRIPTS = ("CB55", "CS18", "CS863")
PUBLIC, PRIVATE = "all.zip", "all-privateTest.zip"
KINDS = ("img", "pixel-level-gt")


def fetch_hisdb(root: Path) -> Path:
    """No checksums are published, so the archives' own are what verifies them."""
    download(f"{URL}/{PUBLIC}", root / "hisdb" / PUBLIC)
    download(f"{URL}/private-test/{PRIVATE}", root / "hisdb" / PRIVATE)
    for manuscript in MANUSCRIPTS:
        hisdb_folder(root, manuscript)
    return root / "hisdb"


def hisdb_folder(root: Path, manuscript: str) -> Path:
    """`hisdb/<manuscript>` under `root`. What it lacks is taken from any official archives in `hisdb`."""
    home = root / "hisdb"
    for archive, split in ((PUBLIC, "training"), (PRIVATE, "private-test")):
        if (home / archive).is_file():
            with FileLock(home / ".unpack.lock"):
                if not (home / manuscript / KINDS[-1] / split).is_dir():
                    _unpack(home / archive)
    if not (home / manuscript).is_dir():
        raise FileNotFoundError(
            f"{home / manuscript} is missing: run `wrlib fetch hisdb`, or put {PUBLIC} in {home}"
        )
    return home / manuscript


def _unpack(archive: Path) -> None:
    with tempfile.TemporaryDirectory(dir=archive.parent, prefix=".unpacking-") as temporary:
        unpack(archive, Path(temporary))
        for manuscript in MANUSCRIPTS:
            for kind in KINDS:  # the labels come last: with them in place, a manuscript is whole
                target = archive.parent / manuscript / kind
                # The private archive spells CS18 as CSG18, and holds one folder of that name.
                names = {f"{kind}-{manuscript}", f"{kind}-{manuscript.replace('CS', 'CSG')}"}
                for inner in sorted(Path(temporary).rglob("*.zip")):
                    if inner.stem in names:
                        unpack(inner, target.parent)
                    elif inner.stem.removesuffix("-privateTest") in names:
                        unpack(inner, inner.with_suffix(""))
                        target.mkdir(parents=True, exist_ok=True)
                        if not (target / "private-test").exists():
                            inner.with_suffix("").rename(target / "private-test")
