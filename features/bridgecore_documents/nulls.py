"""Finds the null rows of a column, which a tensor would show as values."""

from __future__ import annotations

from typing import Any

import numpy as np

from bridgecore import convert
from bridgecore.extend import HOST, current_graph
from bridgecore.plugin import no_nulls
from bridgecore_tables.example import Example


def on_host(column: Any) -> Any:
    """Return a column as a host array that keeps its nulls, in a mask or as None."""
    if type(column) is np.ndarray:
        return column
    kind = current_graph().kind_of(column)
    if kind.layout == "column":
        return convert({"column": column}, Example)["column"]
    if kind.framework == HOST and kind.role == "source" and hasattr(column, "mask"):
        return convert(column, f"{HOST}.masked")
    return column if kind.framework == HOST else convert(column, HOST)


def null_rows(column: Any) -> list[bool] | None:
    """Return whether each row is null, or None if none is. A null row has no value at all."""
    if type(column) is np.ndarray and column.dtype != object:
        return None
    if not isinstance(column, (list, tuple)):
        kind = current_graph().leaf_kind(column)
        can_have = kind and (kind.layout == "column" or kind.framework == HOST)
        if not kind or not can_have or no_nulls in kind.describe(column).met:
            return None
        column = on_host(column)
        if getattr(column, "mask", None) is not None and column.mask.ndim and column.size:
            rows = column.mask.reshape(len(column), -1).all(axis=1)
            return rows.tolist() if rows.any() else None
        if getattr(column, "dtype", None) != "O" or column.ndim != 1:
            return None
    nulls = [row is None for row in column]
    return nulls if any(nulls) else None
