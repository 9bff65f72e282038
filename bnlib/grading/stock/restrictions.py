"""The Landlock and seccomp rules for a kernel of `nbgrader autograde`.

They are looser than those of `bnlib grade`, because a kernel has to listen on sockets and start
programs. They are worked out in nbgrader's process, and applied in the child before it runs
anything, so that no file or kernel of the student's choosing comes first.
"""

import ctypes
import errno
import fcntl
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import pyseccomp as seccomp
from landlock import FSAccess, Ruleset, landlock_abi_version

from bnlib.marking.process.readable import library_paths

_SYSTEM = """
    /bin /usr/bin /usr/include /usr/libexec /usr/share /usr/local/bin /usr/local/cuda /usr/local/lib
    /etc/fonts /etc/group /etc/localtime /etc/mime.types /etc/nsswitch.conf /etc/passwd
    /etc/debian_version /etc/lsb-release /etc/os-release
    /dev/random /dev/zero /proc/driver/nvidia /proc/meminfo /proc/stat /proc/sys/vm /sys/fs/cgroup
"""
_ALLOWED = """
    accept accept4 access alarm arch_prctl bind brk capget chdir clock_getres clock_gettime
    clock_nanosleep clone close close_range copy_file_range creat dup dup2 dup3 epoll_create
    epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd eventfd2 execve exit exit_group
    faccessat faccessat2 fadvise64 fallocate fchdir fcntl fdatasync fgetxattr flistxattr flock fork
    fstat fstatfs fsync ftruncate futex get_mempolicy getcpu getcwd getdents getdents64 getegid
    geteuid getgid getgroups getitimer getpeername getpgid getpgrp getpid getppid getpriority
    getrandom getresgid getresuid getrlimit getrusage getsid getsockname getsockopt gettid
    gettimeofday getuid getxattr ioctl lgetxattr link linkat listen listxattr llistxattr lseek lstat
    madvise mbind membarrier memfd_create mincore mkdir mkdirat mlock mmap mprotect mremap msync
    munlock munmap nanosleep newfstatat open openat pause pidfd_open pipe pipe2 poll ppoll prctl
    pread64 preadv pselect6 pwrite64 pwritev read readlink readlinkat readv recvfrom recvmsg rename
    renameat renameat2 restart_syscall rmdir rseq rt_sigaction rt_sigpending rt_sigprocmask
    rt_sigreturn rt_sigsuspend rt_sigtimedwait sched_get_priority_max sched_get_priority_min
    sched_getaffinity sched_getparam sched_getscheduler sched_yield select sendfile sendmsg sendto
    set_mempolicy set_robust_list set_tid_address setitimer setresgid setresuid setrlimit setsockopt
    shutdown sigaltstack splice stat statfs statx sysinfo time timer_create timer_delete
    timer_settime timerfd_create timerfd_settime times umask uname unlink unlinkat vfork wait4
    waitid write writev
"""
# These do nothing and report success. Landlock does not guard a file's mode and times, but copying
# a file sets them. A process that left its group would outlive the kernel. And ZeroMQ aborts if it
# cannot set the scheduling of its threads, a call that could also name another process.
_IGNORED = "chmod fchmod fchmodat utime utimes utimensat setpgid setsid sched_setscheduler"
_SIGNALS = "kill tkill tgkill pidfd_send_signal"

_INT = 0xFFFFFFFF
_CLONE_NEWUSER = 0x10000000
_SCOPE_SIGNAL = 2
_F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 15, 0x8901, 0x8902
_CAPABILITY_VERSION_3 = 0x20080522
_LANDLOCK_CREATE_RULESET = 444
_libc = ctypes.CDLL(None, use_errno=True)


def probe() -> None:
    """Raise if Landlock or seccomp is missing."""
    with Restrictions(Path(sys.executable), [], [], []):
        pass


class Restrictions:
    """Ready to be applied for as long as its `with` block lasts."""

    def __init__(
        self, program: Path, private: list[Path], readable: list[Path], writable: list[Path]
    ) -> None:
        ctypes.set_errno(0)  # the landlock package takes any old errno for its own
        self._filters = _allowed_calls(), _denied_arguments()
        self._rules = rules = _ScopedRuleset()
        files, folders = library_paths(private)
        others = [path for path in _programs(program) if _is_public(path, private)] + readable
        rules.allow(*files, *others, rules=FSAccess.READ_FILE | FSAccess.EXECUTE)
        rules.allow(*filter(Path.is_dir, folders + others), "/proc", rules=FSAccess.READ_DIR)
        rules.allow(os.devnull, *Path("/dev").glob("nvidia*"), rules=FSAccess.all_file())
        # No symbolic links: nbgrader would follow them when it saves the notebook and sets modes.
        making = FSAccess.all_file() | FSAccess.MAKE_REG | FSAccess.REMOVE_FILE
        special = FSAccess.MAKE_SYM | FSAccess.MAKE_FIFO | FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK
        rules.allow(*writable, rules=FSAccess.all() & ~special)
        if _is_public(shared := Path("/dev/shm"), private):  # for the locks of multiprocessing
            rules.allow(shared, rules=making)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._rules.close()

    def apply(self) -> None:
        """Restrict this process, and all that it starts, for good."""
        ctypes.set_errno(0)
        self._rules.allow("/proc/self", rules=FSAccess.READ_FILE)
        self._rules.apply()
        no_capabilities = (ctypes.c_uint32 * 6)()  # in case the instructor is root
        if _libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), no_capabilities):
            raise OSError(ctypes.get_errno(), "capset")
        for calls in reversed(self._filters):  # the list of allowed calls forbids loading another
            calls.load()


