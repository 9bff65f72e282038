"""A CSV file, read in whatever form a spreadsheet saved it and written back in the same."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from bnlib import files
from bnlib.errors import UserError

MAX_BYTES = 50 * 2**20
# Left to choose among all encodings, the detector takes short Western files for exotic ones.
_ENCODINGS = [
    "utf_8",
    "utf_16",
    "utf_16_le",
    "cp1252",
    "gb18030",
    "big5",
    "cp932",
    "cp949",
    "cp1251",
]


@dataclass
class Sheet:
    rows: list[list[str]]
    separator: str
    encoding: str
    start: str
    """A byte-order mark, if the file had one that its encoding does not write by itself."""
    line_end: str
    decimal: str

    @classmethod
    def read(cls, path: Path) -> "Sheet":
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
        # No threshold of plausibility: names with many accents look garbled to the detector.
        fitting = charset_normalizer.from_bytes(
            path.read_bytes(), cp_isolation=_ENCODINGS, threshold=1
        )
        in_utf_8 = (m for m in fitting if "utf_8" in m.could_be_from_charset and "\0" not in str(m))
        guess = next(
            in_utf_8, fitting.best()
        )  # text in another encoding is hardly ever valid UTF-8
        if guess is None or "\0" in str(guess):
            raise UserError(f"{path} is not a text file. Save it from the spreadsheet as CSV.")
        text = str(guess).removeprefix("\ufeff")
        try:
            tables = {
                s: list(csv.reader(io.StringIO(text, newline=""), delimiter=s)) for s in "\t;,|"
            }
        except csv.Error as error:
            raise UserError(f"{path} is damaged: {error}. Export it again.") from error
        separator = max(tables, key=lambda each: _regularity(tables[each]))
        numbers = (
            re.fullmatch(r"\s*\d+([.,])\d+\s*", cell) for row in tables[separator] for cell in row
        )
        signs = Counter(number[1] for number in numbers if number)
        line_end = re.search(r"\r\n|\n|\r", text)
        return cls(
            rows=tables[separator],
            separator=separator,
            encoding=guess.encoding,
            start="\ufeff" if guess.bom and guess.encoding != "utf_16" else "",
            line_end=line_end[0] if line_end else "\r\n",
            decimal=max(signs, key=signs.__getitem__, default="," if separator == ";" else "."),
        )

    def write(self, path: Path) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator, lineterminator=self.line_end).writerows(
            self.rows
        )
        files.write(path, (self.start + text.getvalue()).encode(self.encoding))

    def spell(self, value: float) -> str:
        return f"{value:.2f}".rstrip("0").rstrip(".").replace(".", self.decimal)


def number(cell: str) -> float | None:
    """The value of a cell such as `10.00` or `10,00`."""
    text = cell.strip().replace(",", ".")
    return float(text) if re.fullmatch(r"\d+(\.\d+)?([eE][+-]?\d\d?)?", text) else None


def _regularity(rows: list[list[str]]) -> tuple[int, int]:
    """The right separator cuts the most rows into the same number of cells."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
