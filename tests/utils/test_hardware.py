import pytest
import torch

from afrisenti_tasks.utils.hardware import Float32Products, resolve_device


def test_float32_products_round_like_the_bfloat16_kernel():
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(256, 64).bfloat16(), torch.randn(40, 256).bfloat16()
    with Float32Products():
        output = layer(rows)
    assert output.dtype == torch.bfloat16
    assert (output == layer(rows)).float().mean() > 0.99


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
