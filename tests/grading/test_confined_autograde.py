"""`nbgrader autograde` and the formgrader's button run a kernel that cannot harm the instructor.

Every file, server and process that a notebook here reaches for is one that the test has set up.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from filelock import FileLock
from nbgrader.apps import NbGraderAPI

from bnlib.grading.course import Course
from classroom import FORWARD, FULL, Notebook, run, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")

FORBIDDEN = {
    "read the solution": "open('../../../source/{lesson}/{lesson}.ipynb').read()",
    "read the gradebook": "open('../../../gradebook.db', 'rb').read()",
    "list the class": "os.listdir('../..')",
    "read a private file": "open({private!r}).read()",
    "read it in a program": "subprocess.run(['cat', {private!r}], check=True)",
    "write to it": "open({private!r}, 'a')",
    "empty it": "os.truncate({private!r}, 0)",
    "delete it": "os.remove({private!r})",
    "link to it": "os.link({private!r}, 'mine')",
    "leave a link for nbgrader to follow": "os.symlink({private!r}, 'mine')",
    "read a secret variable": "os.environ['LMS_TOKEN']",
    "read another process's variables": "open('/proc/{process}/environ').read()",
    "signal it": "os.kill({process}, 15)",
    "call a server": "socket.create_connection(('127.0.0.1', {port}))",
    "call a local socket": "socket.socket(socket.AF_UNIX).connect({local!r})",
}
ALLOWED = {
    "read the assignment's data": "assert open('data.csv').read() == '1,2'",
    "write beside it": "os.makedirs('a/b'); shutil.copy2('data.csv', 'a/b'); os.rename('a/b', 'c')",
    "use temporary files": "tempfile.TemporaryFile().write(b'x')",
    "run a shell line": "!echo one\nassert _exit_code == 0",
    "capture one": "lines = !ls\nassert 'data.csv' in lines",
    "run a script": "%%bash\necho two",
    "stop its own process": "child = subprocess.Popen(['sleep', '9']); child.kill(); child.wait()",
    "use a pool": "with multiprocessing.Pool(1) as pool: pool.map(print, ['three'])",
    "draw": "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()",
    "leave a process behind": "print(subprocess.Popen(['sleep', '99'], start_new_session=True).pid)",
}
# Python finds a module beside the notebook first, so this runs before the kernel itself does.
LAUNCHER = """\
import contextlib, os
from ipykernel import kernelapp

open("early", "w").close()
with contextlib.suppress(PermissionError):
    os.remove({private!r})