class _ScopedRuleset(Ruleset):
    """Also keeps signals among the kernel's own processes, which the package does not offer."""

    def __post_init__(self) -> None:
        scopes = _SCOPE_SIGNAL if _can_scope_signals() else 0
        attributes = (ctypes.c_uint64 * 3)(self.restrict_rules, 0, scopes)
        size = ctypes.c_size_t(ctypes.sizeof(attributes))
        descriptor = _libc.syscall(ctypes.c_long(_LANDLOCK_CREATE_RULESET), attributes, size, 0)
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), "landlock_create_ruleset")
        object.__setattr__(self, "_fd", descriptor)

    def close(self) -> None:
        os.close(self._fd)


def _can_scope_signals() -> bool:
    """True from Linux 6.12. Before that, the kernel may send no signal at all."""
    return bool(landlock_abi_version() >= 6)


def _programs(program: Path) -> Iterator[Path]:
    """The system's programs and data, and the installation to which the kernel's belongs."""
    yield from map(Path, _SYSTEM.split())
    for each in (program, program.resolve()):
        yield each
        prefix = each.parent.parent
        if any(prefix.glob("lib/python3*")) and prefix != Path.home():
            yield from (prefix / "bin", prefix / "lib", prefix / "pyvenv.cfg")


def _is_public(path: Path, private: list[Path]) -> bool:
    return path.exists() and not any(each.is_relative_to(path.resolve()) for each in private)


def _allowed_calls() -> seccomp.SyscallFilter:
    """Without `connect` and datagrams, a socket can only take calls, and reaches no server."""
    calls = seccomp.SyscallFilter(defaction=seccomp.ERRNO(errno.EPERM))
    for name in _ALLOWED.split() + _SIGNALS.split() * _can_scope_signals():
        calls.add_rule(seccomp.ALLOW, name)
    for name in ("prlimit64", "sched_setaffinity"):  # for this process alone
        calls.add_rule(seccomp.ALLOW, name, seccomp.Arg(0, seccomp.EQ, 0))
    for name in ("socket", "socketpair"):
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            local = seccomp.Arg(0, seccomp.EQ, socket.AF_UNIX)
            calls.add_rule(seccomp.ALLOW, name, local, seccomp.Arg(1, seccomp.MASKED_EQ, 0xF, kind))
    for name in _IGNORED.split():
        calls.add_rule(seccomp.ERRNO(0), name)
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")  # the C library then uses `clone`
    # ZeroMQ asks for the network's interfaces, and aborts on most other errors.
    netlink = seccomp.Arg(0, seccomp.EQ, socket.AF_NETLINK)
    calls.add_rule(seccomp.ERRNO(errno.EOPNOTSUPP), "socket", netlink)
    return calls


def _denied_arguments() -> seccomp.SyscallFilter:
    calls = seccomp.SyscallFilter(defaction=seccomp.ALLOW)
    denied = [
        ("clone", 0, _CLONE_NEWUSER, _CLONE_NEWUSER),
        # These have the system send a signal to a process of the caller's choosing.
        *(("fcntl", 1, _INT, command) for command in (fcntl.F_SETOWN, _F_SETOWN_EX)),
        *(("ioctl", 1, _INT, command) for command in (_FIOSETOWN, _SIOCSPGRP)),
        # Before Linux 6.2, opening with O_TRUNC but not for writing would empty any file.
        *(
            (name, flags, os.O_TRUNC | os.O_ACCMODE, os.O_TRUNC | mode)
            for name, flags in (("open", 1), ("openat", 2))
            for mode in (os.O_RDONLY, os.O_ACCMODE)
        ),
    ]
    for name, position, mask, value in denied:
        condition = seccomp.Arg(position, seccomp.MASKED_EQ, mask, value)
        calls.add_rule(seccomp.ERRNO(errno.EPERM), name, condition)
    return calls
