import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from wrlib.io import files
from wrlib.io.files import cache_folder, content_hash
from wrlib.pages.ink import read_ink
from wrlib.pages.scans import Page
from wrlib.sampling.patches import PatchBank, dilate, erode


@pytest.mark.parametrize("memory", [None, 0])
def test_patches_are_the_ink_around_their_keypoints(bank, memory):
    small = PatchBank(bank.pages[:3], memory=memory)
    ink, keypoints = np.pad(read_ink(bank.pages[2]), 16), small.keypoints(2)
    cut = small.cut(np.full(len(keypoints), 2), np.arange(len(keypoints)))
    assert np.array_equal(cut, [ink[y : y + 32, x : x + 32] for x, y in keypoints])


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:300] + b"x" * 9 + b[309:], lambda b: b""]
)
def test_a_damaged_cache_is_made_again(bank, damage, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = PatchBank(bank.pages[:1]).sample(50)
    (entry,) = (cache_folder() / "patches").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert torch.equal(PatchBank(bank.pages[:1]).sample(50), before)


def test_erosion_and_dilation_act_on_the_ink_as_scipys_do(bank):
    cut, square = bank.sample(8), np.ones((1, 3, 3))
    assert np.array_equal(dilate(cut), ndimage.binary_dilation(cut, square))
    assert np.array_equal(erode(cut), ndimage.binary_erosion(cut, square, border_value=1))


def test_a_file_of_several_pages_is_hashed_once_and_again_when_it_changes(bank, tmp_path, monkeypatch):
    hashed, path = [], tmp_path / "book.tif"
    monkeypatch.setattr(files, "content_hash", lambda path: hashed.append(path) or content_hash(path))
    first, *rest = (Image.open(page.path) for page in bank.pages[:3])
    first.save(path, save_all=True, append_images=rest)
    pages = [Page(path, frame) for frame in range(3)]
    whole, singly = PatchBank(pages), [PatchBank([page]) for page in pages]
    assert hashed == [path] and whole.keys == [one.keys[0] for one in singly]
    rest[0].save(path)
    assert PatchBank(pages[:1]).keys != whole.keys[:1] and hashed == [path, path]
