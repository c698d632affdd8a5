"""Polars' frames and Series as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from bridgecore import BridgeError
from bridgecore_numpy import tables
from bridgecore_numpy.hub import Array
from bridgecore_numpy.tables import Blocks, Chunk, Column, Table
from bridgecore_tables import arrow

_NUMBERS = {
    getattr(pl, name): name.lower()
    for name in (
        *(f"{u}Int{bits}" for u in ("", "U") for bits in (8, 16, 32, 64)),
        "Float32",
        "Float64",
    )
} | {pl.Boolean: "bool"}
_OTHERS = {pl.Date: "datetime64[D]", pl.Enum: "category", pl.Categorical: "category"}
# Arrow has no such types: it would be given pointers, or refuse.
_BY_OBJECTS = ("Object", "Int128", "UInt128")
# In a short and wide frame, Polars' own loop over the columns beats one in Python.
_FEW_ROWS, _FEW_COLUMNS = 2048, 10
_LISTS = frozenset({pl.List, pl.Array})
_WORDS = (pl.String, pl.Binary, pl.Categorical, pl.Enum)
# A frame's stream gives these as their Series' streams do. It adds metadata to categories.
_FLAT = {*_NUMBERS, pl.String, pl.Binary, pl.Date, pl.Datetime, pl.Duration, pl.Time, pl.Decimal}
_AS_THEY_ARE = _FLAT | {pl.Categorical, pl.Enum}
IS_POLARS_1 = pl.__version__.startswith("1.")


class Frame(Table):
    """A DataFrame."""

    def __len__(self) -> int:
        return int(self.source.height)

    def describe(self) -> Sequence[Column]:
        """Return the columns, chunked as they are."""
        return [_column(series.name, series) for series in self.source.get_columns()]

    def column(self, position: int) -> Column:
        """Return one column."""
        series = self.source.to_series(position)
        return _column(series.name, series)

    def names(self) -> Sequence[Any]:
        """Return the names."""
        return self.source.columns  # type: ignore[no-any-return]

    def as_arrow(self) -> Any:
        """Return the frame as a pyarrow Table, unless a column needs Python objects."""
        return _as_arrow(self.source)

    def numbers(self) -> Sequence[Array | None]:
        """Return a view of each column that is one chunk of numbers."""
        return list(map(_vector, self.source.get_columns()))

    def nans_are_nulls(self, count: int) -> bool:
        """Return whether the frame has that many nulls."""
        return count == sum(series.null_count() for series in self.source.get_columns())

    def blocks(self, *, rounds: bool) -> Blocks | None:
        """Return a frame of numbers: Polars' own matrix if it is short, and else its columns."""
        dtypes = frozenset(_NUMBERS.get(cls, "") for cls in set(map(type, self.source.dtypes)))
        if "" in dtypes or not dtypes or (len(dtypes) > 1 and "uint64" in dtypes):
            return None
        is_short = self.source.height <= _FEW_ROWS
        if not (is_short and self.source.width > _FEW_COLUMNS):
            blocks = super().blocks(rounds=rounds)
            if blocks or not is_short:
                return blocks
        return tables.one_block(self.source.to_numpy(), dtypes, rounds=rounds)


def _as_arrow(frame: pl.DataFrame) -> Any:
    names, dtypes = frame.columns, frame.dtypes
    if not names or "\0" in "".join(names):
        return None
    classes, columns = {*map(type, dtypes)}, frame.get_columns()
    # A frame's stream is quicker for each column, but copies those whose chunks do not line up.
    is_wide = len(names) > 1 and classes <= _FLAT and frame.height
    if is_wide and sum(map(pl.Series.n_chunks, columns)) == len(names):
        return pa.table(frame)
    if classes <= _AS_THEY_ARE or all(map(_is_streamed, dtypes)):
        return pa.Table.from_arrays([*map(pa.chunked_array, columns)], names)
    arrays = list(map(_exported, columns))
    return None if any(a is None for a in arrays) else pa.Table.from_arrays(arrays, names)


def shared_table(frame: pl.DataFrame, like: Any) -> Any:
    """Return the frame as a pyarrow Table, with none of the route's steps."""
    return _as_arrow(frame) if like is None else None


class Query:
    """A LazyFrame's result, which each iteration computes anew, a frame at a time."""

    def __init__(self, query: pl.LazyFrame, columns: tuple[str, ...] | None) -> None:
        self._query, self._columns = query, columns or ()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        from bridgecore.streams import to_read

        query = self._query
        try:
            if self._columns and (names := to_read(self._columns, query.collect_schema().names())):
                query = query.select(pl.selectors.by_name(names))
            yield pl.DataFrame(schema=query.collect_schema())  # There may be no rows.
            yield from query.collect_batches()
        except (pl.exceptions.PolarsError, OSError) as error:
            raise BridgeError(
                f"This LazyFrame failed ({error}). Check its query and input."
            ) from error


