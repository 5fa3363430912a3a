import ast
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wrlib

ROOT = Path(__file__).parents[1]
RELEASE = ROOT / "tests/releases/3f0d931"


def test_the_manuals_examples_run_and_show_every_name(tmp_path, monkeypatch, server, iiif_library):
    for path in sorted((RELEASE / "pages/test").iterdir()):
        (tmp_path / "pages" / path.name[0]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "pages" / path.name[0])
    shutil.copytree(RELEASE / "study", tmp_path / "runs/demo")
    iiif_library(sorted((RELEASE / "pages/test").iterdir())[:3], "A book")
    shutil.copy(server.folder / "book1/manifest.json", tmp_path)
    monkeypatch.chdir(tmp_path)
    script = "\n".join(re.findall("```python\n(.*?)```", (ROOT / "docs/api.md").read_text("utf-8"), re.S))
    exec(script, made := {})
    assert set(re.findall(r"\bwrlib\.(\w+)", script)) == set(wrlib.__all__)
    assert made["fetched"].complete and len(list(Path("book").glob("*.png"))) == 2
    assert made["result"]["map"] == pytest.approx(made["scores"].map)
    assert made["result"]["map_difference"] == pytest.approx(made["scores"].map - made["baseline"].map)
    assert made["answer"].matches[0].page.name.startswith("0/") and made["run"].notebook == "sift_vlad"


def test_dir_and_type_checkers_see_the_names_and_none_shadows_a_module():
    tree = ast.parse(Path(wrlib.__file__).read_bytes())
    for_checkers = next(node for node in tree.body if isinstance(node, ast.If)).body
    typed = {n.names[0].asname: pkgutil.resolve_name(f"{n.module}:{n.names[0].name}") for n in for_checkers}
    assert typed == {name: getattr(wrlib, name) for name in wrlib.__all__}
    assert set(typed) <= set(dir(wrlib))
    assert not set(typed) & {"data", *(module.name for module in pkgutil.iter_modules(wrlib.__path__))}
    assert not hasattr(wrlib, "read_colection")


def test_importing_loads_no_library_and_using_a_retriever_nothing_of_training():
    script = """
import sys, wrlib
assert not {"numpy", "torch", "cv2"} & sys.modules.keys()
pages = wrlib.read_collection("pages/test")[:1]
for method in ("dense", "models/patch", "models/crop", "study/runs/sift_vlad-3101cd3010e5"):
    wrlib.embed_collection(wrlib.load_retriever(method, "cpu"), pages)
wrlib.evaluate_folder
assert not [name for name in sys.modules if name.startswith(("wrlib.training", "wrlib.study"))]
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=RELEASE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
