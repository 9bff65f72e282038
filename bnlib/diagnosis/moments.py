"""Per-channel statistics of a layer's input, accumulated batch by batch in constant memory."""

from dataclasses import dataclass

import torch
from torch import Tensor

_WORST_DISTANCE = 3
"""A cap on one channel's misfit, in standard deviations, so that it cannot outweigh the rest."""


@dataclass(frozen=True)
class Stored:
    """A layer's running mean and its standard deviation √(running_var + ε), both `(C,)`."""

    mean: Tensor
    std: Tensor


class Moments:
    """The mean and variance of one layer's input in one mode, to compare with the stored ones."""

    def __init__(self, eps: float, stored: Stored | None) -> None:
        self.eps, self.stored = eps, stored
        self.calls = self.examples = self.values = 0
        self._mean = self._between = self._within = torch.zeros(
            (), dtype=torch.float64, device="cpu"
        )
        self._among_examples = self._squared_gaps = self._mean

    def add(self, x: Tensor) -> None:
        """Take in a batch `(N, C, ...)`."""
        wide = x.to(torch.promote_types(x.dtype, torch.float32)).reshape(*x.shape[:2], -1)
        means = wide.mean(2)
        among, mean = torch.var_mean(means, 0, correction=0)
        var = among + (wide - means.unsqueeze(2)).square_().mean((0, 2))
        mean, var, among = torch.stack([mean, var, among]).cpu().double()

        # Merge this batch into the totals by Chan's formula, which avoids the rounding error of
        # subtracting two large sums.
        m = x.numel() // x.shape[1]
        delta, total = mean - self._mean, self.values + m
        self._mean = self._mean + delta * (m / total)
        self._between = self._between + delta**2 * (self.values * m / total)
        self._within = self._within + var * m
        self._among_examples = self._among_examples + among * m
        self.calls, self.examples, self.values = self.calls + 1, self.examples + len(x), total

        if self.stored is not None:
            # The mean square of (x − μ) / √(σ² + ε) − (x − stored mean) / stored std.
            scale = (var + self.eps).rsqrt() - 1 / self.stored.std
            shift = (mean - self.stored.mean) / self.stored.std
            self._squared_gaps = self._squared_gaps + (var * scale**2 + shift**2) * m

    @property
    def finite(self) -> bool:
        return bool((self._mean + self._within).isfinite().all())

    @property
    def _std(self) -> Tensor:
        return ((self._within + self._between) / self.values + self.eps).sqrt()

    def mean_shift(self) -> float:
        """How many stored standard deviations the mean is off, in the median channel."""
        assert self.stored is not None
        return _median((self._mean - self.stored.mean).abs() / self.stored.std)

    def std_ratio(self) -> float:
        """The measured standard deviation over the stored one, in the median channel."""
        assert self.stored is not None
        return _median(self._std / self.stored.std)

    def gap(self) -> float:
        """The root mean square difference of x̂ between the two modes, in the median channel."""
        return _median((self._squared_gaps / self.values).sqrt())

    def misfit(self) -> float:
        """The distance between the measured and the stored statistics, over all channels."""
        assert self.stored is not None
        distance = torch.hypot(self._mean - self.stored.mean, self._std - self.stored.std)
        # Divide by the larger standard deviation, or a nearly constant channel would dominate.
        relative = (distance / self._std.maximum(self.stored.std)).nan_to_num()
        return float(relative.clamp(max=_WORST_DISTANCE).square().mean().sqrt())

    def unevenness(self) -> tuple[float, float]:
        """Two measures of how much the batches' means differ, each in the median channel.

        The first is their variance divided by what shuffled batches would give: the F statistic of
        an analysis of variance. It counts examples and not pixels, since the pixels of one image
        are far from independent. The second is their variance as a share of the total variance.
        """
        between = self._between / (self.calls - 1)
        by_chance = self._among_examples / (self.examples - self.calls) + self.eps
        return _median(between / by_chance), _median(self._between / self.values / self._std**2)


def _median(values: Tensor) -> float:
    return float(values.nanquantile(0.5))
