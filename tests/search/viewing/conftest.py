import pandas as pd
import pytest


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
