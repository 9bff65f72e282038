"""The instructor's own test code, run in place and marked as stock nbgrader marks it.

These tests get a shell apart from the checks, so that no verdict can quote a hidden test.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from bnlib.checker.verdict import Verdict
from bnlib.marking.cells import Cell, has_code, has_hidden_tests, quiet_checks, split_checks
from bnlib.marking.dependencies import names_used
from bnlib.marking.process.messages import Failure, Obstacle, Ran, Run
from bnlib.marking.script import Script, Step
from bnlib.marking.sitting import Goal, Notebook, Result, Sitting, failure_verdict, pursue

HIDDEN = "A test fails. Some of these tests are hidden."


def run_own_tests(notebook: Notebook, checked: Mapping[str, Goal]) -> dict[Cell, Goal]:
    """All the tries of each test cell that is more than a `check`."""
    script = notebook.script
    tests = [test for test in script.template.tests if _is_own(test)]
    goals = {test: Goal(names_used(test.source)) for test in tests}
    if not goals:
        return goals
    # An answer that is known to hang need not be waited for at length.
    hangs = any(result.died for goal in checked.values() for result in goal.results)
    seconds = notebook.seconds if hangs else notebook.patience
    pursue(notebook, goals.values(), lambda s: _sit(s, goals, seconds, {}), tidy=False)

    wrong = {
        name for name in script.template.exercises if not (name in checked and checked[name].passed)
    }
    failing = [test for test, goal in goals.items() if not goal.passed]
    stand_ins = {test: _used_indirectly(script, test, wrong) for test in tests} if failing else {}
    if any(stand_ins[test] for test in failing):
        for test in failing:
            goals[test].stop, goals[test].obstacle = stand_ins[test], None
            goals[test].results *= not stand_ins[test]
        pursue(notebook, goals.values(), lambda s: _sit(s, goals, seconds, stand_ins), tidy=False)
    return goals


def _is_own(test: Cell) -> bool:
    names, code = split_checks(test.source)
    return not names or has_code(code)


def _used_indirectly(script: Script, test: Cell, wrong: set[str]) -> list[str]:
    """The wrong answers that a test reaches only through later answers."""
    given = [index for index, step in enumerate(script.steps) if step.role not in ("answer", "own")]
    direct = script.dependencies.behind(names_used(test.source), within=given)[1]
    reached = script.dependencies.behind(direct)[1]
    tested = direct | set(script.template.slots_of(test))
    slots = [slot.grade_id for slot in script.template.slots]
    last = max((index for index, name in enumerate(slots) if name in tested), default=0)
    return [name for name in slots[:last] if name in (wrong & reached) - tested]


def _sit(
    sitting: Sitting, goals: dict[Cell, Goal], seconds: float, stand_ins: dict[Cell, list[str]]
) -> None:
    script, has_seen_secrets = sitting.notebook.script, False
    own = [step for step in sitting.steps if step.role == "own"]
    needed = {step for goal in goals.values() for step in goal.behind(script)} if own else set()

    def run_test(step: Step, test: Cell) -> None:
        nonlocal has_seen_secrets
        has_seen_secrets |= has_hidden_tests(test.source)
        request = Run(quiet_checks(test.source), stand_ins=stand_ins.get(test, ()))
        result = _result(test, sitting.run(step, seconds, request))
        # A test can look at what a command did to the files without getting an error.
        slots = script.template.slots_of(test)
        marked = [s for s in sitting.left_out if s.original and s.original.grade_id in slots]
        if command := next(filter(None, map(sitting.left_out.get, [*marked, step])), None):
            result = replace(result, obstacle=result.obstacle or Obstacle("refused", command))
        if has_seen_secrets and not result.verdict.passed and not result.credit:
            secret = result.verdict.message.partition("\n")[2]
            result = replace(
                result, verdict=Verdict(test.grade_id, "wrong", (HIDDEN,)), secret=secret
            )
        goals[test].results.append(result)

    tests = {step: step.original for step in sitting.steps if step.original in goals}
    tests = {step: test for step, test in tests.items() if step.role == "test"}
    for step in sitting.steps:
        if test := tests.get(step):
            run_test(step, test)
        elif step.role == "test":  # a check calls the answer, which may set a variable
            sitting.run(step, request=Run(quiet_checks(step.source)))
        else:
            sitting.run(step, None if step.role == "own" and step not in needed else seconds)

    # A helper that stands below a test was there when the student ran that test again.
    for step, test in tests.items():
        if test and not goals[test].passed and goals[test].results[-1].error == "NameError":
            below = sitting.steps[sitting.steps.index(step) :]
            if any(each in own and each in below for each in goals[test].behind(script)):
                run_test(step, test)


def _result(test: Cell, ran: Ran) -> Result:
    """An error or any text on stderr costs all the points, and a number is partial credit."""
    name, points = test.grade_id, float(test.nbgrader["points"])
    if ran.failures or ran.stderr:
        failure = ran.failures[0] if ran.failures else Failure(0, "stderr", ran.stderr)
        error = "" if failure.error in ("AssertionError", "stderr") else failure.error
        return Result(failure_verdict(name, failure), error, not failure.error, failure.obstacle)
    with suppress(ValueError):
        if 0 <= (score := float(ran.value)) < points:
            partial = Verdict(
                name, "wrong", (f"The test gives {score:g} of its {points:g} points.",)
            )
            return Result(partial, credit=score)
    return Result(Verdict(name, "passed"))
