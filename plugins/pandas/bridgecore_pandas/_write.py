"""The hub's tables as pandas objects."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from bridgecore import LossError
from bridgecore.plugin import NUMERIC, Cast, Sharing, resolve
from bridgecore_numpy import hub, tables
from bridgecore_numpy.hub import Array
from bridgecore_numpy.tables import Column, Table
from bridgecore_pandas import _arrays
from bridgecore_pandas._arrays import TEXT, TEXT_IS_ARROW, is_objects
from bridgecore_pandas._blocks import frame_of, is_masked, is_native, stack_vectors, stacked
from bridgecore_pandas._internals import zoned_array
from bridgecore_pandas._labels import column_index

_NATIVE = (pd.DataFrame, pd.Series)
_FROM_ARROW = "bridgecore_pandas._from_arrow:arrays_of"
_FROM_LIST = "bridgecore_pandas._from_arrow:listed_text"


class _Writer(tables.Writer):
    def select(self, table: Table) -> list[Column]:
        return list(table.columns)

    def names(self, table: Table, columns: Sequence[Column]) -> Sequence[Any]:
        return [column.name for column in columns]

    def fit(self, column: Column) -> Column:
        if _was_arrow(column):
            return column
        if not is_native(column):
            tables.check_times(column)
        words = column.vocabulary
        if words is not None and words.dtype.startswith("float"):
            # pandas has no NaN or float16 categories, and takes 0.0 and -0.0 for one.
            values = words.whole().values
            fits = words.dtype != "float16" and len(np.unique(values[values == values])) == len(
                values
            )
            return column if fits else tables.decoded(column)
        return column

    def obstacle(self, column: Column) -> str | None:
        if is_native(column) and column.arrow is not None:
            return None  # Arrow data never changes, so its copy() shares.
        if _stays_arrow(column):
            fits = column.arrow.type == _arrow_type(column) or str(column.arrow.type) == "string"
            return None if fits else "its text is laid out anew"
        if column.shape or column.dtype == "datetime64[D]":
            return "its rows become Python objects"
        if column.dtype in ("string", "category"):
            return column.obstacle or "its categories are encoded"
        if is_masked(column):
            return super().obstacle(column)
        if column.storage().kind in "fcmM" and column.nullable and column.has_nulls():
            return column.obstacle or "its nulls become NaN or NaT"
        return super().obstacle(column)

    def is_immutable(self, column: Column) -> bool:
        return _stays_arrow(column)

    def rewrites(self, column: Column) -> bool:
        return column.dtype == "string" and _stays_arrow(column) and not _was_arrow(column)

    def keeps_sparse(self, column: Column) -> bool:
        return is_native(column)

    def check(self, column: Column) -> None:
        if column.zone is not None:
            _zoned(column, np.empty(0, column.dtype))

    def write(self, column: Column, *, copy: bool) -> Any:
        return _array(column, copy=copy)


class _FrameWriter(_Writer):
    def build(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        matrix = table.view() if table.is_tensor and cast.is_uniform else None
        if matrix is None:
            return super().build(table, cast, sharing)
        # One block, as pandas' own constructor makes it.
        name = hub.name_of(matrix.dtype)
        if not sharing.owed and cast.choose(name).dtype == name:
            if matrix.dtype.isnative and matrix.flags.aligned:
                return pd.DataFrame(matrix, copy=False)
        elif not sharing.required:
            try:
                return pd.DataFrame(hub.copy(matrix, cast), copy=False)
            except LossError:
                pass  # The general way raises it with the column's name.
        return super().build(table, cast, sharing)

    def hand_over(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        """Convert Arrow's everyday types by a plan, and describe only the other columns."""
        if not (arrays := _from_plan(table, sharing)):
            return None
        levels = {}
        stack_vectors(arrays)
        if positions := [at for at, array in enumerate(arrays) if array is None]:
            columns, made = self.write_some(table, [*map(table.column, positions)], cast, sharing)
            for at, column, array in zip(positions, columns, made, strict=True):
                arrays[at] = array
                if column.is_index:
                    levels[at] = column.index_name
        return _frame(table, table.names(), arrays, levels)

    def write_all(self, columns: Sequence[Column], copies: Sequence[bool]) -> list[Any]:
        blocks = stacked(columns, copies)
        return [
            blocks[at] if at in blocks else self.write(column, copy=copies[at])
            for at, column in enumerate(columns)
        ]

    def assemble(
        self, table: Table, columns: Sequence[Column], names: Sequence[Any], arrays: list[Any]
    ) -> Any:
        levels = {at: column.index_name for at, column in enumerate(columns) if column.is_index}
        return _frame(table, names, arrays, levels)


