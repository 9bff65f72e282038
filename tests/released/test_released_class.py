"""A class that the release graded opens whole, and keeps its marks, comments and feedback."""

import csv
import shutil

import pytest
from bs4 import BeautifulSoup
from nbgrader.api import Gradebook

from classroom import run
from released.stored import contents, unpack

FORWARD, BACKWARD = "04_forward_pass", "05_backward_pass"
SCORES = {
    (FORWARD, "Ada Lovelace"): "10.0",
    (FORWARD, "Ben Okafor"): "7.5",
    (FORWARD, "Zoë Öztürk"): "8.0",
    (FORWARD, "Dev Patel"): "",
    (FORWARD, "grace"): "6.75",
    (FORWARD, "hal"): "0.0",
    (BACKWARD, "Ada Lovelace"): "13.5",
    (BACKWARD, "Ben Okafor"): "0.0",
    (BACKWARD, "Dev Patel"): "12.0",
    (BACKWARD, "grace"): "12.0",
}
KEPT_COLUMNS = (
    *("duedate", "timestamp", "raw_score", "late_submission_penalty", "score", "max_score"),
    *("status", "unmarked"),
)


def person(first_name, last_name, student_id):
    """People are compared by name, because one person may have several Moodle ids."""
    return " ".join(filter(None, (first_name, last_name))) or student_id


def rows(path):
    """The rows of a grades file for work that was handed in, by lesson and person."""
    with path.open(encoding="utf-8-sig", newline="") as table:
        found = [row for row in csv.DictReader(table) if row["status"] != "missing"]
    by_person = {
        (row["assignment"], person(row["first_name"], row["last_name"], row["student_id"])): row
        for row in found
    }
    assert len(by_person) == len(found), "somebody has two rows for one lesson"
    return by_person


def totals(path):
    return {key: [row[column] for column in KEPT_COLUMNS] for key, row in rows(path).items()}


def cell_marks(root):
    """Every mark and comment in nbgrader's own tables."""
    found = {}
    with Gradebook(f"sqlite:///{root / 'gradebook.db'}", "batchnorm") as gradebook:
        for student in gradebook.students:
            who = person(student.first_name, student.last_name, student.id)
            for notebook in (each for work in student.submissions for each in work.notebooks):
                for grade in notebook.grades:
                    marks = (grade.auto_score, grade.manual_score, grade.extra_credit)
                    found[notebook.name, who, grade.name] = (*marks, grade.needs_manual_grade)
                for comment in notebook.comments:
                    found[notebook.name, who, comment.name, "comment"] = comment.manual_comment
    return found


def feedback(root, key):
    lesson, student = key[0], rows(root / "grades.csv")[key]["student_id"]
    page = root / "feedback" / student / lesson / f"{lesson}.html"
    return BeautifulSoup(page.read_text(encoding="utf-8"), "html.parser")


def assert_feedback_kept(released, root, selector):
    """The text of these elements of each released page is on today's page too."""
    for key in SCORES:
        today = feedback(root, key).get_text()
        for element in feedback(released, key).select(selector):
            assert element.get_text().removeprefix("Comment: ") in today, key


def assert_whole(released, root):
    assert totals(root / "grades.csv") == totals(released / "grades.csv")
    assert cell_marks(root) == cell_marks(released)
    assert "0.5" in rows(root / "grades.csv")[FORWARD, "Zoë Öztürk"]["notes"]
    assert_feedback_kept(released, root, ".score strong, .answer, .note:has(strong)")
    assert "eps_outside_root" in feedback(root, (FORWARD, "Ben Okafor")).get_text()
    assert "eps_outside_root" in (root / "report.html").read_text(encoding="utf-8")


def without_pages(root):
    """Delete what `bnlib grade` writes last, so that a test cannot read the release's copy."""
    shutil.rmtree(root / "feedback")
    (root / "grades.csv").unlink()
    (root / "report.html").unlink()
    return root


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The class as the release left it. No command runs here."""
    return unpack("class", tmp_path_factory.mktemp("released"))


@pytest.fixture
def root(tmp_path):
    return unpack("class", tmp_path)


def test_the_stored_class_holds_what_its_readme_says(released):
    assert {key: row["score"] for key, row in rows(released / "grades.csv").items()} == SCORES
    assert cell_marks(released)[FORWARD, "Ben Okafor", "test_batchnorm_forward"][:2] == (0, 1.5)
    ada = feedback(released, (FORWARD, "Ada Lovelace"))
    assert "w[i](x)" in ada.select(".answer")[-1].get_text()
    assert ada.select_one(".note:has(strong)").get_text().endswith("<i>well</i> put.")


def test_export_works_before_any_command_has_upgraded_the_class(released, root):
    run(root, "nbgrader", "export", "--to", "exported.csv")
    assert totals(root / "exported.csv") == totals(released / "grades.csv")


def test_teaching_again_changes_nothing_of_the_instructors(released, root):
    run(root, "bnlib", "teach", ".")
    before, after = contents(released), contents(root)
    changed = {name for name in before if before[name] != after.get(name)}
    assert changed <= {".bnlib/course.json", "gradebook.db", "nbgrader_config.py"}
    assert (
        (root / "nbgrader_config.py")
        .read_bytes()
        .startswith((released / "nbgrader_config.py").read_bytes())
    )
    assert "release/batchnorm-course.zip" in after
    assert not (root / "source" / "06_identity_recovery").exists()  # left out on purpose
    assert cell_marks(root) == cell_marks(released)


def test_grading_again_keeps_everything(released, root, tmp_path):
    run(without_pages(root), "bnlib", "grade")
    assert_whole(released, root)
    collected = contents(root / "collected").values()
    assert all(path.read_bytes() in collected for path in released.glob("collected/*/*.ipynb"))
    assert contents(root / "submitted") == contents(released / "submitted")

    # The older download comes last, and must not undo Zoë's resubmission.
    downloads = unpack("downloads", tmp_path)
    names = ("backward.zip", "forward-second.zip", "forward-first.zip")
    run(without_pages(root), "bnlib", "grade", *(downloads / name for name in names))
    assert_whole(released, root)

    run(root, "nbgrader", "export", "--to", "exported.csv")
    assert totals(root / "exported.csv") == totals(released / "grades.csv")


def test_stored_verdicts_are_migrated_when_the_files_are_gone(released, root):
    for folder in [*(root / "submitted").iterdir(), *(root / "collected").glob("*0[123]")]:
        shutil.rmtree(folder)  # all but Dev's unreadable file, whose report would go with it
    for _ in range(2):
        run(without_pages(root), "bnlib", "grade")
        assert_whole(released, root)
        assert_feedback_kept(released, root, ".tex2jax_ignore > *")  # every line of every verdict


def test_a_mark_that_was_set_aside_returns_with_its_answer(root):
    for notebook in root.glob("collected/103/*.ipynb"):
        if b"Yes, it is the same." not in notebook.read_bytes():
            notebook.unlink()
            notebook.with_suffix(".json").unlink()
    run(root, "bnlib", "grade")
    assert rows(root / "grades.csv")[FORWARD, "Zoë Öztürk"]["score"] == "8.5"
