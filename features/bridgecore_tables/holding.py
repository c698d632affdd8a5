"""Holds one column to its `Attribute`, and reads a tensor's numbers back as labels and times."""

from __future__ import annotations

import math
from functools import lru_cache
from importlib.util import find_spec

import numpy as np

from bridgecore import LossError
from bridgecore.extend import Graph, Request, current_graph
from bridgecore.plugin import NUMERIC, Cast
from bridgecore_numpy.hub import dtype_of
from bridgecore_numpy.hub.limits import check_size
from bridgecore_tables.adjust import adjusted
from bridgecore_tables.codes import as_categories, encoded, labelled
from bridgecore_tables.column import TEXT, Column, decoded, stored
from bridgecore_tables.objects import OBJECTS
from bridgecore_tables.schema import Attribute, described
from bridgecore_tables.times import in_unit, is_time

_ZONE = "its time zone changes"


def held(column: Column, attribute: Attribute) -> Column:
    """Return the column as the attribute describes it, or raise. It is the same one if it fits."""
    if attribute.dtype == "object" or None in attribute.shape:
        return column  # Lists and Python objects have no one dtype to hold them to.
    if attribute.categories is not None:
        return as_categories(encoded(column, attribute), attribute)
    column = column if column.vocabulary is None else decoded(column)
    if is_time(attribute.dtype) and column.dtype == "object":
        column = _parsed_times(column)
    if column.shape == attribute.shape:
        if column.dtype == attribute.dtype and not column.is_time:
            return column
        if attribute.dtype in NUMERIC and (column.dtype in NUMERIC or column.dtype == "number"):
            return _cast(column, attribute.dtype)
        is_alike = column.is_time and column.dtype[:4] == attribute.dtype[:4]
        if is_alike and (column.zone is None) == (attribute.zone is None):
            column = in_unit(column, attribute.dtype)
            is_same = str(column.zone) == str(attribute.zone)
            return column if is_same else column.derive(column.read, _ZONE, zone=attribute.zone)
    if column.first_row(null=False) is None:
        return blank(attribute, column.length)
    found = Attribute(attribute.name, column.dtype, column.shape, zone=column.zone)
    raise LossError(
        f"{column.title} holds {described(found)}, where {described(attribute)} is asked for. "
        "Change the column, or ask for what it holds."
    )


def restored(column: Column, attribute: Attribute) -> Column:
    """Return what a tensor's numbers stand for. NaN was a null, unless the column is floats."""
    is_coded = attribute.categories is not None
    if attribute.dtype in NUMERIC and NUMERIC[attribute.dtype].has_nan:
        return held(column, attribute)
    if NUMERIC[column.dtype].has_nan:
        column = column.replaced(marked=True)
    if not (is_coded or is_time(attribute.dtype)) or column.shape != attribute.shape:
        return held(column, attribute)
    try:
        values, nulls = _cast(column, "int64").whole(copy=True)
    except LossError as error:
        what = "codes" if is_coded else "counts of time"
        raise LossError(f"{str(error).partition(', which')[0]}, and {what} are whole.") from None
    if is_coded:
        codes = stored(column.name, "int64", values, nulls, obstacle="its codes become labels")
        return labelled(codes.replaced(exact=True), attribute)
    facts = {"zone": attribute.zone, "obstacle": "its counts become times"}
    return stored(column.name, attribute.dtype, values.view(attribute.dtype), nulls, **facts)


def blank(attribute: Attribute, length: int) -> Column:
    """Return a column of nulls."""
    is_objects = attribute.dtype in (*TEXT, "object") or None in attribute.shape
    dtype = "object" if None in attribute.shape else attribute.dtype
    shape = (length, *([] if dtype == "object" else map(int, attribute.shape)))  # type: ignore[arg-type]
    storage = dtype_of(dtype) if dtype in NUMERIC else dtype
    check_size(math.prod(shape) * 8)
    values = np.full(shape, None) if is_objects else np.zeros(shape, storage)
    facts = {"zone": attribute.zone, "obstacle": OBJECTS, "flaw": "has only nulls."}
    return stored(attribute.name, dtype, values, np.ones(values.shape, bool), **facts)


def _cast(column: Column, dtype: str) -> Column:
    return adjusted(column, _rules(current_graph(), dtype), check=False)


@lru_cache(maxsize=64)
def _rules(graph: Graph, dtype: str) -> Cast:
    return Cast(Request(graph, None, dtype=dtype), graph.host(), graph.host())


def _parsed_times(column: Column) -> Column:
    """Return `datetime` objects, as records have them, as times. Arrow checks that none changes."""
    if column.arrow is not None or find_spec("pyarrow") is None:
        return column
    from bridgecore_tables.arrow import from_arrow, to_arrow

    return from_arrow(column.name, to_arrow(column, copy=False)).replaced(obstacle=OBJECTS)