def _from_plan(table: Table, sharing: Sharing) -> list[Any]:
    """Return what `_from_arrow` makes of a table in Arrow, and nothing for any other."""
    data = table.as_arrow() if sharing.owed else None
    has_rows = data is not None and data.num_rows
    return resolve(_FROM_ARROW)(table, data, shares=sharing.constant) if has_rows else []


def _frame(table: Table, names: Sequence[Any], arrays: list[Any], levels: dict[int, Any]) -> Any:
    """Return the frame. `levels` has the name of each level of the index, by its position."""
    source, note = table.source, None
    if isinstance(source, _NATIVE):
        index = _own_index(source.index)
    elif levels:
        index = _index([(name, arrays[at]) for at, name in levels.items()])
    else:
        index = pd.RangeIndex.from_range(*(table.span() or (range(len(table)),)))
    if levels:
        names = [name for at, name in enumerate(names) if at not in levels]
        arrays = [array for at, array in enumerate(arrays) if at not in levels]
    if isinstance(source, pd.DataFrame):
        frame = frame_of(arrays, index, source.columns.copy())
    else:
        frame = frame_of(arrays, index, column_index(names, note := table.pandas_note()))
    if isinstance(source, _NATIVE):
        frame.attrs = source.attrs
    elif note and isinstance(attributes := note.get("attributes"), dict):
        frame.attrs = deepcopy(attributes)
    return frame


