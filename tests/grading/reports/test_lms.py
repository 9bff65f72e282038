"""An export gives the same marks however a spreadsheet saved it, and comes back in that form."""

import csv
import io

import pytest

from bnlib.errors import UserError
from bnlib.grading.gradebook.standings import CellMark, Standing
from bnlib.grading.reports import lms
from classroom import BACKWARD, FORWARD, save


def standing(student, score, name="", lesson=FORWARD):
    return Standing(lesson, student, name, marks={"all": CellMark(score, 10, False)})


def saved(rows, separator=",", encoding="utf-8", line_end="\r\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows(rows)
    return text.getvalue().encode(encoding)


def filled(tmp_path, content, standings, columns=()):
    export, target = save(tmp_path / "export.csv", content), tmp_path / "filled.csv"
    notes = "\n".join(lms.fill(export, target, standings, columns))
    return target.read_bytes(), notes


@pytest.mark.parametrize("above", [[], [["Grades, spring term"], []], [["Grades", "", "", ""]]])
@pytest.mark.parametrize("line_end", ["\r\n", "\n", "\r"])
@pytest.mark.parametrize(
    ("separator", "decimal"), [(",", "."), (";", ","), (";", "."), ("\t", ",")]
)
@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-8", "王小明"),
        ("utf-8-sig", "Ольга Петрова"),
        ("utf-16", "王小明"),
        ("cp1252", "José Müller"),
        ("gbk", "王小明"),
    ],
)
def test_every_form(tmp_path, above, line_end, separator, decimal, encoding, name):
    def table(first, second):
        return [
            *above,
            ["Student", "id", "Quiz (1)", "04_FORWARD_PASS (2)"],
            ["Doe, Jo", "7", f"1{decimal}5", first],
            ["", "", "", ""],
            [name, "8", f"7{decimal}0", second],
        ]

    form = (separator, encoding, line_end)
    # Three characters are too few to tell one Asian encoding from another: only an id matches then.
    standings = [standing("7", 7.5), standing("8" if encoding == "gbk" else "elsewhere", 3, name)]
    result, _ = filled(tmp_path, saved(table("", ""), *form), standings)
    assert result == saved(table(f"7{decimal}5", "3"), *form)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize(
    "rows",
    [
        [["Student", "ID", "Forward pass (1)"], ["Mögliche Punkte", "", "20"], ["Jo", "7", "?"]],
        [["Identifier", "Grade", "Maximum Grade"], ["Participant 7", "?", "20"]],
    ],
)
def test_the_maximum_is_found_in_any_language_and_order(tmp_path, rows, order):
    content = saved([[row[column] for column in order] for row in rows])
    result, _ = filled(tmp_path, content.replace(b"?", b""), [standing("7", 6)])
    assert result == content.replace(b"?", b"12")


def test_namesakes_are_not_guessed(tmp_path):
    rows = [["Last", "First", "Forward pass"], ["Li", "Wei", ""], ["Li", "Wei", ""]]
    result, notes = filled(tmp_path, saved(rows), [standing("1", 5, "Wei Li")])
    assert result == saved(rows)
    assert "Unmatched, so not filled in: Wei Li (1)" in notes


def test_a_namesake_with_another_id_gets_nobody_elses_mark(tmp_path):
    rows = [["Student", "ID", "Forward pass"], ["Doe, Jo", "1", ""], ["Li, Wei", "2", ""]]
    result, notes = filled(tmp_path, saved(rows), [standing("1", 5), standing("3", 9, "liwei")])
    rows[1][2] = "5"
    assert result == saved(rows)
    assert "Unmatched, so not filled in: liwei (3)" in notes


def test_an_unclear_column_is_asked_for_and_may_hold_several_lessons(tmp_path):
    rows = [["Username", "Week 1 (1)", "Week 2 (2)"], ["ada", "", ""]]
    standings = [standing("ada", 5), standing("ada", 7, lesson=BACKWARD)]
    with pytest.raises(UserError, match="--column"):
        filled(tmp_path, saved(rows), standings)
    result, _ = filled(tmp_path, saved(rows), standings, ["week 2=4,5"])
    assert result == saved([rows[0], ["ada", "", "12"]])


def test_marks_of_another_assignment_are_not_overwritten_on_a_guess(tmp_path):
    rows = [["Username", "Midterm (1)"], ["ada", "88"]]
    with pytest.raises(UserError, match="--column"):
        filled(tmp_path, saved(rows), [standing("ada", 5)])


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "no table"), (b"PK\x03\x04\x00\x00\x08\xff" * 9, "as CSV")]
)
def test_other_files_are_refused(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        filled(tmp_path, content, [standing("ada", 5)])
