"""Chooses the CPU or GPU kernels for a tensor, and connects them to autograd."""

import functools
import importlib
import warnings
from typing import Any, cast

import torch
from torch import Tensor

from bnlib.kernels import threads  # noqa: F401 (imported early, so that it notices every fork)
from bnlib.kernels.contract import DTYPES, MEAN, SHIFT, VAR, Backend, Running, Settings
from bnlib.reference import torch_bn

_MODULES = {"cpu": "bnlib.kernels.cpu", "cuda": "bnlib.kernels.gpu"}


def backend_for(x: Tensor, *per_channel: Tensor | None) -> Backend | None:
    """The kernels for `x` `(N, C, H, W)` and these parameters and buffers.

    Returns None if no kernels support them, and the caller must use the reference.
    """
    # A tracer records tensor operations, and would miss what a kernel does.
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return None
    if not _is_plain(x) or x.numel() == 0:
        return None
    # Kernels do not check bounds, so leave anything unusual to the reference, which does.
    device, shape = x.device, (x.shape[1],)
    for vector in per_channel:
        if vector is not None and not (
            _is_plain(vector)
            and (vector.device, vector.shape) == (device, shape)
            and vector.is_contiguous()
        ):
            return None
    backend = _load(device.type)
    return backend if backend is not None and backend.covers(x) else None


def normalize(
    backend: Backend,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    running: Running | None,
    settings: Settings,
) -> Tensor:
    """Batch normalization, and the ReLU if asked for, on the kernels that `backend_for` chose."""
    if not x.is_contiguous():
        x = _dense(x, channels_last=x.stride(1) < x.stride(3) and x.stride(1) != 0)
    return _Fused.apply(x, gamma, beta, running, settings, backend)


class _Fused(torch.autograd.Function):
    """Saves `x` but not `y`. The backward pass recomputes which outputs the ReLU set to zero."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        running: Running | None,
        settings: Settings,
        backend: Backend,
    ) -> Tensor:
        y, table = backend.forward(x, gamma, beta, running, settings)
        ctx.save_for_backward(x, gamma, table)
        ctx.settings, ctx.backend, ctx.channels_last = settings, backend, not x.is_contiguous()
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, gamma, table = ctx.saved_tensors
        if torch.is_grad_enabled() or not _is_plain(dy):
            grads = _differentiable_gradients(dy, x, gamma, table, ctx.settings)
        else:
            # A hook on saved tensors may hand x back in another layout.
            dy, x = _dense(dy, ctx.channels_last), _dense(x, ctx.channels_last)
            grads = ctx.backend.backward(dy, x, table, ctx.settings)
        return (*grads, None, None, None)


def _differentiable_gradients(
    dy: Tensor, x: Tensor, gamma: Tensor, table: Tensor, settings: Settings
) -> tuple[Tensor, Tensor, Tensor]:
    """The backward pass in tensor operations, which autograd can differentiate again."""
    mean, var = table[MEAN], table[VAR]
    if settings.relu:
        y = torch_bn.batchnorm_inference(x, gamma, table[SHIFT], mean, var, settings.eps)
        dy = dy.masked_fill(y <= 0, 0)
    if settings.from_batch:
        mean, var = torch_bn.batch_statistics(x)
    return torch_bn.gradients(dy, x, gamma, mean, var, settings.eps, settings.from_batch)


def _dense(x: Tensor, channels_last: bool) -> Tensor:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return x.contiguous(memory_format=layout)


def _is_plain(x: Tensor) -> bool:
    """Whether `x` is an ordinary tensor whose memory the kernels can read directly."""
    return (
        type(x) in (Tensor, torch.nn.Parameter)
        and x.dtype in DTYPES
        and torch._C._has_storage(x)
        and not x.is_neg()
    )


@functools.cache
def _load(device_type: str) -> Backend | None:
    if device_type not in _MODULES:
        return None
    try:
        return cast(Backend, importlib.import_module(_MODULES[device_type]))
    except ImportError as error:
        warnings.warn(f"FusedBatchNorm2d runs on the slower reference: {error}", stacklevel=2)
        return None