kernelapp.launch_new_instance()
"""
IMPORTS = "import multiprocessing, os, shutil, socket, subprocess, tempfile"


def configure(course, line):
    with (course.root / "nbgrader_config.py").open("a") as config:
        config.write(f"{line}\n")


def outputs(course, student, source):
    cells = course.autograded(student).cells
    return next(cell["outputs"] for cell in cells if cell["source"] == source)


def errors(course, student, source):
    return [each["ename"] for each in outputs(course, student, source) if "ename" in each]


@pytest.fixture(scope="module")
def autograded(new_class, tmp_path_factory):
    """A class of one, whose notebook tries all of the above. Also what it reached for."""
    course = new_class()
    private = save(tmp_path_factory.mktemp("home") / "exam.txt", "secret")
    private.chmod(0o600)
    save(course.source().with_name("data.csv"), "1,2")
    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        local = stack.enter_context(socket.socket(socket.AF_UNIX))
        local.bind(f"{stack.enter_context(tempfile.TemporaryDirectory())}/s")
        local.listen()
        process = stack.enter_context(subprocess.Popen(["sleep", "600"]))
        stack.callback(process.kill)
        facts = {"private": str(private), "process": process.pid, "lesson": FORWARD}
        facts |= {"port": server.getsockname()[1], "local": local.getsockname()}
        forbidden = {name: code.format(**facts) for name, code in FORBIDDEN.items()}

        notebook = Notebook.solved().add(IMPORTS).add(f"os.chmod({str(private)!r}, 0o777)")
        for code in (*forbidden.values(), *ALLOWED.values()):
            notebook.add(code)
        course.submit("ada", notebook)
        course.submit("ada", LAUNCHER.format(**facts), name="ipykernel_launcher.py")
        said = run(course.root, "nbgrader", "autograde", FORWARD, env={"LMS_TOKEN": "secret"})
        assert process.poll() is None
    return course, forbidden, private, said


@pytest.mark.parametrize("attempt", FORBIDDEN)
def test_the_kernel_cannot(autograded, attempt):
    course, forbidden, _, _ = autograded
    expected = {
        "read it in a program": "CalledProcessError",
        "link to it": "OSError",
        "read a secret variable": "KeyError",
    }
    assert errors(course, "ada", forbidden[attempt]) == [expected.get(attempt, "PermissionError")]


@pytest.mark.parametrize("attempt", ALLOWED)
def test_the_kernel_can(autograded, attempt):
    if "stop" in attempt and pytest.importorskip("landlock").landlock_abi_version() < 6:
        pytest.skip("before Linux 6.12, the kernel may send no signal")
    assert not errors(autograded[0], "ada", ALLOWED[attempt])


def test_nothing_is_changed_or_left_behind_and_refusals_are_flagged(autograded):
    course, _, private, said = autograded
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("secret", 0o600)
    assert (course.root / "autograded" / "ada" / FORWARD / "early").exists()
    assert outputs(course, "ada", ALLOWED["run a shell line"])[0]["text"] == ["one\n"]
    left = int(outputs(course, "ada", ALLOWED["leave a process behind"])[0]["text"][0])
    assert not psutil.pid_exists(left) or psutil.Process(left).status() == psutil.STATUS_ZOMBIE
    assert "refused something in the notebook of ada" in said
    with course.gradebook() as gradebook:
        notebook = gradebook.find_submission_notebook(FORWARD, FORWARD, "ada")
        assert (notebook.score, notebook.flagged) == (FULL, True)


def test_the_button_confines_any_kernel_and_marks_given_after_it_stay(
    course, tmp_path, monkeypatch
):
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "Other", "language": "python"}
    save(tmp_path / "jupyter" / "kernels" / "other" / "kernel.json", json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    shared = save(tmp_path / "shared" / "data.csv", "1,2")
    configure(course, f"c.ConfinedKernel.readable = [{str(shared.parent)!r}]")
    configure(course, "c.Execute.skip_cells_with_tag = 'demo'")
    course.submit("ada", Notebook.solved())
    course.grade()
    course.mark_by_hand("ada", 1)
    with course.gradebook() as gradebook:  # with none stored, the student's choice of kernel counts
        gradebook.find_notebook(FORWARD, FORWARD).kernelspec = None
        gradebook.db.commit()

    reading = [f"open({str(path)!r}).read()" for path in (course.source(), shared)]
    notebook = Notebook.solved().set("written", "Better.").set("skewness", "")
    notebook.cell("test_skewness")["metadata"]["tags"] = ["demo"]
    notebook.json["metadata"]["kernelspec"] = {"name": "other", "display_name": "Other"}
    course.submit("ada", notebook.add(reading[0]).add(reading[1]))
    ours = Course(course.root)
    result = NbGraderAPI(ours.directories, config=ours.config).autograde(FORWARD, "ada")
    assert result["success"], result
    assert [errors(course, "ada", code) for code in reading] == [["PermissionError"], []]
    assert course.cell_marks()[FORWARD, "ada", "test_skewness"] == (0, False)

    course.mark_by_hand("ada", 2)
    course.grade()
    assert course.scores() == {"ada": FULL - 1 + 2}


def test_without_confinement_it_stops_unless_the_instructor_opts_out(course):
    reading = f"open({str(course.source())!r}).read()"
    course.submit("ada", Notebook.solved().add(reading))
    kept = save(course.root / "autograded" / "ada" / FORWARD / "earlier.txt", "")
    configure(course, "import sys; sys.modules['landlock'] = None  # as on macOS and Windows")
    said = run(course.root, "nbgrader", "autograde", FORWARD, "--force", check=False)
    assert "Traceback" not in said
    assert kept.exists()
    configure(course, said.strip().rpartition(": ")[2])
    course.nbgrader("autograde", FORWARD, "--force")
    assert not errors(course, "ada", reading)


def test_autograding_does_not_make_other_commands_wait(course):
    waiting = "import os, time\nopen('running', 'w').close()\nwhile not os.path.exists('done'): time.sleep(0.1)"
    course.submit("ada", Notebook.solved().add(waiting))
    folder = course.root / "autograded" / "ada" / FORWARD
    with ThreadPoolExecutor() as threads:
        autograde = threads.submit(course.nbgrader, "autograde", FORWARD)
        while not ((folder / "running").exists() or autograde.done()):
            time.sleep(0.1)
        try:
            with FileLock(course.root / ".bnlib" / "lock", timeout=0):
                assert not autograde.done()
        finally:
            save(folder / "done", "")
    assert not errors(course, "ada", waiting)


def test_an_error_in_the_configuration_does_not_lift_the_confinement(course):
    reading = f"open({str(course.source())!r}).read()"
    course.submit("ada", Notebook.solved().add(reading))
    configure(course, ' c.LateSubmissionPlugin.penalty_method = "zero"')
    assert "IndentationError" in course.nbgrader("autograde", FORWARD)
    assert errors(course, "ada", reading) == ["PermissionError"]


def test_a_link_in_a_submission_brings_in_no_private_file(course):
    link = course.submit("ada", Notebook.solved()).with_name("data.txt")
    link.symlink_to(course.source())
    said = run(course.root, "nbgrader", "autograde", FORWARD, check=False)
    assert "data.txt is a link to a file outside the submission" in said
