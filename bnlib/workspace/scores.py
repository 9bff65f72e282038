"""The automatic points of a learner's notebooks, remembered for as long as nothing changes."""

import hashlib
import json
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bnlib import files
from bnlib.marking.answers import Work
from bnlib.marking.process.launcher import Launcher
from bnlib.marking.template import Template
from bnlib.marking.version import marking_version

CACHE = ".bnlib-progress.json"
"""It only saves time, and can be deleted."""


@dataclass
class Score:
    points: float = 0.0
    to_do: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Scores:
    """Marks notebooks. As a context manager, it stores their scores in the folder at the end."""

    def __init__(self, folder: Path) -> None:
        self._path, self._launcher = folder / CACHE, Launcher()
        self._stored: dict[str, Score] = {}
        self._used: dict[str, Score] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):
            stored = json.loads(self._path.read_bytes())
            self._stored = {key: Score(**fields) for key, fields in stored.items()}

    def __enter__(self) -> "Scores":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._launcher.close()
        if self._used != self._stored:
            kept = self._stored | self._used if error else self._used
            with suppress(OSError):  # the folder may be read-only
                files.write(self._path, json.dumps(kept, default=vars))

    def of(self, template: Template, work: Work) -> Score:
        code = [
            (c.source, c.id, c.grade_id, c.is_experiment, c.was_green)
            for c in work.cells
            if c.kind == "code"
        ]
        facts = (code, sorted(work.absent), template.digest, marking_version(), sys.version)
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        score = self._stored.get(key) or self._mark(template, work)
        if not score.warnings:  # their cause may be gone next time
            self._used[key] = score
        return score

    def _mark(self, template: Template, work: Work) -> Score:
        # These imports take longer than all the rest of a run in which nothing has changed.
        from bnlib.exercises import PUBLIC_SEED
        from bnlib.marking.marks import mark
        from bnlib.marking.process.session import OverLimit

        try:
            marks = mark(template, work, self._launcher, PUBLIC_SEED, "rehearsal")
        except OverLimit as error:
            return Score(warnings=[f"It would get no score: {error}."])
        score = Score()
        for name, each in marks.items():
            score.points += each.score or 0.0
            if each.trouble:
                exercise = name.removeprefix("test_")
                score.warnings.append(f"{exercise} would be left unmarked. {each.trouble}")
                score.to_do.append(f"{exercise}: see the warning")
            else:
                score.to_do += [verdict.headline for verdict in each.verdicts if not verdict.passed]
        return score
