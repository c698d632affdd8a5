"""A list of records is one table, with a row for each."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from bridgecore import NoRouteError, convert
from bridgecore.extend import current_graph, type_name
from bridgecore_tables.column import Column
from bridgecore_tables.example import ColumnMap
from bridgecore_tables.objects import from_list, is_row
from bridgecore_tables.schema import Schema
from bridgecore_tables.sources import widen
from bridgecore_tables.table import Blocks, Table, Vector, common_dtype, one_block

_TEXT: set[type] = {str}
_NUMBERS: dict[str, set[type]] = {"float64": {float, int}, "int64": {int}}
_MOST_CODES = 2**24  # float32 holds them all.


def is_records(value: object) -> bool:
    """Return whether it is a list of dicts whose first has a single value, which no batch has."""
    if type(value) is not list or not value or not isinstance(value[0], dict):
        return False
    return any(map(_is_single, value[0].values()))


def _is_single(value: object) -> bool:
    if getattr(value, "shape", None) == ():
        return True
    if is_row(type(value)) or isinstance(value, Mapping) or current_graph().container(type(value)):
        return False
    is_sized = hasattr(value, "__len__") or hasattr(value, "shape")  # tf.RaggedTensor has no len.
    has_rows = is_sized and not isinstance(value, bytes)
    return not (has_rows and current_graph().leaf_kind(value))


def columns_of(records: Sequence[Any]) -> dict[Any, list[Any]]:
    """Return the records' values by key. A key that a record lacks is a null."""
    if not all(issubclass(cls, dict) for cls in set(map(type, records))):
        row = next(row for row, each in enumerate(records) if not isinstance(each, dict))
        raise NoRouteError(
            f"Item {row} of this list of records is a {type_name(type(records[row]))}. "
            "Pass each record as a dict."
        )
    # A subclass may answer for a key that it lacks, and even add it.
    if set(map(type, records)) == {dict} and len(set(map(len, records))) == 1:
        with suppress(KeyError):
            return {key: list(map(itemgetter(key), records)) for key in records[0]}
    keys = dict.fromkeys(chain.from_iterable(records))
    return {key: [record.get(key) for record in records] for key in keys}


def table_of(value: Any, names: Container[str] | None = None, *, copy: bool | None = None) -> Table:
    """Return the description of one table of any library. Here any list of dicts is records.

    Of a dict or of records, only the entries with these names are looked at.
    """
    is_listed = type(value) is list and value and isinstance(value[0], dict)
    if is_listed or (names is not None and type(value) is dict):
        columns = columns_of(value) if is_listed else value
        value = ColumnMap({k: c for k, c in columns.items() if names is None or str(k) in names})
    elif type(value) is list and value and isinstance(value[0], (date, timedelta)):
        return widen(Vector(value, [from_list(None, value)]))
    table = convert(value, "numpy.table", readonly=True, copy=copy)
    if not isinstance(table, Table):
        raise NoRouteError(
            f"This {type(value).__name__} holds mappings or tables, and a column is an array or "
            "a list. Pass one flat mapping of columns."
        )
    return table.pinned()


class PlainRecords(Table):
    """Records as one matrix of their numbers and codes. `held()` gives them column by column."""

    def __init__(self, blocks: Blocks, held: Callable[[], Table]) -> None:
        super().__init__(range(blocks.shape[0]))
        self._blocks, self._held = blocks, held

    def describe(self) -> Sequence[Column]:
        """Return the columns as the schema holds them."""
        return self._held().columns

    def blocks(self, *, rounds: bool) -> Blocks:
        """Return the matrix."""
        return self._blocks


def plain_blocks(records: list[Any], schema: Schema) -> Blocks | None:
    """Return dicts of known words and of Python's numbers as a matrix, and None for any others."""
    if {*map(type, records)} != {dict}:
        return None
    columns, dtypes = [], set()
    try:
        for name, attribute in schema.items():
            column = [record[name] for record in records]
            is_coded = attribute.categories is not None
            classes = _TEXT if is_coded else _NUMBERS.get(attribute.dtype, set())
            if attribute.shape or not {*map(type, column)} <= classes:
                return None
            if is_coded and len(attribute.codes) > _MOST_CODES:
                return None
            columns.append([*map(attribute.codes.__getitem__, column)] if is_coded else column)
            dtypes.add("int64" if is_coded else attribute.dtype)
        values = np.array(columns, np.float64).T
    except (KeyError, OverflowError):
        return None
    # Any column may have had an int, which must not have been rounded.
    blocks = one_block(values, frozenset({"int64"}), rounds=False)
    return blocks and blocks._replace(dtype=common_dtype(frozenset(dtypes)))
