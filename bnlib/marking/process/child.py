"""The process in which a learner's code runs. It observes, and reaches no verdict.

It reads one job as a line of JSON. For each task it writes the number of each step as that starts,
`-1` when the steps are done, and then the result.
"""

import ast
import builtins
import io
import json
import linecache
import os
import sys
from contextlib import redirect_stderr, suppress
from functools import cache
from typing import IO, Any
from unittest.mock import MagicMock

from bnlib import exercises
from bnlib.checker.observe import MAX_TEXT, learners_traceback, muted
from bnlib.checker.record import to_plain
from bnlib.marking.statements import parse


def serve(jobs: IO[bytes], results: IO[bytes]) -> None:
    """Run one job."""

    def send(message: Any) -> None:
        results.write(json.dumps(message).encode() + b"\n")
        results.flush()

    send("ready")
    job = json.loads(jobs.readline())
    _act_like_a_notebook()
    for task in job["tasks"]:
        variables: dict[str, Any] = {"__name__": "__main__"}
        errors: dict[int, str] = {}
        pending = list(enumerate(task["steps"]))
        for _ in range(2):  # a second round, for cells that stand above what they need
            undefined = []
            for number, (cell, index) in pending:
                send(number)
                try:
                    with muted():
                        _run(job["cells"][cell], index, variables)
                    errors.pop(number, None)
                except BaseException as error:
                    errors[number] = learners_traceback(error)
                    undefined += [(number, (cell, index))] * isinstance(error, NameError)
            pending = undefined
        send(-1)
        if task["test"]:
            send(_test(task["test"], variables))
        elif (name := task["exercise"]) in variables:
            observation = exercises.observe_answer(name, variables[name], job["seed"])
            send({"observation": to_plain(observation)})
        else:
            send({"error": next(reversed(errors.values()), f"NameError: {name} is not defined")})


def _act_like_a_notebook() -> None:
    """Lines that work in Jupyter or on Colab must not fail an answer here."""
    vars(builtins).update(input=lambda *_: "", display=print, get_ipython=MagicMock())
    for name in ("google", "google.colab"):
        sys.modules[name] = MagicMock()


@cache
def _parsed(source: str) -> tuple[str, list[ast.stmt]]:
    filename = f"<cell {len(linecache.cache)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return filename, parse(source)


def _run(source: str, index: int, variables: dict[str, Any]) -> Any:
    filename, body = _parsed(source)
    if isinstance(node := body[index], ast.Expr):
        return eval(compile(ast.Expression(node.value), filename, "eval"), variables)
    return exec(compile(ast.Module([node], []), filename, "exec"), variables)


def _test(source: str, variables: dict[str, Any]) -> dict[str, Any]:
    """Run an instructor's own test as nbgrader would, except that a warning costs nothing."""
    try:
        value = None
        with muted(), redirect_stderr(io.StringIO()) as stderr:
            for index in range(len(_parsed(source)[1])):
                value = _run(source, index, variables)
    except BaseException as error:
        return {"error": learners_traceback(error)}
    if stderr.getvalue():
        return {"error": stderr.getvalue()[:MAX_TEXT]}
    with suppress(Exception):
        return {"score": float(repr(value))}
    return {}


def silence() -> None:
    """Detach the standard streams, so that nothing the learner prints can reach the results."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    os.close(nowhere)


if __name__ == "__main__":
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    silence()
    for module in sys.argv[1:]:
        __import__(module)
    serve(*streams)
