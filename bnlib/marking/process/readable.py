"""The files that a student's code may read: Python, its packages and the system's libraries."""

import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from bnlib.locations import PACKAGE

_SYSTEM = [
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"),
    *("/dev/urandom", "/proc/cpuinfo", "/sys/devices/system/cpu"),
    *("/usr/share/fonts", "/usr/local/share/fonts", "/usr/share/zoneinfo"),
]


def library_paths(private: Iterable[Path]) -> tuple[set[Path], list[Path]]:
    """The paths under which files may be read, and those under which folders may be listed.

    Nothing under a `private` path is among them, unless Python itself is installed there.
    """
    secrets = {path.resolve() for path in private}
    libraries: list[str | Path] = [
        *map(sysconfig.get_path, ("stdlib", "platstdlib")),
        *(Path(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)),
        *site.getsitepackages(),
        *(entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))),
    ]
    roots = {Path(path).resolve() for path in (*libraries, *_SYSTEM, PACKAGE)}
    listable = [path for root in roots for path in _around(root, secrets) if path.is_dir()]
    # Imports must list the folders above the bundled solutions, whose names are no secret.
    secrets.add(PACKAGE / "bundled")
    return {path for root in roots for path in _around(root, secrets)}, listable


def _around(root: Path, secrets: set[Path]) -> Iterator[Path]:
    """Paths that cover `root` but for the secrets in it. Landlock itself has no "except"."""
    if root in secrets or root.is_symlink() or not root.exists():
        return
    if any(root in secret.parents and secret.exists() for secret in secrets):
        for child in root.iterdir():
            yield from _around(child, secrets)
    else:
        yield root
