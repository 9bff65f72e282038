"""Marking one notebook as a job, which runs in a local worker or on a cluster's."""

import pickle
import threading
from dataclasses import dataclass, field
from typing import IO

from bnlib.errors import UserError
from bnlib.marking import trouble
from bnlib.marking.answers import Work
from bnlib.marking.marks import Mark, mark
from bnlib.marking.process.launcher import Launcher
from bnlib.marking.process.messages import Obstacle
from bnlib.marking.process.session import OverLimit
from bnlib.marking.process.startup import Guard
from bnlib.marking.template import Template
from bnlib.marking.version import marking_version

_per_thread = threading.local()


@dataclass(frozen=True)
class Settings:
    seed: int
    seconds: float | None
    """The time limit that the instructor asked for, if any."""
    private: tuple[str, ...] | None
    """The paths that students' code must not read, or None to run it unconfined."""
    version: str = field(default_factory=marking_version)

    @property
    def rules(self) -> tuple[object, ...]:
        """The settings on which a mark depends."""
        return self.seed, self.seconds, self.version


@dataclass(frozen=True)
class Outcome:
    """The mark of each test cell by grade id, or the problem that kept a notebook from any."""

    marks: dict[str, Mark] = field(default_factory=dict)
    problem: str = ""

    @classmethod
    def lost(cls, template: Template, cause: str) -> "Outcome":
        """The outcome of a job that the machine could not finish: nothing is marked yet."""
        unmarked = Mark(None, [], trouble.describe(Obstacle("machine", cause)))
        return cls({test.grade_id: unmarked for test in template.tests})


def mark_notebook(template: Template, work: Work, settings: Settings) -> Outcome:
    """Run and judge one notebook."""
    if settings.version != marking_version():
        raise UserError("A worker has another version of the course. Install the same one on all.")
    if not hasattr(_per_thread, "launcher"):
        _per_thread.launcher = Launcher()
    guard: Guard = "none" if settings.private is None else "confinement"
    options = (settings.seed, guard, settings.private or (), settings.seconds)
    try:
        return Outcome(mark(template, work, _per_thread.launcher, *options))
    except UserError:
        raise
    except Exception as error:  # no one notebook may stop the rest of the class
        cause = error if isinstance(error, OverLimit) else type(error).__name__
        return Outcome(problem=f"The notebook could not be graded: {cause}.")


def serve(jobs: IO[bytes], outcomes: IO[bytes]) -> None:
    """Be a local worker. No student's code runs in this process, so it may trust its pickles."""
    _per_thread.launcher = Launcher.of_new_worker([jobs, outcomes])
    while jobs.peek(1):  # type: ignore[attr-defined]
        try:
            outcome: Outcome | UserError = mark_notebook(*pickle.load(jobs))
        except UserError as error:
            outcome = error
        pickle.dump(outcome, outcomes)
        outcomes.flush()
