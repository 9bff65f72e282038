"""Running tasks in another process, within limits, and carrying on after a hang or a crash."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from bnlib import exercises
from bnlib.locations import PACKAGE
from bnlib.marking.slicer import Program, Step

SECONDS = 10.0
"""For each exercise, which normally takes a hundredth of a second."""
START_SECONDS = 300.0
MAX_RESULT_BYTES = 32 * 2**20
MAX_SCRATCH_BYTES = 64 * 2**20
MAX_SCRATCH_FILES = 1_000
MAX_FAILURES = 30
"""Hangs and crashes in one notebook."""

_SLOW_IMPORTS = {
    "torch": "torch",
    "optim": "torch._dynamo",
    "matplotlib": "matplotlib.pyplot",
    "plots": "matplotlib.pyplot",
}


class RunnerError(Exception):
    """The notebook could not be run. That is no verdict on the learner's work."""


@dataclass(frozen=True)
class Process:
    jobs: IO[bytes]
    results: IO[bytes]
    kill: Callable[[], None]


Launcher = Callable[[Sequence[str], Path], AbstractContextManager[Process]]
"""Starts `child.serve` with these modules imported, in this scratch folder."""


@dataclass(frozen=True)
class Task:
    """Steps to run in a fresh namespace, then an exercise to observe or test code to run."""

    steps: Program
    exercise: str = ""
    test: str = ""


def bare_environment() -> dict[str, str]:
    """What Python needs to start and to find this package, and none of the user's secrets."""
    needed = ("HOME", "LD_LIBRARY_PATH", "PATH", "SYSTEMROOT", "TEMP", "USERPROFILE")
    path = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]
    return {
        **{k: v for k, v in os.environ.items() if k in needed or k.startswith("OPENBLAS_")},
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
        "CUDA_VISIBLE_DEVICES": "",
        "MPLBACKEND": "Agg",
        "PYTHONHASHSEED": "0",
        "PYTHONPATH": os.pathsep.join([*path, str(PACKAGE.parent)]),
        "PYTHONSAFEPATH": "1",
    }


@contextmanager
def unconfined(modules: Sequence[str], scratch: Path) -> Iterator[Process]:
    """A plain subprocess, which works on every platform and has all the user's rights."""
    command = [sys.executable, "-m", "bnlib.marking.process.child", *modules]
    pipe, environment = subprocess.PIPE, bare_environment()
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, cwd=scratch, env=environment, start_new_session=True
    ) as child:

        def kill() -> None:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL) if os.name == "posix" else child.kill()

        assert child.stdin and child.stdout
        try:
            yield Process(child.stdin, child.stdout, kill)
        finally:
            kill()


class Runner:
    """Runs the tasks of one notebook."""

    def __init__(self, launcher: Launcher, seed: int, seconds: float = SECONDS) -> None:
        self._launcher, self.seed, self._seconds = launcher, seed, seconds
        self._fatal_steps: set[Step] = set()
        self._failures = 0

    def run(self, tasks: Sequence[Task]) -> list[dict[str, Any]]:
        """A result for each task. That of a task that hung or crashed is `{"died": how}`."""
        results: list[dict[str, Any]] = []
        retries: Counter[int] = Counter()
        while len(results) < len(tasks):
            how, step = self._run_until_death(tasks[len(results) :], results)
            if not how:
                break
            self._failures += 1
            if self._failures > MAX_FAILURES:
                raise RunnerError(f"its code hung or crashed more than {MAX_FAILURES} times")
            retries[len(results)] += 1
            if step and retries[len(results)] <= 3:
                self._fatal_steps.add(step)  # the answer may well do without it
            else:
                results.append({"died": how})
        return results

    def _run_until_death(
        self, tasks: Sequence[Task], results: list[dict[str, Any]]
    ) -> tuple[str, Step | None]:
        programs = [[s for s in task.steps if s not in self._fatal_steps] for task in tasks]
        cells = list(dict.fromkeys(step.cell for steps in programs for step in steps))
        described = [
            vars(task) | {"steps": [(cells.index(step.cell), step.index) for step in steps]}
            for task, steps in zip(tasks, programs, strict=True)
        ]
        job = json.dumps({"seed": self.seed, "cells": cells, "tasks": described})
        with (
            tempfile.TemporaryDirectory(prefix="bnlib-", ignore_cleanup_errors=True) as scratch,
            self._launcher(_modules(tasks), Path(scratch)) as process,
            _Watchdog(process.kill, scratch) as watchdog,
        ):
            if _receive(process) != "ready":
                raise RunnerError("the process for its code did not start")
            process.jobs.write(job.encode() + b"\n")
            process.jobs.flush()
            for steps in programs:
                watchdog.allow(self._seconds)
                step = None
                while type(message := _receive(process)) is int:
                    step = steps[message] if 0 <= message < len(steps) else None
                if not isinstance(message, dict):
                    return watchdog.reason or "crashed or exited", step
                results.append(message)
        return "", None


def _modules(tasks: Sequence[Task]) -> list[str]:
    """What to import before the clock starts."""
    code = "\n".join(step.statement.text for task in tasks for step in task.steps)
    code += "".join(task.test for task in tasks)
    lessons = {exercises.lesson_of()[task.exercise] for task in tasks if task.exercise}
    slow = {module for word, module in _SLOW_IMPORTS.items() if word in code}
    return sorted(slow | {f"bnlib.exercises.l{lesson}" for lesson in lessons})


def _receive(process: Process) -> Any:
    try:
        return json.loads(process.results.readline(MAX_RESULT_BYTES))
    except (ValueError, RecursionError):
        return None


class _Watchdog:
    """Kills a process that overruns its time or fills its scratch folder."""

    def __init__(self, kill: Callable[[], None], scratch: str) -> None:
        self._kill, self._scratch = kill, scratch
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.reason = ""
        self.allow(START_SECONDS)

    def allow(self, seconds: float) -> None:
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def __enter__(self) -> "_Watchdog":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self.reason:
            if self._done.wait(0.05):
                return
            if time.monotonic() > self._deadline:
                self.reason = f"ran for more than {self._seconds:g} seconds"
            with suppress(FileNotFoundError):
                sizes = [entry.stat().st_size for entry in os.scandir(self._scratch)]
                if len(sizes) > MAX_SCRATCH_FILES or sum(sizes) > MAX_SCRATCH_BYTES:
                    self.reason = "wrote too much to the disk"
        self._kill()
