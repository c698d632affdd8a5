"""Columns that have columns of their own: a struct's fields, and a frame inside a mapping."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from bridgecore import BridgeError, LossError, convert
from bridgecore.extend import located
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import Array
from bridgecore_streams.readers.items import has_columns
from bridgecore_tables.example import Example
from bridgecore_tables.sources import any_column
from bridgecore_tables.table import Table, Vector


class IfPresent(tuple[str, ...]):
    """The names to read under `schema=`. A table may lack some of them, which are then null."""

    __module__ = "bridgecore.streams"


def owner(name: str, stored: Collection[str]) -> str | None:
    """Return the stored column of that name, or else the one that it may be a field of."""
    while name not in stored:
        name, dot, _ = name.rpartition(".")
        if not dot:
            return None
    return name


def to_read(columns: Iterable[str] | None, stored: Iterable[str]) -> list[str] | None:
    """Return the stored columns that hold the chosen ones. None stands for all.

    With a name that is wrong, all are read, so that the reader can say which there are.
    """
    known = {*stored}
    found: Any = dict.fromkeys(owner(name, known) for name in columns or ())
    if isinstance(columns, IfPresent):
        found.pop(None, None)
    return [*found] if found and None not in found else None


def owners(columns: Iterable[str], stored: Collection[str]) -> set[str]:
    """Return the stored columns that hold any of the chosen ones."""
    return {found for name in columns if (found := owner(name, stored)) is not None}


def fields_in(columns: Mapping[str, Any], wanted: Collection[str]) -> dict[str, Any]:
    """Return the fields of the columns that the wanted names lead into, by names like "pos.x"."""
    found, entered = dict(columns), set()
    for name in wanted:
        while (parent := owner(name, found)) not in (name, None) and parent not in entered:
            entered.add(parent)
            for key, field in _fields(parent, found[parent]).items():
                found.setdefault(f"{parent}.{key}", field)
    return {name: field for name, field in found.items() if name not in columns}


def _fields(name: str, value: Any) -> Mapping[Any, Any]:
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.names:
        # h5py would read a field that is indexed.
        return {key: getattr(value, "fields", value.__getitem__)(key) for key in dtype.names}
    if isinstance(value, Mapping):
        return dict(value)
    if has_columns(value):
        table = convert(value, "numpy.table", readonly=True).pinned()
        return {column.name: Vector(value, [column]) for column in table.columns}
    column = any_column(name, value)
    if column.dtype != "object" or column.shape:
        return {}
    if column.arrow is not None:
        import pyarrow as pa

        datatype = column.arrow.type
        keys = [field.name for field in datatype] if pa.types.is_struct(datatype) else []
        # A field is null wherever its struct is. One whose name repeats cannot be chosen.
        pairs = zip(keys, column.arrow.flatten(), strict=False)
        return {key: field for key, field in pairs if keys.count(key) == 1}
    rows: list[Any] = [{} if row is None else row for row in column.whole().with_nones().tolist()]
    if not all(isinstance(row, dict) for row in rows):
        return {}
    return {key: [row.get(key) for row in rows] for key in {key: 0 for row in rows for key in row}}


def _is_float(dtype: str | None) -> bool:
    return dtype == "number" or (dtype in NUMERIC and NUMERIC[dtype].is_float)


class Frames:
    """Makes a matrix of each frame in a mapping, and holds later frames to the first one's."""

    def __init__(self) -> None:
        self._first: dict[str, list[Any]] = {}

    def matrix(self, name: str, frame: object, dtype: str | dict[str, str] | None) -> Array:
        """Return the frame as `convert` makes a tensor of it, with its nulls masked."""
        try:
            table: Table = convert(frame, "numpy.table", readonly=True).pinned()
            self._check(name, table)
            # Integers beside floats are rounded here if at all. Any other cast is the column's.
            asked = dtype.get(name) if isinstance(dtype, dict) else dtype
            rounds = _is_float(asked) and any(_is_float(column.dtype) for column in table.columns)
            matrix: Array = convert(
                table, np.ma.MaskedArray, readonly=True, dtype=asked if rounds else None
            )
        except BridgeError as error:
            raise located(error, f"In the frame {name!r}") from None
        return matrix if np.ma.is_masked(matrix) else np.asarray(matrix)

    def _check(self, name: str, table: Table) -> None:
        """A matrix has no names or categories, so nothing later could see them change."""
        coded = [column for column in table.columns if column.has_codes]
        schema = convert(Table(None, coded), Example).schema.values() if coded else ()
        found = [[*table.names()], [attribute.categories for attribute in schema]]
        if len(table) and self._first.setdefault(name, found) != found:
            raise LossError(
                "Its columns or their categories differ from the first frame's, and a reader has "
                "one schema. Give all frames the same ones, in the same order."
            )
