"""Make `stored.tar.xz` and `exercises.json` by using the release as its users did.

    python tests/released/make_fixtures.py CHECKOUT

CHECKOUT is a checkout of the release. All the code that runs is taken from there, including its
`tests/classroom.py`.
"""

import inspect
import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = Path(sys.argv[1]).resolve()
sys.path[:0] = [str(CHECKOUT), str(CHECKOUT / "tests")]
os.environ["PYTHONPATH"] = str(CHECKOUT)

from bnlib import exercises  # noqa: E402
from classroom import BACKWARD, FORWARD, WRONG, Class, Notebook, run, save, zipped  # noqa: E402

MARKUP = "No: w[i](x) uses the whole batch. Alone, y = <b>beta</b>, since 0 < eps & x = mean."
RAISES = "def skewness(x):\n    raise ValueError('<not> done & `dusted`')"
UNKNOWN_MISTAKE = "def output_statistics(var, gamma, beta, eps=1e-5):\n    return beta, 7 * var"
NO_GAMMA = """def scale_shift_backward(dy, x_hat, gamma):
    return dy, (dy * x_hat).sum(axis=0), dy.sum(axis=0)"""


def moodle_download(path, lesson, notebooks):
    members = {f"{who}_assignsubmission_file/{lesson}.ipynb": nb for who, nb in notebooks.items()}
    path.parent.mkdir(exist_ok=True)
    return zipped(path, members)


def hand_in(course, student, notebook, lesson, time):
    save(course.submit(student, notebook, lesson).with_name("timestamp.txt"), time)


def make_class(root):
    run(root, "bnlib", "teach", "class", "--lessons", "4", "5")
    course = Class(root / "class")
    config = course.root / "nbgrader_config.py"
    save(config, config.read_text().replace("# c.LateSubmissionPlugin", "c.LateSubmissionPlugin"))
    course.nbgrader("db", "assignment", "add", FORWARD, "--duedate", "2027-03-01 23:59:00 UTC")

    forward = {
        "Ada Lovelace_101": Notebook.solved().set("written", MARKUP),
        "Ben Okafor_102": Notebook.solved().set("batchnorm_forward", WRONG),
        "Zoë Öztürk_103": Notebook.solved().set("written", "Yes, it is the same."),
        "Dev Patel_104": bytes(Notebook.solved())[:3000],
    }
    backward = {
        "Ada Lovelace_203": Notebook.solved(BACKWARD),
        "Ben Okafor_201": Notebook.blank(BACKWARD).set("scale_shift_backward", NO_GAMMA),
        "Dev Patel_202": Notebook.solved(BACKWARD).duplicate("gradient_paths"),
    }
    grace = Notebook.solved().set("skewness", RAISES).set("output_statistics", UNKNOWN_MISTAKE)
    hand_in(course, "grace", grace, FORWARD, "2027-03-01 18:30:00 UTC")
    hand_in(course, "grace", Notebook.solved(BACKWARD), BACKWARD, "2027-03-08 09:00:00 UTC")
    hand_in(course, "hal", Notebook.solved(), FORWARD, "2027-03-02 08:00:00 UTC")
    course.grade(moodle_download(root / "downloads/forward-first.zip", FORWARD, forward))
    course.grade(moodle_download(root / "downloads/backward.zip", BACKWARD, backward))

    course.mark_by_hand("101", 2, comment="Exactly, and <i>well</i> put.")
    course.mark_by_hand("102", 1, comment="The second half is missing.")
    course.mark_by_hand("102", 1.5, cell="test_batchnorm_forward")
    course.mark_by_hand("103", 0.5, comment="Look at the mean again.")
    course.mark_by_hand("grace", 1.5)
    with course.gradebook() as gradebook:
        comment = gradebook.find_comment("batchnorm_forward", FORWARD, FORWARD, "102")
        comment.manual_comment = "Half marks: only eps is misplaced."
        gradebook.find_grade("written", FORWARD, FORWARD, "grace").extra_credit = 0.25
        grade = gradebook.find_grade("written", BACKWARD, BACKWARD, "203")
        grade.manual_score, grade.needs_manual_grade = 1.5, False
        comment = gradebook.find_comment("written", BACKWARD, BACKWARD, "203")
        comment.manual_comment = "Très bien."
        gradebook.db.commit()

    forward["Zoë Öztürk_103"] = Notebook.solved()
    course.grade(moodle_download(root / "downloads/forward-second.zip", FORWARD, forward))
    (course.root / "release/batchnorm-course.zip").unlink()  # a large copy of the library


def make_workspace(root):
    run(root, "bnlib", "start", "workspace", "--no-launch", "--fresh", "05")
    workspace = root / "workspace"
    save(workspace / "01_feature_scaling.ipynb", Notebook.solved("01_feature_scaling"))
    begun = Notebook.blank().set("batchnorm_forward", WRONG).add("1 / 0  # scratch")
    begun.set("batch_statistics", Notebook.solved().cell("batch_statistics")["source"])
    save(workspace / f"{FORWARD}.ipynb", begun)
    save(workspace / f"{BACKWARD}-fresh.ipynb", Notebook.solved(BACKWARD))
    save(workspace / "notes.txt", "Ask why eps goes under the root.\n")
    print(run(workspace, "bnlib", "progress"))


def copy_solutions(root):
    for path in (CHECKOUT / "solutions").glob("*.ipynb"):
        notebook = Notebook(path)
        for cell in notebook.cells:
            cell.get("outputs", []).clear()
        save(root / "solutions" / path.name, notebook)


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def list_exercises():
    listed = {
        name: f"{lesson} {signature(exercises.find(name).reference)}"
        for name, lesson in exercises.lesson_of().items()
    }
    save(HERE / "exercises.json", json.dumps(listed, indent=1) + "\n")


def pack(root):
    with tarfile.open(HERE / "stored.tar.xz", "w:xz") as archive:
        for path in sorted(path for path in root.rglob("*") if path.is_file()):
            for local in (root, CHECKOUT, sys.prefix, sys.base_prefix):
                assert str(local).encode() not in path.read_bytes(), f"{path} mentions {local}"
            entry = tarfile.TarInfo(path.relative_to(root).as_posix())
            entry.size, entry.mtime = path.stat().st_size, int(path.stat().st_mtime)
            with path.open("rb") as content:
                archive.addfile(entry, content)


with tempfile.TemporaryDirectory() as folder:
    for make in (make_class, make_workspace, copy_solutions, pack):
        make(Path(folder))
list_exercises()
