"""The filled export changes no entry that we did not write, and lists every change."""

import pytest
from handed_in import EIGHT, FIVE, TWELVE, canvas, moodle, worksheet

from classroom import BACKWARD


@pytest.fixture
def graded(desk):
    desk.grade(desk.zip("a.zip", canvas({"al_1_11": EIGHT, "bo_2_12": FIVE, "cy_3_13": EIGHT})))
    return desk


def gradebook(title, *entries):
    rows = (
        f"{name},{n},{entry}\n"
        for n, (name, entry) in enumerate(zip(("Al", "Bo", "Cy"), entries, strict=True), 1)
    )
    return f"Student,ID,{title}\n" + "".join(rows)


@pytest.mark.parametrize("entries", [["3", "4", ""], ["", "", ""]])
@pytest.mark.parametrize(
    "title", ["Lesson 4 quiz (7)", "Midterm: forward pass (7)", "Lesson 5 (7)"]
)
def test_another_assignments_column_is_not_filled(graded, title, entries):
    graded.grade(graded.export(gradebook(title, *entries)), check=False)
    assert not list(graded.root.glob("export*"))
    assert graded.commands[0][-1] == f"--column={title}=04_forward_pass"
    assert "--column" in (graded.root / "report.html").read_text(encoding="utf-8")


def test_the_lessons_own_column_is_filled_beside_a_quiz(graded):
    graded.grade(
        graded.export(gradebook("Lesson 4 quiz (7),Homework 2: Forward pass (8)", "3,", "4,", ","))
    )
    assert (graded.filled(2), graded.filled(3)) == (["3", "4", ""], ["8", "5", "8"])
    assert not graded.commands


def test_entries_of_others_stay_until_the_instructor_says_otherwise(graded):
    export = graded.export(gradebook("Lesson 4 (7)", "EX", "9", "Needs Grading"))
    graded.grade(export)
    assert graded.filled(2) == ["EX", "9", "8"]
    assert "Al (1) has EX, ours is 8" in graded.said
    marks, _ = graded.commands
    graded.bnlib(*marks[1:])
    assert '"Lesson 4 (7)", Bo (2): 9 -> 5' in graded.said
    graded.grade(export)
    assert graded.filled(2) == ["EX", "5", "8"]
    listed = (graded.root / "export-changes.txt").read_text(encoding="utf-8")
    assert listed.endswith('Bo (2): 9 -> 5\n"Lesson 4 (7)", Cy (3): Needs Grading -> 8\n')


def test_a_second_upload_replaces_our_own_entries_only(graded):
    graded.grade(graded.export(gradebook("Hausaufgabe (7)", "", "", "")))
    for student in "123":
        graded.mark_by_hand(student, 2)
    graded.grade(graded.export(gradebook("Hausaufgabe (7)", "8.00", "6.00", ""), "later.csv"))
    assert graded.filled(2, "later") == ["10", "6.00", "10"]

    # Once the LMS has our 10, an 8 in its place is the instructor's.
    graded.grade(graded.export(gradebook("Hausaufgabe (7)", "10.00", "", "")))
    graded.grade(graded.export(gradebook("Hausaufgabe (7)", "8.00", "", "")))
    assert graded.filled(2) == ["8.00", "7", "10"]


def test_a_second_upload_to_moodle(desk):
    sheet = worksheet((11, "Jo Doe"))
    desk.grade(desk.zip("a.zip", moodle({"Jo Doe_11": EIGHT})), desk.export(sheet))
    desk.mark_by_hand("11", 1.5)
    desk.grade(desk.export(sheet.replace(",,", ",8.00,")))
    assert (desk.filled(2), desk.commands) == (["9.5"], [])


def test_the_worksheet_of_another_assignment_is_not_filled(desk):
    desk.grade(desk.zip("a.zip", moodle({"Jo Doe_11": EIGHT})))
    desk.grade(desk.export(worksheet((51, "Jo Doe"))), check=False)
    assert not (desk.root / "export-filled.csv").exists()


def test_a_column_is_remembered_and_can_be_changed(graded):
    export = graded.export(gradebook("Week 1 (7),Week 2 (8)", ",", ",", ","))
    graded.grade(export, "--column", "Week 1=4")
    graded.grade(export)
    assert (graded.filled(2), graded.filled(3)) == (["8", "5", "8"], [""] * 3)
    graded.grade(export, "--column", "Week 2=4")
    graded.grade(export)
    assert (graded.filled(2), graded.filled(3)) == ([""] * 3, ["8", "5", "8"])
    assert "holds ids or names" in graded.grade(export, "--column", "ID=4", check=False)


def test_a_sum_with_an_unknown_part_is_withheld(graded):
    graded.submit("1", TWELVE, BACKWARD)
    graded.submit("2", "cut sh", "homework", "work.ipynb")
    export = graded.export(gradebook("Midterm (7)", "", "", ""))
    graded.grade(export, "--column", "Midterm=4,5")
    assert graded.filled(2) == ["20", "", "8"]
    assert "a part of the sum is not known: Bo (2)" in graded.said
    assert "did not hand in: Cy (3)" in graded.said
    graded.answer()
    assert graded.filled(2) == ["20", "5", "8"]


def test_a_pdf_in_place_of_one_of_two_lessons_withholds_the_sum(desk):
    both = {
        "al_1_11": EIGHT,
        "al_1_12": TWELVE,
        "bo_2_13": FIVE,
        "bo_2_14": TWELVE,
        "cy_3_15": FIVE,
    }
    others = {"cy_3_16_second.pdf": "%PDF-1.7", "al_1_17_plot.pdf": "%PDF-1.7"}
    export = desk.export(gradebook("Midterm (7)", "", "", ""))
    desk.grade(desk.zip("a.zip", canvas(both) | others), export, "--column", "Midterm=4,5")
    assert desk.filled(2) == ["20", "17", ""]
    assert len(desk.commands) == 1


def test_an_entry_of_ours_that_no_longer_stands_is_listed(graded):
    graded.grade(graded.export(gradebook("Lesson 4 (7)", "", "", "")))
    graded.grade(graded.export(gradebook("Lesson 4 (7)", "8", "5", "8")), "--student", "3", "2")
    assert "no longer stands: Cy (3)" in graded.said


def test_a_similar_name_is_suggested_and_not_filled(desk):
    export = desk.export("Username,Last Name,First Name,Lesson 4\nal1,Lovelace,Ada,\nbo2,Fox,Bo,\n")
    desk.grade(desk.zip("a.zip", {"ada.ipynb": EIGHT, "bo2.ipynb": FIVE}), export)
    assert desk.filled(3) == ["", "5"]
    desk.answer()
    assert (desk.filled(3), desk.commands) == (["8", "5"], [])
    assert desk.scores() == {"ada": 8, "bo2": 5}
