"""The ways in: a wheel, a git address, and a notebook opened alone on Colab."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from importlib.metadata import files, version

import nbformat
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from bnlib import locations
from bnlib.authoring.links import Links
from classroom import FORWARD, FULL, RIGHT, Class, Notebook, run, save


def call(*words, cwd=None, **variables):
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | variables
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_python(folder, *packages):
    venv.create(folder, with_pip=True)
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    call(python, "-m", "pip", "install", "--no-compile", *packages)
    return python


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, as a git repository of its own."""
    root = tmp_path_factory.mktemp("repository")
    for name in ("bnlib", "course", "solutions"):
        shutil.copytree(locations.ROOT / name, root / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(locations.ROOT / name, root)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        call("git", *words, cwd=root)
    return root


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_outside_the_checkout(repository, tmp_path, way):
    source = f"git+{repository.as_uri()}"
    if way == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path, repository)
        (source,) = tmp_path.glob("*.whl")
        assert "bnlib/data/digits.npz" in zipfile.ZipFile(source).namelist()
    python = new_python(tmp_path / "an env", "--no-deps", "numpy", source)
    home = tmp_path / "Zoë's 课程"
    home.mkdir()
    # Any file that is opened in the locale's encoding is an error.
    strict = {"PYTHONWARNDEFAULTENCODING": "1", "PYTHONWARNINGS": "error::EncodingWarning"}

    call(python.with_name("bnlib"), "start", "--no-launch", cwd=home, **strict)
    assert list(locations.lessons(home / "workspace")) == list(locations.lessons())
    save(home / "workspace" / f"{FORWARD}.ipynb", Notebook.solved(real=True))
    assert "8 / 8" in call(python.with_name("bnlib"), "progress", cwd=home, **strict)

    # In place of JupyterLab, which the browser tests start for real.
    save(
        home / "jupyterlab.py",
        "import os, sys\nprint(os.path.basename(os.getcwd()), *sys.argv[1:])",
    )
    opened = call(python.with_name("bnlib"), "start", cwd=home, PYTHONPATH=str(home))
    assert f"workspace --LabApp.default_url=/lab/tree/{locations.START_PAGE}.ipynb" in opened

    teach = subprocess.run([python, "-m", "bnlib", "teach", "x"], cwd=home, capture_output=True)
    assert b'pip install ".[instructor]"' in teach.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")
def test_grading_from_a_wheel_keeps_its_solutions_unreadable(repository, tmp_path):
    library = tmp_path / "site-packages"
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-compile",
        "--target",
        library,
        repository,
    )
    installed = {"PYTHONPATH": str(library)}
    run(tmp_path, "bnlib", "teach", "class", "--lessons", "4", env=installed)
    course, (head, body) = Class(tmp_path / "class"), RIGHT.splitlines()
    first_lines = {
        "peeking": f"open({str(library / 'bnlib/bundled/solutions' / f'{FORWARD}.ipynb')!r})",
        "importing": "import importlib; importlib.invalidate_caches(); import bnlib.learner, tqdm",
    }
    for student, line in first_lines.items():
        course.submit(
            student,
            Notebook.solved(real=True).set("batchnorm_forward", f"{head}\n    {line}\n{body}"),
        )
    course.grade(env=installed)
    assert course.scores() == {"peeking": FULL - 3, "importing": FULL}
    assert "PermissionError" in course.feedback("peeking")


def test_an_editable_install_leaves_no_copy_of_the_solutions():
    assert not [file for file in files("batchnorm-course") if file.suffix == ".ipynb"]


def test_binder_has_what_the_package_requires():
    project = tomllib.loads((locations.ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    required = {re.match(r"[\w-]+", each)[0] for each in project["project"]["dependencies"]}
    environment = (locations.ROOT / "binder" / "environment.yml").read_text(encoding="utf-8")
    names = {"pytorch-cpu": "torch", "matplotlib-base": "matplotlib"}
    listed = {names.get(n, n).replace("_", "-") for n in re.findall(r"- ([\w-]+)", environment)}
    assert required - {"tzdata"} <= listed


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    torch = f"torch=={version('torch').partition('+')[0]}"  # Colab's own would be gigabytes more
    pins = locations.ROOT / "tests" / "colab.txt"
    return new_python(tmp_path_factory.mktemp("colab"), "--requirement", pins, torch)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("course")
    run(root, "bnlib", "teach", ".", "--lessons", "4")
    return root / "release" / f"{locations.ARCHIVE}.zip"


def run_alone(python, lesson, folder, repository="", cells=None):
    """Run a solved notebook in a folder that holds nothing of the course's."""
    notebook = nbformat.read(locations.SOLUTIONS / f"{lesson}.ipynb", as_version=4)
    notebook.cells = notebook.cells[:cells]
    notebook.cells[0].source = Links(repository).install_cell()
    manager = KernelManager()
    launch = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager._kernel_spec = KernelSpec(argv=launch, language="python")
    client = NotebookClient(notebook, km=manager, timeout=600)
    client.execute(cwd=folder, env=os.environ | {"BNLIB_STRICT": "1"}, cleanup_kc=True)
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_on_colab_a_missing_library_gets_a_plain_message(colab, tmp_path):
    with pytest.raises(CellExecutionError, match="Ask your instructor for batchnorm-course"):
        run_alone(colab, FORWARD, tmp_path)


@pytest.mark.parametrize("lesson", locations.lessons())
def test_on_colab_each_lesson_runs_from_the_archive(colab, archive, tmp_path, lesson):
    shutil.copy(archive, tmp_path / "batchnorm-course (1).zip")
    outputs = run_alone(colab, lesson, tmp_path)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_on_colab_the_repository_is_installed_and_nothing_else_changes(colab, repository, tmp_path):
    def installed():
        return set(call(colab, "-m", "pip", "list", "--format=freeze").split())

    before = installed()
    try:
        outputs = run_alone(colab, FORWARD, tmp_path, repository.as_uri(), cells=8)
        assert "batch_statistics: passed" in str(outputs)
        assert installed() ^ before == {f"batchnorm-course=={version('batchnorm-course')}"}
    finally:
        call(colab, "-m", "pip", "uninstall", "--yes", "batchnorm-course")
