"""Making a student's notebook from a solved one, as `nbgrader generate_assignment` does.

This runs nbgrader's own preprocessors in memory. There are two stages because the gradebook records
the notebook between them: without the answers, but still with the hidden tests.
"""

import copy
from collections.abc import Iterable
from typing import Any

from nbformat import NotebookNode
from nbgrader import preprocessors as steps
from traitlets.config import Config


def without_answers(
    solved: NotebookNode, config: Config | None = None, resources: dict[str, Any] | None = None
) -> NotebookNode:
    """The notebook with a stub in place of each answer. Hidden tests are still there."""
    # `InstantiateTests` always starts a kernel, so run it only if there is a test to generate.
    generated = [steps.InstantiateTests] * any("AUTOTEST" in cell.source for cell in solved.cells)
    clearing = [steps.LockCells, steps.ClearSolutions, steps.ClearOutput, steps.CheckCellMetadata]
    sequence = [steps.IncludeHeaderFooter, *generated, *clearing, steps.ComputeChecksums]
    return _apply(sequence, solved, config, resources or {})


def without_hidden_tests(blank: NotebookNode, config: Config | None = None) -> NotebookNode:
    """The notebook as a student gets it."""
    sequence = [steps.ClearHiddenTests, steps.ClearMarkScheme, steps.ComputeChecksums]
    return _apply(sequence, blank, config, {})


def _apply(
    sequence: Iterable[Any], notebook: NotebookNode, config: Config | None, resources: Any
) -> NotebookNode:
    notebook = copy.deepcopy(notebook)
    for step in sequence:
        notebook, resources = step(config=config or Config()).preprocess(notebook, resources)
    return notebook
