"""Spelling out the `bnlib grade` command that answers a question, ready to copy and paste."""

import os
import shlex
import subprocess

from bnlib.grading.questions import Question

PLACEHOLDER = "STUDENT_ID"
"""Stands in a command where nothing suggests who the student is."""


def ask(text: str, *options: object) -> Question:
    """A question that `bnlib grade` with these options settles."""
    return Question(text, f"bnlib grade {quoted(*options)}")


def quoted(*words: object) -> str:
    """The words as this system's shell reads them. Students choose some of them."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)(list(map(str, words)))
