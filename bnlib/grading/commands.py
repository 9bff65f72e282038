"""Spelling out the `bnlib grade` command that answers a question, ready to copy and paste."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from bnlib.grading.questions import Question

_GRADE = "bnlib grade "
PLACEHOLDER = "STUDENT_ID"
"""Stands in a command where nothing suggests who the student is."""


def ask(text: str, *options: object) -> Question:
    """A question that `bnlib grade` with these options settles."""
    return Question(text, f"{_GRADE}{quoted(*options)}")


def with_arguments(question: Question, arguments: Sequence[object]) -> Question:
    """The question, with these arguments at the start of its command."""
    if not (arguments and question.command):
        return question
    return replace(
        question, command=question.command.replace(_GRADE, f"{_GRADE}{quoted(*arguments)} ", 1)
    )


def quoted(*words: object) -> str:
    """The words as this system's shell reads them. Students choose some of them."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))
