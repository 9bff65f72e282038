"""Batch normalization layers that can replace those of `torch.nn`.

A layer holds the parameters and updates the running statistics. It leaves the arithmetic to
`bnlib.reference.torch_bn` or to the fused kernels. Each inherits its arguments, parameters and
buffers from `torch.nn`, so a checkpoint of either kind of layer loads into the other.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from bnlib.kernels import fused
from bnlib.kernels.contract import Running, Settings
from bnlib.reference import shapes, torch_bn


class _Normalize(torch.autograd.Function):
    """An autograd function whose forward and backward passes are those of the reference."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        mean: Tensor,
        var: Tensor,
        eps: float,
        from_batch: bool,
    ) -> Tensor:
        ctx.save_for_backward(x, gamma, mean, var)
        ctx.eps, ctx.from_batch = eps, from_batch
        return torch_bn.batchnorm_inference(x, gamma, beta, mean, var, eps)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, gamma, mean, var = ctx.saved_tensors
        if ctx.from_batch and torch.is_grad_enabled():
            # A second derivative has to see that the statistics depend on x.
            mean, var = torch_bn.batch_statistics(x)
        grads = torch_bn.gradients(dy, x, gamma, mean, var, ctx.eps, ctx.from_batch)
        return (*grads, None, None, None, None)


class _Layer(_BatchNorm):
    """Chooses between batch and stored statistics, and keeps the stored ones up to date."""

    layouts: dict[int, str]

    def forward(self, input: Tensor) -> Tensor:
        x = input
        self._require_layout(x)
        # A module's parameters and buffers are slow to look up, so each is fetched once.
        gamma, beta, mean, var = self.weight, self.bias, self.running_mean, self.running_var
        gamma = x.new_ones(self.num_features) if gamma is None else gamma
        beta = x.new_zeros(self.num_features) if beta is None else beta
        running = None if mean is None or var is None else (mean, var)
        from_batch = self.training or running is None
        if from_batch and x.numel() > 0:
            # Raise the error for a single value now, before the batch is counted.
            shapes.values_per_channel(x)
        tracks = self.training and self.track_running_stats and running is not None
        momentum = self._count_batch() if tracks else None
        return self._normalize(x, gamma, beta, running, from_batch, momentum)

    def _normalize(
        self,
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        running: Running | None,
        from_batch: bool,
        momentum: float | None,
    ) -> Tensor:
        """Normalize `x`, and update the running statistics unless `momentum` is None.

        With `from_batch` it uses the statistics of `x`, and otherwise those in `running`.
        """
        # An empty batch has no statistics. Its output is empty whichever ones we use.
        if x.numel() == 0:
            unit = torch.zeros_like(gamma), torch.ones_like(gamma)
            return _Normalize.apply(x, gamma, beta, *unit, self.eps, False)
        if running is not None and not from_batch:
            # Copies, because a later training step changes the buffers in place.
            stored = (buffer.clone() for buffer in running)
            return _Normalize.apply(x, gamma, beta, *stored, self.eps, False)
        mean, var = torch_bn.batch_statistics(x.detach())
        if running is not None and momentum is not None:
            m = shapes.values_per_channel(x)
            new_mean, new_var = torch_bn.moving_averages(*running, mean, var, m, momentum)
            running[0].copy_(new_mean)
            running[1].copy_(new_var)
        return _Normalize.apply(x, gamma, beta, mean, var, self.eps, True)

    def _require_layout(self, x: Tensor) -> None:
        if x.ndim not in self.layouts or x.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__}({self.num_features}) takes "
                f"{' or '.join(self.layouts.values())} with C = {self.num_features}, not "
                f"{tuple(x.shape)}. Put the batch on axis 0 and the channels on axis 1, and use "
                "BatchNorm1d for vectors and sequences, BatchNorm2d for images."
            )

    def _count_batch(self) -> float:
        """Count one more batch, and return its weight in the running statistics."""
        count = self.num_batches_tracked
        assert count is not None
        count.add_(1)
        # Without a momentum, every batch so far counts equally.
        return 1 / int(count) if self.momentum is None else float(self.momentum)


class BatchNorm1d(_Layer, torch.nn.BatchNorm1d):
    """Batch normalization of vectors `(N, C)` or sequences `(N, C, L)`."""

    layouts = {2: "(N, C)", 3: "(N, C, L)"}  # noqa: RUF012


class BatchNorm2d(_Layer, torch.nn.BatchNorm2d):
    """Batch normalization of images `(N, C, H, W)`, with one γ and β per channel."""

    layouts = {4: "(N, C, H, W)"}  # noqa: RUF012


class FusedBatchNorm2d(_Layer):
    """`BatchNorm2d`, followed by a ReLU if `relu` is set, in kernels that save memory traffic.

    Inputs that the kernels do not support run on the reference. With `relu=True` the layer is not
    an instance of `torch.nn.BatchNorm2d`, because code that replaces or folds such layers would
    drop the ReLU.
    """

    layouts = BatchNorm2d.layouts

    def __init__(self, num_features: int, *args: Any, relu: bool = False, **kwargs: Any) -> None:
        super().__init__(num_features, *args, **kwargs)
        self._relu = bool(relu)
        if not relu and type(self) is FusedBatchNorm2d:
            self.__class__ = _FusedWithoutRelu

    @property
    def relu(self) -> bool:
        """Whether a ReLU follows. It is fixed when the layer is made."""
        return self._relu

    def uses_kernels(self, x: Tensor) -> bool:
        """Whether `x` would run on the kernels, and not on the reference."""
        self._require_layout(x)
        vectors = self.weight, self.bias, self.running_mean, self.running_var
        return fused.backend_for(x, *vectors) is not None

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, relu={self.relu}"

    def _normalize(
        self,
        x: Tensor,
        gamma: Tensor,
        beta: Tensor,
        running: Running | None,
        from_batch: bool,
        momentum: float | None,
    ) -> Tensor:
        backend = fused.backend_for(x, gamma, beta, *(running or ()))
        if backend is None:
            y = super()._normalize(x, gamma, beta, running, from_batch, momentum)
            # torch.relu would save its output, which the caller may want to change in place.
            return y.masked_fill(y <= 0, 0) if self.relu else y
        settings = Settings(float(self.eps), self.relu, bool(from_batch), momentum)
        return fused.normalize(backend, x, gamma, beta, running, settings)

    def __getattr__(self, name: str) -> Any:
        # `update_bn` and `convert_sync_batchnorm` both act on any `_BatchNorm`. The first should
        # work. The second would drop the ReLU, and we can recognize it because it reads `qconfig`,
        # as quantization does.
        if name == "qconfig" and self.relu:
            raise TypeError(
                "FusedBatchNorm2d(relu=True) cannot be converted to SyncBatchNorm or quantized: "
                "its ReLU would be lost. Use relu=False, with a torch.nn.ReLU after the layer."
            )
        return super().__getattr__(name)


class _FusedWithoutRelu(FusedBatchNorm2d, torch.nn.BatchNorm2d):
    """What `FusedBatchNorm2d(relu=False)` becomes: a `torch.nn.BatchNorm2d` in every respect."""

    def _get_name(self) -> str:
        return FusedBatchNorm2d.__name__
