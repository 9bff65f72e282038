"""Marking on a Dask cluster."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from distributed import Client, KilledWorker

from bnlib.errors import UserError
from bnlib.marking.answers import Work
from bnlib.marking.job import Outcome, Settings, mark_notebook
from bnlib.marking.template import Template

_SECONDS = 10
"""How long the scheduler may take to answer."""

Submit = Callable[[Template, Work, Settings], Future[Outcome]]


@contextmanager
def cluster(address: str) -> Iterator[tuple[Submit, int]]:
    """A function that hands a job to the cluster, and how many jobs the cluster runs at once."""
    # Dask logs a traceback for each connection that breaks. We say what happened in one line.
    logging.disable(logging.CRITICAL)
    try:
        client = Client(address, timeout=_SECONDS)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}: {error}") from error
    gone = UserError(
        f"The Dask scheduler at {address} was lost. The marks so far are saved. "
        "Run the command again to go on, with or without --scheduler."
    )
    waiting: set[Any] = set()  # Dask forgets a job whose future nobody holds

    def submit(template: Template, work: Work, settings: Settings) -> Future[Outcome]:
        ours: Future[Outcome] = Future()

        def finish(theirs: Any) -> None:
            try:
                ours.set_result(theirs.result(timeout=6 * _SECONDS))
            except KilledWorker:
                ours.set_result(Outcome.lost(template, "its workers on the cluster were lost"))
            except BaseException as error:
                from_worker = theirs.status == "error"
                ours.set_exception(UserError(f"A worker failed: {error}") if from_worker else gone)
            waiting.discard(theirs)

        try:
            theirs = client.submit(mark_notebook, template, work, settings, pure=False)
            waiting.add(theirs)
            theirs.add_done_callback(finish)
        except Exception as error:
            raise gone from error
        return ours

    with client:
        if not client.nthreads():
            print("The cluster has no workers yet. Waiting for one.", flush=True)
            client.wait_for_workers(1)
        yield submit, sum(client.nthreads().values())
