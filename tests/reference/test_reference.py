"""Both references, judged by PyTorch's own batch norm and its autograd."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from bnlib.reference import numpy_bn, torch_bn

SHAPES = [(7, 3), (2, 5), (4, 4), (3, 5, 2, 4), (1, 2, 3, 1)]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(params=["numpy", "cpu", pytest.param("cuda", marks=needs_cuda)])
def call(request):
    """Call a reference function by name on CPU tensors, and insist that they stay unchanged."""
    backend = request.param

    def convert(value):
        if not torch.is_tensor(value):
            return value
        value = value.detach().clone()
        return value.numpy() if backend == "numpy" else value.to(backend)

    def call(name, *args):
        given = [convert(arg) for arg in args]
        result = getattr(numpy_bn if backend == "numpy" else torch_bn, name)(*given)
        for before, after in zip(args, given, strict=True):
            assert torch.equal(torch.as_tensor(before), torch.as_tensor(after).cpu())
        if isinstance(result, tuple):
            return tuple(torch.as_tensor(part).cpu() for part in result)
        return torch.as_tensor(result).cpu()

    return call


def inputs(shape, dtype=torch.float64):
    torch.manual_seed(0)
    gamma, beta = torch.randn(2, shape[1], dtype=dtype)
    return 3 * torch.randn(shape, dtype=dtype) + 2, gamma, beta


def assert_close(got, want, tolerance=1e-10):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


def named(direction, shape):
    return f"batchnorm{'2d' if len(shape) == 4 else ''}_{direction}"


@pytest.mark.parametrize("eps", [1e-5, 0.7])
@pytest.mark.parametrize("shape", SHAPES)
def test_forward_and_backward(call, shape, eps):
    x, gamma, beta = (part.clone().requires_grad_() for part in inputs(shape))
    y = F.batch_norm(x, None, None, gamma, beta, training=True, eps=eps)
    dy = torch.randn_like(y)
    assert_close(call(named("forward", shape), x, gamma, beta, eps), y)
    want = torch.autograd.grad(y, (x, gamma, beta), dy)
    assert_close(call(named("backward", shape), dy, x, gamma, eps), want)


@pytest.mark.parametrize("shape", [*SHAPES, (4, 3, 5)])
def test_running_statistics_and_inference(call, shape):
    x, gamma, beta = inputs(shape)
    mean, var = torch.zeros_like(gamma), torch.ones_like(gamma)
    ours = mean.clone(), var.clone()
    for step in range(100):
        x = torch.randn_like(x) * 2 + step / 10
        F.batch_norm(x, mean, var, training=True, momentum=0.3)
        ours = call("update_running_stats", *ours, x, 0.3)
    assert_close(ours, (mean, var))
    want = F.batch_norm(x[:1], mean, var, gamma, beta, eps=0.2)
    assert_close(call("batchnorm_inference", x[:1], gamma, beta, *ours, 0.2), want)


@pytest.mark.parametrize("shape", SHAPES)
def test_identity_parameters_restore_the_input(call, shape):
    x, *_ = inputs(shape)
    gamma, beta = call("identity_parameters", x, 0.5)
    assert_close(F.batch_norm(x, None, None, gamma, beta, training=True, eps=0.5), x)


@pytest.mark.parametrize("shape", [(64, 5), (100_000, 3), (16, 3, 32, 32)])
def test_float32_at_a_large_mean(call, shape):
    _, gamma, beta = inputs(shape, torch.float32)
    x = torch.randn(shape) + 1e4
    y = call(named("forward", shape), x, gamma, beta)
    want = F.batch_norm(x.double(), None, None, gamma.double(), beta.double(), training=True)
    assert y.dtype == torch.float32
    assert_close(y.double(), want, 5e-3)


@pytest.mark.parametrize(("rows", "offset"), [(64, 1e4), (100_000, 0), (100_000, 1e4)])
def test_numpy_statistics_lose_nothing_to_a_long_float32_sum(rows, offset):
    x = np.random.default_rng(0).normal(offset, 1, (rows, 3)).astype(np.float32)
    mean, var = numpy_bn.batch_statistics(x)
    np.testing.assert_allclose(mean, x.astype(float).mean(axis=0), rtol=1e-7)
    np.testing.assert_allclose(var, x.astype(float).var(axis=0), rtol=1e-6)


def test_float32_stays_float32_beside_float64_parameters(call):
    x, gamma, beta = inputs((7, 3))
    assert call("batchnorm_forward", x.float(), gamma, beta).dtype == torch.float32
    assert call("batchnorm_backward", x.float(), x.float(), gamma)[0].dtype == torch.float32


def test_integer_pixels_do_not_wrap_around(call):
    x = torch.tensor([[0], [255]], dtype=torch.uint8)
    y = call("batchnorm_forward", x, torch.ones(1), torch.zeros(1))
    assert y.ravel().tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize(
    ("name", "shapes", "advice"),
    [
        ("batchnorm_forward", [(1, 3), (3,), (3,)], "batchnorm_inference"),
        ("batchnorm_forward", [(5,), (5,), (5,)], "reshape"),
        ("batchnorm_forward", [(2, 3, 4, 4), (3,), (3,)], "batchnorm2d_forward"),
        ("batchnorm_forward", [(4, 3), (1,), (3,)], r"gamma must be an array of shape \(3,\)"),
        ("batchnorm_backward", [(1, 3), (4, 3), (3,)], "dy must have the shape of x"),
        ("batchnorm2d_forward", [(2, 4, 4, 3), (3,), (3,)], "move them to axis 1"),
        ("batchnorm2d_forward", [(1, 3, 1, 1), (3,), (3,)], "larger batch"),
        ("update_running_stats", [(3,), (3,), (1, 3)], "larger batch"),
    ],
)
def test_errors_say_what_to_do(call, name, shapes, advice):
    with pytest.raises(ValueError, match=advice):
        call(name, *map(torch.ones, shapes))


@given(st.integers(2, 30), st.integers(1, 6), st.floats(0.01, 100), st.integers(0, 2**32 - 1))
def test_scale_and_shift_of_the_input_cancel(n, d, scale, seed):
    rng = np.random.default_rng(seed)
    x, dy = rng.normal(size=(2, n, d))
    gamma, beta, shift = rng.normal(size=(3, d))
    moved = numpy_bn.batchnorm_forward(scale * x + shift, gamma, beta, 1e-3 * scale**2)
    np.testing.assert_allclose(moved, numpy_bn.batchnorm_forward(x, gamma, beta, 1e-3), atol=1e-8)
    dx, *_ = numpy_bn.batchnorm_backward(dy, x, gamma, 1e-3)
    np.testing.assert_allclose(dx.sum(axis=0), 0, atol=1e-9)
