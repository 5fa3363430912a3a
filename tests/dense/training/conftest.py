import numpy as np
import pytest
from PIL import Image

from wrlib.dense.training.page_store import PageStore
from wrlib.dense.training.windows import Windows, training_arrays
from wrlib.dense.writing import STROKE
from wrlib.pages.scans import Page


@pytest.fixture
def windows_of(tmp_path):
    """Make the `Windows` of pages that are given as binary ink."""

    def windows_of(*inks):
        pages = {Page(tmp_path / f"{number}.png"): ink for number, ink in enumerate(inks)}
        for page, ink in pages.items():
            Image.fromarray(~ink).save(page.path)
        return Windows(
            PageStore([*pages], "ink", lambda page: training_arrays(pages[page] * np.uint8(STROKE)))
        )

    return windows_of
