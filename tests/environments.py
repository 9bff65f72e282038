"""New virtual environments, for the tests that install the course or run it without the checkout."""

import os
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement


def outside_the_checkout(**variables):
    """Environment variables with which a new Python finds only what is installed in it."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return inherited | {"PYTHONIOENCODING": "utf-8"} | variables


def call(*words, cwd=None, **variables):
    """Run a program that must succeed, and return its standard output."""
    environment = outside_the_checkout(**variables)
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_python(folder, *pip_arguments, borrowed=()):
    """Make an environment in `folder`, run `pip install` in it, and return its Python.

    pip and the `borrowed` packages are links to those of the running Python, which spares
    unpacking and compiling them. The links lie outside the environment, so its pip can never
    upgrade or remove what they point to.
    """
    root, links = folder / "venv", folder / "borrowed"
    venv.create(root)
    links.mkdir()
    for path in _installed_paths(["pip", *borrowed]):
        (links / path.name).symlink_to(path)
    library = Path(sysconfig.get_path("purelib", "venv", {"base": str(root)}))
    (library / "borrowed.pth").write_text(str(links), encoding="utf-8")
    python = root / "bin" / Path(sys.executable).name
    call(python, "-m", "pip", "install", "--no-compile", *pip_arguments)
    return python


def _installed_paths(names):
    """The top-level files and folders of these packages, and of all that they require."""
    paths = set()
    for package in map(distribution, names):
        tops = {file.parts[0] for file in package.files} - {"..", "__pycache__"}
        paths |= {package.locate_file(top) for top in tops}
        required = map(Requirement, package.requires or [])
        paths |= _installed_paths(r.name for r in required if not r.marker or r.marker.evaluate())
    return paths
