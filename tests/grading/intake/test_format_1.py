"""What instructors did to `collected/` in format 1 still holds, with every mark and comment."""

import json
import shutil

import pytest

from classroom import BACKWARD, FORWARD
from released.stored import unpack


@pytest.fixture
def stored(desk_at, tmp_path):
    return desk_at(unpack("class", tmp_path))


@pytest.fixture
def downloads(tmp_path):
    return sorted(unpack("downloads", tmp_path).iterdir())


def test_each_moodle_student_becomes_one_person(stored):
    stored.grade()
    assert stored.scores() == {
        "101": 10,
        "102": 7.5,
        "103": 8,
        "104": None,
        "grace": 6.75,
        "hal": 0,
    }
    assert stored.scores(BACKWARD) == dict.fromkeys(stored.scores()) | {
        "101": 13.5,
        "102": 0,
        "104": 12,
        "grace": 12,
    }
    assert stored.folders("feedback") == list(stored.scores())
    assert "Très bien." in stored.feedback("101", BACKWARD)
    assert not stored.commands
    assert ", 0 of them new" in stored.grade()


@pytest.mark.parametrize("old_id_is_back", [False, True])
def test_a_folder_that_was_renamed(stored, downloads, old_id_is_back):
    collected = stored.root / "collected"
    (shutil.copytree if old_id_is_back else shutil.move)(collected / "102", collected / "ben")
    for inputs in ([], downloads):
        stored.grade(*inputs)
        assert (stored.scores()["ben"], stored.scores(BACKWARD)["ben"]) == (7.5, 0)
        assert not {"102", "201"} & stored.scores().keys()
        assert "only eps is misplaced" in stored.feedback("ben")


def test_a_folder_that_landed_inside_another(stored, downloads):
    shutil.move(stored.root / "collected/203", stored.root / "collected/103")
    for inputs in ([], downloads):
        stored.grade(*inputs)
        assert (stored.scores(BACKWARD)["103"], stored.scores(BACKWARD)["101"]) == (13.5, None)
        assert stored.scores()["101"] == 10


def test_a_mark_for_a_notebook_in_another_lessons_folder_stays(stored):
    (stored.root / "submitted/hal" / FORWARD).rename(stored.root / "submitted/hal" / BACKWARD)
    stored.grade()
    assert stored.rows()["hal"]["raw_score"] == "8.0"


def test_a_misread_id_is_corrected_when_the_download_comes_again(stored):
    (record,) = (stored.root / "collected/203").glob("*.json")
    fields, name = json.loads(record.read_bytes()), "team_red_77_5001_x.ipynb"
    fields["sender"] |= {"name": "203", "from_lms": False}
    record.write_text(json.dumps(fields | {"filename": name}))
    stored.grade(stored.zip("d.zip", {name: record.with_suffix(".ipynb").read_bytes()}))
    assert stored.scores(BACKWARD)["77"] == 13.5
    assert "203" not in stored.scores()


def test_a_name_that_was_read_in_the_wrong_encoding_is_corrected(stored):
    name, collected = "王小明".encode("gbk"), stored.root / "collected"
    folder = (collected / "203").rename(collected / name.decode("cp437"))
    (record,) = folder.glob("*.json")
    fields = json.loads(record.read_bytes())
    fields["sender"] |= {"student": folder.name, "name": folder.name, "from_lms": False}
    record.write_text(json.dumps(fields))
    stored.grade()
    download = stored.zip("d.zip", {"@@@@@@.ipynb": record.with_suffix(".ipynb").read_bytes()})
    download.write_bytes(download.read_bytes().replace(b"@@@@@@", name))
    stored.grade(download, "--encoding", "gbk")
    assert stored.scores(BACKWARD)["王小明"] == 12
    assert folder.name not in stored.scores()
