import pytest
import torch

from afrisenti_tasks.utils.hardware import Float32Products, OneDnnLinear, resolve_device


def test_float32_products_round_like_the_bfloat16_kernel():
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(256, 64).bfloat16(), torch.randn(40, 256).bfloat16()
    with Float32Products():
        output = layer(rows)
    assert output.dtype == torch.bfloat16
    assert (output == layer(rows)).float().mean() > 0.99


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("shape", [(0,), (1,), (3, 1), (1, 64), (1, 65)])
def test_onednn_linear_equals_the_default_kernel(shape):
    layer, rows = torch.nn.Linear(32, 8), torch.randn(*shape, 64)[..., ::2]
    with torch.no_grad(), OneDnnLinear():
        output = layer(rows)
    torch.testing.assert_close(output, layer(rows))


@pytest.mark.parametrize(
    ("requested", "available", "expected"),
    [
        ("cuda:0", None, "cpu"),
        ("cuda:0", "mps", "mps"),
        ("cuda:1", "cuda", "cuda:1"),
        ("cpu", "mps", "cpu"),
        ("mps", None, "mps"),
    ],
)
def test_only_unavailable_cuda_is_replaced(requested, available, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available == "cuda")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: available == "mps")
    assert resolve_device(requested) == expected
