"""The exercises, which `index.py` lists by lesson.

Each lesson has one module, such as `l04_forward_pass` for lesson `04_forward_pass`.
"""

import difflib
from functools import cache
from importlib import import_module

from bnlib.checker import Exercise
from bnlib.checker.exercise import Answer
from bnlib.checker.observe import observe
from bnlib.checker.record import Observation
from bnlib.exercises.index import EXERCISES

PUBLIC_SEED = 2015
"""The seed of the cases in a learner's notebook. A class is graded on a seed of its own."""


@cache
def lesson_of() -> dict[str, str]:
    """The lesson of every exercise, in the order of the course. This imports no lesson's module."""
    return {name: lesson for lesson, names in EXERCISES.items() for name in names}


@cache
def find(name: str) -> Exercise:
    """The exercise of this name. The first call imports its lesson's module."""
    if not isinstance(name, str):
        raise TypeError('Name the exercise first, in quotes: check("my_answer", my_answer).')
    if name not in lesson_of():
        similar = difflib.get_close_matches(name, lesson_of(), n=1)
        advice = f"Did you mean {similar[0]!r}?" if similar else "Use the name in the lesson."
        raise ValueError(f"There is no exercise {name!r}. {advice}")
    members = vars(import_module(f"{__name__}.l{lesson_of()[name]}")).values()
    return next(each for each in members if isinstance(each, Exercise) and each.name == name)


def observe_answer(name: str, answer: Answer, seed: int) -> Observation:
    """Run an answer on the exercise's cases, and record what it does.

    The answer may call the learner's answers to earlier exercises. If it then fails, it is also
    tried with the references in their place, so that one mistake costs its points only once.
    """
    exercise, order = find(name), list(lesson_of())
    earlier = set(order[: order.index(name)])
    return observe(exercise, answer, seed, earlier, lambda other: find(other).reference)
