"""The grader's own trouble never becomes a student's mark."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from bnlib.marking.process import watchdog
from classroom import FULL, RIGHT, WRONG, Notebook, save
from one_notebook import marks_of

ANSWER, TEST = "batchnorm_forward", "test_batchnorm_forward"
HEAD, BODY = RIGHT.splitlines()
OLD_PYTHON = pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python has them")


def answer(source):
    return Notebook.solved().set(ANSWER, source)


def inside(line):
    return answer(f"{HEAD}\n    {line}\n{BODY}")


def green(notebook):
    shown = {"text/plain": [f"{ANSWER}: passed\n", "Right on all cases."]}
    notebook.cell(TEST)["outputs"] = [{"output_type": "display_data", "data": shown}]
    return notebook


HELD = {
    "import in the answer": (inside("import absent_package.linalg"), "imports absent_package"),
    "import above it": (
        inside("ap.f(x)").add("import absent_package as ap", "setup"),
        "imports absent_package",
    ),
    "import in the setup": (
        inside("f(x)").prepend("setup", "from absent_package import *"),
        "imports absent_package",
    ),
    "through a helper": (
        inside("f(x)").add("%%time\nimport absent_package\nf = absent_package.f", "setup"),
        "imports absent_package",
    ),
    "decorator": (
        answer(f"from absent_package import jit\n@jit\n{RIGHT}"),
        "imports absent_package",
    ),
    "guarded import": (
        inside("ap.f(x)").add(
            "try: import absent_package as ap\nexcept ImportError: ap = None", "setup"
        ),
        "imports absent_package",
    ),
    "guarded import in the answer": (
        inside("try: import absent_package as ap\n    except ImportError: pass\n    ap.f(x)"),
        "imports absent_package",
    ),
    "extension": (
        answer(f"%%absent\n{RIGHT}").add("%load_ext absent_package", "setup"),
        "imports absent_package",
    ),
    "green on another version": (green(inside("np.gone(x)")), "another version"),
    "another maker's card": (inside("import torch; torch.ones(1).to('mps')"), "graphics card"),
    "workers": (
        inside("import torch; list(torch.utils.data.DataLoader(x, num_workers=1))"),
        "does not allow",
    ),
    "a program": (inside("import subprocess; subprocess.run(['true'])"), "does not allow"),
    "a command's output": (inside("len(listed)").add("listed = !ls", "setup"), "'ls'"),
    "a command's file": (inside("open('a.txt')").add("!touch a.txt", "setup"), "touch a.txt"),
    "a card": (inside("import torch; torch.ones(1).cuda()"), "graphics card"),
}
NEWER = {
    "nested quotes": inside('print(f"{ {"n": 1}["n"] }")'),
    "a method": inside("import pathlib; pathlib.Path().walk()"),
    "type parameters": answer(RIGHT.replace("forward(", "forward[T](")),
    "timed helper": inside("f(x)").add("%%time\ntype T = int\ndef f(x): pass", "setup"),
    "standard library": answer(f"from itertools import batched\n{HEAD}\n    batched(x, 1)\n{BODY}"),
}
CHARGED = {
    "an unrelated import": answer(f"import absent_package\n{WRONG}\nabsent_package.show({ANSWER})"),
    "an unrelated import and a typo": inside("nq.sqrt(x)").add("import absent_package", "setup"),
    "wrong with a fallback": answer(
        f"try: import absent_package as np\nexcept ImportError: pass\n{WRONG}"
    ),
    "wrong since it was green": green(answer(WRONG)),
    "a typo on an own class": inside("class Mine: pass\n    Mine().size"),
    "a typo on a list": inside("[].size"),
    "a typo in NumPy": inside("np.sqroot(x)"),
    "a syntax error": inside("print(("),
    "new syntax and a syntax error": inside("type T = int; print(("),
    "a missing file": inside("open('a.txt')").add("!pip install numpy", "setup"),
    "a crash": inside("import os; os.abort()"),
}


def assert_held(notebook, words):
    marks = marks_of(notebook, seconds=60)
    assert marks[TEST].score is None, marks[TEST]
    assert words in marks[TEST].trouble
    assert sum(mark.score or 0 for mark in marks.values()) == FULL - 3


@pytest.mark.parametrize("case", HELD)
def test_the_exercise_stays_unmarked_and_the_cause_is_named(case):
    assert_held(*HELD[case])


@OLD_PYTHON
@pytest.mark.parametrize("case", NEWER)
def test_a_later_python_is_named(case):
    assert_held(NEWER[case], "later Python")


@pytest.mark.parametrize("case", CHARGED)
def test_the_students_own_fault_is_still_marked(case):
    mark = marks_of(CHARGED[case])[TEST]
    assert (mark.score, mark.trouble) == (0, "")


def test_trouble_that_the_answer_can_do_without_costs_nothing():
    assert marks_of(answer(f"import absent_package\nn = !nproc\n{RIGHT}"))[TEST].score == 3


def test_the_run_after_the_install_grades_it(course, tmp_path):
    course.submit("ada", inside("import absent_package"))
    assert "absent_package" in course.grade()
    assert course.cell_marks()["04_forward_pass", "ada", TEST] == (None, True)
    save(tmp_path / "site-packages" / "absent_package.py", "")
    course.grade(env={"PYTHONPATH": f"{tmp_path / 'site-packages'}"})
    assert (course.scores(), course.rows()["ada"]["status"]) == ({"ada": FULL}, "graded")


@contextmanager
def meddling(tmp_path, action, times):
    """Calls `action` on the process that runs the answer. Yields the notebook with that answer."""
    folder, done = tmp_path / "waiting", threading.Event()
    folder.mkdir()

    def meddle():
        left = times
        while not done.wait(0.01):
            for path in folder.iterdir():
                with suppress(psutil.Error):
                    action(psutil.Process(int(path.name))) if (left := left - 1) >= 0 else None
                path.unlink()

    wait = f"""import os, pathlib, time
