"""Batch normalization in NumPy, with PyTorch's conventions.

A batch is a matrix `(N, D)`: one row per example, one column per feature. Images `(N, C, H, W)`
are the same thing with one row per pixel. No function changes its arguments. The code follows the
formulas and is not written for speed; the fast version is in `bnlib.kernels`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bnlib.reference import shapes

Array = NDArray[Any]


def batch_statistics(x: Array) -> tuple[Array, Array]:
    """Mean and biased variance `(C,)` of each channel of `x`, `(N, C)` or `(N, C, ...)`."""
    shapes.values_per_channel(x)
    rows = _to_rows(x)
    mean = _column_mean(rows)
    var = _column_mean((rows - mean) ** 2)
    return mean, var


def batchnorm_forward(x: Array, gamma: Array, beta: Array, eps: float = 1e-5) -> Array:
    """y = γ (x − μ) / √(σ² + ε) + β, with μ and σ² taken down each column of `x` `(N, D)`."""
    shapes.require_rank(x, 2)
    shapes.require_per_channel(x, gamma=gamma, beta=beta)
    mean, var = batch_statistics(x)
    x_hat = (x - mean) / np.sqrt(var + eps)
    y = gamma * x_hat + beta
    return y.astype(mean.dtype, copy=False)  # float32 stays float32, even with a float64 γ


def batchnorm_backward(
    dy: Array, x: Array, gamma: Array, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """Gradients `dx` `(N, D)`, `dgamma` and `dbeta` `(D,)`, given the gradient `dy` of the output.

    dx = γ / √(σ² + ε) · (dy − x̂ · dγ / m − dβ / m)

    The three terms in the bracket are the direct path, the path through σ² and the path through μ.
    """
    shapes.require_rank(x, 2)
    shapes.require_per_channel(x, gamma=gamma)
    shapes.require_same_shape(dy, x)
    m = shapes.values_per_channel(x)
    mean, var = batch_statistics(x)
    std = np.sqrt(var + eps)
    x_hat = (x - mean) / std

    dbeta = dy.sum(axis=0)
    dgamma = (dy * x_hat).sum(axis=0)
    dx = gamma / std * (dy - x_hat * dgamma / m - dbeta / m)
    return dx.astype(mean.dtype, copy=False), dgamma, dbeta


def update_running_stats(
    running_mean: Array, running_var: Array, x: Array, momentum: float = 0.1
) -> tuple[Array, Array]:
    """New moving averages `(C,)`. `momentum` weights the batch, whose variance is made unbiased."""
    shapes.require_per_channel(x, running_mean=running_mean, running_var=running_var)
    m = shapes.values_per_channel(x)
    mean, var = batch_statistics(x)
    return (
        (1 - momentum) * running_mean + momentum * mean,
        (1 - momentum) * running_var + momentum * var * (m / (m - 1)),
    )


def batchnorm_inference(
    x: Array, gamma: Array, beta: Array, running_mean: Array, running_var: Array, eps: float = 1e-5
) -> Array:
    """The forward pass with stored statistics, for `x` `(N, C)` or `(N, C, ...)`. N may be 1."""
    shapes.require_per_channel(
        x, gamma=gamma, beta=beta, running_mean=running_mean, running_var=running_var
    )
    channels_last = np.moveaxis(x, 1, -1)
    y = gamma / np.sqrt(running_var + eps) * (channels_last - running_mean) + beta
    return np.moveaxis(y, -1, 1)


def identity_parameters(x: Array, eps: float = 1e-5) -> tuple[Array, Array]:
    """The γ = √(σ² + ε) and β = μ with which the forward pass returns `x` itself."""
    mean, var = batch_statistics(x)
    return np.sqrt(var + eps), mean


def batchnorm2d_forward(x: Array, gamma: Array, beta: Array, eps: float = 1e-5) -> Array:
    """The forward pass for images `(N, C, H, W)`: every pixel of a channel is one example."""
    shapes.require_rank(x, 4)
    shapes.require_per_channel(x, gamma=gamma, beta=beta)
    return _to_images(batchnorm_forward(_to_rows(x), gamma, beta, eps), like=x)


def batchnorm2d_backward(
    dy: Array, x: Array, gamma: Array, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """The backward pass for images `(N, C, H, W)`, in which m is N·H·W."""
    shapes.require_rank(x, 4)
    shapes.require_per_channel(x, gamma=gamma)
    shapes.require_same_shape(dy, x)
    dx, dgamma, dbeta = batchnorm_backward(_to_rows(dy), _to_rows(x), gamma, eps)
    return _to_images(dx, like=x), dgamma, dbeta


def _column_mean(x: Array) -> Array:
    """`x.mean(axis=0)`, added up in float64 and returned in float32 or better.

    NumPy adds the rows one by one. In float32, a long total of values near 10,000 would lose the
    digits in which they differ.
    """
    return x.mean(axis=0, dtype=np.float64).astype(np.promote_types(x.dtype, np.float32))


def _to_rows(x: Array) -> Array:
    """`(N, C, H, W)` as `(N·H·W, C)`. The channel axis must move before the reshape."""
    return np.moveaxis(x, 1, -1).reshape(-1, x.shape[1])


def _to_images(rows: Array, like: Array) -> Array:
    """The inverse of `_to_rows`."""
    n, c, h, w = like.shape
    return np.moveaxis(rows.reshape(n, h, w, c), -1, 1)
