"""Pictures of where the time goes."""

from collections.abc import Collection, Mapping

import matplotlib.pyplot as plt

from bnlib.exercises.simulated_gpu import SimulatedGPU
from bnlib.lab import plots


def bars(
    seconds: Mapping[str, float], *, xlabel: str, title: str = "", pale: Collection[str] = ()
) -> None:
    """One bar for each time, in milliseconds. Those named in `pale` are estimates, drawn grey."""
    ax = plt.subplots(figsize=(7, 0.9 + 0.33 * len(seconds)))[1]
    colours = ["0.75" if name in pale else plots.BLUE for name in seconds]
    drawn = ax.barh(list(seconds), [1e3 * each for each in seconds.values()], color=colours)
    ax.bar_label(drawn, fmt=lambda ms: f"{ms:.3g}" if ms < 100 else f"{ms:.0f}", padding=3)
    ax.invert_yaxis()
    ax.margins(x=0.1)
    ax.set(xlabel=f"{xlabel} (ms)", title=title)


def timeline(gpu: SimulatedGPU, readings: Mapping[str, float]) -> None:
    """Draw when Python and the GPU were busy, with a vertical line at each reading of the clock."""
    ax = plt.subplots(figsize=(9, 2.3))[1]
    lanes = [
        (1, gpu.launches, plots.ORANGE, "queues a job"),
        (1, gpu.waits, "0.85", "waits"),
        (0, gpu.jobs, plots.BLUE, "works on a job"),
    ]
    for row, spans, colour, label in lanes:
        blocks = [(1e3 * start, 1e3 * (end - start)) for start, end in spans]
        ax.broken_barh(blocks, (row - 0.3, 0.6), facecolor=colour, edgecolor="white", label=label)
    for label, time in readings.items():
        ax.axvline(1e3 * time, color="black", linestyle=":", linewidth=1.2)
        ax.text(1e3 * time, 1.6, label, ha="center", va="bottom")
    ax.set_yticks([0, 1], ["device", "Python"])
    ax.set(xlabel="simulated time (ms)", xlim=(0, None), ylim=(-0.5, 1.55))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
