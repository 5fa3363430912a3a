import json

import pytest
import torch
from safetensors.torch import save_file

from wrlib.io.model_files import FORMAT_VERSION, load_description, load_model, save_model

READERS = pytest.mark.parametrize("read", [load_description, load_model])


def test_a_model_comes_back_as_it_was_saved(tmp_path):
    path = tmp_path / "model.safetensors"
    save_model(path, {"weight": torch.tensor([1.0, 2.0])}, {"kind": "example"})
    tensors, description = load_model(path)
    assert tensors["weight"].tolist() == [1.0, 2.0]
    assert description == load_description(path) == {"kind": "example"}


@READERS
def test_a_later_format_is_not_called_damaged(tmp_path, read):
    path = tmp_path / "model.safetensors"
    save_file({}, path, {"wrlib": json.dumps({"format_version": FORMAT_VERSION + 1})})
    with pytest.raises(ValueError, match=r"upgrade wrlib to open it$"):
        read(path)


@READERS
@pytest.mark.parametrize(
    "metadata", [None, {"wrlib": "{"}, {"wrlib": "{}"}, {"wrlib": '{"format_version": 1}'}]
)
def test_an_unreadable_header_names_the_file(tmp_path, read, metadata):
    path = tmp_path / "model.safetensors"
    save_file({"weight": torch.zeros(1)}, path, metadata)
    with pytest.raises(ValueError, match=r"model\.safetensors is damaged"):
        read(path)
