"""Reading and writing nbgrader's rows in bulk. Its own methods commit after every cell."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import sqlalchemy as sql
from nbgrader import api

Row = dict[str, Any]


def find(gradebook: api.Gradebook, model: Any, **key: Any) -> list[Row]:
    """The rows of one of nbgrader's tables that have these values."""
    return [dict(row) for row in gradebook.db.execute(_select(model, *key), key).mappings()]


def find_or_add(gradebook: api.Gradebook, model: Any, key: Row, **if_new: Any) -> Row:
    """The row with this key, which is added if there is none."""
    if found := find(gradebook, model, **key):
        return found[0]
    row = {"id": api.new_uuid()} | key | if_new
    gradebook.db.execute(model.__table__.insert(), row)
    return row


def change(gradebook: api.Gradebook, model: Any, row: Row, **values: Any) -> None:
    """Write the values that differ and no others, since a marker may be at work on this row."""
    if changes := {column: value for column, value in values.items() if row.get(column) != value}:
        gradebook.db.execute(model.__table__.update().filter_by(id=row["id"]), changes)


def last_name(name: str) -> str | None:
    """A name as we store it. The formgrader writes it into its pages without escaping it."""
    return re.sub('[<>"]', "", name) or None


class CellRows:
    """The grades, or the comments, of one submitted notebook, by the id of their cell."""

    def __init__(self, gradebook: api.Gradebook, model: Any, notebook_id: str) -> None:
        self._gradebook, self._model, self._notebook_id = gradebook, model, notebook_id
        found = find(gradebook, model, notebook_id=notebook_id)
        self.stored = {row["cell_id"]: row for row in found}

    def write(self, wanted: Iterable[tuple[str, Row]]) -> None:
        """Give each cell's row these values, adding the rows that are missing."""
        new = []
        for cell_id, values in wanted:
            if cell_id in self.stored:
                change(self._gradebook, self._model, self.stored[cell_id], **values)
            else:
                new.append(values | {"cell_id": cell_id, "notebook_id": self._notebook_id})
        if new:
            self._gradebook.db.execute(self._model.__table__.insert(), new)


@cache
def _select(model: Any, *columns: str) -> sql.Select[Any]:
    """Building a statement takes longer than running it."""
    table = model.__table__
    return sql.select(table).where(*(table.c[name] == sql.bindparam(name) for name in columns))
