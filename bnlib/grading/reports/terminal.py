"""The summary of a run that is printed in the terminal. It fits on one screen."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from bnlib.grading.gradebook.standings import Standing
from bnlib.grading.gradebook.tables import ATTENTION, GRADED, REPAIRED
from bnlib.grading.questions import Question
from bnlib.grading.reports import pages

SHOWN = 8
"""How many students are listed on the screen. The report has them all."""


def overview(
    found: list[Standing], count: int, questions: Sequence[Question] = ()
) -> Iterator[str]:
    yield f"{len(found)} submissions, {count} of them new or changed."
    yield ""
    yield f"{'':30}{GRADED:>8}{REPAIRED:>10}{ATTENTION:>17}{'mean':>13}{'to mark':>9}"
    for lesson in dict.fromkeys(standing.lesson for standing in found):
        group = [standing for standing in found if standing.lesson == lesson]
        statuses = Counter(standing.status for standing in group)
        scores = [standing.score for standing in group if standing.score is not None]
        mean = f"{fmean(scores):.1f} / {max(each.points for each in group):g}" if scores else ""
        yield (
            f"{lesson or 'lesson unknown':30}{statuses[GRADED]:>8}{statuses[REPAIRED]:>10}"
            f"{statuses[ATTENTION]:>17}{mean:>13}{sum(each.unmarked for each in group):>9}"
        )
    for title, group in (
        ("No score, and needing attention:", [each for each in found if each.score is None]),
        (
            "Graded, but worth a look:",
            [each for each in found if each.score is not None and each.flags],
        ),
    ):
        if group:
            yield from ("", title)
            yield from (f"  {each.who}: {each.flags[0]}" for each in group[:SHOWN])
        if len(group) > SHOWN:
            yield f"  and {len(group) - SHOWN} more in {pages.REPORT}"
    if questions:
        yield from ("", "Questions for you:")
        for question in questions[:SHOWN]:
            yield f"  {question.text}"
            if question.command:
                yield f"    {question.command}"
    if len(questions) > SHOWN:
        yield f"  and {len(questions) - SHOWN} more in {pages.REPORT}"
    if unmarked := sum(standing.unmarked for standing in found):
        yield ""
        yield f"{unmarked} answers are unmarked. Mark them in the formgrader, then run this again."
    yield ""


def say(*lines: str) -> None:
    """Students' text must not steer the terminal."""
    print("\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines))
