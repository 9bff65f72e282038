"""Marking one notebook as a job, which runs in a local process or on a cluster's worker."""

import threading
from dataclasses import dataclass, field

from bnlib.errors import UserError
from bnlib.marking.answers import Work
from bnlib.marking.marks import Mark, mark
from bnlib.marking.process.runner import SECONDS, Launcher, Runner, RunnerError, unconfined
from bnlib.marking.process.sandbox import Sandbox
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
        return self.seed, self.seconds or SECONDS, self.version


@dataclass(frozen=True)
class Outcome:
    """The mark of each test cell by grade id, or the problem that kept a notebook from any."""

    marks: dict[str, Mark] = field(default_factory=dict)
    problem: str = ""


def mark_notebook(template: Template, work: Work, settings: Settings) -> Outcome:
    """Run and judge one notebook."""
    if settings.version != marking_version():
        raise UserError("A worker has another version of the course. Install the same one on all.")
    runner = Runner(_launcher(settings), settings.seed, settings.seconds or SECONDS)
    try:
        return Outcome(mark(template, work, runner))
    except Exception as error:  # no one notebook may stop the rest of the class
        cause = error if isinstance(error, RunnerError) else type(error).__name__
        return Outcome(problem=f"The notebook could not be graded: {cause}.")


def _launcher(settings: Settings) -> Launcher:
    if settings.private is None:
        return unconfined
    private, sandbox = getattr(_per_thread, "sandbox", (None, None))
    if not (sandbox and sandbox.alive and private == settings.private):
        sandbox = Sandbox(settings.private)
        _per_thread.sandbox = settings.private, sandbox
    return sandbox
