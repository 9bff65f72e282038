"""The checker's blind spots: no mechanical change to a model answer may pass unless it is harmless.

Operators, axes, constants, calls and terms are changed one at a time. A mutant that passes needs a
new case in its exercise. If it really computes the same thing, it goes into
`harmless_mutants/NN_topic.txt`, as the line that this test prints, then ` # ` and the reason.
"""

import ast
import copy
import re
from pathlib import Path

import pytest

from bnlib import exercises, judge, locations
from bnlib.marking.cells import defined_names

OPERATORS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Div, ast.Add],
    ast.Div: [ast.Mult],
    ast.FloorDiv: [ast.Mult],
    ast.Pow: [ast.Mult],
    ast.MatMult: [ast.Mult],
    ast.BitAnd: [ast.BitOr],
    ast.BitOr: [ast.BitAnd],
}
COMPARISONS = {
    ast.Lt: ast.Gt,
    ast.Gt: ast.Lt,
    ast.LtE: ast.GtE,
    ast.GtE: ast.LtE,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
}
PAIRS = [("mean", "sum"), ("var", "std"), ("min", "max"), ("ones", "zeros"), ("train", "eval")]
NAMES = dict(PAIRS) | {b: a for a, b in PAIRS}
ONE_ARGUMENT = {"sqrt", "abs", "exp", "log", "square", "rsqrt", "deepcopy"}


def changed(node, **fields):
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin


def variants(node):
    """What may stand in the place of one node."""
    if isinstance(node, ast.BinOp | ast.AugAssign):
        yield from (changed(node, op=op()) for op in OPERATORS.get(type(node.op), []))
    match node:
        case ast.BinOp(left=left, right=right):
            yield from (left, right)
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Compare(ops=[op]) if type(op) in COMPARISONS:
            yield changed(node, ops=[COMPARISONS[type(op)]()])
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(value=float(value)):
            yield ast.Constant(2 * value or 1.0)
        case ast.Attribute(attr=name) if name in NAMES:
            yield changed(node, attr=NAMES[name])
        case ast.Attribute(attr="T", value=value):
            yield value
        case ast.Call(func=ast.Attribute(attr=name), args=[value]) if name in ONE_ARGUMENT:
            yield value
        case ast.Call(keywords=keywords) if any(each.arg in ("axis", "dim") for each in keywords):
            yield changed(node, keywords=[k for k in keywords if k.arg not in ("axis", "dim")])
        case ast.AugAssign() | ast.Expr(value=ast.Call()):
            yield ast.Pass()


def mutants(cell):
    """Each mutant of the solution regions of a cell, as (its changed line, its source)."""
    inside, solving = set(), False
    for number, line in enumerate(cell.splitlines(), 1):
        solving = "BEGIN SOLUTION" in line or (solving and "END SOLUTION" not in line)
        inside |= {number} if solving else set()
    tree = ast.parse(cell)
    original = ast.unparse(tree).splitlines()
    for parent in ast.walk(tree):
        for field, child in ast.iter_fields(parent):
            slots, keys = (
                (child, range(len(child))) if type(child) is list else (vars(parent), [field])
            )
            for key in keys:
                node = slots[key]
                for variant in variants(node) if getattr(node, "lineno", 0) in inside else ():
                    slots[key] = variant
                    source = ast.unparse(tree)
                    slots[key] = node
                    for old, new in zip(original, source.splitlines(), strict=False):
                        if old != new:
                            yield f"without {old.strip()}" if "pass" in new else new.strip(), source
                            break


@pytest.mark.parametrize(("name", "lesson"), exercises.lesson_of().items())
def test_every_mutant_fails_or_is_harmless(name, lesson):
    text = (locations.SOLUTIONS / "src" / f"{lesson}.py").read_text(encoding="utf-8")
    setup, *cells = re.findall(r"^# %%\n(.*?)(?=^# %%|\Z)", text, flags=re.M | re.S)
    answers = [cell for cell in cells if "BEGIN SOLUTION" in cell]
    variables = {"__name__": "lesson"}
    exec("\n".join([setup, *answers]), variables)
    assert judge(name, variables[name]).passed

    survivors, count = set(), 0
    for line, source in mutants(next(cell for cell in answers if name in defined_names(cell))):
        count += 1
        exec(source, variables)
        if judge(name, variables[name]).passed:
            survivors.add(f"{name}: {line}")
    assert count

    listing = Path(__file__).with_name("harmless_mutants") / f"{lesson}.txt"
    lines = listing.read_text(encoding="utf-8").splitlines() if listing.exists() else []
    harmless = {line.rpartition(" # ")[0] for line in lines if line.startswith(f"{name}: ")}
    assert survivors == harmless, "\n".join(["", *sorted(survivors ^ harmless)])
