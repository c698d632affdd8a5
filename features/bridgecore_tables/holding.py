"""Holds one column to its `Attribute`, and reads a tensor's numbers back as labels and times."""

from __future__ import annotations

import math
from datetime import datetime
from functools import lru_cache
from importlib.util import find_spec

import numpy as np

from bridgecore import LossError
from bridgecore.extend import Graph, Request, current_graph
from bridgecore.plugin import NUMERIC, Cast, Choice
from bridgecore_numpy.hub import dtype_of
from bridgecore_numpy.hub.limits import check_size
from bridgecore_tables.adjust import in_dtype
from bridgecore_tables.casting import as_numbers
from bridgecore_tables.codes import as_categories, encoded, labelled
from bridgecore_tables.column import TEXT, Column, decoded, stored
from bridgecore_tables.objects import OBJECTS, from_objects
from bridgecore_tables.schema import Attribute, described
from bridgecore_tables.times import in_unit, is_time

_ZONE = "its time zone changes"
_WHOLE = "Pass whole numbers for codes and counts of time. Of scores, take the argmax."
_OTHER_DTYPE = "That is the schema's dtype. Pass another for this column, as in dtype={name: ...}."


def held(column: Column, attribute: Attribute) -> Column:
    """Return the column as the attribute describes it, or raise. It is the same one if it fits."""
    if attribute.dtype == "object" or None in attribute.shape:
        return column  # Lists and Python objects have no one dtype to hold them to.
    if not (attribute.dtype in NUMERIC and NUMERIC[attribute.dtype].has_nan):
        column = without_nan(column)
    if attribute.categories is not None:
        return as_categories(encoded(column, attribute), attribute)
    column = column if column.vocabulary is None else decoded(column)
    if is_time(attribute.dtype) and column.dtype == "object":
        column = parsed_times(column)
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
    if not (is_coded or is_time(attribute.dtype)) or column.shape != attribute.shape:
        return held(column, attribute)
    values, nulls = in_dtype(without_nan(column), Choice("int64", fix=_WHOLE)).whole(copy=True)
    if is_coded:
        codes = stored(column.name, "int64", values, nulls, obstacle="its codes become labels")
        return labelled(codes.replaced(exact=True), attribute)
    facts = {"zone": attribute.zone, "obstacle": "its counts become times"}
    return stored(column.name, attribute.dtype, values.view(attribute.dtype), nulls, **facts)


def without_nan(column: Column) -> Column:
    """Return the column with NaN and NaT as nulls. pandas' `to_dict` writes its nulls so."""
    if column.dtype in NUMERIC and NUMERIC[column.dtype].has_nan:
        return column.replaced(marked=True)
    if column.dtype != "object" or column.arrow is not None or column.shape:
        return column
    values = column.whole().with_nones()
    gaps = np.array([isinstance(x, (float, datetime)) and x != x for x in values], bool)
    return from_objects(column.name, values, gaps) if gaps.any() else column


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
    """Return numbers in the schema's dtype. Only fractions may be rounded, and only to floats."""
    if column.dtype == "number":
        has_integers = column.arrow is None and int in set(map(type, column.whole().values.flat))
        asked = None if has_integers and NUMERIC[dtype].is_float else dtype
        column = as_numbers(column, _rules(current_graph(), asked))[0]
    rounds = NUMERIC[column.dtype].is_float and NUMERIC[dtype].is_float
    choice = Choice(dtype, rounds, "the schema changes its dtype", _OTHER_DTYPE)
    return in_dtype(column, choice, check=True)


@lru_cache(maxsize=64)
def _rules(graph: Graph, dtype: str | None) -> Cast:
    return Cast(Request(graph, None, dtype=dtype), graph.host(), graph.host())


def parsed_times(column: Column) -> Column:
    """Return `datetime` objects, as records have them, as times. Arrow checks that none changes."""
    if column.arrow is not None or find_spec("pyarrow") is None:
        return column
    from bridgecore_tables.arrow import from_arrow, to_arrow

    return from_arrow(column.name, to_arrow(column, copy=False)).replaced(obstacle=OBJECTS)
