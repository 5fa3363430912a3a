"""Single files of public GitHub repositories, at pinned commits."""

import os
from pathlib import Path
from urllib.parse import quote

from wrlib.io.download import download


def file_url(repository: str, commit: str, path: str) -> str:
    host = os.environ.get("WRLIB_GITHUB_URL", "https://github.com").rstrip("/")
    return f"{host}/{repository}/raw/{commit}/{quote(path)}"


def download_file(repository: str, commit: str, path: str, target: Path) -> Path:
    return download(file_url(repository, commit, path), target, progress=False)
