import numpy as np
import pytest
from PIL import Image

from wrlib.dense.training.prepared_pages import Windows, store_pages, training_arrays
from wrlib.dense.writing import STROKE
from wrlib.pages.scans import Page


@pytest.fixture
def windows_of(tmp_path):
    """Make the `Windows` of pages that are given as binary ink."""

    def windows_of(*inks):
        pages = {Page(tmp_path / f"{number}.png"): ink for number, ink in enumerate(inks)}
        for page, ink in pages.items():
            Image.fromarray(~ink).save(page.path)
        stored = store_pages([*pages], "ink", lambda page: training_arrays(pages[page] * np.uint8(STROKE)))
        return Windows([*stored.values()])

    return windows_of
