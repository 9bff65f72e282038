"""Something that the grader will not guess, and that the instructor has to settle."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Question:
    """It is shown in the terminal and in the class report, and never in a student's feedback."""

    text: str
    command: str = ""
    """The one command that settles it, quoted for the shell. Empty if no command does."""
