"""`bnlib build`: generate the solved and blank notebooks, and the README's launch links.

The lessons' sources are in `solutions/src`.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import nbformat

from bnlib import files, locations
from bnlib.authoring import outputs, release
from bnlib.authoring.lesson import solved_notebook
from bnlib.authoring.links import Links
from bnlib.errors import UserError


def build(checkout: Path, only: Sequence[str] = (), check: bool = False, run: bool = False) -> None:
    """Write the files that are out of date. With `check`, write nothing and raise if any is.

    `only` limits this to lessons whose names start so. `run` executes them to get new outputs.
    """
    if not (checkout / "pyproject.toml").is_file():
        raise UserError(
            "bnlib build needs a checkout of the course, installed with pip install -e."
        )
    every = sorted((checkout / "solutions" / "src").glob("*.py"))
    sources = [path for path in every if not only or path.stem.startswith(tuple(only))]
    if not sources:
        raise UserError(f"No lesson in solutions/src starts with {' or '.join(only)}.")
    links, stale = Links.of(checkout), []

    def settle(path: Path, text: str) -> None:
        if path.is_file() and path.read_bytes() == text.encode():
            return
        if check:
            stale.append(f"{path.relative_to(checkout)} is out of date: run bnlib build")
        else:
            files.write(path, text)
            print(f"Wrote {path.relative_to(checkout)}")

    for source in sources:
        name = f"{source.stem}.ipynb"
        solved, stored = solved_notebook(source, links), checkout / "solutions" / name
        blank = release.without_hidden_tests(release.without_answers(solved))
        settle(checkout / "course" / name, nbformat.writes(blank) + "\n")
        if source.stem == locations.START_PAGE:
            # The start page only shows the learner's progress, so it has no output to store.
            pass
        elif run:
            outputs.execute(solved, name)
        elif not (stored.is_file() and outputs.carry_over(nbformat.read(stored, 4), solved)):
            stale.append(f"solutions/{name} lacks outputs: run bnlib build --execute {name[:2]}")
        settle(stored, nbformat.writes(solved) + "\n")
    if not only:
        for path, text in _other_files(checkout, links):
            settle(path, text)
        folders = (checkout / "course", checkout / "solutions")
        for path in (path for folder in folders for path in folder.glob("[0-9][0-9]_*.ipynb")):
            if path.stem not in {source.stem for source in every}:
                stale.append(f"{path.relative_to(checkout)} has no source: delete it")
    if stale and check:
        raise UserError("\n".join(stale))
    print("\n".join(stale) or "The notebooks are up to date.")


def _other_files(checkout: Path, links: Links) -> Iterator[tuple[Path, str]]:
    glossary = (checkout / "solutions" / "glossary.md").read_text(encoding="utf-8")
    yield checkout / "course" / "glossary.md", glossary
    launchers = links.launchers(locations.START_PAGE)
    block = "\n".join(filter(None, ["<!-- links -->", launchers, "<!-- /links -->"]))
    readme = (checkout / "README.md").read_text(encoding="utf-8")
    marked = re.compile(r"<!-- links -->.*?<!-- /links -->", re.DOTALL)
    yield checkout / "README.md", marked.sub(lambda _: block, readme)
