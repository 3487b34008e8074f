import pytest

pytest.importorskip("torch")

import torch

from vlaprobe.adapters import devices
from vlaprobe.core.errors import InputError


@pytest.mark.parametrize(("free", "batch"), [(0, 1), (1000, 8), (10**9, 64)])
def test_the_batch_leaves_some_memory_free(monkeypatch, free, batch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: free)
    assert devices.fit_batch(torch.device("cpu"), 100, most=64) == batch


def test_unknown_names_list_the_valid_ones():
    with pytest.raises(InputError, match="valid: cpu"):
        devices.choose_device("cuda:99")
    with pytest.raises(InputError, match="valid: float32"):
        devices.choose_dtype("int4")


def test_tf32_is_off_only_inside():
    before = torch.backends.cudnn.conv.fp32_precision
    with devices.exact_float32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before != "ieee"
