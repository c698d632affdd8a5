"""Datasets and their columns as the hub's tables."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bridgecore import convert
from bridgecore.plugin import cannot_share
from bridgecore_arrow.hugging_face import Rows
from bridgecore_numpy.tables import Table, Vector
from bridgecore_streams.whole import described


def load(value: Any) -> Table:
    """Return all rows, in the dataset's own memory where they lie there in order."""
    rows, path = _rows(value)
    return _described(rows.whole(), path)


def share(value: Any) -> Table:
    """Return all rows in the dataset's own memory, or raise."""
    rows, path = _rows(value)
    if (table := rows.shared()) is None:
        raise cannot_share("this dataset's rows are picked, decoded or cast by its format")
    return _described(table, path)


def load_streaming(column: Any) -> Table:
    """Return a streaming dataset's column, read to its end."""
    dataset, path = _origin(column)
    return _described(convert(described(dataset.select_columns(path[0])), "arrow"), path)


def _origin(value: Any) -> tuple[Any, tuple[str, ...]]:
    """Return the dataset, and the names that lead from it to a column or a struct's field."""
    path: tuple[str, ...] = ()
    while hasattr(value, "column_name"):
        value, path = value.source, (value.column_name, *path)
    return value, path


def _rows(value: Any) -> tuple[Rows, tuple[str, ...]]:
    dataset, path = _origin(value)
    # A column that the format leaves out comes as it is stored.
    if path and dataset.format["type"] != "custom" and path[0] not in dataset.format["columns"]:
        dataset = dataset.with_format(None)
    return Rows(dataset, path[:1] or None), path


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
