"""Time and peak memory of whole commands, and the classes that they are tried on."""

import json
import os
import random
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from bnlib import locations

Command = Sequence[str | Path]
BNLIB = [sys.executable, "-m", "bnlib"]
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_SLIPS = [
    ("axis=0", "axis=1"),
    ("np.sqrt(", "("),
    (" + eps", ""),
    (".mean(", ".sum("),
    (" - ", " + "),
]


@dataclass
class Cost:
    seconds: float
    megabytes: float
    """The peak of the whole process tree, with shared pages counted once."""


def cost(*jobs: tuple[Path, Command], memory: bool = False, cores: int | None = None) -> Cost:
    """Run the commands side by side, each in its folder. Sampling memory costs a little time."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | ONE_THREAD | {"PATH": path}
    start, peak = time.perf_counter(), 0
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    running = [subprocess.Popen(words, cwd=cwd, env=environment, **quiet) for cwd, words in jobs]
    tops = [psutil.Process(process.pid) for process in running]
    for process in tops if cores else ():
        process.cpu_affinity(process.cpu_affinity()[-(cores or 0) :])
    while memory and any(process.poll() is None for process in running):
        with suppress(psutil.Error):
            family = [each for top in tops for each in (top, *top.children(recursive=True))]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.2)
    for process in running:
        if process.wait():
            raise RuntimeError(f"{process.args} failed")
    return Cost(time.perf_counter() - start, peak / 2**20)


def notebook_of_student(lesson: str, number: int) -> dict[str, Any]:
    """A worked notebook, with its plots. One answer in three has a slip, and no two are equal."""
    rng = random.Random(number)
    notebook = json.loads((locations.COURSE / f"{lesson}.ipynb").read_bytes())
    solved = json.loads((locations.SOLUTIONS / f"{lesson}.ipynb").read_bytes())
    for cell, model in zip(notebook["cells"], solved["cells"], strict=True):
        cell.update({key: model[key] for key in ("outputs", "execution_count") if key in model})
        if cell["metadata"].get("nbgrader", {}).get("solution"):
            text = "".join(model["source"]).replace("### END SOLUTION", f"# student {number}")
            text = text.replace("### BEGIN SOLUTION", f"attempt_{number} = {number}")
            if cell["cell_type"] == "markdown":
                text = f"The answer of student {number}."
            elif rng.random() < 1 / 3:
                text = text.replace(*rng.choice(_SLIPS), 1)
            cell["source"] = text
    return notebook


def new_course(root: Path, lesson: str, students: range) -> Path:
    """A course of one lesson, with these students' notebooks in `submitted/`."""
    cost((root.parent, [*BNLIB, "teach", root, "--lessons", lesson]))
    for number in students:
        folder = root / "submitted" / f"student{number}" / lesson
        folder.mkdir(parents=True)
        text = json.dumps(notebook_of_student(lesson, number))
        (folder / f"{lesson}.ipynb").write_text(text, encoding="utf-8")
    return root
