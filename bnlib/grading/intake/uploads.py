"""Listing the files in a zip or a folder, within limits. No name in a zip ever becomes a path."""

import hashlib
import io
import os
import re
import time
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bnlib.errors import UserError
from bnlib.grading.commands import quoted
from bnlib.marking.reading import Unreadable, require_size

MAX_FILES = 100_000
MAX_UNPACKED_BYTES = 20 * 2**30
MAX_INNER_FILES = 2_000
MAX_INNER_BYTES = 500 * 2**20
"""The last two are for a zip that a student handed in."""

_CLUTTER = re.compile(r"__MACOSX|__pycache__|\.ipynb_checkpoints|\.git|\.?venv|\._.*|\.DS_Store")
_ENCODINGS = {
    "gbk": "simplified Chinese",
    "cp950": "traditional Chinese",
    "cp932": "Japanese",
    "cp949": "Korean",
    "cp866": "Cyrillic",
    "cp850": "Western",
}
"""Those in which Windows writes the names in a zip, depending on its language."""
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


@dataclass(frozen=True)
class Upload:
    parts: tuple[str, ...]
    """Its folders and its name."""
    size: int
    modified: float
    """The file's own date, in seconds since 1970."""
    _read: Callable[[], bytes]
    encoded: bytes = b""
    """Its path as a zip holds it, if the zip does not say in which encoding that is."""

    def read(self) -> bytes:
        """The content. Raises `Unreadable`."""
        require_size(self.size)
        try:
            return self._read()
        except _ZIP_ERRORS as error:
            raise Unreadable("is damaged, or protected by a password") from error


def uploads(path: Path) -> list[Upload]:
    """The files of a download, or the one file that was named. See also `decoded`."""
    if path.is_dir():
        return _within_limits(_in_folder(path), str(path))
    if not path.is_file():
        raise UserError(f"There is no file or folder {path}.")
    if path.suffix.lower() != ".zip":
        return [_file(path, (path.name,))]
    try:
        return _within_limits(_in_zip(zipfile.ZipFile(path)), str(path))
    except _ZIP_ERRORS as error:
        raise UserError(f"{path} is no zip file, or is cut short. Download it again.") from error


def digest_of_names(found: list[Upload]) -> str:
    """Identifies a zip by its encoded names, so that their encoding can be remembered."""
    names = sorted(upload.encoded for upload in found if upload.encoded)
    return hashlib.sha256(b"\0".join(names)).hexdigest()[:16] if names else ""


def decoded(found: list[Upload], encoding: str, path: Path) -> list[Upload]:
    """The files of the download `path`, with their names read in this encoding."""
    try:
        return [
            replace(each, parts=_parts(each.encoded.decode(encoding))) if each.encoded else each
            for each in found
        ]
    except UnicodeDecodeError as error:
        readings = {name: error.object.decode(name, "replace") for name in _ENCODINGS}
        fitting = [name for name, text in readings.items() if "\ufffd" not in text]
        shown = (f"  {name} ({_ENCODINGS[name]}): {readings[name][:60]!r}\n" for name in fitting)
        raise UserError(
            f"The names in {path.name} are not in {encoding}, and a zip does not say what they "
            f"are in. This is how one of them reads in other encodings:\n{''.join(shown)}"
            "Name the encoding that spells it right, as in:\n"
            f"  bnlib grade {quoted(path, '--encoding', fitting[0])}"
        ) from error


def unpacked(upload: Upload) -> list[Upload]:
    """The files of a zip that a student handed in. Raises `Unreadable`."""
    try:
        inner = _in_zip(zipfile.ZipFile(io.BytesIO(upload.read())))
        return _within_limits(inner, "is a zip that", MAX_INNER_FILES, MAX_INNER_BYTES)
    except UserError as error:
        raise Unreadable(str(error).rstrip(".")) from error
    except _ZIP_ERRORS as error:
        raise Unreadable("is a damaged zip") from error


def _within_limits(
    found: Iterator[Upload], what: str, files: int = MAX_FILES, size: int = MAX_UNPACKED_BYTES
) -> list[Upload]:
    kept, total = [], 0
    for count, upload in enumerate(found, 1):
        total += upload.size
        if count > files:
            raise UserError(f"{what} holds more than the limit of {files:,} files.")
        if total > size:
            raise UserError(f"{what} unpacks to more than the limit of {size // 2**20:,} MB.")
        if upload.parts and not any(map(_CLUTTER.fullmatch, upload.parts)):
            kept.append(upload)
    return kept


def _in_folder(root: Path) -> Iterator[Upload]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if not _CLUTTER.fullmatch(name))
        for path in (Path(folder, name) for name in sorted(names)):
            yield _file(path, path.relative_to(root).parts, follow=False)


def _file(path: Path, parts: tuple[str, ...], follow: bool = True) -> Upload:
    def read() -> bytes:
        if not path.is_file() or (path.is_symlink() and not follow):  # it might point at solutions
            raise Unreadable("is a link or a special file")
        return path.read_bytes()

    status = path.stat(follow_symlinks=follow)
    return Upload(tuple(map(_composed, parts)), status.st_size, status.st_mtime, read)


def _in_zip(archive: zipfile.ZipFile) -> Iterator[Upload]:
    for entry in archive.infolist():
        name, encoded = entry.filename, b""
        is_utf8 = entry.flag_bits & 0x800 or name != entry.orig_filename.replace(os.sep, "/")
        if not (is_utf8 or name.isascii()):
            encoded = name.encode("cp437")  # undoes what zipfile assumes
            name = encoded.decode(errors="replace")  # macOS writes UTF-8 without saying so
        if not name.endswith(("/", "\\")):
            modified = local_time(entry.date_time)
            read = partial(_member, archive, entry)
            yield Upload(_parts(name), entry.file_size, modified, read, encoded)


def local_time(fields: tuple[int, ...]) -> float:
    """The seconds since 1970 of a date in a zip, which runs from the year to the second."""
    year, month, day, hour, minute, second = fields
    return time.mktime((year, month, day, hour, minute, second, 0, 0, -1))


def _parts(name: str) -> tuple[str, ...]:
    return tuple(_composed(part) for part in re.split(r"[/\\]", name) if part.strip(". "))


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Unreadable("is packed with an unusual method: zip it again with the usual one")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)  # bounded, even if the stated size is a lie


def _composed(name: str) -> str:
    """macOS spells é as two characters."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())
