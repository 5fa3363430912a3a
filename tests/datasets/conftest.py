import io
import os
import zipfile
from pathlib import Path

import pytest
from PIL import Image


@pytest.fixture
def root(tmp_path, monkeypatch, request):
    if "real_data" in request.fixturenames:
        request.getfixturevalue("real_data")
    monkeypatch.setenv("WRLIB_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def picture():
    def content(kind="PNG", colour=(0, 0, 1)):
        Image.new("RGB", (8, 8), colour).save(file := io.BytesIO(), kind)
        return file.getvalue()

    return content


@pytest.fixture
def zipped():
    def content(files):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, inner in files.items():
                archive.writestr(name, inner)
        return file.getvalue()

    return content


@pytest.fixture
def read_only(root, monkeypatch):
    """Calling it makes the data root seem read-only, even to a superuser. The test fails if files then appear there."""
    before, access = [], os.access

    def protect():
        before.append(sorted(root.rglob("*")))
        monkeypatch.setattr(
            os, "access", lambda p, *a, **k: not Path(p).is_relative_to(root) and access(p, *a, **k)
        )

    yield protect
    assert before == [sorted(root.rglob("*"))]
