"""Keeping a dataclass in a JSON file, with a message that names the file if it is damaged."""

import json
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from bnlib import files
from bnlib.errors import UserError

Record = TypeVar("Record")

_fields = cache(get_type_hints)


def load(path: Path, kind: type[Record], cure: str) -> Record:
    """The record in a file, or an empty record if there is no such file.

    `cure` tells the instructor what to do if the file is damaged.
    """
    try:
        return _build(kind, json.loads(path.read_bytes())) if path.exists() else kind()
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"{path} is damaged. {cure}") from error


def save(path: Path, record: Any) -> None:
    files.write(path, json.dumps(record, default=vars, ensure_ascii=False, indent=1))


def _build(kind: Any, value: Any) -> Any:
    """The JSON value as an instance of `kind`. Raises `TypeError` or `KeyError` if it is none."""
    container, inside = get_origin(kind), get_args(kind)
    expected: Any = dict if is_dataclass(kind) else container or kind
    allowed: Any = (int, float) if kind is float else expected
    if not isinstance(value, allowed):
        raise TypeError(f"{value!r} is no {kind}")
    if container is list:
        return [_build(inside[0], each) for each in value]
    if container is dict:
        return {key: _build(inside[1], each) for key, each in value.items()}
    if expected is dict:
        return kind(**{name: _build(_fields(kind)[name], each) for name, each in value.items()})
    return value
