"""Keeping the workers fed with one submission after another, so that memory stays flat."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from bnlib.errors import UserError
from bnlib.grading.intake.submissions import Submission
from bnlib.grading.pools import Pool
from bnlib.marking.job import Outcome, Settings

_SECONDS_BETWEEN_BATCHES = 0.5
_QUEUED = 64
"""This many notebooks are read ahead, which keeps us busy while the workers import torch."""
Batch = list[tuple[Submission, Outcome]]


def marked(submissions: Iterable[Submission], settings: Settings, pool: Pool) -> Iterator[Batch]:
    """Mark the submissions, and yield those that are finished about twice a second."""
    running: dict[Future[Outcome], Submission] = {}
    finished: Batch = []
    yielded = time.monotonic()

    def settle(until: int) -> Iterator[Batch]:
        nonlocal yielded, finished
        while len(running) > until:
            for future in wait(running, _SECONDS_BETWEEN_BATCHES, FIRST_COMPLETED).done:
                finished.append((running.pop(future), future.result()))
            if time.monotonic() - yielded > _SECONDS_BETWEEN_BATCHES:
                yield finished
                yielded, finished = time.monotonic(), []

    try:
        for submission in submissions:
            if submission.problem:
                finished.append((submission, Outcome(problem=submission.problem)))
                continue
            running[pool.submit(submission.template, submission.work, settings)] = submission
            yield from settle(until=max(4 * pool.width, _QUEUED))
        yield from settle(until=0)
    except UserError:
        yield finished  # what was marked before the workers were lost is kept
        raise
    yield finished
