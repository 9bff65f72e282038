"""The stored outputs of a solved notebook. They are reused until the lesson's code changes."""

import os
import subprocess
import tempfile

from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode

from bnlib.errors import UserError

_WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(notebook: NotebookNode, name: str) -> None:
    """Run the notebook in place. A failed check, an error or a warning stops the build."""
    client = NotebookClient(
        notebook, timeout=900, record_timing=False, store_widget_state=False, coalesce_streams=True
    )
    metadata = dict(notebook.metadata)
    try:
        with tempfile.TemporaryDirectory() as empty:
            strict = os.environ | {"BNLIB_STRICT": "1"}
            client.execute(cwd=empty, env=strict, stderr=subprocess.DEVNULL)  # the kernel's own log
    except CellExecutionError as error:
        raise UserError(f"{name} does not run:\n{error}") from error
    # Drop the Python version that the kernel added, so that builds do not differ by machine.
    notebook.metadata.update(metadata)
    for cell in _code(notebook):
        for output in cell.outputs:
            if output.get("name") == "stderr":
                raise UserError(f"{name} writes to stderr:\n{output.text}\nin:\n{cell.source}")
        # A widget does not work without a kernel. Keep a slider's picture, and drop progress bars.
        cell.outputs = [
            output
            for output in cell.outputs
            if not output.get("data", {}).pop(_WIDGET, None) or "image/png" in output.data
        ]


def carry_over(old: NotebookNode, new: NotebookNode) -> bool:
    """Give `new` the outputs of `old`, if they run the same code. Returns whether they do."""
    # Skip the install cell: it has no output, and changes with the repository's address.
    before, after = (_code(notebook)[1:] for notebook in (old, new))
    if [cell.source for cell in before] != [cell.source for cell in after]:
        return False
    for was, cell in zip(_code(old), _code(new), strict=True):
        cell.outputs, cell.execution_count = was.outputs, was.execution_count
    return all(cell.execution_count for cell in after)


def _code(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]
