"""A digest of the code that decides marks, so that stored marks are renewed when it changes."""

import hashlib
from functools import cache

from bnlib.locations import PACKAGE

_PARTS = ("checker", "exercises", "lab", "marking", "reference")


@cache
def marking_version() -> str:
    """The SHA-256 of the checker, the exercises, what a lesson's setup imports, and this package.

    It does not cover the libraries that they use, such as NumPy and torch.
    """
    paths = sorted(path for part in _PARTS for path in (PACKAGE / part).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
