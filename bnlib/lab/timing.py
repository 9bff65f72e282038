"""A timer that warms up first and waits for the GPU."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

Name = TypeVar("Name")


def seconds(work: Callable[[], object], repeats: int = 7, warm_up: int = 2) -> float:
    """The median time of one call of `work`."""
    return compare({"work": work}, repeats, warm_up)["work"]


def compare(
    rivals: Mapping[Name, Callable[[], object]], repeats: int = 7, warm_up: int = 2, calls: int = 1
) -> dict[Name, float]:
    """The median time in seconds of one call of each function in `rivals`.

    They take turns, so that a busy moment on the machine slows all of them. The first `warm_up`
    turns, which compile and fill caches, are not counted. A turn is `calls` calls in a row. On a
    GPU, that lets Python launch one call while the previous one runs, as happens in a network.
    """
    if repeats < 1 or calls < 1 or warm_up < 0:
        raise ValueError("repeats and calls must be at least 1, and warm_up at least 0.")
    times: dict[Name, list[float]] = {name: [] for name in rivals}
    for _ in range(warm_up + repeats):
        for name, work in rivals.items():
            synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            synchronize()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(turns[warm_up:]) for name, turns in times.items()}


def synchronize() -> None:
    """Wait until the GPU has finished its queued work. A CUDA call returns before it is done."""
    torch = sys.modules.get("torch")  # if nobody has imported torch, nothing is queued
    if torch is not None and torch.cuda.is_initialized():
        torch.cuda.synchronize()
