"""What this project adds to nbval. pyproject.toml loads this plugin, so no command line has to.

- A failed `check` fails a notebook in solutions/. A blank notebook only has to run to its end.
- A cell fails whenever the kernel's reply to it is an error. nbval looks only for a traceback, and
  IPython shows none for some errors, such as an unknown magic.
- With --claims-in-notebooks, a solved notebook runs on another seed and ends by testing its claims.
"""

import copy

import pytest

from claim_runs import NBVAL_SEED, claims_cell, claims_file, with_seed


def pytest_addoption(parser):
    parser.addoption(
        "--claims-in-notebooks",
        action="store_true",
        help="test each lesson's claims in nbval's run of it, instead of running it again",
    )


def _is_cell(item):
    return item.path.suffix == ".ipynb"


def _is_solved(node):
    return _is_cell(node) and node.path.parent == node.config.rootpath / "solutions"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("claims_in_notebooks"):
        return
    for notebook in dict.fromkeys(item.parent for item in items if _is_solved(item)):
        claims = claims_file(config.rootpath, notebook.path.stem)
        if not claims.exists():
            continue  # the start page
        cells = [item for item in items if item.parent is notebook]
        setup = next(item.cell for item in cells if item.cell.id == "setup")
        setup.source = with_seed(setup.source, NBVAL_SEED)
        items.insert(items.index(cells[-1]) + 1, _cell_after(cells[-1], claims_cell(claims)))
        items[:] = [item for item in items if item.path != claims]


def _cell_after(last, source):
    cell = copy.copy(last.cell)
    cell.update(source=source, outputs=[])
    options = last.options | {"skip": False, "check": False, "check_exception": False}
    return type(last).from_parent(
        last.parent, name="Claims", cell_num=last.cell_num + 1, cell=cell, options=options
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    # nbval starts the kernel while it sets up a notebook's first cell.
    with pytest.MonkeyPatch.context() as patch:
        if _is_solved(item):
            patch.setenv("BNLIB_STRICT", "1")
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not _is_cell(item) or item.options["check_exception"]:
        return (yield)
    kernel, replies = item.parent.kernel, []
    get_message = kernel.get_message

    def keeping_replies(stream, timeout=None):
        message = get_message(stream, timeout)
        if message["msg_type"] == "execute_reply":
            replies.append(message["content"])
        return message

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernel, "get_message", keeping_replies)
        yield
    reply = replies[-1]
    if reply["status"] != "ok":
        item.raise_cell_error(f"The cell did not run. {reply['ename']}: {reply['evalue']}")
