"""The launcher that runs each job in a confined child of a zygote."""

import atexit
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bnlib.errors import UserError
from bnlib.marking.process.runner import Process, bare_environment

_WAYS_OUT = (
    "Grade on Linux 5.13 or later with Landlock and libseccomp, in a virtual machine or on a "
    "cluster (--scheduler) if need be. Or pass --no-sandbox, which runs the students' code with "
    "all your rights."
)


class Sandbox:
    """One zygote, which serves one job at a time and ends when this process does."""

    def __init__(self, private: Sequence[str]) -> None:
        if sys.platform != "linux":
            raise UserError(f"Students' code cannot be confined on this system. {_WAYS_OUT}")
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, tempfile.TemporaryFile() as complaints:
            self._zygote = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "bnlib.marking.process.zygote",
                    str(theirs.fileno()),
                    *private,
                ],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=complaints,
                cwd="/",
                env=bare_environment(),
                start_new_session=True,
            )
            theirs.close()
            atexit.register(self._close)
            with tempfile.TemporaryDirectory() as scratch, self([], Path(scratch)) as process:
                confined = process.results.readline()
            if not confined:
                self._close()
                complaints.seek(0)
                cause = complaints.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise UserError(f"Students' code cannot be confined here ({cause}). {_WAYS_OUT}")

    def _close(self) -> None:
        self._control.close()
        self._zygote.wait()

    @property
    def alive(self) -> bool:
        return self._zygote.poll() is None

    @contextmanager
    def __call__(self, modules: Sequence[str], scratch: Path) -> Iterator[Process]:
        (read_job, write_job), (read_result, write_result) = os.pipe(), os.pipe()
        request = json.dumps([modules, str(scratch)]).encode()
        with suppress(ConnectionError):  # a dead zygote shows as a child that never starts
            socket.send_fds(self._control, [request], [read_job, write_result])
        os.close(read_job)
        os.close(write_result)
        once = threading.Lock()

        def kill() -> None:
            if once.acquire(blocking=False):
                with suppress(ConnectionError):
                    self._control.send(b".")
                    self._control.recv(1)

        with os.fdopen(write_job, "wb") as jobs, os.fdopen(read_result, "rb") as results:
            try:
                yield Process(jobs, results, kill)
            finally:
                kill()
