"""What is green in Jupyter earns its points, and a scratch cell costs nothing."""

import pytest

from bnlib import locations
from bnlib.marking.answers import find_work
from bnlib.marking.reading import read_cells
from bnlib.marking.script import Script
from bnlib.marking.template import Template, blanked
from classroom import FULL, RIGHT, WRONG, Notebook
from one_notebook import marks_of, scores_of

ANSWER, TEST = "batchnorm_forward", "test_batchnorm_forward"
HEAD, BODY = RIGHT.splitlines()
ROOTED = RIGHT.replace("np.sqrt(x.var(0) + eps)", "(x.var(0) + eps) ** ROOT")
SQUARE_ROOT = "def root(v):\n    return v ** 0.5"
WITH_ROOT = RIGHT.replace("np.sqrt", "root")


def answer(source, *above):
    """A solved notebook with this answer, and these cells of the student's right above it."""
    notebook = Notebook.solved().set(ANSWER, source)
    for cell in above:
        notebook.add(cell).move(
            notebook.cells[-1]["id"], notebook.cells.index(notebook.cell(ANSWER))
        )
    return notebook


def in_the_experiment(line, source):
    notebook = answer(source)
    experiment = next(cell for cell in notebook.cells if cell["metadata"].get("tags"))
    experiment["source"] += f"\n{line}"
    return notebook


GREEN = {
    "continued shell line": answer(f"!pip install a \\\n  b\n{RIGHT}"),
    "timed pair": answer(f"_, ROOT = %time divmod(2.5, 1)\n{ROOTED}"),
    "help": answer(f"? np.var\nnp.mean??\n{RIGHT}"),
    "prompts": answer(f">>> {HEAD}\n... {BODY}"),
    "per cent in a timed cell": answer(f"%%time\nROOT = (4.5\n%len('ab'))\n{ROOTED}"),
    "pylab": answer(f"%pylab inline\n{RIGHT.replace('np.sqrt', 'sqrt')}"),
    "matplotlib": answer(
        f"%matplotlib inline\nimport matplotlib.pyplot as p\np.plot([1])\n{RIGHT}"
    ),
    "captured": answer(f"%%capture\n{RIGHT}"),
    "indented": answer(f"  {HEAD}\n  {BODY}"),
    "future": answer(RIGHT.replace("(x,", "(x: Unknown,"), "from __future__ import annotations"),
    "numba cache": answer(WITH_ROOT, f"import numba\n@numba.njit(cache=True)\n{SQUARE_ROOT}"),
    "pickle": answer(
        f"ROOT = pickle.loads(pickle.dumps(Half())).value\n{ROOTED}",
        "import pickle\nclass Half:\n    value = 0.5",
    ),
    "folders": answer(
        f"import os\nos.makedirs('a/b')\nnp.save('a/b/r', 0.5)\nROOT = np.load('a/b/r.npy')\n{ROOTED}"
    ),
    "temporary folder": answer(
        f"import tempfile\nwith tempfile.TemporaryDirectory(): ROOT = .5\n{ROOTED}"
    ),
    "written module": answer(
        f"from mine import root\n{WITH_ROOT}", f"%%writefile mine.py\n{SQUARE_ROOT}"
    ),
    "run script": answer(f"%run mine.py\n{WITH_ROOT}", f"%%writefile mine.py\n{SQUARE_ROOT}"),
    "database": answer(
        f"import sqlite3\nd = sqlite3.connect('a.db')\nd.executescript('create table t as select .5')\n"
        f"(ROOT,) = d.execute('select * from t').fetchone()\n{ROOTED}"
    ),
    "await": answer(f"import asyncio\nROOT = await asyncio.sleep(0.01, 0.5)\n{ROOTED}"),
    "copied file": answer(
        f"import shutil\nnp.save('a', 0.5)\nROOT = np.load(shutil.copy2('a.npy', 'b.npy'))\n{ROOTED}"
    ),
    "compiled": answer(WITH_ROOT, f"import torch\n@torch.compile\n{SQUARE_ROOT}"),
    "user name": answer(f"import getpass\n{HEAD}\n    getpass.getuser()\n{BODY}"),
    "last output": answer(f"ROOT = _\n{ROOTED}", "1 / 2"),
    "changed in place": answer(
        f"ROOT = box[0]\n{ROOTED}", "box = [2]\ndef fix(b): b[0] = .5", "fix(box)"
    ),
    "stopped by an error": answer(ROOTED, "ROOT = 0.5\n1 / 0\nROOT = 2"),
    "from an experiment": answer(f"{HEAD}\n    len(digits)\n{BODY}"),
    "added to an experiment": in_the_experiment("ROOT = 0.5", ROOTED),
    "added to the setup": answer(RIGHT.replace("np.sqrt", "sqrt")).prepend(
        "setup", "from numpy import sqrt"
    ),
    "kernel magic": answer(f"%autosave 0\n%load_ext autoreload\n%autoreload 2\n%cd .\n{RIGHT}"),
}
REPAIRED = {
    "error above the answer": answer(f"1 / 0\n{RIGHT}"),
    "hang above the answer": answer(f"while True: pass\n{RIGHT}"),
    "crash below the answer": answer(f"{RIGHT}\nimport os; os.abort()"),
    "two in one cell": answer(f"{RIGHT}\n{WRONG}"),
    "helper mended below": answer(WITH_ROOT, "root = abs").add(SQUARE_ROOT),
    "broken by a failed cell": answer(RIGHT, "np = None\n1 / 0"),
    "reset": answer(RIGHT, "%reset -f"),
    "sleeping scratch": answer(RIGHT, "import time; time.sleep(1000)"),
    "stubborn scratch": answer(
        RIGHT, "while True:\n    try:\n        while True: pass\n    except: pass"
    ),
    "waiting threads": answer(
        RIGHT, "import threading\nt = threading.Timer(999, print)\nt.start()\nt.join()"
    ),
    "greedy scratch": answer(RIGHT, "kept = []\nwhile True: kept.append(np.empty(2**24))"),
    "deep folders": answer(RIGHT, "import os\nwhile True: os.mkdir('d'); os.chdir('d')"),
    "exit": answer(RIGHT, "exit()", "import sys; sys.exit(1)", "raise KeyboardInterrupt"),
    "closed streams": answer(RIGHT, "import sys; sys.stdout.close(); sys.stderr.close()"),
}


