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
_BY_HAND = "the mark has to be given by hand."
_TEXTS = {
    "package": (
        "The code imports {}, which the grader lacks. If that is a package that the instructor "
        "trusts, the next `bnlib grade` after installing it gives the mark. If it is a file of the "
        f"student's, or a typing mistake, {_BY_HAND}"
    ),
    "python": (
        f"The code may need a later Python than the grader's {_PYTHON} ({{}}). Unless "
        f"`bnlib grade` is run on a later one, {_BY_HAND}"
    ),
    "version": (
        "The saved notebook shows that this check passed, but here a library lacks something that "
        f"the code uses ({{}}). The student may have another version of it, so {_BY_HAND}"
    ),
    "gpu": f"The code needs a graphics card ({{}}). The grader uses none, so {_BY_HAND}",
    "refused": (
        "The code does something that the grader does not allow, such as starting a process, or "
        f"using the network or a file outside its folder ({{}}). So {_BY_HAND}"
    ),
    "machine": (
        "The grader's machine could not run the code ({}). The next `bnlib grade` tries again. It "
        "helps if the machine is less busy then, or runs fewer --jobs."
    ),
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
