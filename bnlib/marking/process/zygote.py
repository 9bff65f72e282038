"""A process that imports the libraries once, and forks a child for each order.

It never sees a submission or the gradebook, so no child can find one in the memory it inherits.
"""

import ctypes
import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from bnlib.marking.process.startup import Order, preload, prepare

_PR_SET_PDEATHSIG = 1

forked = False
"""Whether this process is a zygote's child, and so has seen nothing of a class or of the user."""


def run(control: socket.socket) -> NoReturn:
    """Answer an order with a child's process id, and that id with the killed child's exit code."""
    children: set[int] = set()
    try:
        while True:
            message, pipes, *_ = socket.recv_fds(control, 2**17, 2)
            request = json.loads(message)
            if pipes:
                children.add(reply := _fork(Order(**request), pipes, control))
            else:
                children.remove(request)
                reply = _stop(request)
            control.send(str(reply).encode(), socket.MSG_NOSIGNAL)
    finally:  # the usual way here is an empty message, which means that the owner is gone
        for pid in children:
            _stop(pid)
        os._exit(0)


def _fork(order: Order, pipes: list[int], control: socket.socket) -> int:
    global forked
    begin = prepare(order)
    if (pid := os.fork()) == 0:
        try:
            forked = True
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # end with the zygote
            control.close()
            os.setpgid(0, 0)
            gc.enable()
            begin(*pipes)
        finally:
            os._exit(0)
    with suppress(OSError):
        os.setpgid(pid, pid)  # on both sides, so that the group exists whichever runs first
    for pipe in pipes:
        os.close(pipe)
    return pid


def _stop(pid: int) -> int:
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main() -> None:
    """The arguments are the number of the control socket, and the modules to import at once."""
    gc.disable()  # imports make much that lasts, and little garbage
    preload(sys.argv[2:])
    run(socket.socket(fileno=int(sys.argv[1])))
