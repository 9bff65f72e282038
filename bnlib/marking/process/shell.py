"""The IPython shell that runs a student's cells. It starts no programs, and draws nothing."""

import builtins
import errno
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from bnlib.checker.observe import Excerpt, learners_traceback
from bnlib.marking.process.messages import Failure, Obstacle, Ran, Run
from bnlib.marking.process.obstacles import MissingImports, obstacle_behind

# These start a program. `%%script false` is also how people switch a cell off.
_SCRIPT_MAGICS = "script bash sh shell cmd perl ruby python python2 python3 pypy"
# Jupyter's kernel and Colab add these to IPython, or they change only what the notebook shows.
_NOTEBOOK_MAGICS = "autosave clear connect_info less man more qtconsole tensorflow_version"
# Commands that leave no file behind. A package that is not installed is noticed on import.
_HARMLESS = re.compile(
    r"(pip3?|conda)\S* install|^%%script (false|true|echo)\b"
    r"|^\s*(ls|pwd|cat|head|echo|nvidia-smi|false|true)\b[^>|;&]*$"
)
_NOT_FOUND = 127 << 8
"""What `os.system` returns if there is no such program."""
_MAX_FAILURES = 100


class _ValueKeeper(DisplayHook):
    """Keeps the text of a cell's last expression, which nbgrader reads as partial credit."""

    text = ""

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        self.text = format_dict.get("text/plain", "")


