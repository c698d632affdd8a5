"""Datasets and their columns as the hub's tables."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bridgecore import convert
from bridgecore.plugin import cannot_share
from bridgecore_arrow.hugging_face import Rows
from bridgecore_numpy.tables import Table, Vector


def load(value: Any) -> Table:
    """Return all rows, in the dataset's own memory where they lie there in order."""
    dataset, path = _origin(value)
    return _described(Rows(dataset, path[:1] or None).whole(), path)


def share(value: Any) -> Table:
    """Return all rows in the dataset's own memory, or raise."""
    dataset, path = _origin(value)
    if (table := Rows(dataset, path[:1] or None).shared()) is None:
        raise cannot_share("this dataset's rows are picked, decoded or cast by its format")
    return _described(table, path)


def _origin(value: Any) -> tuple[Any, tuple[str, ...]]:
    """Return the dataset, and the names that lead from it to a column or a struct's field."""
    path: tuple[str, ...] = ()
    while hasattr(value, "column_name"):
        value, path = value.source, (value.column_name, *path)
    # A column that the format leaves out comes as it is stored.
    is_hidden = path and value.format["type"] != "custom" and path[0] not in value.format["columns"]
    return value.with_format(None) if is_hidden else value, path


def _described(rows: Any, path: tuple[str, ...]) -> Table:
    if path:
        column = rows[path[0]]
        for name in path[1:]:
            is_arrow = isinstance(column, pa.ChunkedArray)
            column = (
                pc.struct_field(column, [name]) if is_arrow else [r and r[name] for r in column]
            )
        rows = {path[-1]: column}
    table: Table = convert(rows, "numpy.table", readonly=True)
    return Vector(None, table.columns) if path else table
