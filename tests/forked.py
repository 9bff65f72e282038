"""Running `python -m ...` without waiting for nbgrader to be imported each time.

Those imports take longer than grading a small class. So one server process does them once, and
forks a child for each command. The child is a process of its own, with its own exit status.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

PRELOADED = ["bnlib.grading.run", "bnlib.grading.teach", "nbgrader.apps", __name__]


def run_module(words, folder, environment):
    """What `subprocess.run` gives for `python -m WORDS`, with the output captured as text."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    words = list(map(str, words))
    with tempfile.TemporaryDirectory() as scratch:
        logs = [Path(scratch, "stdout"), Path(scratch, "stderr")]
        child = context.Process(target=_main, args=(words, folder, environment, logs))
        child.start()
        try:
            child.join()
        finally:
            child.kill()  # in case the test was interrupted
        printed = [log.read_text(encoding="utf-8") for log in logs]
    return subprocess.CompletedProcess(words, child.exitcode, *printed)


def _main(words, folder, environment, logs):
    for stream, log in zip((sys.stdout, sys.stderr), logs, strict=True):
        with log.open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
        stream.reconfigure(encoding="utf-8")
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, os.getcwd())
    sys.argv = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)
