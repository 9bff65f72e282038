"""The statements of a code cell, and the global names that each one defines and uses."""

import ast
import re
import symtable
import textwrap
import warnings
from dataclasses import dataclass
from functools import lru_cache

_TIMED = re.compile(r"^([ \t]*)%time[ \t]+", re.MULTILINE)
_NOT_PYTHON = re.compile(
    r"^([ \t]*)(?:(?:\w+ *= *)?(?:!(?!=)|%%?[A-Za-z]).*|\?*[\w.]+\?+|\?+[\w.]+|pip install .*)$",
    re.MULTILINE,
)


@dataclass(frozen=True, eq=False)
class Statement:
    """One top-level statement of a cell, and the global names that it touches."""

    text: str
    """The statement without its comments and layout."""
    binds: frozenset[str]
    uses: frozenset[str]
    changes: frozenset[str]
    """Objects that it may change in place, as in `table[0] = 1` or `table.append(1)`."""
    is_import: bool


def parse(source: str) -> list[ast.stmt]:
    """A cell's statements, less IPython's `!pip` and `%magic` lines. Raises SyntaxError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            try:
                return ast.parse(source).body
            except SyntaxError:
                python = _NOT_PYTHON.sub(r"\1pass", _TIMED.sub(r"\1", textwrap.dedent(source)))
                return ast.parse(python).body
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error)) from error


@lru_cache(maxsize=1024)
def statements(source: str) -> tuple[Statement, ...] | str:
    """The statements of a cell, or the description of its syntax error."""
    try:
        return tuple(map(_statement, parse(source)))
    except SyntaxError as error:
        where = f"line {error.lineno}\n    {error.text.strip()[:200]}\n" if error.text else ""
        return f"{where}{type(error).__name__}: {error.msg}"
    except (ValueError, RecursionError, MemoryError):
        return "SyntaxError: the code is nested too deeply"


def _statement(node: ast.stmt) -> Statement:
    text = ast.unparse(node)
    with warnings.catch_warnings(action="ignore"):
        module = symtable.symtable(text, "cell", "exec")
    symbols = module.get_symbols()
    binds = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
        binds.add("*")
    defines = isinstance(node, ast.FunctionDef | ast.ClassDef)
    return Statement(
        text=text,
        binds=frozenset(() if isinstance(node, ast.Delete) else binds),
        uses=frozenset(_globals_read(module)),
        changes=frozenset(() if defines else filter(None, map(_changed, ast.walk(node)))),
        is_import=isinstance(node, ast.Import | ast.ImportFrom),
    )


def _globals_read(scope: symtable.SymbolTable) -> set[str]:
    read = (each for each in scope.get_symbols() if each.is_referenced() and each.is_global())
    return {each.get_name() for each in read}.union(*map(_globals_read, scope.get_children()))


def _changed(node: ast.AST) -> str | None:
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target))):
            pass
        case ast.Attribute(value=target, ctx=ast.Store()):
            pass
        case ast.Subscript(value=target, ctx=ast.Store()):
            pass
        case _:
            return None
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None
