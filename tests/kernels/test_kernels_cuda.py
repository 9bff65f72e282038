"""What only a card can show. `benchmarks/gpu.py` runs these, with the other suites' CUDA cases."""

import pytest
import torch
from torch.testing import assert_close

from bnlib.nn import FusedBatchNorm2d

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
either_size = pytest.mark.parametrize("shape", [(8, 16, 7, 7), (8, 16, 56, 56)], ids=str)


def both_passes(layer, x):
    x = x.detach().requires_grad_()
    y = layer(x)
    return y.detach(), *torch.autograd.grad(y, x, x.detach().square())


@either_size
def test_the_host_never_waits_and_results_repeat(shape):
    layer, x = FusedBatchNorm2d(16, relu=True, device="cuda"), torch.randn(shape, device="cuda")
    first = both_passes(layer, x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = both_passes(layer, x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(first, second, rtol=0, atol=0)


@either_size
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_a_card_that_is_not_the_current_one(shape):
    layer, x = FusedBatchNorm2d(16, device="cuda:0"), torch.randn(shape, device="cuda:0")
    want = both_passes(layer, x)
    assert_close(both_passes(layer.to("cuda:1"), x.to("cuda:1")), want, check_device=False)


def test_more_than_two_billion_values():
    layer = FusedBatchNorm2d(64, device="cuda")
    image = torch.randn(1, 64, 256, 256, device="cuda", dtype=torch.float16)
    if not layer.uses_kernels(image) or torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("needs the kernels, and 24 GiB on the card")
    # Copies of one image have its statistics, so the last must come out as it does alone.
    last = [tensor[-1:] for tensor in both_passes(layer, image.repeat(520, 1, 1, 1))]
    assert_close(last, both_passes(layer, image), rtol=1e-3, atol=1e-4)
