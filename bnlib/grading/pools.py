"""Where submissions are marked: on this machine's cores, or on a Dask cluster."""

import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bnlib.errors import UserError
from bnlib.marking.process.launcher import Launcher, Process
from bnlib.marking.process.startup import CHILD, Order

if TYPE_CHECKING:  # the workers start before this process has imported anything slow
    from bnlib.marking.answers import Work
    from bnlib.marking.job import Outcome, Settings
    from bnlib.marking.template import Template

_JOB = "bnlib.marking.job"
_TRIES = 3
"""How many workers may be killed while they hold one submission."""


@dataclass(frozen=True)
class Pool:
    submit: Callable[["Template", "Work", "Settings"], "Future[Outcome]"]
    width: int
    """How many submissions it marks at once."""


@contextmanager
def pool(scheduler: str | None, jobs: int | None, preload: Sequence[str] = ()) -> Iterator[Pool]:
    """The workers of the cluster at `scheduler`, or else `jobs` local ones that know `preload`."""
    if scheduler:
        from bnlib.grading.cluster import cluster

        with cluster(scheduler) as (submit, width):
            yield Pool(submit, width)
        return
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    width = jobs or (len(cores) if cores else os.cpu_count() or 1)
    workers, threads = _LocalWorkers(preload), ThreadPoolExecutor(width)
    try:
        yield Pool(lambda *job: threads.submit(workers.mark, *job), width)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        workers.close()


class _LocalWorkers:
    """A worker process for each thread that calls `mark`.

    They are forked from one zygote, so a library such as torch is imported only once.
    """

    def __init__(self, preload: Sequence[str]) -> None:
        self._launcher = Launcher([*preload, _JOB, CHILD])
        self._workers: dict[int, tuple[Process, set[str]]] = {}
        self._closed = False

    def mark(self, template: "Template", work: "Work", settings: "Settings") -> "Outcome":
        from bnlib.marking.job import Outcome
        from bnlib.marking.preloading import modules_of

        for _ in range(_TRIES):
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                worker = self._worker({CHILD, *modules_of(template)})
                pickle.dump((template, work, settings), worker.requests)
                worker.requests.flush()
                outcome: Outcome | UserError = pickle.load(worker.replies)
                if isinstance(outcome, UserError):
                    raise outcome
                return outcome
            self._retire()
        return Outcome.lost(template, "its worker was ended from outside, or did not start")

    def close(self) -> None:
        self._closed = True
        for worker, _ in list(self._workers.values()):
            worker.kill()
        self._launcher.close()

    def _worker(self, modules: set[str]) -> Process:
        """This thread's worker. One that lacks some modules is replaced by a fork that has them."""
        worker, known = self._workers.get(threading.get_ident(), (None, set()))
        if worker is None or not modules <= known:
            self._retire()
            if self._closed:
                raise UserError("Grading has ended.")
            worker = self._launcher.start(Order(_JOB, sorted(modules | known)))
            self._workers[threading.get_ident()] = worker, modules | known
        return worker

    def _retire(self) -> None:
        if entry := self._workers.pop(threading.get_ident(), None):
            entry[0].stop()