class Series(tables.Vector):
    """A Series."""

    def __len__(self) -> int:
        return len(self.source)

    def describe(self) -> Sequence[Column]:
        """Return the only column."""
        return [_column(self.source.name or None, self.source)]

    def view(self) -> Array | None:
        """Return the values, if they are one chunk of numbers or embeddings with no null."""
        cls = type(dtype := self.source.dtype)
        if cls in _FLAT:
            return _vector(self.source)
        is_listed = cls in _LISTS and _is_streamed(dtype)
        view = arrow.plain_view(_stream_of(self.source)) if is_listed else None
        return super().view() if view is None else view

    def names(self) -> Sequence[Any]:
        """Return the name."""
        return [self.source.name or None]

    def as_arrow(self) -> Any:
        """Return the rows as a pyarrow Table, unless they need Python objects."""
        data = _exported(self.source)
        return None if data is None else pa.Table.from_arrays([data], [""])

    def arrow_columns(self, *, copy: bool) -> list[Any]:
        """Return the rows, unless they need Python objects."""
        return [_exported(self.source)] if not copy and len(self.source) else []

    def values(self, *, rounds: bool) -> Chunk | None:
        """Return numbers with nulls or in chunks, booleans and decimals."""
        is_flat = type(self.source.dtype) in _FLAT
        return arrow.plain_values(_stream_of(self.source), rounds=rounds) if is_flat else None


def _vector(series: pl.Series) -> Array | None:
    is_plain = _NUMBERS.get(type(series.dtype), "bool") != "bool" and not series.has_nulls()
    return series.to_numpy() if is_plain and series.n_chunks() == 1 else None


def dtype_name(dtype: Any) -> str | None:
    """Return the name for a dtype of numbers, times or categories, or for its class."""
    cls = dtype.base_type()
    if cls in (pl.Datetime, pl.Duration):
        unit = getattr(dtype, "time_unit", None) or "us"
        return f"{'datetime' if cls is pl.Datetime else 'timedelta'}64[{unit}]"
    if cls in _OTHERS:
        return _OTHERS[cls]
    return "float16" if cls.__name__ == "Float16" else _NUMBERS.get(cls)


def label(result: Any, like: Any, _source: object, named: bool) -> Any:
    """Return the result with the names of `like=`, if it has none and the same shape."""
    if result.shape != getattr(like, "shape", None):
        return result
    if isinstance(result, pl.Series):
        return result if result.name else result.alias(like.name)
    if not named:
        result.columns = like.columns  # The frame is new, and `rename` would run a query.
    return result


def labelled_copy(array: Any, like: Any) -> Any:
    """Return a small matrix as a frame with the names of one of its shape."""
    if like is None or not tables.is_small(array) or array.shape != like.shape:
        return None
    return pl.DataFrame([*map(pl.Series, like.columns, array.T.copy())])


def _column(name: str | None, series: pl.Series) -> Column:
    dtype = series.dtype
    if (data := _exported(series)) is None:
        column = tables.from_objects(name, tables.objects_of(series.to_list()))
    else:
        column = arrow.from_arrow(name, data)
    if isinstance(dtype, pl.Enum):
        column.declared = column.ordered = True
        if not len(series):  # An empty stream brings no dictionary.
            column.vocabulary = arrow.from_arrow(None, pa.chunked_array(dtype.categories))
    column.native = series
    return column


def _exported(series: pl.Series) -> Any:
    """Return the rows by Polars' stream, which neither joins chunks nor rewrites text.

    The result is None if Arrow lacks their type.
    """
    if type(dtype := series.dtype) in _AS_THEY_ARE or _is_streamed(dtype):
        return _stream_of(series)
    series = series.alias("")
    dtypes = list(_dtypes_in(dtype))
    if any(map(_needs_objects, dtypes)):
        return None
    if any(isinstance(each, pl.BaseExtension) for each in dtypes):
        return arrow.imported(series)[1]
    # Polars 1 ends the process when it streams some nested text that it had from Arrow.
    if IS_POLARS_1 and any(isinstance(each, _WORDS) for each in dtypes[1:]):
        return pa.chunked_array([series.to_arrow()])
    return pa.chunked_array(series)


def _stream_of(series: pl.Series) -> Any:
    return pa.chunked_array(series.alias("") if "\0" in series.name else series)


def _is_streamed(dtype: Any) -> bool:
    """Return whether it is flat values, or lists and structs of them that need no care."""
    while (cls := type(dtype)) in _LISTS:
        dtype = dtype.inner
    if cls is not pl.Struct:
        return cls in _NUMBERS or (cls in _FLAT and not IS_POLARS_1)
    return all("\0" not in field.name and _is_streamed(field.dtype) for field in dtype.fields)


def _dtypes_in(dtype: Any) -> Iterator[Any]:
    """Yield a dtype and every dtype inside it."""
    yield dtype
    if isinstance(dtype, pl.BaseExtension):
        yield from _dtypes_in(dtype.ext_storage())
    elif isinstance(dtype, (pl.List, pl.Array)):
        yield from _dtypes_in(dtype.inner)
    elif isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _dtypes_in(field.dtype)
    elif dtype.is_nested():  # A map, which Polars 1 lacks.
        yield from (*_dtypes_in(dtype.key), *_dtypes_in(dtype.value))


def _needs_objects(dtype: Any) -> bool:
    # A name ends at its first NUL in the C data interface, and Polars panics on one.
    if isinstance(dtype, pl.Struct):
        return any("\0" in field.name for field in dtype.fields)
    return type(dtype).__name__ in _BY_OBJECTS
