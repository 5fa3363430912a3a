import os
import re
import subprocess
import sys
import zipfile

import pandas as pd

from wrlib.study.shipped import ROOT


def test_the_manuals_example_runs_from_the_wheel_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        carried = {"wrlib/params/demo.yml", "wrlib/weights/dense.safetensors", "wrlib/templates/search.html"}
        assert carried <= set(wheel.namelist())
    manual = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    for name, language in (("my_methods.py", "python"), ("mine.yml", "yaml")):
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", manual, re.S)[1])

    def wrlib(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        subprocess.run([sys.executable, "-m", "wrlib", *arguments], cwd=tmp_path, env=environment, check=True)

    wrlib("run", "mine.yml")
    (run,) = pd.read_csv(tmp_path / "runs/mine/results.csv").itertuples()
    assert run.aggregator == "my_methods:MeanAndSpread" and run.loss == "my_methods:pairwise"
    assert run.val_map != run.untrained_val_map or run.map != run.untrained_map
    report = (tmp_path / "runs/mine/report.html").read_text(encoding="utf-8")
    assert (
        "data:image/png" in report and "<script" not in report and not re.search('(src|href)="http', report)
    )
    wrlib("copy", "edit")
    assert (tmp_path / "edit/notebooks/start.ipynb").is_file()
