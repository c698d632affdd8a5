"""The tables that NumPy arrays make up: Examples and structured arrays."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from numbers import Number
from typing import Any

import numpy as np

from bridgecore import LossError, convert, framework_of
from bridgecore.extend import current_graph
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import Array
from bridgecore_numpy.objects import MAX_DEPTH
from bridgecore_tables.adjust import filled
from bridgecore_tables.casting import as_text, codes_of, null_text, zoned
from bridgecore_tables.column import TEXT, Column, check_times, decoded, stored
from bridgecore_tables.example import Attribute, Example, example_column
from bridgecore_tables.nested import lists_of_text
from bridgecore_tables.objects import OBJECTS, objects_of
from bridgecore_tables.sources import attribute_of, has_uneven_rows, is_lazy, numeric_dtype
from bridgecore_tables.table import Table, Vector
from bridgecore_tables.times import counts_of
from bridgecore_tables.writer import Writer, text_names


def _check_held(column: Column) -> None:
    """Raise for a value in Arrow that neither a NumPy dtype nor a Python object holds."""
    check_times(column)
    column.check_objects()


class _ExampleWriter(Writer):
    keeps_codes = True

    def fit(self, column: Column) -> Column:
        _check_held(column)
        if 0 in column.shape and column.null_lists and (nulls := column.null_lists()[0]).any():
            # A mask has no entry for an empty row, and so cannot say that it is null.
            rows = [None if null else np.empty(column.shape, column.storage()) for null in nulls]
            return stored(column.name, "object", objects_of(rows), None, obstacle=OBJECTS)
        return column if column.vocabulary is None or column.has_codes else decoded(column)

    def obstacle(self, column: Column) -> str | None:
        if column.is_time and column.nullable and column.has_nulls():
            return "its nulls become NaT"
        return codes_of(column).obstacle if column.has_codes else super().obstacle(column)

    def keeps_sparse(self, column: Column) -> bool:
        return column.sparse is not None

    def write(self, column: Column, *, copy: bool) -> Any:
        if column.sparse is not None:
            return convert(column.sparse, "tensor", copy=True)
        values, nulls = (codes_of(column) if column.has_codes else column).whole(copy=copy)
        if not (copy or column.fresh):
            values = values.view()
            values.flags.writeable = False
        if nulls is None:
            return values
        # pandas marks a null with NaN; here it has to stay a null, for fill= and for Arrow.
        if values.dtype.kind not in "OmM":
            return np.ma.MaskedArray(values, nulls.copy())
        if column.nullable:
            values[nulls] = "NaT" if column.is_time else None
        return values

    def assemble(
        self, table: Table, columns: Sequence[Column], names: Sequence[Any], arrays: list[Any]
    ) -> Example:
        schema: list[Attribute] = list(map(attribute_of, names, columns))
        padding = table.source.padding if isinstance(table.source, Example) else 0
        return Example(dict(zip(names, arrays, strict=True)), schema, padding)


class _RecordsWriter(Writer):
    def names(self, table: Table, columns: Sequence[Column]) -> Sequence[Any]:
        # NumPy gives a field with an empty name this one, which may be taken.
        return text_names(
            [c.replaced(name=f"f{at}") if c.name == "" else c for at, c in enumerate(columns)]
        )

    def fit(self, column: Column) -> Column:
        _check_held(column)
        column = column if column.vocabulary is None else decoded(column)
        if column.zone is not None:
            raise zoned(column)
        if column.storage().kind in "iub" and column.has_nulls():
            raise LossError(
                f"{column.title} has a null in row {column.first_row(null=True)}, and "
                f"{column.dtype} cannot hold one. Pass fill=, or a float dtype= for it to get NaN."
            )
        return column

    def obstacle(self, column: Column) -> str:
        return "records interleave their fields"

    def write(self, column: Column, *, copy: bool) -> Any:
        return column.whole()

    def assemble(
        self, table: Table, columns: Sequence[Column], names: Sequence[Any], arrays: list[Any]
    ) -> Array:
        fields = [(name, c.storage(), c.shape) for name, c in zip(names, columns, strict=True)]
        out = np.empty(len(table), np.dtype(fields, align=True))
        for name, (values, nulls) in zip(out.dtype.names or (), arrays, strict=True):
            out[name] = values
            if nulls is not None:
                null = {"O": None, "m": "NaT", "M": "NaT"}.get(values.dtype.kind, np.nan)
                out[name][nulls] = null
        return out

    def is_result(self, source: object) -> bool:
        return type(source) is np.ndarray and bool(source.dtype.names)


def leaf(
    example: Example,
    name: str,
    fill: object,
    target: str | None,
    as_lists: bool,
    copy: bool | None,
    is_cast: bool,
) -> tuple[Any, bool]:
    """Return a column as `convert` should see it, and whether it is finished as it is.

    Args:
        example: The Example whose columns are converted one by one.
        name: The column.
        fill: The value for its nulls. Those among numbers are left for `convert`.
        target: The target's framework. Without one, each column keeps its kind.
        as_lists: The target has no arrays of text.
        copy: The call's `copy=`.
        is_cast: `dtype=` names the column, so it has to become a tensor.
    """
    value, stays = example[name], target is None
    if numeric_dtype(value) and not isinstance(fill, (str, bytes)):
        return value, False
    if not as_lists and fill is None and has_uneven_rows(value):
        return value, False
    # A lazy column of numbers is left for its route to load, so that `explain` does not read it.
    is_numbers = getattr(getattr(value, "dtype", None), "kind", "f") in "biufc"
    is_plain = not isinstance(fill, (str, bytes)) and not isinstance(value, (list, tuple))
    if is_numbers and is_plain and not framework_of(value) and is_lazy(value):
        return value, False
    given = example_column(example, name)
    is_list = isinstance(value, (list, tuple, range))
    is_code = given.has_codes and not isinstance(fill, (str, bytes))
    column = given if given.dtype in NUMERIC or is_code else filled(given, fill)
    if column.has_codes:
        if column.vocabulary is not given.vocabulary:
            raise LossError(
                f"{column.title} has no category {fill!r}. Pass one that it has, or a code."
            )
        if column is given and (stays or not is_list):
            return value, False
        return (EXAMPLE.write(column, copy=True) if stays else Vector(value, [column])), False
    column = EXAMPLE.fit(column)
    if column.dtype in NUMERIC:
        # The walk would enter a list. A Vector is converted whole, and its route reports the copy.
        return (Vector(value, [column]) if is_list and not stays else value), False
    if stays and column is given and not copy:
        return value, True
    if column.is_time and column.exact and not stays and (is_cast or target != "numpy"):
        return Vector(value, [counts_of(column)]), False
    # What the target cannot hold rides along.
    is_foreign = column.zone is not None or (target != "numpy" and _is_no_tensor(column))
    if is_foreign and not (stays or is_cast):
        rides = value if column is given else EXAMPLE.write(column, copy=True)
        if copy and framework_of(rides) and (column.is_time or column.arrow is not None):
            return convert(rides, copy=True), True  # Polars' deep copy shares its buffers.
        return deepcopy(rides) if copy else rides, True
    if column.zone is not None and not stays:
        raise zoned(column)
    values = EXAMPLE.write(column, copy=bool(copy or EXAMPLE.obstacle(column)))
    if column.dtype in TEXT and (as_lists or (stays and is_list)):
        return values.tolist(), True
    leaves_numpy = column.dtype == "object" and not (stays or target == "numpy")
    if leaves_numpy and (rows := lists_of_text(values, column.arrow_type)) is not None:
        return rows, True
    if column.dtype in TEXT and not (stays or target == "numpy") and column.has_nulls():
        raise null_text(column)
    return as_text(column, values, target), stays or (
        target == "numpy"
        and column.dtype != "number"
        and not (is_cast and column.dtype not in TEXT)
    )


def _is_no_tensor(column: Column) -> bool:
    """Return whether it holds times, or objects other than numbers, text and lists of those."""
    if column.dtype != "object":
        return column.is_time
    if (datatype := column.arrow_type if column.arrow is None else column.arrow.type) is not None:
        from bridgecore_tables.arrow import holds_objects

        return holds_objects(datatype)
    graph, items, found = current_graph(), column.whole().with_nones().ravel().tolist(), False
    for _ in range(MAX_DEPTH):
        for item in {type(item): item for item in items}.values():
            if isinstance(item, (Number, str, bytes, np.ndarray)):
                return False
            if not (item is None or isinstance(item, (list, tuple))):
                if not isinstance(item, np.generic) and graph.leaf_kind(item):
                    return False
                found = True
        items = [entry for item in items if isinstance(item, (list, tuple)) for entry in item]
    return found


EXAMPLE = _ExampleWriter(Example)
RECORDS = _RecordsWriter(np.ndarray)
