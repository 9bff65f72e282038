"""A simulated GPU with a job queue and its own clock, for testing a learner's timing code."""

import itertools
from collections.abc import Iterable

Span = tuple[float, float]


class SimulatedGPU:
    """`work` queues a job and returns after `launch` seconds. No real time passes.

    The jobs take `durations` seconds, and the last duration repeats. `backlog` is the time that
    earlier work still needs. `launches`, `jobs` and `waits` record each `(start, end)`.
    """

    def __init__(self, durations: Iterable[float], launch: float, backlog: float = 0.0) -> None:
        *first, last = durations
        self._durations = itertools.chain(first, itertools.repeat(last))
        self._launch, self._now, self._free_at = launch, 0.0, backlog
        self.launches: list[Span] = []
        self.jobs: list[Span] = []
        self.waits: list[Span] = []

    def work(self) -> None:
        """Queue the next job."""
        self.launches.append((self._now, self._now + self._launch))
        self._now += self._launch
        start = max(self._now, self._free_at)
        self._free_at = start + next(self._durations)
        self.jobs.append((start, self._free_at))

    def synchronize(self) -> None:
        """Wait until the queue is empty."""
        if self._free_at > self._now:
            self.waits.append((self._now, self._free_at))
            self._now = self._free_at

    def clock(self) -> float:
        """The time in seconds."""
        return self._now
