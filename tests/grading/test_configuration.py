"""A folder that already has an `nbgrader_config.py` gets our settings, and keeps its own."""

import shutil
import subprocess
import sys

import pytest
from nbconvert.exporters import NotebookExporter
from traitlets.config import Config

from bnlib.grading import configuration
from bnlib.grading.course import Course
from bnlib.grading.gradebook.backups import backups
from bnlib.grading.stock.autograde import ConfiningExporter
from classroom import FORWARD, FROZEN, Class, Notebook, run, save
from released.stored import unpack

OWN = "# Grüße\r\nc.CourseDirectory.course_id = 'deep-learning'\r\nc.Execute.timeout = 7".encode()


def test_teach_in_a_course_that_was_configured_before(tmp_path):
    course = Class(tmp_path)
    path = save(tmp_path / configuration.FILE, OWN)
    path.chmod(0o600)
    save(course.source(), (FROZEN / "solutions" / f"{FORWARD}.ipynb").read_bytes())
    assert "was added" in run(tmp_path, "bnlib", "teach", ".", "--lessons", "4")
    once = path.read_bytes()
    assert once.startswith(OWN)
    assert path.stat().st_mode & 0o777 == 0o600
    assert "was added" not in run(tmp_path, "bnlib", "teach", ".", "--lessons", "4")
    assert path.read_bytes() == once

    course.submit("ada", b"")
    course.grade()
    course.nbgrader("export", "--to", "exported.csv")
    row = course.rows(file="exported.csv")["ada"]
    assert (row["status"], row["score"]) == ("needs attention", "")


def test_a_class_that_the_release_stored_gets_the_settings_and_a_backup(tmp_path):
    course = Class(unpack("class", tmp_path))
    own = (course.root / configuration.FILE).read_bytes()
    run(course.root, "bnlib", "teach", ".", "--lessons", "4")
    assert (course.root / configuration.FILE).read_bytes().startswith(own)
    assert Course(course.root).config.Autograde.exporter_class.endswith(ConfiningExporter.__name__)
    course.nbgrader("export", "--to", "upgraded.csv")

    shutil.copy(backups(course.root)[-1], course.root / "gradebook.db")  # from before the upgrade
    save(course.source(), Notebook(course.source()).add_test("extra", 0, "assert 1 + 1 == 2"))
    course.nbgrader("generate_assignment", FORWARD, "--force")
    assert "1 + 1" in (course.root / "release" / FORWARD / f"{FORWARD}.ipynb").read_text()
    course.nbgrader("export")
    upgraded = course.rows(file="upgraded.csv")
    assert {name: row["score"] for name, row in course.rows().items()} == {
        name: row["score"] for name, row in upgraded.items()
    }


def configured(**sections):
    config = Config(sections)
    for _ in range(2):
        configuration.configure(config)
    return config


def test_defaults_are_replaced_even_when_they_are_spelled_out():
    config = configured(
        ExportApp={"plugin_class": "nbgrader.plugins.CsvExportPlugin"},
        Execute={"skip_cells_with_tag": "skip-execution"},
    )
    assert config.ExportApp.plugin_class == configuration.EXPORT
    assert not configuration.export_warning(config)
    tags = {
        "skip-execution",
        *(each.Execute.skip_cells_with_tag for each in (config, configured())),
    }
    assert len(tags) == 3


@pytest.mark.parametrize("section", ["Autograde", "BaseConverter"])
def test_the_instructors_own_choices_are_kept(section):
    class Own(NotebookExporter):
        pass

    config = configured(
        ExportApp={"plugin_class": "campus.Export"},
        Execute={"skip_cells_with_tag": "slow"},
        **{section: {"exporter_class": Own}},
    )
    assert config.Execute.skip_cells_with_tag == "slow"
    assert config.ExportApp.plugin_class == "campus.Export"
    assert "campus.Export" in configuration.export_warning(config)
    assert config.Autograde.exporter_class.__bases__ == (ConfiningExporter, Own)


def test_loading_the_configuration_imports_nothing_heavy():
    code = (
        "import sys; from bnlib.grading.configuration import Config, configure; configure(Config());"
        "assert not {'nbgrader', 'nbconvert', 'numpy', 'sqlalchemy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
