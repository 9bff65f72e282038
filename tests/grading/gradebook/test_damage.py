"""The gradebook is backed up, and a lost or damaged file gets a message that names it."""

import errno
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from bnlib import files
from bnlib.errors import UserError
from bnlib.grading.course import Course
from bnlib.grading.gradebook import backups
from bnlib.grading.gradebook.opening import opened
from classroom import FORWARD, FULL, Class, Notebook, run


@pytest.fixture(scope="module")
def marked(new_class):
    course = new_class()
    course.submit("ada", Notebook.solved())
    course.grade()
    course.mark_by_hand("ada", 2)
    course.grade()
    return course


@pytest.fixture
def course(marked, tmp_path):
    return Class(shutil.copytree(marked.root, tmp_path / "my course"))


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


def open_and_close(course):
    with opened(Course(course.root)):
        pass


def recreated_by_nbgrader(path):
    execute(path, "drop table bnlib_result")
    for table in ("grade", "comment", "submitted_notebook", "submitted_assignment"):
        execute(path, f"delete from {table}")


def without_a_page(path):
    ((page,),) = execute(path, "select rootpage from sqlite_master where name = 'grade'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))


ACCIDENTS = {
    "deleted": (Path.unlink, "missing"),
    "emptied": (lambda path: path.write_bytes(b""), "empty"),
    "recreated": (recreated_by_nbgrader, "empty"),
    "overwritten": (lambda path: path.write_text("student,mark\n" * 99), "damaged"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
    "a page lost": (without_a_page, "damaged"),
    "a value lost": (lambda path: execute(path, "update bnlib_result set items = '{'"), "damaged"),
}


@pytest.mark.parametrize("accident", ACCIDENTS)
def test_the_message_names_the_gradebook_and_the_command_that_restores_it(course, accident):
    path, (happen, word) = course.root / "gradebook.db", ACCIDENTS[accident]
    before = backups.backups(course.root)
    happen(path)
    with pytest.raises(UserError, match=f"gradebook.db is {word}") as error:
        open_and_close(course)
    assert backups.backups(course.root) == before
    (command,) = (line for line in str(error.value).splitlines() if line.startswith("  cp "))
    subprocess.run(command, shell=True, check=True)
    open_and_close(course)
    assert execute(path, "select sum(manual_score) from grade") == [(2,)]


def test_no_command_rebuilds_a_deleted_gradebook_unasked(course, tmp_path):
    (course.root / "gradebook.db").unlink()
    for words in (
        ("bnlib", "grade"),
        ("bnlib", "teach", "."),
        ("nbgrader", "export"),
        ("nbgrader", "autograde", FORWARD, "--force"),
        ("nbgrader", "generate_assignment", FORWARD, "--force"),
    ):
        said = run(course.root, *words, check=False)
        assert "gradebook.db is missing" in said
        assert "Traceback" not in said
    assert course.scores() == {"ada": FULL + 2}

    for folder in ("autograded", backups.FOLDER):  # as the message says
        shutil.move(course.root / folder, tmp_path)
    course.grade()
    assert course.scores() == {"ada": FULL}


def test_reruns_add_no_backup(course):
    before = backups.backups(course.root)
    course.grade()
    course.grade("--force")
    assert backups.backups(course.root) == before


def test_backups_are_bounded_and_grading_pushes_out_no_manual_mark(course):
    def change(statement):
        execute(course.root / "gradebook.db", statement)
        with closing(sqlite3.connect(course.root / "gradebook.db")) as database:
            backups.back_up(course.root, database)

    def manual_marks():
        query = "select max(manual_score) from grade"
        return [execute(path, query)[0][0] for path in backups.backups(course.root)]

    change("update grade set manual_score = null")
    for number in range(25):
        change(f"update grade set auto_score = {number}")
    assert manual_marks() == [None] * backups.RECENT + [2]
    for number in range(25):
        change(f"update grade set manual_score = {number}")
    assert manual_marks() == list(range(24, 24 - backups.BY_HAND, -1))


def test_a_full_gradebook_is_named(course):
    with pytest.raises(UserError, match=r"gradebook\.db cannot be used: .* Free some space"):  # noqa: SIM117
        with opened(Course(course.root)) as gradebook:
            connection = gradebook.db.connection()
            connection.exec_driver_sql("pragma max_page_count = 1")
            connection.exec_driver_sql("update bnlib_result set name = zeroblob(1000000)")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_names_the_file_and_keeps_the_old_one(tmp_path):
    target = tmp_path / "grades.csv"
    target.write_text("old")
    (tmp_path / ".grades.csv.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space") as error:
        files.write(target, "new")
    assert (error.value.errno, error.value.filename) == (errno.ENOSPC, str(target))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".bnlib/course.json", ""),
        (".bnlib/course.json", "[]"),
        (".bnlib/course.json", '{"seed": "x", "lessons": {}, "format": 2}'),
        (".bnlib/course.json", '{"seed": 1, "lessons": null, "format": 2}'),
        ("nbgrader_config.py", "c.Execute.timeout = "),
        ("nbgrader_config.py", "c.CourseDirectory.source_directory = 3"),
        ("nbgrader_config.py", "c.CourseDirectory.db_url = 'gradebook.db'"),
    ],
)
def test_a_damaged_setting_is_named(course, name, content):
    (course.root / name).write_text(content)
    with pytest.raises(UserError, match=name):
        Course(course.root)


def test_files_that_can_be_written_again_are(course):
    notebook = course.root / "autograded" / "ada" / FORWARD / f"{FORWARD}.ipynb"
    whole = notebook.read_bytes()
    for path in (notebook, course.root / "grades.csv", course.root / "report.html"):
        path.write_bytes(b"")
    course.grade()
    assert notebook.read_bytes() == whole
    assert course.scores() == {"ada": FULL + 2}
