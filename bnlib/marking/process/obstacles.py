"""Telling an error that the grader's machine caused from one that the student's code did."""

import errno
import re
import socket
import sys
import traceback
from collections.abc import Iterator
from types import ModuleType

from bnlib.marking.process.messages import Obstacle

_REFUSED = {errno.EPERM, errno.EACCES, errno.EXDEV, errno.ENOSYS, errno.EFBIG, errno.EMFILE}
_EXHAUSTED = {errno.ENOSPC, errno.EDQUOT, errno.ENFILE, errno.EAGAIN, errno.EIO}
_REFUSAL = re.compile(r"Operation not permitted|Permission denied|No working C\+\+ compiler")
_NO_GPU = re.compile(
    r"not compiled with CUDA|No CUDA GPUs|no NVIDIA driver|support for \w+ devices"
    r"|\b(CUDA|MPS)'? backend"
)
_SETTLED = ("builtins", "collections", "types")
"""The classes of these modules hardly change, so a method that one lacks is a typing mistake."""


class MissingImports:
    """Python's last import finder. It sees each package that the notebook looks for in vain."""

    _name = ""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        callers = (
            frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe(1))
        )
        caller = next((each for each in callers if "importlib" not in str(each)), None)
        if path is None and caller == "__main__":  # libraries probe for many optional packages
            self._name = name

    def take(self) -> Obstacle | None:
        """The last one since the previous call."""
        name, self._name = self._name, ""
        return Obstacle("package", name) if name else None


def obstacle_behind(error: BaseException, left_out: str = "") -> Obstacle | None:
    """The obstacle that led to this error, if one did.

    `left_out` names an earlier command that was not run, and that may have made a missing file.
    """
    for each in _chain(error):
        summary = "".join(traceback.format_exception_only(each)).strip()[:1000]
        if isinstance(each, ImportError | AttributeError):
            if obstacle := _missing(each, summary):
                return obstacle
        elif isinstance(each, FileNotFoundError) and left_out:
            return Obstacle("refused", left_out)
        elif isinstance(each, OSError):
            if each.errno in _REFUSED or isinstance(each, socket.gaierror):
                return Obstacle("refused", summary)
            if each.errno in _EXHAUSTED:
                return Obstacle("machine", summary)
        else:
            if _REFUSAL.search(summary):  # C libraries often pass on only the system's words
                return Obstacle("refused", summary)
            if _NO_GPU.search(summary):
                return Obstacle("gpu", summary)
            if "can't start new thread" in summary:
                return Obstacle("machine", summary)
    return None


def _missing(error: ImportError | AttributeError, summary: str) -> Obstacle | None:
    """A missing name in an installed package such as NumPy is taken for a typing mistake."""
    if isinstance(error, ImportError):
        module = error.name or ""
    elif isinstance(error.obj, ModuleType):
        module = error.obj.__name__
    elif (module := str(type(error.obj).__module__)) in _SETTLED:
        return None
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return Obstacle("python", summary)
    if isinstance(error, ImportError) and package not in sys.modules:
        return Obstacle("package", package or summary)
    return None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it was raised from. Libraries often wrap the first one."""
    for _ in range(20):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__