class Shell(InteractiveShell):
    """Runs cells as a Jupyter kernel does, and records what went wrong in them."""

    left_out = ""
    """The last command that was not run, such as a `!wget` line."""
    imports = MissingImports()
    _request = Run("")
    _depth = 0
    _statement = -1
    _obstacle: Obstacle | None = None
    _before_statement: Callable[[int], None] = staticmethod(lambda _: None)
    _after_statement: Callable[[], None] = staticmethod(lambda: None)

    def imitate_colab(self) -> None:
        """Prepare a `google.colab` in which every call does nothing."""
        colab = MagicMock()
        colab.drive.mount = lambda *_, **__: self.system("drive.mount")
        colab.files.upload = lambda *_, **__: self.system("files.upload")
        google: Any = import_module("google") if find_spec("google") else ModuleType("google")
        google.colab = colab
        self._colab = {"google": google, "google.colab": colab}

    def move_in(self, before_statement: Callable[[int], None], after: Callable[[], None]) -> None:
        """Make the working folder this shell's, and take over the process's streams."""
        self._before_statement, self._after_statement = before_statement, after
        self.ipython_dir, self.db = os.getcwd(), {}
        packages = (i for i, entry in enumerate(sys.path) if entry.endswith("-packages"))
        sys.path.insert(next(packages, 0), "")  # where a kernel puts its folder
        self._stderr = Excerpt()
        sys.stdout, sys.stderr = Excerpt(), self._stderr
        warnings.showwarning = lambda *_, **__: None
        vars(builtins)["input"] = lambda *_: ""
        vars(os)["system"] = self._os_system
        # Setting a file's mode and times is refused, and a copy does without them.
        vars(shutil).update(dict.fromkeys(("copymode", "copystat"), lambda *_, **__: None))
        sys.modules.update(self._colab)
        sys.meta_path.append(self.imports)

    def run(self, request: Run) -> Ran:
        """Run one cell."""
        self._request, self._statement, self._failures = request, -1, list[Failure]()
        self.displayhook.text = self._left_out_here = ""
        self._caught: list[Failure] = []
        self._stderr.seek(0)
        self._stderr.truncate()
        self.run_cell(request.source, store_history=True)
        sys.path_importer_cache.pop(os.getcwd(), None)  # the cell may have written a module
        stderr, value = self._stderr.getvalue(), self.displayhook.text[:100]
        return Ran(self._failures, stderr, value, self._left_out_here, self._caught)

    async def run_code(self, code_obj: Any, result: Any = None, *, async_: bool = False) -> bool:
        """Run one statement, and return whether its cell stops there."""
        if not self._depth:  # a magic such as `%%capture` runs a cell within the cell
            self._statement += 1
            if self._statement in self._request.fatal:
                self._failures.append(Failure(self._statement, "", ""))
                return not self._request.keep_going
            self._before_statement(self._statement)
        self._depth += 1
        self._excused = False
        try:
            failed = await super().run_code(code_obj, result, async_=async_)
        finally:
            self._depth -= 1
        self._after_statement()
        if (missing := self.imports.take()) and len(self._caught) < _MAX_FAILURES:
            self._caught.append(Failure(self._statement, "ImportError", "", missing))
        if failed and (self._excused or self._request.keep_going):
            if result is not None:
                result.error_in_exec = None
            return False
        return bool(failed)

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        """Record the error. IPython calls this for every one that reaches the top of a cell."""
        error = (exc_tuple if isinstance(exc_tuple, tuple) else sys.exc_info())[1]
        if error is None:
            return
        obstacle = obstacle_behind(error, self.left_out)
        if isinstance(error, UsageError) and self._obstacle and self._obstacle.kind == "package":
            obstacle = self._obstacle  # `%load_ext` did not find the package that has this magic
        self._obstacle = obstacle or self._obstacle
        # On the student's machine this statement may well have worked, and the cell gone on.
        self._excused = bool(obstacle or (self._obstacle and isinstance(error, NameError)))
        if len(self._failures) < _MAX_FAILURES:
            name = "SyntaxError" if isinstance(error, SyntaxError) else type(error).__name__
            text = learners_traceback(error)
            self._failures.append(Failure(self._statement, name, text, obstacle))

    showsyntaxerror = showindentationerror = showtraceback  # type: ignore[assignment]

    def system(self, cmd: str) -> None:
        """Leave out a `!command`. In Jupyter, too, its cell goes on whether or not it works."""
        if not _HARMLESS.search(cmd):
            self.left_out = self._left_out_here = f"the command {cmd.strip()[:60]!r}"

    def getoutput(self, cmd: str, *_: Any, **__: Any) -> Any:
        """Refuse `x = !command`, since any value that we made up would be wrong."""
        raise PermissionError(errno.EPERM, f"the command {cmd[:60]!r} cannot be run")

    def run_script(self, magic: str, line: str, _cell: str) -> None:
        """Refuse a cell such as `%%bash`, since in Jupyter it fails if its program does."""
        self.system(command := f"%%{magic} {line}")
        if not _HARMLESS.search(command):
            self.getoutput(command)

    def _os_system(self, command: str) -> int:
        self.system(str(command))
        return _NOT_FOUND

    def enable_matplotlib(self, gui: str | None = None) -> Any:
        """Jupyter's own backend, which closes the figures after each cell. We render none."""
        return super().enable_matplotlib("inline")

    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def ask_exit(self) -> None:
        pass

    # IPython would otherwise keep all that is printed, and a coloured traceback of each error.
    def _tee(self, channel: str) -> Any:
        return nullcontext()

    def _format_exception_for_storage(self, *_: Any, **__: Any) -> dict[str, Any]:
        return {}


@cache
def the_shell() -> Shell:
    """The one shell of this process. A zygote makes it in advance for all its children."""
    config = Config()
    config.HistoryManager.enabled = False
    with tempfile.TemporaryDirectory() as profile:
        shell: Any = Shell.instance(
            config=config, ipython_dir=profile, displayhook_class=_ValueKeeper
        )
    shell.display_formatter.active_types = ["text/plain"]
    for name in _SCRIPT_MAGICS.split():
        shell.register_magic_function(partial(shell.run_script, name), "cell", name)
    for name in _NOTEBOOK_MAGICS.split():
        shell.register_magic_function(lambda _: None, "line", name)
    shell.imitate_colab()
    shell.run_cell('"""IPython compiles its patterns on first use."""\npass\n')
    return shell