note = pathlib.Path({str(folder)!r}, str(os.getpid()))
note.touch()
while note.exists(): time.sleep(0.01)
ROOT = 0.5"""
    thread = threading.Thread(target=meddle)
    thread.start()
    try:
        yield answer(RIGHT.replace("np.sqrt(x.var(0) + eps)", "(x.var(0) + eps) ** ROOT")).add(
            wait, "setup"
        )
    finally:
        done.set()
        thread.join()


def kill_zygote(child):
    child.parent().kill()


@pytest.mark.parametrize("action", [psutil.Process.kill, psutil.Process.terminate, kill_zygote])
def test_a_process_that_is_killed_from_outside_is_started_again(tmp_path, action):
    with meddling(tmp_path, action, times=2) as notebook:
        assert marks_of(notebook, confined=False)[TEST].score == 3


def test_one_that_is_killed_every_time_gets_no_mark(tmp_path):
    with meddling(tmp_path, psutil.Process.kill, times=99) as notebook:
        marks = marks_of(notebook, confined=False)
    assert {mark.score for mark in marks.values()} == {None}
    assert "ended from outside" in marks[TEST].trouble


def test_time_without_a_processor_is_not_charged(tmp_path):
    def pause(child):
        child.suspend()
        time.sleep(2)
        child.resume()

    with meddling(tmp_path, pause, times=1) as notebook:
        assert marks_of(notebook, seconds=1, confined=False)[TEST].score == 3


def test_waiting_for_a_processor_has_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE", 2)
    with meddling(tmp_path, psutil.Process.suspend, times=1) as notebook:
        mark = marks_of(notebook, seconds=1, confined=False)[TEST]
    assert mark.score is None
    assert "less busy" in mark.trouble


def test_a_right_answer_passes_on_a_crowded_core():
    core = min(os.sched_getaffinity(0))
    spin = f"import os\nos.sched_setaffinity(0, [{core}])\n"
    work = (
        f"{spin}import time\nend = time.process_time() + 0.5\nwhile time.process_time() < end: pass"
    )
    notebook = inside("done").add(f"{work}\ndone = True", "setup")
    rivals = [
        subprocess.Popen([sys.executable, "-c", f"{spin}while True: pass"], start_new_session=True)
        for _ in range(4)
    ]
    try:
        assert marks_of(notebook, seconds=1, confined=False)[TEST].score == 3
    finally:
        for rival in rivals:
            rival.send_signal(signal.SIGKILL)
            rival.wait()
