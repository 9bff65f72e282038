"""A Jupyter kernel that can use its own folder, Python and the system's programs, and no more."""

import fnmatch
import os
import shutil
import signal
import site
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from traitlets import Bool, List, Unicode

from bnlib.errors import UserError
from bnlib.locations import PACKAGE

_OPT_OUT = (
    "To run students' code with all your rights, put this line in nbgrader_config.py: "
    "c.ConfinedKernel.enabled = False"
)
_VARIABLES = [
    *("PATH", "LANG", "LANGUAGE", "LC_*", "TZ", "LD_LIBRARY_PATH", "*_NUM_THREADS"),
    *("PYTHONPATH", "PYTHONHOME", "PYTHONHASHSEED", "PYTHONIOENCODING", "PYTHONUTF8"),
    *("CUDA_VISIBLE_DEVICES", "MPLBACKEND", "NBGRADER_EXECUTION", "JPY_SESSION_NAME"),
]
# IPython runs a `!` line in a pseudo-terminal. The right to open one would also open the
# instructor's terminals, so this start-up file has it use a pipe.
_SHELL_LINES = """\
def _use_pipes():
    import subprocess
    from ipykernel import zmqshell

    def system(command):
        done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        print(done.stdout.decode(errors="replace"), end="")
        return done.returncode

    zmqshell.system = system

_use_pipes()
del _use_pipes
"""


def require_confinement() -> None:
    """Stop if this system cannot confine a kernel."""
    try:
        from bnlib.grading.stock import restrictions

        restrictions.probe()
    except Exception as error:  # each system and library fails in a way of its own
        raise UserError(
            "Nothing was graded, because students' code cannot be confined here. That takes "
            f"Linux 5.13 or later with Landlock and libseccomp ({error}). {_OPT_OUT}"
        ) from error


class ConfinedKernel(AsyncKernelManager):
    """Starts whichever kernel the notebook names, under `restrictions.Restrictions`."""

    enabled = Bool(True, help="False runs students' code with all your rights.").tag(config=True)
    readable = List(Unicode(), help="More files and folders that it may read.").tag(config=True)
    variables = List(Unicode(), help="More environment variables that it gets.").tag(config=True)

    def __init__(self, private: list[Path], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._private = private
        self._process: subprocess.Popen[bytes] | None = None
        self._temporary = tempfile.TemporaryDirectory(prefix="bn", ignore_cleanup_errors=True)
        self._home = Path(self._temporary.name).resolve()
        # nbgrader talks to the kernel through sockets in that folder, so it needs no network.
        self.transport, self.cache_ports = "ipc", False
        self.ip, self.connection_file = str(self._home / "ipc"), str(self._home / "kernel.json")

    async def _async_launch_kernel(self, kernel_cmd: list[str], **kw: Any) -> None:
        from bnlib.grading.stock.restrictions import Restrictions

        if type(self.provisioner) is not LocalProvisioner:
            raise UserError(f"The kernel {self.kernel_name} cannot be confined. {_OPT_OUT}")
        kw["env"] = self._environment(kw["env"])
        program = Path(shutil.which(kernel_cmd[0]) or kernel_cmd[0])
        writable = [Path(kw["cwd"]), self._home]
        readable = [Path(path).expanduser() for path in self.readable]
        with (
            Restrictions(program, self._private, readable, writable) as restrictions,
            (self._home / "log").open("wb") as log,
        ):
            # It gets no handle on the instructor's terminal either.
            kw |= {"preexec_fn": restrictions.apply, "stdout": subprocess.DEVNULL, "stderr": log}
            await super()._async_launch_kernel(kernel_cmd, **kw)
        self._process = self.provisioner.process

    async def _async_cleanup_resources(self, restart: bool = False) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):  # whatever the notebook has started ends with it
                os.killpg(process.pid, signal.SIGKILL)
            if process.poll() not in (None, 0, -signal.SIGKILL, -signal.SIGTERM):
                self._report_failure()
        await super()._async_cleanup_resources(restart)
        if not restart:
            self._temporary.cleanup()

    cleanup_resources = _async_cleanup_resources

    def _report_failure(self) -> None:
        """Log the end of what the kernel printed, which says why it could not start."""
        with suppress(OSError), (self._home / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 2000))
            lines = log.read(2000).decode(errors="replace").splitlines()
            text = "\n".join(line if line.isprintable() else repr(line) for line in lines)
            self.log.error("The confined kernel failed. It printed:\n%s", text)

    def _environment(self, inherited: dict[str, str]) -> dict[str, str]:
        """The variables known to be harmless, and a new home folder with the start-up files."""
        startup = self._home / ".ipython" / "profile_default" / "startup"
        startup.mkdir(parents=True)
        (startup / "shell_lines.py").write_text(_SHELL_LINES)
        # Python lists a folder to import from it, and the one around bnlib may be a private one.
        library = self._home / "library"
        library.mkdir()
        (library / PACKAGE.name).symlink_to(PACKAGE)
        patterns = (*_VARIABLES, *self.variables)
        kept = {name: inherited[name] for p in patterns for name in fnmatch.filter(inherited, p)}
        return kept | {
            "HOME": str(self._home),
            "TMPDIR": str(self._home),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(library), kept.get("PYTHONPATH")])),
            "PYTHONUSERBASE": site.getuserbase(),
            "PIP_RETRIES": "0",
        }
