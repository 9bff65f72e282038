"""Which entries of an `(N, C, H, W)` tensor are averaged into one mean."""

from collections.abc import Collection

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from bnlib.lab import plots

Shape = tuple[int, int, int, int]
SHAPE: Shape = (3, 4, 3, 3)
_LETTERS = "NCHW"


def pools(averaged: Collection[int | str], groups: int = 1, shape: Shape = SHAPE) -> NDArray:
    """Give each entry of the tensor a number from 0, the same for entries averaged together.

    `averaged` names axes by position or by letter: `(0, 2, 3)` or `"NHW"`. If it includes the
    channels, `groups` splits them into that many groups of neighbours, each averaged on its own.
    """
    if not set(averaged) <= {*_LETTERS, *range(4)}:
        raise ValueError(f"axes are 0 to 3 or letters of {_LETTERS}, not {averaged!r}")
    axes = {_LETTERS.index(axis) if isinstance(axis, str) else axis for axis in averaged}
    if groups < 1 or shape[1] % groups:
        raise ValueError(f"{shape[1]} channels cannot be split into {groups} equal groups")
    if groups > 1 and 1 not in axes:
        raise ValueError("groups split the channels, so the channel axis must be averaged")
    parts = [1 if axis in axes else size for axis, size in enumerate(shape)]
    parts[1] *= groups
    part_of = [i * n // size for i, n, size in zip(np.indices(shape), parts, shape, strict=True)]
    return np.asarray(np.ravel_multi_index(tuple(part_of), parts))


def draw(
    averaged: Collection[int | str],
    groups: int = 1,
    *,
    title: str = "",
    shape: Shape = SHAPE,
    ax: Axes | None = None,
) -> None:
    """The tensor as a grid of feature maps, with the entries behind one of its means in blue.

    The arguments are those of `pools`. Group norm with two groups is `draw("CHW", groups=2)`.
    """
    pool = pools(averaged, groups, shape)
    examples, channels, height, width = shape
    ax = ax or plt.subplots(figsize=(3.6, 3.1))[1]
    n, c, h, w = (index.ravel() for index in np.indices(shape))
    colours = [plots.BLUE if number == 0 else "0.87" for number in pool.ravel()]
    left, top = c * (width + 1) + w, n * (height + 1) + h
    ax.bar(left, 1, 1, top, align="edge", color=colours, edgecolor="white", linewidth=0.8)
    ax.set_xticks(np.arange(channels) * (width + 1) + width / 2, map(str, range(channels)))
    ax.set_yticks(np.arange(examples) * (height + 1) + height / 2, map(str, range(examples)))
    means = int(pool.max()) + 1
    count = "1 mean, of" if means == 1 else f"{means} means, each of"
    ax.set(
        title=f"{title}\n{count} {pool.size // means} values".strip(),
        xlabel="channel C",
        ylabel="example N",
        xlim=(-0.3, left.max() + 1.3),
        ylim=(top.max() + 1.3, -0.3),
        aspect="equal",
    )
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
