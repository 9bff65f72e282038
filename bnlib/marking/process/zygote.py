"""The process that imports the libraries once, and forks a confined child for each job.

It never sees a submission or the gradebook, so no child can find one in the memory it inherits.
"""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from bnlib import exercises
from bnlib.marking.process import child
from bnlib.marking.process.confinement import Confinement


def main(control: socket.socket, private: list[Path]) -> None:
    """Answer each request with a child. The next message, or the end of them, kills that child."""
    confinement = Confinement(private)
    while True:
        request, pipes, *_ = socket.recv_fds(control, 65536, 2)
        if not request:
            return
        modules, scratch = json.loads(request)
        for module in modules:
            if module not in sys.modules:
                _preload(module)
        pid = os.fork()
        if pid == 0:
            try:
                control.close()
                confinement.apply(Path(scratch))
                child.silence()
                child.serve(os.fdopen(pipes[0], "rb"), os.fdopen(pipes[1], "wb"))
            except BaseException as error:
                print(error, file=sys.stderr, flush=True)  # heard only if confining failed
            finally:
                os._exit(0)
        for pipe in pipes:
            os.close(pipe)
        control.recv(1)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        control.send(b".", socket.MSG_NOSIGNAL)


def _preload(module: str) -> None:
    import_module(module)
    for name, lesson in exercises.lesson_of().items():
        if module.endswith(lesson):  # whatever a library sets up on first use is then done once
            exercises.observe_answer(name, exercises.find(name).reference, exercises.PUBLIC_SEED)
    gc.freeze()  # or each child's first collection would copy every page


if __name__ == "__main__":
    with suppress(ConnectionError):  # the grader is gone
        main(socket.socket(fileno=int(sys.argv[1])), [Path(path) for path in sys.argv[2:]])
    os._exit(0)  # tearing torch down takes longer than grading ten notebooks
