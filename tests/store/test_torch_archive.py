"""Our own reader of `.pt` files, beside `torch.load`."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from probe.store.torch_archive import read_description, read_tensor


def archive_of(**content):
    torch.save({"format": "ours", **content}, file := io.BytesIO())
    return zipfile.ZipFile(file)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int64])
def test_tensors_in_any_layout_are_read_exactly(dtype):
    whole = torch.arange(24).reshape(2, 3, 4).to(dtype)
    tensors = [whole, whole.permute(2, 0, 1), whole[1, :, ::2], whole[1, 2, 3]]
    archive = archive_of(weights=tensors)
    for read, tensor in zip(read_description(archive, "ours")["weights"], tensors, strict=True):
        np.testing.assert_array_equal(read_tensor(archive, read), tensor.numpy(), strict=True)


def test_a_published_checkpoint_is_what_torch_reads():
    path = Path(__file__).parents[2] / "checkpoints/example-relu.pt"
    expected, archive = torch.load(path, weights_only=True), zipfile.ZipFile(path)
    found = read_description(archive, "probe-checkpoint")
    for name, tensor in expected.pop("weights").items():
        np.testing.assert_array_equal(read_tensor(archive, found["weights"][name]), tensor.numpy())
    assert found.items() >= expected.items()


def test_a_file_that_names_code_is_not_ours_and_runs_nothing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "marker"),)

    assert read_description(archive_of(extra=MakesFolder()), "ours") is None
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "layout", [(0, (5,), (1,)), (1, (4,), (1,)), (0, (4,), (-1,)), (0, (10**12,), (0,)), (0, (-1,), (10**6,))]
)
def test_a_tensor_cannot_reach_beyond_its_data(layout):
    archive = archive_of(weights=torch.zeros(4))
    storage = read_description(archive, "ours")["weights"][0]
    with pytest.raises(ValueError, match=r"larger than its data|incompatible|negative"):
        read_tensor(archive, (storage, *layout))
