"""Which statements of a notebook a name may depend on, told from their text.

This never decides what earns points. After a failure, it tells whether a skipped experiment or a
missing package can be the cause. It errs on the side of finding too much.
"""

import ast
import re
import symtable
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from bnlib.marking.cells import defined_names

ANY_NAME = "*"
"""What `from x import *` and `%run` define."""
_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


@dataclass(frozen=True)
class Statement:
    """The global names that one top-level statement touches."""

    defines: frozenset[str]
    uses: frozenset[str] = frozenset()
    declares: bool = False
    """Whether it is an import, a function or a class. Any other may change what it uses."""


class Dependencies:
    """The statements of a list of cells. One is named by its cell's index and its own."""

    def __init__(self, sources: Sequence[str], harmless: Collection[int] = ()) -> None:
        """The `harmless` cells are taken to change nothing that they only use."""
        self._statements = {
            (cell, number): statement
            for cell, source in enumerate(sources)
            for number, statement in enumerate(statements(source))
        }
        every = self._statements.values()
        declared = {name for each in every if each.declares for name in each.defines}
        variables = {name for each in every for name in each.defines} - declared
        self._affecting: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for place, each in self._statements.items():
            only_reads = each.declares or place[0] in harmless
            for name in each.defines if only_reads else each.defines | (each.uses & variables):
                self._affecting[name].append(place)

    def behind(
        self,
        names: Iterable[str],
        stop: Collection[str] = (),
        within: Collection[int] | None = None,
    ) -> tuple[set[tuple[int, int]], set[str]]:
        """The statements that these names depend on, and all the names that those use.

        The search does not follow the names in `stop`, and looks only at the cells `within`.
        """
        found, seen, wanted = set[tuple[int, int]](), set[str](), list(names)
        while wanted:
            if (name := wanted.pop()) in seen or name in stop:
                continue
            seen.add(name)
            for place in self._affecting.get(name, ()):
                if place not in found and (within is None or place[0] in within):
                    found.add(place)
                    wanted += self._statements[place].uses
        return found, seen


def names_used(source: str) -> set[str]:
    """The global names that a cell reads."""
    return {name for statement in statements(source) for name in statement.uses}


@lru_cache(maxsize=1024)
def statements(source: str) -> tuple[Statement, ...]:
    """A cell's statements, numbered as IPython runs them. One that does not parse counts as one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            try:
                tree = ast.parse(python := source)  # most cells need no more, and this is faster
            except SyntaxError:
                tree = ast.parse(python := as_python(source))
            return tuple(_statement(node, _text(node, python)) for node in tree.body)
    except _UNPARSABLE:
        imported = re.findall(r"\w+", "".join(re.findall(r"\bimport\b.*\n?", source)))
        return (Statement(frozenset({*defined_names(source), *imported}), declares=True),)


def as_python(source: str) -> str:
    """The cell as IPython hands it to Python, with its magics and `!` lines turned into calls."""
    from IPython.core.inputtransformer2 import TransformerManager

    try:
        return str(TransformerManager().transform_cell(source))
    except Exception:  # the shell then fails on this cell too
        return source


def _text(node: ast.stmt, source: str) -> str:
    """A definition has its lines to itself, and taking them is faster than writing it out."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.decorator_list:
        return "\n".join(re.split(r"\r\n?|\n", source)[node.lineno - 1 : node.end_lineno])
    return ast.unparse(node)


def _statement(node: ast.stmt, text: str) -> Statement:
    module = symtable.symtable(text, "cell", "exec")
    symbols = [each for each in _symbols(module) if each.is_global()]
    defines = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    uses = {each.get_name() for each in symbols if each.is_referenced()}
    if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
        defines.add(ANY_NAME)
    for magic, code in _magics(node) if "get_ipython" in uses else ():
        if magic in ("run", "pylab"):
            defines.add(ANY_NAME)
        for inner in statements(code):
            defines, uses = defines | inner.defines, uses | inner.uses
    declaring = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    guarded_import = any(each.is_imported() for each in module.get_symbols())
    return Statement(
        frozenset(defines), frozenset(uses), isinstance(node, declaring) or guarded_import
    )


def _symbols(scope: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from scope.get_symbols()
    for child in scope.get_children():
        yield from _symbols(child)


def _magics(node: ast.AST) -> Iterator[tuple[str, str]]:
    """The name and the last argument of each magic. For `%time` and the like, that is code."""
    for each in ast.walk(node):
        match each:
            case ast.Call(
                func=ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
                args=[ast.Constant(value=str(magic)), *_, ast.Constant(value=str(code))],
            ):
                yield magic, code
