"""The loss of a linear model, and its contour map with a path of descent."""

import math

import numpy as np
from matplotlib.axes import Axes

from bnlib.lab import plots
from bnlib.reference.numpy_bn import Array


def best_weights(x: Array, y: Array) -> Array:
    """The weights at which the squared error is lowest."""
    return np.linalg.lstsq(x, y, rcond=None)[0]


def excess_loss(x: Array, y: Array, weights: Array) -> Array:
    """The loss of `weights` `(..., D)` above the minimum, scaled to be 1 for weights of zero."""
    best = best_weights(x, y)
    # The loss is quadratic about its lowest point. Subtracting two losses would lose digits.
    way, gram = weights - best, x.T @ x
    return (way @ gram * way).sum(-1) / (best @ gram @ best)


def steps_to_arrive(x: Array, y: Array, path: Array) -> float:
    """The first step at which the excess loss is under a millionth, or infinity."""
    arrived = np.flatnonzero(excess_loss(x, y, path) < 1e-6)
    return int(arrived[0]) if len(arrived) else math.inf


def contours(
    x: Array, y: Array, path: Array, names: tuple[str, str], *, title: str, colour: str, ax: Axes
) -> None:
    """The loss over two weights, and a path across it.

    Both axes have the same scale, so that steps are seen to cross the contours at right angles.
    """
    best = best_weights(x, y)
    reach = 0.85 * np.abs(best).max()
    across, up = (np.linspace(middle - reach, middle + reach, 200) for middle in 0.6 * best)
    grid = np.stack(np.meshgrid(across, up), axis=-1)
    levels = 2.0 ** np.arange(-8, 6)
    ax.contour(across, up, excess_loss(x, y, grid), levels, colors="0.75", linewidths=0.8)

    # A diverging path soon reaches numbers that cannot be drawn.
    near = np.logical_and.accumulate(np.abs(path).max(axis=1) < 1e4 * reach)
    ax.plot(*path[near].T, ".-", color=colour, linewidth=1.2, markersize=5)
    ax.plot(*path[0], "s", color=plots.GREY, label="start")
    ax.plot(*best, "*", color="black", markersize=11, label="lowest loss")
    ax.set(xlim=across[[0, -1]], ylim=up[[0, -1]], xlabel=names[0], ylabel=names[1], title=title)
    ax.set_aspect("equal")
    ax.legend(loc="lower center", ncols=2, frameon=True, fontsize=9, borderaxespad=0.2)
