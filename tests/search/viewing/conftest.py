import os
import shutil

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    named = os.environ.get("WRLIB_BROWSER")
    found = [
        path for name in ([named] if named else ["chromium", "google-chrome"]) if (path := shutil.which(name))
    ]
    if not found:
        (pytest.fail if named else pytest.skip)("needs Chromium or Chrome: name it in WRLIB_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found[0])


@pytest.fixture
def visit(browser):
    """Open a file with no network. An error in its script fails the test."""
    context, errors = browser.new_context(offline=True, viewport={"width": 1200, "height": 900}), []
    context.on("weberror", lambda error: errors.append(error.error))

    def visit(path):
        (page := context.new_page()).goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert not errors


@pytest.fixture
def download(tmp_path):
    def download(page):
        with page.expect_download() as started:
            page.get_by_role("button", name="Download decisions").click()
        started.value.save_as(tmp_path / "decisions.csv")
        return tmp_path / "decisions.csv"

    return download


@pytest.fixture
def regroup(wrlib, tmp_path):
    def regroup(index, *flags):
        assert wrlib("group", index, *flags, "--csv", tmp_path / "hands.csv") == 0
        return pd.read_csv(tmp_path / "hands.csv", dtype=str, keep_default_na=False)

    return regroup
