"""From each system's bulk download to its gradebook, filled in."""

import io
import unicodedata
import zipfile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnlib.errors import UserError
from bnlib.grading.intake import uploads
from bnlib.grading.intake.senders import safe_id, senders
from classroom import BACKWARD, FORWARD, FULL, WRONG, Notebook, save, zipped

FILE = f"{FORWARD}.ipynb"
RIGHT, ONE_WRONG = Notebook.solved(), Notebook.solved().set("batchnorm_forward", WRONG)


def inner_zip():
    return zipped(io.BytesIO(), {f"work/{FILE}": RIGHT, "../../escape.txt": "x"}).getvalue()


# Each has students with 8 points, with 5, and with an unreadable file; and one who handed in nothing.
SYSTEMS = {
    "canvas": (
        {
            f"doejo_101_9001_{FILE}": ONE_WRONG,
            f"doejo_101_9007_{FORWARD}-1.ipynb": RIGHT,
            "王小明_LATE_102_9002_my work.ipynb": ONE_WRONG,
            "roeal_103_9003_lesson.pdf": "%PDF-1.7",
            "leftsam_999_9004_all.zip": inner_zip(),
            f"__MACOSX/._doejo_101_9001_{FILE}": "junk",
        },
        "Student,ID,SIS User ID,Section,Quiz (7),Forward pass (8),Current Score\n"
        "    Points Possible,,,,200.00,20.00,(read only)\n"
        '"Doe, Jo",101,s1,A,102.00,{},1.00\n王小明,102,s2,A,101.00,{},\n"Roe, Al",103,s3,A,,,\nNil,104,s4,A,,,\n',
        ["16", "10"],
    ),
    "moodle": (
        {
            f"Jo Doe_11_assignsubmission_file/{FILE}": RIGHT,
            "Jo Doe_11_assignsubmission_onlinetext/onlinetext.html": "<p>Hello</p>",
            "Jo Doe_12_assignsubmission_file_x.ipynb": ONE_WRONG,
            f"Zoë Öz_13_assignsubmission_file_/{FILE}": "",
        },
        "ID;Vollständiger Name;Status;Bewertung;Bestwertung;Zuletzt geändert\r\n"
        "Teilnehmer/in11;Jo Doe;Abgegeben;{};25,00;-\r\nTeilnehmer/in12;Jo Doe;Abgegeben;{};25,00;-\r\n"
        "Teilnehmer/in13;Zoë Öz;Abgegeben;;25,00;-\r\nTeilnehmer/in14;Nil;Keine Abgabe;;25,00;-\r\n",
        ["20", "12,5"],
    ),
    "blackboard": (
        {
            f"Home_work 4_j_doe_attempt_2027-03-01-09-00-00_{FILE}": ONE_WRONG,
            f"Home_work 4_j_doe_attempt_2027-03-02-09-00-00_{FILE}": RIGHT,
            "Home_work 4_j_doe_attempt_2027-03-02-09-00-00.txt": "Name: Jo Doe",
            f"Home_work 4_xm7_attempt_2027-03-01-10-00-00_{FILE}": ONE_WRONG,
            "Home_work 4_al_attempt_2027-03-01-10-00-00.txt": "Name: Al Roe",
        },
        "Last Name\tFirst Name\tUsername\tHome_work 4 [Total Pts: 10 Score] |42\n"
        "Doe\tJo\tJ_Doe\t{}\n王\t小明\txm7\t{}\nRoe\tAl\tal\tNeeds Grading\nNil\tN\tnil\t\n",
        ["8", "5"],
    ),
    "brightspace": (
        {
            f"10001-500001 - Jo Doe - Oct 10, 2026 1022 PM/{FILE}": RIGHT,
            f"10001-500001 - Jo Doe - Oct 10, 2026 1122 AM/{FILE}": ONE_WRONG,
            f"10002-500001 - José Núñez - Oct 9, 2026 905 AM - {FILE}": ONE_WRONG,
            f"10003-500001 - Al Roe - Oct 9, 2026 905 AM/{FILE}": "<html>",
            "index.html": "<html>",
        },
        "OrgDefinedId,Last Name,First Name,Lesson 4 Points Grade <Numeric MaxPoints:10>,End-of-Line Indicator\n"
        "#1,Doe,Jo,{},#\n#2,Nunez,Jose,{},#\n#3,Roe,Al,,#\n#4,Nil,N,,#\n",
        ["8", "5"],
    ),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_from_the_download_to_the_upload(course, tmp_path, system):
    members, export, marks = SYSTEMS[system]
    download = zipped(tmp_path / "download.zip", members)
    sheet = save(tmp_path / "export.csv", export.format("", ""))
    before = download.read_bytes()

    summary = course.grade(download, sheet)

    assert (course.root / "export-filled.csv").read_bytes().decode() == export.format(*marks)
    assert list(course.scores().values()).count(None) == 1
    assert "as they need attention" in summary
    assert "until their written answers are marked" in summary
    assert ("Unmatched, so not filled in: leftsam (999)" in summary) == (system == "canvas")
    assert download.read_bytes() == before
    assert not list(course.root.parent.rglob("escape.txt"))
    assert ", 0 of them new" in course.grade(download)
    download.unlink()
    assert ", 0 of them new" in course.grade()


def test_a_later_download_replaces_an_earlier_one_for_good(course, tmp_path):
    name = f"Jo Doe_11_assignsubmission_file/{FILE}"
    first = zipped(tmp_path / "first.zip", {name: ONE_WRONG})
    backdated = {name.replace(FILE, "timestamp.txt"): "2001-01-01"}  # by the student, to no avail
    course.grade(first)
    course.grade(zipped(tmp_path / "second.zip", {name: RIGHT} | backdated))
    course.grade(first)
    assert course.scores() == {"11": FULL}


def test_loose_notebooks(course, tmp_path):
    folder = tmp_path / "handed in"
    save(folder / "ada.IPYNB", RIGHT)
    save(folder / f"bob_{FILE}", ONE_WRONG)
    save(folder / f"bob {BACKWARD} (1).ipynb", Notebook.solved(BACKWARD))
    save(folder / unicodedata.normalize("NFD", "Zoë") / FILE, RIGHT)
    save(folder / ".ipynb_checkpoints" / "ada-checkpoint.ipynb", ONE_WRONG)
    save(folder / "notes.txt", "for myself")
    course.grade(folder, save(tmp_path / FILE, RIGHT))
    scores = course.scores()
    (unnamed,) = (student for student in scores if student.startswith("unnamed-"))
    assert scores == {"ada": FULL, "bob": FULL - 3, "Zoë": FULL, unnamed: FULL}
    assert course.scores(BACKWARD)["bob"] == 12
    assert course.rows(BACKWARD)["ada"]["status"] == "missing"


def test_no_entry_lands_outside_the_course(course, tmp_path):
    names = ["../../ada.ipynb", f"{tmp_path}/bob.ipynb", "..\\..\\cy.ipynb", "C:/dee.ipynb"]
    download = zipped(tmp_path / "download.zip", dict.fromkeys(names, RIGHT))
    course.grade(download)
    assert set(course.scores().values()) == {FULL}
    assert list(tmp_path.iterdir()) == [download]
    assert list(course.root.parent.iterdir()) == [course.root]


@pytest.mark.parametrize(
    ("path", "students"),
    [
        (["hw/ada.ipynb", "hw/bob.ipynb"], ["ada", "bob"]),
        (["hw/ada/x.ipynb", "hw/bob/x.ipynb"], ["ada", "bob"]),
        ([f"ada/{FILE}", f"ada/Copy of {FILE}"], ["ada", "ada"]),
        ([f"submitted/ada/{FORWARD}/{FILE}"], ["ada"]),
        ([f"{FORWARD}/ada.ipynb", f"{FORWARD}/ada (1).ipynb"], ["ada", "ada"]),
        ([f"ada_{FILE}", "j.doe.ipynb"], ["ada", "j.doe"]),
        ([f"{FORWARD}_j_doe_attempt_2027-03-01-09-00-00_x.ipynb"], ["j_doe"]),
        (["ada_2027_0301_final.ipynb"], ["ada_2027_0301_final"]),
        (["ada_2027_1_x.ipynb", "bob_2027_1_x.ipynb"], ["ada_2027_1_x", "bob_2027_1_x"]),
        (["ada_1_7_x.ipynb", "eve_2_8_Ada_1_assignsubmission_file_x.ipynb"], ["1", "2"]),
        (["Eve_2_assignsubmission_file_Ada_1_assignsubmission_file_x.ipynb"], ["2"]),
        (
            ["hw_4_77_attempt_2027-03-01-09-00-00_x", "hw_4_78_attempt_2027-03-01-09-00-00_x"],
            ["77", "78"],
        ),
    ],
)
def test_who_sent_a_file(path, students):
    parts = [tuple(each.split("/")) for each in path]
    assert [each.student for each in senders(parts, [FORWARD], None, nested=False)] == students


def test_in_submitted_the_folder_alone_names_the_student():
    (sender,) = senders([("eve", FORWARD, "ada_1_7_x.ipynb")], [FORWARD], None, nested=True)
    assert sender.student == "eve"


def test_an_export_called_grades_csv_is_not_overwritten(course):
    course.submit("ada", RIGHT)
    export = save(course.root / "grades.csv", "Username,Forward pass\nada,\n")
    assert "Rename it" in course.grade(export, check=False)
    assert export.read_text() == "Username,Forward pass\nada,\n"


def test_times_in_names_are_read_in_the_given_zone():
    names = [("a_b_attempt_2027-07-01-09-00-00_x",), ("1-2 - Jo - Jan 5, 2027 1222 AM", "x")]
    found = senders(names, [], ZoneInfo("Europe/Berlin"), nested=False)
    assert [each.time for each in found] == ["2027-07-01 07:00:00", "2027-01-04 23:22:00"]


@given(st.text(min_size=1), st.text(min_size=1))
def test_ids_are_safe_and_stay_distinct(a, b):
    assert not set(safe_id(a)) & set('/\\<>"\0') and not safe_id(a).startswith(".")
    assert (safe_id(a) == safe_id(b)) == (a == b)


def test_limits_are_enforced_before_anything_is_unpacked(course, tmp_path):
    bomb = tmp_path / "bomb.zip"
    with zipfile.ZipFile(bomb, "w") as archive:
        archive.writestr("ada.ipynb", bytes(RIGHT))
        archive.writestr("bob.ipynb", "{}")
        archive.getinfo("bob.ipynb").file_size = 2**30
    course.grade(bomb)
    assert course.scores() == {"ada": FULL, "bob": None}
    assert "limit of 100 MB" in course.rows()["bob"]["notes"]

    with zipfile.ZipFile(bomb, "w") as archive:
        archive.writestr("bob.ipynb", "{}")
        archive.getinfo("bob.ipynb").file_size = 2**40
    with pytest.raises(UserError, match="unpacks to more than"):
        uploads.uploads(bomb)
    with pytest.raises(UserError, match="100,000 files"):
        uploads.uploads(zipped(bomb, dict.fromkeys(map(str, range(100_001)), "")))


def test_bad_input_gets_a_sentence(course, tmp_path):
    whole = zipped(tmp_path / "whole.zip", {"ada.ipynb": RIGHT}).read_bytes()
    assert "cut short" in course.grade(save(tmp_path / "cut.zip", whole[:-30]), check=False)
    assert "no file or folder" in course.grade("nowhere.zip", check=False)
    assert "nothing to grade" in course.grade(check=False)
    assert "bnlib teach" in type(course)(tmp_path).grade(check=False)
