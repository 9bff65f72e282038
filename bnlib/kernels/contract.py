"""The interface between `fused.py` and its two backends, `cpu.py` and `gpu.py`."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# The rows of `table`, float32 `(4, C)`, which the forward pass fills and the backward pass reads:
# y = (x − mean) · scale + shift, where scale = γ / √(var + ε) and shift = β.
MEAN, VAR, SCALE, SHIFT = range(4)

Running = tuple[Tensor, Tensor]  # running_mean and running_var


class Settings(NamedTuple):
    """The part of a call that is not a tensor."""

    eps: float
    relu: bool
    from_batch: bool  # normalize with the batch's statistics, not with the running ones
    momentum: float | None  # None leaves the running statistics as they are


class Backend(Protocol):
    """A module of kernels for one kind of device.

    `x` is always contiguous in memory, as NCHW or as channels-last, and `dy` has the same layout.
    """

    def covers(self, x: Tensor) -> bool:
        """Whether the kernels can run on `x`, whose type is one of `DTYPES`."""

    def forward(
        self, x: Tensor, gamma: Tensor, beta: Tensor, running: Running | None, settings: Settings
    ) -> tuple[Tensor, Tensor]:
        """`y` and `table`. The running statistics are updated in place."""

    def backward(
        self, dy: Tensor, x: Tensor, table: Tensor, settings: Settings
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`dx`, and `dgamma` and `dbeta` in float32."""


def memory_shape(x: Tensor) -> tuple[int, int, int]:
    """The shape of `x` in memory order: `(N, C, H·W)`, or `(N·H·W, C, 1)` for channels-last."""
    n, c, h, w = x.shape
    return (n, c, h * w) if x.is_contiguous() else (n * h * w, c, 1)
