"""The course's plots, in one colour-blind-safe style. Each draws on `ax`, or on a new figure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

# Okabe and Ito's palette. By habit, the plain network comes first and batch norm second.
ORANGE, BLUE, GREEN, PINK, SKY, RED = (
    "#E69F00",
    "#0072B2",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
)
GREY = "#666666"
COLOURS = (ORANGE, BLUE, GREEN, PINK, SKY, RED, GREY)

plt.rcParams.update(
    {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 11,
        "figure.constrained_layout.use": True,
        "figure.dpi": 100,
        "figure.facecolor": "white",
        "figure.figsize": (6, 3.3),
        "font.size": 10,
        "image.cmap": "cividis",
        "legend.frameon": False,
        "lines.linewidth": 1.8,
    }
)


def panels(count: int, *, height: float = 3.1, **sharing: Any) -> list[Axes]:
    """`count` axes side by side. `sharex` and `sharey` are passed on."""
    size = (min(4.4 * count, 10), height)
    return list(plt.subplots(1, count, figsize=size, squeeze=False, **sharing)[1][0])


def curves(
    series: Mapping[Any, ArrayLike],
    x: ArrayLike | None = None,
    *,
    xlabel: str,
    ylabel: str,
    percent: bool = False,
    marker: str | None = None,
    ax: Axes | None = None,
    **settings: Any,
) -> None:
    """One line per entry. An entry with a row per seed is drawn as its mean and its range.

    `settings` are those of `Axes.set`, such as `title`, `yscale` or `ylim`.
    """
    ax = ax or plt.subplots()[1]
    for label, values in series.items():
        runs = np.atleast_2d(np.asarray(values, dtype=float))
        positions = np.arange(runs.shape[1]) if x is None else np.asarray(x)
        (line,) = ax.plot(positions, runs.mean(axis=0), label=str(label), marker=marker)
        if len(runs) > 1:
            low, high = runs.min(axis=0), runs.max(axis=0)
            ax.fill_between(positions, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    _finish(ax, len(series) > 1, percent, xlabel=xlabel, ylabel=ylabel, **settings)


def histograms(
    samples: Mapping[Any, ArrayLike],
    *,
    xlabel: str,
    bins: int | Sequence[float] = 50,
    ax: Axes | None = None,
    **settings: Any,
) -> None:
    """Overlaid histograms on the same bins. The bars of each add up to 100%."""
    ax = ax or plt.subplots()[1]
    flat = {label: np.ravel(values) for label, values in samples.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(flat.values())), bins)
    for index, (label, values) in enumerate(flat.items()):
        shares = np.histogram(values, edges)[0] / len(values)
        colour = COLOURS[index % len(COLOURS)]
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.25)
        ax.stairs(shares, edges, color=colour, linewidth=1.5, label=str(label))
    _finish(ax, len(flat) > 1, True, xlabel=xlabel, ylabel="share of values", **settings)


def dots(
    groups: Mapping[Any, ArrayLike],
    *,
    ylabel: str,
    percent: bool = False,
    ax: Axes | None = None,
    **settings: Any,
) -> None:
    """For each group, a dot per seed and a line at their mean."""
    ax = ax or plt.subplots()[1]
    for position, values in enumerate(groups.values()):
        runs = np.ravel(values)
        offsets = 0.06 * (np.arange(len(runs)) - (len(runs) - 1) / 2)
        (drawn,) = ax.plot(position + offsets, runs, "o", alpha=0.8)
        ax.hlines(runs.mean(), position - 0.25, position + 0.25, color=drawn.get_color())
    ax.set_xticks(range(len(groups)), [str(label) for label in groups])
    _finish(ax, False, percent, ylabel=ylabel, xlim=(-0.5, len(groups) - 0.5), **settings)


def images(rows: ArrayLike, titles: Iterable[Any] = (), **colouring: Any) -> None:
    """Digits, `(N, 784)` or `(N, H, W)`, in a row."""
    stack = np.asarray(rows)
    stack = stack.reshape(-1, 28, 28) if stack.ndim == 2 else stack
    axes = plt.subplots(1, len(stack), figsize=(min(1.1 * len(stack), 10), 1.3), squeeze=False)[1][
        0
    ]
    for ax, image in zip(axes, stack, strict=True):
        ax.imshow(image, **({"cmap": "gray_r"} | colouring))
        ax.set_axis_off()
    for ax, title in zip(axes, titles, strict=False):
        ax.set_title(str(title), fontsize=9)


def _finish(ax: Axes, legend: bool, percent: bool, **settings: Any) -> None:
    ax.set(**settings)
    if percent:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    if legend:
        ax.legend()


@dataclass(repr=False)
class Table:
    """Results as `{row: {column: value}}`. Shown when it is the last line of a cell."""

    rows: Mapping[Any, Mapping[Any, Any]]
    format: str = ".3g"
    corner: str = ""

    def _cells(self) -> list[list[str]]:
        columns = list(dict.fromkeys(column for row in self.rows.values() for column in row))
        body = [
            [str(label), *(self._text(row.get(column, "")) for column in columns)]
            for label, row in self.rows.items()
        ]
        return [[self.corner, *map(str, columns)], *body]

    def _text(self, value: Any) -> str:
        return format(value, self.format) if isinstance(value, float | np.floating) else str(value)

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)

    def _repr_html_(self) -> str:
        head, *body = [[escape(cell) for cell in row] for row in self._cells()]
        rows = "".join(
            f"<tr><th>{label}</th><td>{'</td><td>'.join(rest)}</td></tr>" for label, *rest in body
        )
        header = f"<thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead>"
        return f"<table>{header}<tbody>{rows}</tbody></table>"