class _SeriesWriter(_Writer):
    def hand_over(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        (array,) = _from_plan(table, sharing) or [None]
        if type(array) is np.ndarray:
            array = array.reshape(-1) if array.flags.writeable else array.copy()
        return None if array is None else _series(array, None, table.names()[0])

    def assemble(
        self, table: Table, columns: Sequence[Column], names: Sequence[Any], arrays: list[Any]
    ) -> Any:
        index = _own_index(table.source.index) if isinstance(table.source, _NATIVE) else None
        return _series(arrays[0], index, names[0])


def _series(array: Any, index: Any, name: object) -> Any:
    return pd.Series(array, index, object if is_objects(array) else None, name, copy=False)


FRAME = _FrameWriter(pd.DataFrame)
SERIES = _SeriesWriter(pd.Series)


def _own_index(index: Any) -> Any:
    """Return a copy, as an index may lie over the caller's own array."""
    return index.copy(deep=not isinstance(index, pd.RangeIndex))


def _index(labels: list[tuple[Any, Any]]) -> Any:
    names = [name for name, _ in labels]
    if len(labels) == 1:
        return pd.Index(labels[0][1], name=names[0], tupleize_cols=False)
    return pd.MultiIndex.from_arrays([array for _, array in labels], names=names)


def _was_arrow(column: Column) -> bool:
    """Return whether a column from Arrow had an `ArrowDtype` of its present type in pandas."""
    name = column.pandas_dtype or ""
    return name.endswith("[pyarrow]") and name == f"{column.arrow.type}[pyarrow]"


def _stays_arrow(column: Column) -> bool:
    """Return whether only Arrow holds the values exactly, or pandas keeps them in Arrow anyway."""
    if column.arrow is None or is_native(column):
        return False
    if _was_arrow(column):
        return True
    if column.dtype == "float16" and column.nullable and not column.shape:
        values, nulls = column.whole()  # pandas has no float16 that tells NaN from a null.
        return nulls is not None and bool((np.isnan(values) & ~nulls).any())
    if column.dtype == "string":
        return str(getattr(_text_dtype(column), "storage", "")).startswith("pyarrow")
    return column.dtype in ("object", "number") or bool(column.shape and column.nullable)


def _arrow_type(column: Column) -> Any:
    import pyarrow as pa

    from bridgecore_tables.arrow import without_views

    if _was_arrow(column):
        return column.arrow.type
    return pa.large_string() if column.dtype == "string" else without_views(column.arrow.type)


def _is_pandas_type(datatype: Any) -> bool:
    return str(getattr(datatype, "extension_name", "")).startswith("pandas.")


def _from_arrow(column: Column, *, copy: bool) -> Any:
    import pyarrow as pa

    from bridgecore_tables.arrow import copied, recast

    data, datatype = column.arrow, _arrow_type(column)
    if column.dtype == "string" and not _was_arrow(column):
        # A cast from views writes new bytes; one from 32-bit offsets keeps the old ones.
        data = copied(data) if copy and str(data.type) != "string_view" else data
        return _text_dtype(column).__from_arrow__(recast(data, datatype))
    data = copied(recast(data, datatype)) if copy else data
    if _is_pandas_type(datatype):
        return datatype.to_pandas_dtype().__from_arrow__(data)
    if hasattr(datatype, "index_type") and _is_pandas_type(
        words := datatype.value_type
    ):  # As from cut().
        rows = [chunk.dictionary.take(chunk.indices) for chunk in data.chunks]
        return words.to_pandas_dtype().__from_arrow__(pa.chunked_array(rows, words))
    return pd.arrays.ArrowExtensionArray(data)


def _arrow_copy(column: Column) -> Any:
    from bridgecore_tables.arrow import copied

    dtype, data = column.native.dtype, copied(column.arrow)
    if isinstance(dtype, pd.ArrowDtype):
        return pd.arrays.ArrowExtensionArray(data)
    return dtype.__from_arrow__(data)


def _own(row: object) -> object:
    """Return a copy of a row that is an array or a list, which pandas' own copy would share."""
    return row.copy() if isinstance(row, (np.ndarray, list)) else row


def _array(column: Column, *, copy: bool) -> Any:
    if is_native(column) and (copy or column.arrow is not None or column.obstacle):
        if copy and column.arrow is not None:
            return _arrow_copy(column)
        nests = is_objects(column.native) and (column.shape or column.dtype == "object")
        return tables.objects_of([*map(_own, column.native)]) if nests else column.native.copy()
    if _stays_arrow(column):
        return _from_arrow(column, copy=copy)
    if column.vocabulary is not None:
        words = _array(column.vocabulary, copy=True)
        return _arrays.categorical(*column.whole(), words, ordered=column.ordered)
    is_listed = column.dtype == "string" and isinstance(column.native, (list, tuple))
    if is_listed and TEXT_IS_ARROW and (text := resolve(_FROM_LIST)(column.native)) is not None:
        return text
    values, nulls = column.whole(copy=copy)
    if column.shape:
        return _rows(column, values, nulls)
    if is_masked(column):
        return _arrays.masked(values, nulls)
    if column.dtype in NUMERIC:
        return _arrays.numbers(values, nulls if column.nullable else None)
    if nulls is not None and column.nullable:
        values[nulls] = "NaT" if column.is_time else None
    if column.dtype == "datetime64[D]":
        return _arrays.dates(values)
    if column.zone is not None:
        return _zoned(column, values)
    return _text(values, _text_dtype(column)) if column.dtype == "string" else values


def _rows(column: Column, values: Array, nulls: Array | None) -> Array:
    rows = tables.objects_of(list(values))
    if nulls is not None:
        gone = column.null_axes(nulls)[0]
        for row in np.flatnonzero(nulls.reshape(len(nulls), -1).any(axis=1)):
            rows[row] = None if gone[row] else np.ma.MaskedArray(values[row], nulls[row].copy())
    return rows


def _zoned(column: Column, values: Array) -> Any:
    try:
        dtype = pd.DatetimeTZDtype(np.datetime_data(values.dtype)[0], column.zone)
    except (KeyError, ValueError, TypeError) as error:
        raise LossError(
            f"{column.title} has the time zone {column.zone!r} from row 0, which pandas does not "
            "know. Give it a zone such as 'UTC'."
        ) from error
    return zoned_array(values, dtype)


def _text_dtype(column: Column) -> Any:
    return pd.StringDtype() if column.pandas_dtype == "string" else TEXT


def _text(values: Array, dtype: Any) -> Any:
    if isinstance(dtype, np.dtype):
        return values
    try:
        return pd.array(values, dtype=dtype)
    except UnicodeError:  # Arrow holds only valid Unicode; objects hold any str.
        return values
