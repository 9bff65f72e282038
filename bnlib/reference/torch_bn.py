"""Batch normalization in plain tensor operations, on any device.

The channel is axis 1, and statistics are taken over all other axes, so one formula serves vectors
`(N, D)` and images `(N, C, H, W)`. Half-precision input is worked on in float32. No function
changes its arguments. `addcmul(a, b, c)` is a + b·c, without storing the product.
"""

import torch
from torch import Tensor

from bnlib.reference import shapes


def batch_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and biased variance `(C,)` of each channel of `x`, `(N, C)` or `(N, C, ...)`."""
    shapes.values_per_channel(x)
    x, axes = _widened(x), _other_axes(x)
    mean = x.mean(axes)
    centered = x - _spread(mean, x)  # subtract first: at a large mean, E[x²] − E[x]² is noise
    # In float32, the mean of large values has a rounding error. The mean of the centered values is
    # that error, so adding it corrects the mean.
    return mean + centered.mean(axes), centered.square().mean(axes)


def batchnorm_forward(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """y = γ (x − μ) / √(σ² + ε) + β, with μ and σ² taken down each column of `x` `(N, D)`."""
    shapes.require_rank(x, 2)
    return batchnorm_inference(x, gamma, beta, *batch_statistics(x), eps)


def batchnorm_backward(
    dy: Tensor, x: Tensor, gamma: Tensor, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients `dx` `(N, D)`, `dgamma` and `dbeta` `(D,)`, given the gradient `dy` of y."""
    shapes.require_rank(x, 2)
    return gradients(dy, x, gamma, *batch_statistics(x), eps)


def batchnorm2d_forward(x: Tensor, gamma: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """The forward pass for images `(N, C, H, W)`: every pixel of a channel is one example."""
    shapes.require_rank(x, 4)
    return batchnorm_inference(x, gamma, beta, *batch_statistics(x), eps)


def batchnorm2d_backward(
    dy: Tensor, x: Tensor, gamma: Tensor, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """The backward pass for images `(N, C, H, W)`, in which m is N·H·W."""
    shapes.require_rank(x, 4)
    return gradients(dy, x, gamma, *batch_statistics(x), eps)


def batchnorm_inference(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    eps: float = 1e-5,
) -> Tensor:
    """The forward pass with given statistics, for `x` `(N, C)` or `(N, C, ...)`. N may be 1."""
    shapes.require_per_channel(
        x, gamma=gamma, beta=beta, running_mean=running_mean, running_var=running_var
    )
    centered = _widened(x) - _spread(running_mean, x)
    scale = gamma / torch.sqrt(_widened(running_var) + eps)
    return _like(torch.addcmul(_spread(beta, x), centered, _spread(scale, x)), x)


def gradients(
    dy: Tensor,
    x: Tensor,
    gamma: Tensor,
    mean: Tensor,
    var: Tensor,
    eps: float = 1e-5,
    from_batch: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """`dx`, `dgamma` and `dbeta`, given the mean and variance that the forward pass used.

    dx = γ / √(σ² + ε) · (dy − dβ / m − x̂ · dγ / m)

    The last two terms are the paths through μ and σ². Stored statistics (`from_batch=False`) are
    constants, and have no such paths.
    """
    shapes.require_per_channel(x, gamma=gamma)
    shapes.require_same_shape(dy, x)
    dy = _widened(dy)
    std = torch.sqrt(_widened(var) + eps)
    x_hat = (_widened(x) - _spread(mean, x)).div_(_spread(std, x))

    dbeta = dy.sum(_other_axes(x))
    dgamma = (dy * x_hat).sum(_other_axes(x))
    if from_batch:
        m = shapes.values_per_channel(x)
        dy = torch.addcmul(dy, x_hat, _spread(-dgamma / m, x)).sub_(_spread(dbeta / m, x))
    return _like(_spread(gamma / std, x) * dy, x), dgamma, dbeta


def update_running_stats(
    running_mean: Tensor, running_var: Tensor, x: Tensor, momentum: float = 0.1
) -> tuple[Tensor, Tensor]:
    """New moving averages `(C,)`, free of the autograd graph. `momentum` weights the batch."""
    shapes.require_per_channel(x, running_mean=running_mean, running_var=running_var)
    mean, var = batch_statistics(x.detach())
    m = shapes.values_per_channel(x)
    return moving_averages(running_mean, running_var, mean, var, m, momentum)


def moving_averages(
    running_mean: Tensor, running_var: Tensor, mean: Tensor, var: Tensor, m: int, momentum: float
) -> tuple[Tensor, Tensor]:
    """Blend in the statistics of a batch of `m` values, with its variance made unbiased."""
    return (
        (1 - momentum) * running_mean + momentum * mean,
        (1 - momentum) * running_var + momentum * m / (m - 1) * var,
    )


def identity_parameters(x: Tensor, eps: float = 1e-5) -> tuple[Tensor, Tensor]:
    """The γ = √(σ² + ε) and β = μ with which the forward pass returns `x` itself."""
    mean, var = batch_statistics(x)
    return torch.sqrt(var + eps), mean


def _other_axes(x: Tensor) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def _spread(per_channel: Tensor, x: Tensor) -> Tensor:
    """`(C,)` as `(C, 1, 1)` or the like, so that it broadcasts along axis 1 of `x`."""
    return per_channel.reshape(-1, *[1] * (x.ndim - 2))


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _like(result: Tensor, x: Tensor) -> Tensor:
    return result.to(x.dtype) if x.is_floating_point() else result
