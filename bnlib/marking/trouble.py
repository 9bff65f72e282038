"""What to say when the grader's machine, and not the student, kept an answer from passing."""

import json
import platform
import subprocess
import sys
from functools import lru_cache

from bnlib.marking.cells import untimed
from bnlib.marking.dependencies import as_python
from bnlib.marking.process.messages import Obstacle

_PYTHON = ".".join(platform.python_version_tuple()[:2])
_AGAIN = "run `bnlib grade` again"
_TEXTS = {
    "package": "It needs the package {}, which the grader lacks. If the instructor trusts that "
    f"package, they can install it and {_AGAIN}. Otherwise they mark this by hand.",
    "python": f"It may need a later Python than the grader's {_PYTHON} ({{}}). The instructor can "
    f"install the course on a later Python and {_AGAIN}, or mark this by hand.",
    "gpu": "It needs a graphics card, and the grader uses none ({}). The instructor marks this by "
    "hand.",
    "refused": "It does something that the grader does not allow, such as starting a program or "
    "using the network or a file outside its folder ({}). The instructor marks this by hand.",
    "machine": "The grader's machine could not run it ({}). The instructor can "
    f"{_AGAIN} when that machine is less busy, or with fewer --jobs.",
}


def describe(obstacle: Obstacle) -> str:
    """The cause and the cure, for both the student and the instructor to read."""
    return _TEXTS.get(obstacle.kind, _TEXTS["machine"]).format(" ".join(obstacle.detail.split()))


@lru_cache(maxsize=64)
def newer_syntax(source: str) -> Obstacle | None:
    """The obstacle, if a cell that this Python cannot parse is valid in a later one.

    Ruff's parser knows every version, and says which one added the syntax that it meets.
    """
    code = as_python(untimed(source))
    command = [
        sys.executable,
        "-I",
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--no-cache",
        "--select=E9",
    ]
    command += [f"--target-version=py{_PYTHON.replace('.', '')}", "--output-format=json", "-"]
    try:
        report = subprocess.run(command, input=code.encode(), capture_output=True, timeout=120)
        errors = [each["message"] for each in json.loads(report.stdout)]
    except (OSError, subprocess.TimeoutExpired) as error:
        return Obstacle("machine", f"its syntax could not be checked: {error}")
    except ValueError:  # the parser gives up on absurd nesting
        return Obstacle("package", "ruff") if b"No module named" in report.stderr else None
    is_newer = errors and all("was added in Python" in error for error in errors)
    return Obstacle("python", errors[0]) if is_newer else None
