"""The intake's tests run `bnlib grade` many times over, on a few different notebooks.

So they run it in this process, and the real grader marks each different notebook only once.
"""

import csv
import os
import re
import shlex
import time
import zipfile
from contextlib import chdir, nullcontext

import pytest

from bnlib import cli
from bnlib.grading import dispatch, pools, run
from classroom import Class

REAL_POOL = pools.pool
_outcomes = {}


def _marked(submissions, settings, _):
    for submission in submissions:
        code = [cell.source for cell in submission.cells if cell.kind == "code"]
        key = (submission.lesson, submission.problem, *code)
        if key not in _outcomes:
            with (
                nullcontext(pools.Pool(None, 1))
                if submission.problem
                else REAL_POOL(None, 1) as pool
            ):
                batches = list(dispatch.marked([submission], settings, pool))
            _outcomes[key] = next(outcome for batch in batches for _, outcome in batch)
        yield [(submission, _outcomes[key])]


class Desk(Class):
    """A course, and a folder beside it for the instructor's downloads."""

    def __init__(self, root, downloads, capsys):
        super().__init__(root)
        self.downloads, self._capsys, self.said = downloads, capsys, ""
        self._date = time.time() - 86_400

    def bnlib(self, *words, check=True):
        with chdir(self.root):
            status = cli.main(list(map(str, words)))
        self.said = "".join(self._capsys.readouterr())
        assert (status == 0) == check, self.said
        return self.said

    def grade(self, *words, check=True):
        return self.bnlib("grade", *words, check=check)

    @property
    def commands(self):
        """Those that the last run printed, as a shell would read them."""
        return [shlex.split(each) for each in re.findall(r"^ +(bnlib .*)$", self.said, re.M)]

    def answer(self, last_word=None):
        """Run the one command that the last run printed, perhaps with another ending."""
        (words,) = self.commands
        return self.bnlib(*words[1:-1], last_word or words[-1])

    def zip(self, name, members):
        """A download that is dated a minute after the one before it."""
        self._date += 60
        with zipfile.ZipFile(self.downloads / name, "w") as archive:
            for path, content in members.items():
                entry = zipfile.ZipInfo(path, time.localtime(self._date)[:6])
                archive.writestr(entry, content if isinstance(content, str) else bytes(content))
        return self.downloads / name

    def export(self, text, name="export.csv"):
        (self.downloads / name).write_bytes(text.encode())
        return self.downloads / name

    def filled(self, column, name="export"):
        """The entries of the filled export's column, from top to bottom."""
        with open(self.root / f"{name}-filled.csv", encoding="utf-8", newline="") as file:
            return [row[column] for row in csv.reader(file)][1:]

    def folders(self, step):
        return sorted(os.listdir(self.root / step))


@pytest.fixture
def desk_at(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run, "marked", _marked)
    monkeypatch.setattr(pools, "pool", lambda *_: nullcontext())
    monkeypatch.setattr(cli, "_quick_imports", nullcontext)
    (downloads := tmp_path / "my downloads").mkdir()
    return lambda root: Desk(root, downloads, capsys)


@pytest.fixture
def desk(desk_at, course):
    return desk_at(course.root)
