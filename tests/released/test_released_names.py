"""The names that users' notebooks and configuration files hold still mean something."""

import ast
import inspect
import json
from pathlib import Path

import pytest
from nbgrader.plugins import ExportPlugin
from traitlets.utils.importstring import import_item

from bnlib import exercises, locations
from released.stored import unpack

EXERCISES = json.loads(Path(__file__).with_name("exercises.json").read_bytes())
LESSONS = sorted({entry.split()[0] for entry in EXERCISES.values()})


@pytest.fixture(scope="module")
def solutions(tmp_path_factory):
    """The solved notebooks hold every line of the blank ones, and the answers too."""
    return unpack("solutions", tmp_path_factory.mktemp("released"))


def code_of(notebook):
    cells = json.loads(notebook.read_bytes())["cells"]
    return ast.parse("\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"))


def is_from_bnlib(node):
    if isinstance(node, ast.ImportFrom):
        return node.module.split(".")[0] == "bnlib"
    return isinstance(node, ast.Import) and node.names[0].name.split(".")[0] == "bnlib"


def check_uses(code):
    """Import what the code imports from bnlib, read its attributes, and bind its calls.

    Raises if one of them fails, and otherwise returns the number of calls.
    """
    imported = {}
    for statement in filter(is_from_bnlib, ast.walk(code)):
        exec(ast.unparse(statement), {}, imported)

    def value_of(node):
        if isinstance(node, ast.Name):
            return imported.get(node.id)
        if isinstance(node, ast.Attribute) and (owner := value_of(node.value)) is not None:
            return getattr(owner, node.attr)
        return None

    calls = 0
    for node in ast.walk(code):
        value_of(node)
        if isinstance(node, ast.Call) and (function := value_of(node.func)) is not None:
            signature = inspect.signature(function)
            positional = [each for each in node.args if not isinstance(each, ast.Starred)]
            named = {each.arg: each.value for each in node.keywords if each.arg}
            complete = len(positional) + len(named) == len(node.args) + len(node.keywords)
            (signature.bind if complete else signature.bind_partial)(*positional, **named)
            calls += 1
    return calls


@pytest.mark.parametrize("lesson", ["00_start_here", *LESSONS])
def test_a_released_notebook_finds_all_that_it_uses(solutions, lesson):
    assert check_uses(code_of(solutions / f"{lesson}.ipynb")) > 0
    assert (locations.COURSE / f"{lesson}.ipynb").is_file()


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("from bnlib.lab import gone", ImportError),
        ("from bnlib.lab import plots\nplots.GONE", AttributeError),
        ("import bnlib\nbnlib.progress(gone=1)", TypeError),
        ("from bnlib import check\ncheck('name')", TypeError),
    ],
)
def test_a_lost_name_or_parameter_would_be_noticed(code, error):
    with pytest.raises(error):
        check_uses(ast.parse(code))


def test_the_exercises_keep_their_names_lessons_and_signatures():
    def described(name):
        parameters = inspect.signature(exercises.find(name).reference).parameters.values()
        plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        return f"{exercises.lesson_of()[name]} {plain}"

    assert len(EXERCISES) == 60
    assert {name: described(name) for name in EXERCISES} == EXERCISES


def test_the_export_plugin_is_where_instructors_configurations_look():
    assert issubclass(import_item("bnlib.grading.export.Export"), ExportPlugin)
