import pytest

pytest.importorskip("torch")

import torch

from vlaprobe.adapters import devices, onednn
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


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize("gelu", [False, True])
@torch.no_grad()
def test_onednn_s_operators_equal_pytorch_s_on_any_x86_cpu(monkeypatch, gelu):
    """They are private, so a release that changes them must fail here, and not only on AVX-512."""
    x, weight, bias = torch.randn(8, 16), torch.randn(32, 16), torch.randn(32)
    monkeypatch.setattr(onednn, "AVAILABLE", False)
    expected = onednn.linear(x, weight, bias, gelu=gelu)
    monkeypatch.setattr(onednn, "AVAILABLE", True)
    for kernel in (weight, onednn.packed(weight)):
        torch.testing.assert_close(onednn.linear(x, kernel, bias, gelu=gelu), expected, atol=1e-4, rtol=0)