@pytest.mark.parametrize("case", GREEN)
def test_what_is_green_in_jupyter_earns_its_points(case):
    marks = marks_of(GREEN[case], seconds=60)
    assert sum(mark.score or 0 for mark in marks.values()) == FULL, marks[TEST]


@pytest.mark.parametrize("case", REPAIRED)
def test_a_right_answer_survives_what_stands_around_it(case):
    marks = marks_of(REPAIRED[case], seconds=1)
    assert sum(mark.score or 0 for mark in marks.values()) == FULL, marks[TEST]


@pytest.mark.parametrize("switch", ["%%script false", "%%writefile old.py", "%%markdown"])
def test_an_answer_that_is_switched_off_is_not_attempted(switch):
    mark = marks_of(answer(f"{switch}\n{RIGHT}"))[TEST]
    assert (mark.score, mark.verdicts[0].outcome) == (0, "not attempted")


def test_an_endless_answer_is_charged_for_sleeping_too():
    mark = marks_of(answer(f"import time\n{HEAD}\n    while True: time.sleep(0.01)"), seconds=0.5)[
        TEST
    ]
    assert (mark.score, mark.trouble) == (0, "")
    assert "more than 0.5 seconds" in mark.verdicts[0].message


def test_an_experiment_is_not_run_for_an_answer_that_is_simply_wrong(tmp_path):
    witness = tmp_path / "ran"
    blank, notebook = Notebook.blank(), answer(WRONG)
    for each in (blank, notebook):
        each.add(f"ROOT = 0.5\nopen({str(witness)!r}, 'w')", "setup", tags=["demo"])
    assert scores_of(notebook, blank, confined=False)[TEST] == 0
    assert not witness.exists()
    assert scores_of(notebook.set(ANSWER, ROOTED), blank, confined=False)[TEST] == 3
    assert witness.exists()


@pytest.mark.parametrize("lesson", locations.lessons())
def test_no_model_answer_seems_to_need_an_experiment(lesson):
    """Otherwise each wrong answer in that lesson would make the grader run its experiments."""
    cells = read_cells((locations.SOLUTIONS / f"{lesson}.ipynb").read_bytes())
    template = Template(lesson, blanked(cells))
    script = Script(template, find_work(template, cells))
    assert any(step.is_skipped for step in script.steps)
    assert {step.role for step in script.behind(template.exercises)} <= {"given", "answer"}
