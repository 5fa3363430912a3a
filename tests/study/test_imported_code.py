from wrlib.study.contents import own_source_files


def test_a_modules_own_imports_are_followed_without_running_them(tmp_path, monkeypatch):
    files = {
        "top.py": "import os, numpy, wrlib.losses, absent\nfrom box.inner import name\nraise SystemExit",
        "box/__init__.py": "from . import sibling",
        "box/inner.py": "def later():\n    from .loose.deep import name\n    import top",
        "box/sibling.py": "import importlib\nimportlib.import_module('by_name')",
        "box/loose/deep.py": "",
        "by_name.py": "not Python at all (",
        "box/unused.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert set(own_source_files("top").values()) == {
        tmp_path / name for name in files if "unused" not in name
    }
