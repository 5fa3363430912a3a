import pytest

from wrlib.study.private_paths import hide_paths


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("/mnt/ada/lib/x.py:12: UserWarning", ".../x.py:12: UserWarning"),
        ("No such file: '/mnt/ada/a.png'", "No such file: '.../a.png'"),
        ("File \x1b[32m~/thesis/my.py:3", "File \x1b[32m.../my.py:3"),
        ("<td>/mnt/My Disk/cvl/1.png</td>", "<td>.../cvl/1.png</td>"),
        ("data=/mnt/My Disk/cvl", "data=.../cvl"),
        ("/home/Ada King/thesis/a.py", ".../a.py"),
        (r"in C:\Users\ada\x.py", r"in ...\x.py"),
        ("file:///mnt/ada/x", "file://.../x"),
    ],
)
def test_folders_are_hidden(monkeypatch, text, hidden):
    monkeypatch.setenv("HOME", "/home/Ada King")
    assert hide_paths(text, {"data": "/mnt/My Disk/cvl"}) == hidden == hide_paths(hidden)


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org/a/b",
        "Top-1 / mAP",
        "timm/resnet18.a1_in1k",
        "scans/cvl/1.png",
        "base64,/9j/4A/b",
        "</b></p>",
    ],
)
def test_other_text_with_slashes_stays(text):
    assert hide_paths(text) == text


def test_two_paths_that_end_alike_stay_apart():
    paths = ["/mnt/ada/a/train", "/mnt/ada/b/train", "/mnt/ada/test", "train"]
    assert hide_paths(paths, paths) == [".../a/train", ".../b/train", ".../test", "train"]
