"""Guessing which slow libraries a run will need, so that they load while nbgrader does.

A wrong guess costs a second or two, and never changes a mark.
"""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

_SAMPLE_BYTES = 2**16
"""The setup cell stands near the top of a notebook."""
_SIGNS = {b"import torch": "torch", b" plots": "bnlib.lab.plots"}


def likely_modules(course: Path, inputs: Sequence[Path]) -> list[str]:
    """What the first notebook of each input imports, or else the newest one in `submitted/`."""
    text = b""
    with suppress(Exception):  # bad input gets its message when it is read in earnest
        for path in inputs:
            text += _sample(path)
        if not inputs:
            folders = islice(course.glob("submitted/*/*/"), 200)
            text = _sample(max(folders, key=lambda folder: folder.stat().st_mtime))
    return [module for sign, module in _SIGNS.items() if sign in text]


def _sample(path: Path) -> bytes:
    if path.suffix.lower() == ".zip" and path.is_file():
        with zipfile.ZipFile(path) as archive:
            notebooks = (each for each in archive.infolist() if each.filename.endswith(".ipynb"))
            entry = next(each for each in notebooks if each.compress_type <= zipfile.ZIP_DEFLATED)
            with archive.open(entry) as member:
                return member.read(_SAMPLE_BYTES)
    for notebook in path.rglob("*.ipynb") if path.is_dir() else [path]:
        if notebook.is_file():
            with notebook.open("rb") as file:
                return file.read(_SAMPLE_BYTES)
    return b""
