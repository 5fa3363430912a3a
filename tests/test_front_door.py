import ast
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wrlib
from wrlib.cli import main

ROOT = Path(__file__).parents[1]
RELEASE = ROOT / "tests/releases/3f0d931"
MANUAL = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "notebooks/README.md"]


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


def anchors_of(page):
    """Return the anchors that GitHub gives to the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_relative_link_of_the_manual_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), link


def test_the_pages_of_the_manual_that_the_code_names_exist():
    sources = [*ROOT.glob("wrlib/**/*.py"), *ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("params/*.yml")]
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_manuals_study_file_passes_a_dry_run(tmp_path, monkeypatch):
    example = re.search("```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text("utf-8"), re.S)[1]
    (tmp_path / "depth.yml").write_text(example, "utf-8")
    monkeypatch.chdir(tmp_path)
    assert main(["run", "depth.yml", "--dry-run"]) == 0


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
