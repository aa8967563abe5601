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
    ("requested", "has_cuda", "expected"),
    [("cuda:0", False, "cpu"), ("cuda:1", True, "cuda:1"), ("mps", False, "mps")],
)
def test_only_unavailable_cuda_resolves_to_the_cpu(requested, has_cuda, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    assert resolve_device(requested) == expected
