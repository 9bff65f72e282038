"""Where submissions are graded: on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module

from bnlib.errors import UserError


@dataclass(frozen=True)
class Pool:
    executor: Executor
    width: int
    """How many submissions it marks at once."""


@contextmanager
def pool(scheduler: str | None, jobs: int | None) -> Iterator[Pool]:
    """The workers of the cluster at `scheduler`, or else `jobs` local ones."""
    if scheduler:
        from distributed import Client

        try:
            client = Client(scheduler, timeout=10)
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        with client:
            if not client.nthreads():
                print("The cluster has no workers yet. Waiting for one.", flush=True)
                client.wait_for_workers(1)
            yield Pool(client.get_executor(pure=False), sum(client.nthreads().values()))
        return
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    count = jobs or min(len(cores) if cores else os.cpu_count() or 1, 61)  # Windows's own limit
    executor = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        for _ in range(count):  # start them now, while this process is busy importing nbgrader
            executor.submit(_load_libraries)
        yield Pool(executor, count)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        for worker in multiprocessing.active_children():
            worker.kill()


def _load_libraries() -> None:
    import_module("bnlib.marking.job")


def _start_worker() -> None:
    """Keep to one core, leave Ctrl-C to the grader, and end with it however it ends."""
    os.environ["OMP_NUM_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
