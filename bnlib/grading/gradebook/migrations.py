"""Bringing the gradebook of a course that an earlier version stored up to today's format."""

import re
from html import unescape
from typing import Any

import sqlalchemy as sql
from nbgrader.api import Gradebook

from bnlib.grading.gradebook.tables import RESULTS


def migrate(gradebook: Gradebook) -> None:
    """Upgrade every row that needs it. Running this twice, as after a crash, does no harm."""
    if not sql.inspect(gradebook.engine).has_table(RESULTS.name):
        return
    rows = gradebook.db.execute(sql.select(*RESULTS.c["lesson", "student", "items"])).all()
    for lesson, student, items in rows:
        if items and any("outcomes" in item for item in items.values()):
            upgraded = {name: _from_format_1(item) for name, item in items.items()}
            row = RESULTS.update().filter_by(lesson=lesson, student=student)
            gradebook.db.execute(row, {"items": upgraded})
    gradebook.db.commit()


def _from_format_1(item: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored each verdict as HTML, and its outcome beside it."""
    verdicts = [
        {"exercise": exercise, "outcome": outcome, "mistake": mistake, "details": _details(html)}
        for (exercise, outcome, mistake), html in zip(
            item["outcomes"], item["verdicts"], strict=True
        )
    ]
    kept = {key: item[key] for key in ("auto_score", "digest", "answer", "exercises")}
    return kept | {"verdicts": verdicts}


def _details(html: str) -> list[str | dict[str, str]]:
    """The paragraphs and listings. This HTML is our own, and all the text in it is escaped."""
    return [
        {"text": unescape(text)} if tag == "pre" else unescape(re.sub("</?code[^>]*>", "`", text))
        for tag, text in re.findall(r"<(p|pre) [^>]*>(.*?)</\1>", html, re.DOTALL)
    ]
