"""Taking a process's rights away for good: Landlock for files, seccomp for the rest, and limits."""

import ctypes
import errno
import fcntl
import os
import resource
import socket
import termios
from collections.abc import Iterable
from pathlib import Path

import pyseccomp as seccomp
from landlock import FSAccess, Ruleset

from bnlib.marking.process.readable import library_paths
from bnlib.marking.process.watchdog import MEMORY_BYTES

FILE_BYTES = 16 * 2**20
OPEN_FILES = 64

# All that computing in one process takes. Connections, new processes, signals, chmod and the like
# are denied by not being here.
_CALLS = """
    read readv pread64 write writev pwrite64 close lseek fsync fdatasync flock ftruncate
    dup dup2 dup3
    stat lstat fstat newfstatat statx access faccessat faccessat2 readlink readlinkat
    getdents64 getcwd chdir fchdir rmdir unlink unlinkat rename renameat renameat2
    brk mmap munmap mprotect mremap madvise futex rseq set_robust_list sched_yield
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage
    poll ppoll select pselect6 getrandom getpid getppid gettid getuid geteuid getgid getegid
    sched_getaffinity getcpu uname sysinfo exit exit_group
    epoll_create1 epoll_ctl epoll_wait epoll_pwait getsockname recvfrom sendto
"""
_CLONE_THREAD = 0x10000


class Confinement:
    """The rules, worked out once and applied in each forked child."""

    def __init__(self, private: Iterable[Path]) -> None:
        """Nothing under a `private` path is readable, unless Python itself is installed there."""
        self._readable, self._listable = library_paths(private)
        self._filter = _system_call_filter()

    def apply(self, scratch: Path) -> None:
        """Confine this process, which must have one thread. It can write in `scratch` alone."""
        mapped = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
        limits = {
            resource.RLIMIT_AS: mapped + MEMORY_BYTES,
            resource.RLIMIT_FSIZE: FILE_BYTES,
            resource.RLIMIT_NOFILE: OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }
        for kind, limit in limits.items():
            hard = resource.getrlimit(kind)[1]
            lowest = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
            resource.setrlimit(kind, (lowest, lowest))

        ctypes.set_errno(0)  # the landlock package takes any old errno for its own
        rules = Ruleset()
        rules.allow(*self._readable, rules=FSAccess.READ_FILE)
        rules.allow(*self._listable, rules=FSAccess.READ_DIR)
        writing = FSAccess.all_file() & ~FSAccess.EXECUTE
        rules.allow(os.devnull, rules=writing)
        files = FSAccess.MAKE_REG | FSAccess.REMOVE_FILE
        folders = FSAccess.READ_DIR | FSAccess.MAKE_DIR | FSAccess.REMOVE_DIR
        rules.allow(scratch, rules=writing | files | folders)
        rules.apply()
        self._filter.load()


def _system_call_filter() -> seccomp.SyscallFilter:
    calls = seccomp.SyscallFilter(defaction=seccomp.ERRNO(errno.EPERM))

    def allow(name: str, *conditions: seccomp.Arg) -> None:
        calls.add_rule(seccomp.ALLOW, name, *conditions)

    for name in _CALLS.split():
        allow(name)
    allow("clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))
    allow("prlimit64", seccomp.Arg(2, seccomp.EQ, 0))  # to read a limit, not to set one
    flags = (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_DUPFD_CLOEXEC)
    for command in (*flags, fcntl.F_GETLK, fcntl.F_SETLK):
        allow("fcntl", seccomp.Arg(1, seccomp.EQ, command))
    # Before Linux 6.2, Landlock lets a read-only open with O_TRUNC empty a file.
    for name, how in (("open", 1), ("openat", 2)):
        allow(name, seccomp.Arg(how, seccomp.MASKED_EQ, os.O_TRUNC, 0))
        for mode in (os.O_WRONLY, os.O_RDWR):
            allow(name, seccomp.Arg(how, seccomp.MASKED_EQ, os.O_ACCMODE, mode))
    # `await` needs a pair of stream sockets. They are tied to each other, and reach nothing else.
    stream = seccomp.Arg(1, seccomp.MASKED_EQ, 0xF, socket.SOCK_STREAM)
    allow("socketpair", seccomp.Arg(0, seccomp.EQ, socket.AF_UNIX), stream)
    allow("ioctl", seccomp.Arg(1, seccomp.EQ, termios.FIONBIO))
    # Only folders that their owner can list, so that the watchdog sees all that is written.
    for name, mode in (("mkdir", 1), ("mkdirat", 2)):
        allow(name, seccomp.Arg(mode, seccomp.MASKED_EQ, 0o700, 0o700))
    # The errors after which the C library and Python try another way.
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    calls.add_rule(
        seccomp.ERRNO(errno.ENOTTY), "ioctl", seccomp.Arg(1, seccomp.NE, termios.FIONBIO)
    )
    return calls
