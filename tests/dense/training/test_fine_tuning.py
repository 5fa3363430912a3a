from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from wrlib.cli import main
from wrlib.dense import load_dense

LINE_PITCH_MODEL = Path(__file__).parents[2] / "releases/3f0d931/models/dense"


@pytest.mark.parametrize("weights", ["shipped", LINE_PITCH_MODEL])
def test_fine_tuning_goes_on_past_bad_pages_and_saves_a_model_with_a_finder(tmp_path, handwriting, weights):
    (scans := tmp_path / "scans").mkdir()
    for writer in range(7):
        Image.fromarray(handwriting(writer)).save(scans / f"{writer}.png")
    Image.new("L", (400, 300), 230).save(scans / "blank.png")
    (scans / "broken.jpg").write_bytes(b"\xff\xd8 no picture")
    settings = f"data={scans}", f"weights={weights}", "labels=false", "refit=false", "steps=2", "batch_size=2"
    flags = [
        word for setting in (*settings, "whitening_windows=16", "passes=1") for word in ("--set", setting)
    ]
    assert main(["run", "fine-tune", "--out", str(tmp_path / "out"), *flags]) == 0
    (run,) = pd.read_csv(tmp_path / "out/results.csv")["run"]
    folder = next((tmp_path / "out").rglob(run))
    assert load_dense(folder).finder.fingerprint == load_dense().finder.fingerprint
    assert "2 of these pages were left out" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert all(
        f"{name}: " in (folder / "run.ipynb").read_text("utf-8") for name in ("blank.png", "broken.jpg")
    )
