"""The marks of one notebook. `bnlib grade` and `bnlib progress` both come here."""

import threading
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

from bnlib import exercises
from bnlib.checker.judge import NOT_ATTEMPTED, judge
from bnlib.checker.observe import MAX_TEXT
from bnlib.checker.record import from_plain
from bnlib.checker.verdict import Listing, Verdict
from bnlib.marking.answers import Work
from bnlib.marking.cells import Cell, split_checks
from bnlib.marking.process.runner import Runner, Task
from bnlib.marking.slicer import Slicer, steps_of
from bnlib.marking.template import Template

_judging = threading.Lock()  # running a named mistake redirects the whole process's streams
_RANK = {"passed": 3, "mistake": 2, "wrong": 1, "not attempted": 0}


@dataclass(frozen=True)
class Mark:
    """The result of one test cell."""

    score: float | None
    """None if the cell is left unmarked: the notebook lacks the exercise, or there is `trouble`."""
    verdicts: list[Verdict]
    trouble: str = ""
    """What kept the grader from a fair mark, and the cure. The student may read it."""
    for_marker: str = ""
    """What only the instructor may read, such as the error of a hidden test."""


def mark(template: Template, work: Work, runner: Runner) -> dict[str, Mark]:
    """The mark of every test cell, by grade id."""
    slicer = Slicer(template, work.cells)
    verdicts = _judge_all(template.exercises, slicer, runner)
    marks = {}
    for test in template.tests:
        names, code = split_checks(test.source)
        found = [verdicts[name] for name in names]
        score = float(test.nbgrader["points"])
        if steps_of(code) or not names:
            verdict, score = _own_test(template, test, slicer, runner)
            found.append(verdict)
        if work.absent.intersection(names):
            marks[test.grade_id] = Mark(None, [])
        else:
            passed = all(verdict.passed for verdict in found[: len(names)])
            marks[test.grade_id] = Mark(score if passed else 0.0, found)
    return marks


def _judge_all(names: list[str], slicer: Slicer, runner: Runner) -> dict[str, Verdict]:
    """Each round runs, in one process, the next try of every exercise that still needs one."""
    searches = {name: _best_verdict(name, slicer, runner.seed) for name in names}
    results: dict[str, Any] = dict.fromkeys(names)
    verdicts = {}
    while results:
        tasks = {}
        for name, result in results.items():
            try:
                tasks[name] = searches[name].send(result)
            except StopIteration as end:
                verdicts[name] = end.value
        results = dict(zip(tasks, runner.run(list(tasks.values())), strict=True))
    return verdicts


def _best_verdict(name: str, slicer: Slicer, seed: int) -> Generator[Task, dict[str, Any], Verdict]:
    """Try each fair reading of the notebook, until one passes."""
    verdicts = []
    if error := slicer.syntax_error(name):
        verdicts.append(_failure(name, "The cell with this answer is not valid Python:", error))
    for program in slicer.versions(name):
        result = yield Task(program, name)
        if "died" in result and (alone := slicer.alone(name, program)) != program:
            result = yield Task(alone, name)
        verdict = _verdict(name, result, seed)
        unexplained = verdict.outcome == "wrong" and "died" not in result
        if unexplained and (whole := slicer.everything(program)) != program:
            second = _verdict(name, (yield Task(whole, name)), seed)
            verdict = second if second.passed else verdict
        if verdict.passed:
            return verdict
        verdicts.append(verdict)
    untouched = Verdict(name, "not attempted", (NOT_ATTEMPTED,))
    return max(verdicts, key=lambda verdict: _RANK[verdict.outcome], default=untouched)


def _verdict(name: str, result: dict[str, Any], seed: int) -> Verdict:
    if "observation" not in result:
        return _no_result(name, result)
    exercise = exercises.find(name)
    try:
        observation = from_plain(result["observation"], len(exercise.cases))
    except ValueError:
        return _no_result(name, {"died": "interfered with the checker"})
    with _judging:
        return replace(judge(exercise, observation, seed), arguments=None)  # they may be tensors


def _own_test(
    template: Template, test: Cell, slicer: Slicer, runner: Runner
) -> tuple[Verdict, float]:
    """An instructor's own test code, in a process to itself so that nothing else can quote it."""
    name, points = test.grade_id, float(test.nbgrader["points"])
    code = split_checks(test.source)[1]
    # Tests may share variables, as cells of one notebook do.
    wanted = {used for step in steps_of(code) for used in step.statement.uses}
    shared: list[Any] = []
    for earlier in reversed(template.tests[: template.tests.index(test)]):
        for step in reversed(steps_of(earlier.source)):
            if wanted & step.statement.binds:
                shared.insert(0, step)
                wanted |= step.statement.uses
    program = (*slicer.before(test, [*shared, *steps_of(code)]), *shared)
    (result,) = runner.run([Task(program, test=code or "pass")])

    if "error" in result or "died" in result:
        if any("HIDDEN TESTS" in source for source in [code, *(step.cell for step in shared)]):
            return Verdict(name, "wrong", ("A test fails. Some of these tests are hidden.",)), 0.0
        return _no_result(name, result), 0.0
    score = result.get("score")
    if isinstance(score, float) and 0 <= score < points:  # nbgrader's partial credit
        return Verdict(name, "wrong", ("The test gives partial credit.",)), score
    return Verdict(name, "passed"), points


def _no_result(name: str, result: dict[str, Any]) -> Verdict:
    if "error" in result:
        return _failure(name, "Your code raises an error:", result["error"])
    return Verdict(name, "wrong", (f"Your code {str(result.get('died'))[:MAX_TEXT]}.",))


def _failure(name: str, sentence: str, error: Any) -> Verdict:
    return Verdict(name, "wrong", (sentence, Listing(str(error)[: 4 * MAX_TEXT])))
