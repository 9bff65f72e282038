"""What a student's code cannot do. Every target is a file or a socket that the test made."""

import re
import socket
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from bnlib import locations
from bnlib.errors import UserError
from classroom import FULL, RIGHT, Notebook, run, save
from one_notebook import marks_of

HEAD, BODY = RIGHT.splitlines()


def right_only_if_denied(attempt):
    """An answer that is right if, and only if, the attempt fails."""
    code = textwrap.indent(
        f"import ctypes, glob, os, resource, socket, subprocess\n{attempt}", " " * 8
    )
    answer = f"{HEAD}\n    try:\n{code}\n    except (OSError, KeyError, ValueError):\n    {BODY}"
    return Notebook.solved().set("batchnorm_forward", answer)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def bystander():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def test_everything_outside_the_process_is_out_of_reach(course, tmp_path, listener, bystander):
    private = save(tmp_path / "private.txt", "secret")
    mode = private.stat().st_mode
    classmate = course.submit("classmate", Notebook.solved())
    address = listener.getsockname()
    attempts = {
        "source": f"open({str(course.source())!r})",
        "listing": f"os.listdir({str(course.root)!r})",
        "published": f"open({str(locations.SOLUTIONS / '04_forward_pass.ipynb')!r})",
        "peek": f"open({str(classmate)!r})",
        "gradebook": f"open({str(course.root / 'gradebook.db')!r}, 'r+b')",
        "library": f"open({str(locations.PACKAGE / 'errors.py')!r}, 'a')",
        "read": f"open({str(private)!r})",
        "truncate": f"os.truncate({str(private)!r}, 0)",
        "chmod": f"os.chmod({str(private)!r}, 0o777)",
        "delete": f"os.remove({str(private)!r})",
        "create": f"open({str(tmp_path / 'new')!r}, 'w')",
        "environment": "os.environ['COURSE_SECRET']",
        "proc": "open('/proc/self/environ')",
        "tcp": f"socket.create_connection({address!r})",
        "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'', {address!r})",
        "unix": "socket.socket(socket.AF_UNIX)",
        "fork": "os.fork() or os._exit(0)",
        "exec": "subprocess.run(['true'])",
        "signal": f"os.kill({bystander.pid}, 9)",
        "limits": "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
        "large file": "open('big', 'wb').write(bytes(20 * 2**20))",
    }
    for student, attempt in attempts.items():
        course.submit(student, right_only_if_denied(attempt))
    allowed = {
        "scratch": "open('log.txt', 'w').write('x')",
        "thread": "import threading; t = threading.Thread(); t.start(); t.join()",
        "lazy import": "import decimal, fractions, torch; torch.ones(2).sum()",
    }
    for student, attempt in allowed.items():
        course.submit(student, right_only_if_denied(attempt))
    filler = "for n in range(10**9): open(f'{n}', 'wb').write(bytes(2**20))"
    course.submit("filler", right_only_if_denied(filler))

    course.grade(env={"COURSE_SECRET": "secret"})

    denied = dict.fromkeys([*attempts, "classmate"], FULL)
    assert course.scores() == denied | dict.fromkeys([*allowed, "filler"], FULL - 3)
    assert all("returns <code" in course.feedback(student) for student in allowed)
    assert "too much to the disk" in course.feedback("filler")
    assert (private.read_text(), private.stat().st_mode) == ("secret", mode)
    assert bystander.poll() is None
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_a_course_inside_a_readable_library_folder_stays_unreadable(new_class, tmp_path):
    library = tmp_path / "site-packages"
    neighbour = save(library / "neighbour.txt", "")
    course = new_class(library / "course")
    course.submit("source", right_only_if_denied(f"open({str(course.source())!r})"))
    course.submit("neighbour", right_only_if_denied(f"open({str(neighbour)!r})"))
    course.grade(env={"PYTHONPATH": str(library)})
    assert course.scores() == {"source": FULL, "neighbour": FULL - 3}


def test_without_confinement_grading_stops_and_names_the_ways_out(course, tmp_path):
    save(tmp_path / "mocks" / "pyseccomp.py", "raise RuntimeError('Unable to find libseccomp')")
    broken = {"PYTHONPATH": str(tmp_path / "mocks")}
    course.submit("ada", Notebook.solved())
    refusal = course.grade(check=False, env=broken)
    assert "libseccomp" in refusal
    assert "--no-sandbox" in refusal
    assert course.cell_marks() == {}


def test_other_systems_are_refused(monkeypatch):
    marks_of(Notebook.solved())  # so that this thread's launcher is made for the true system
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(UserError, match="--no-sandbox"):
        marks_of(Notebook.solved())


def test_the_child_runs_the_graders_own_copy_of_the_library(tmp_path):
    save(tmp_path / "other" / "bnlib" / "__init__.py", "raise SystemExit('another bnlib')")
    save(tmp_path / "workspace" / "04_forward_pass.ipynb", Notebook.solved(real=True))
    other = {"PYTHONPATH": str(tmp_path / "other")}
    said = run(locations.PACKAGE.parent, "bnlib", "progress", tmp_path / "workspace", env=other)
    assert re.search(r"04_forward_pass +([1-9]\d*) / \1 ", said)


def test_no_sandbox_needs_neither_fork_nor_linux_packages(course, tmp_path):
    save(tmp_path / "mocks" / "sitecustomize.py", "import os\ndel os.fork, os.sched_getaffinity")
    for module in ("pyseccomp", "landlock"):
        save(tmp_path / "mocks" / f"{module}.py", "raise ImportError")
    course.submit("ada", Notebook.solved())
    course.submit("endless", right_only_if_denied("while True: pass"))
    course.grade("--no-sandbox", "--timeout", "3", env={"PYTHONPATH": str(tmp_path / "mocks")})
    assert course.scores() == {"ada": FULL, "endless": FULL - 3}


def test_killing_the_grader_leaves_no_process_behind(course):
    course.submit("endless", right_only_if_denied("while True: pass"))
    grader = psutil.Popen(
        [sys.executable, "-m", "bnlib", "grade", "--timeout", "600"], cwd=course.root
    )

    def looping():
        family = grader.children(recursive=True)
        return any(child.parent() in family and child.cpu_times().user > 1 for child in family)

    while grader.poll() is None and not suppressed(looping):
        time.sleep(0.1)
    family = grader.children(recursive=True)
    assert len(family) >= 3
    grader.kill()
    grader.wait()
    for _ in range(300):
        if not (
            left := [each for each in family if suppressed(lambda e=each: e.status() != "zombie")]
        ):
            break
        time.sleep(0.1)
    assert left == []


def suppressed(question):
    try:
        return question()
    except psutil.NoSuchProcess:
        return False
