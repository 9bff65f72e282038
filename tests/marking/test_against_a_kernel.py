"""Notebooks made of students' habits get the marks here that they get in a real Jupyter kernel.

Set BNLIB_NOTEBOOKS to try more of them than the usual few.
"""

import os
import re
from random import Random

import nbformat
import pytest
from nbclient import NotebookClient
from nbgrader.utils import determine_grade

from classroom import Notebook
from one_notebook import scores_of

# Each way defines the variable `K` as `V`, in one or more cells. `@` is a number of its own.
DEFINITIONS = [
    ["K = V"],
    ["K = %time V"],
    ["_, K = %time (0, V)"],
    ["%%time\nK = (V + 8\n%len('abcd'))"],
    ["%%capture\nprint('quiet')\nK = V"],
    [">>> K = (\n...     V)"],
    ["def set@():\n    global K\n    K = V", "set@()"],
    ["box@ = [9]\ndef fill@(b): b[0] = V", "fill@(box@)", "K = box@[0]"],
    ["class Fit@:\n    def fit(self): self.k = V\nm@ = Fit@()", "history = m@.fit()", "K = m@.k"],
    ["np.random.seed(@)", "K = V + np.random.randint(99) - np.random.RandomState(@).randint(99)"],
    ["%%writefile mine@.py\nK = V", "from mine@ import *"],
    ["%%writefile script@.py\nK = V", "%run script@.py"],
    ["import os\nos.makedirs('d@/e')\nnp.save('d@/e/k', V)", "K = float(np.load('d@/e/k.npy'))"],
    ["import pickle\nclass P@: k = V", "K = pickle.loads(pickle.dumps(P@())).k"],
    ["from __future__ import annotations", "def get@() -> Unknown: return V\nK = get@()"],
    ["%env K_TEXT=V", "import os\nK = float(os.environ['K_TEXT'])"],
    ["V", "K = _"],
    ["K = 9", "K = V"],
    ["K = V", "%%script false --no-raise-error\nK = 9"],
    ["K = V + 1", "K -= 1"],
    ["exec('K = V')"],
    ["import asyncio\nK = await asyncio.sleep(0, V)"],
    ["import matplotlib.pyplot as plt\nplt.plot([1])", "K = V + len(plt.get_fignums())"],
    ["K = V + 0 * len(digits)"],
]
OPENINGS = [
    "!echo a \\\n  b",
    "!false",
    "? np.var",
    "np.mean?",
    "%config InlineBackend.figure_format = 'retina'",
    "%precision 3",
    "%who",
    "%autosave 0",
    "%timeit -n1 -r1 1 + 1",
    "display('hello')",
    "import warnings; warnings.warn('careful')",
]
SCRATCH = [
    "1 / 0",
    "def (",
    "%no_such_magic",
    "undefined_name",
    "import absent_package",
    "ls",
    "%%bash\ntrue",
]
WRAPPINGS = ["{}", "{}", "%%time\n{}", "%%capture\n{}", "{}\n\nundefined_name"]


def generated(seed):
    """The instructor's notebook, a student's, and the tests that the student's answers deserve."""
    random = Random(seed)
    blank, notebook, deserved = Notebook.blank(), Notebook.solved(), {}
    names = [c["id"] for c in notebook.cells if f"test_{c['id']}" in [d["id"] for d in blank.cells]]
    for number, name in enumerate(names):
        variable, is_right = f"K{number}", random.random() < 0.7
        # Each way comes up in turn, so that a few notebooks cover them all.
        way = DEFINITIONS[(seed * len(names) + number) % len(DEFINITIONS)]
        if number == 0 and "digits" in way[0]:  # the experiment stands below the first answer
            way = DEFINITIONS[0]
        spelled = {"K": variable, "V": "1.0" if is_right else "2.0", "@": str(number)}
        cells = [re.sub(r"\b[KV]\b|@", lambda m, s=spelled: s[m[0]], cell) for cell in way]
        for cell in [*random.sample(SCRATCH, 2), *cells, *random.sample(SCRATCH, 1)]:
            notebook.add(cell).move(
                notebook.cells[-1]["id"], notebook.cells.index(notebook.cell(name))
            )
        source = notebook.cell(name)["source"].replace("\n", f"\n    assert {variable} == 1\n", 1)
        opening = "\n".join(random.sample(OPENINGS, 2))
        notebook.set(name, random.choice(WRAPPINGS).format(f"{opening}\n{source}"))
        for each in (blank, notebook):
            each.add_test(f"own{number}", 1, f"assert {variable} == 1").cells[-1]["id"] = (
                f"own{number}"
            )
        deserved |= {f"test_{name}": is_right, f"own{number}": is_right}
    return blank, notebook, deserved


def in_a_kernel(notebook, folder):
    node = nbformat.reads(bytes(notebook).decode(), as_version=4)
    NotebookClient(node, allow_errors=True, timeout=300).execute(cwd=folder)
    tests = [
        c
        for c in node.cells
        if c.cell_type == "code" and c.metadata.get("nbgrader", {}).get("grade")
    ]
    return {cell.metadata.nbgrader.grade_id: determine_grade(cell)[0] for cell in tests}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("BNLIB_NOTEBOOKS", 8))))
def test_the_same_marks_as_in_a_kernel(seed, tmp_path):
    blank, notebook, deserved = generated(seed)
    theirs = in_a_kernel(notebook, tmp_path)
    assert {name: score > 0 for name, score in theirs.items()} == deserved
    assert scores_of(notebook, blank) == theirs
