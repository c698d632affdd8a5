"""Tables as Polars' frames and Series.

Types that Polars cannot import are refused before it sees them, because it answers with a panic,
which is no `Exception`.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import types

from bridgecore import LossError
from bridgecore.plugin import Cast, Sharing
from bridgecore_numpy import tables
from bridgecore_numpy.hub import Array
from bridgecore_numpy.tables import Column, Table
from bridgecore_polars._read import IS_POLARS_1
from bridgecore_tables import arrow

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_FLOATS = (pa.float32(), pa.float64())
_MOST_DIGITS = 38
_WORTH_THREADS = 50_000  # Rows.
_REFUSALS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def _is_foreign(datatype: Any) -> bool:
    """Return whether Polars lacks the type itself. The types inside it are not looked at."""
    if isinstance(datatype, pa.BaseExtensionType):
        return bool(datatype.extension_name.startswith("pandas."))
    if types.is_decimal(datatype):
        return not 0 <= datatype.scale <= datatype.precision <= _MOST_DIGITS
    # Polars 1 would make lists of maps, and an empty one of a null.
    is_map = IS_POLARS_1 and types.is_map(datatype)
    return bool(is_map or types.is_union(datatype) or types.is_interval(datatype))


def _is_misread(datatype: Any) -> bool:
    """Return whether Polars has the type's values, and imports them wrongly or not at all."""
    if types.is_dictionary(datatype):
        return datatype.value_type not in _TEXT
    if types.is_timestamp(datatype) or types.is_duration(datatype):
        return bool(datatype.unit == "s")  # It would change the unit, and let that overflow.
    if types.is_large_list(datatype):  # Polars 1 takes what lies in one as it is.
        items = datatype.value_type
        return IS_POLARS_1 and not (types.is_integer(items) or types.is_floating(items))
    odd = (types.is_date64, types.is_decimal256, types.is_run_end_encoded)
    return isinstance(datatype, arrow.LIST_VIEWS) or any(test(datatype) for test in odd)


def _needs_trimming(data: Any) -> bool:
    """Return whether it is a slice of fixed-size lists with nulls, which Polars 1 refuses."""
    if not (IS_POLARS_1 and data.null_count and types.is_fixed_size_list(data.type)):
        return False
    return any(len(chunk.values) != len(chunk) * data.type.list_size for chunk in data.chunks)


@arrow.by_type
def _is_direct(datatype: Any) -> bool:
    """Return whether Polars imports the type exactly, in time that follows the rows of a slice."""
    if _is_foreign(datatype) or _is_misread(datatype):
        return False
    if isinstance(datatype, (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.StructType)):
        return not (IS_POLARS_1 or types.is_map(datatype)) and _holds_numbers(datatype)
    if types.is_timestamp(datatype) and datatype.tz:
        with suppress(*_REFUSALS):  # Polars lacks some zones.
            return not len(pl.from_arrow(pa.array([], datatype)))
        return False
    is_fixed = arrow.fixed_dtype(datatype) not in (None, "float16") or types.is_decimal128(datatype)
    return is_fixed or datatype in _TEXT or datatype in _BYTES


def _holds_numbers(datatype: Any) -> bool:
    """Return whether a list or a struct holds only numbers, under names that Polars takes."""
    fields = [datatype.field(index) for index in range(datatype.num_fields)]
    is_numbers = all(types.is_integer(f.type) or f.type in _FLOATS for f in fields)
    return is_numbers and (not types.is_struct(datatype) or _are_plain([f.name for f in fields]))


def _are_plain(names: Sequence[str]) -> bool:
    """Return whether there are names, and Polars keeps them when it imports a stream."""
    return 0 < len({*names}) == len(names) and all(names) and "\0" not in "".join(names)


@arrow.by_schema
def _split(schema: Any) -> tuple[list[int], list[int]] | None:
    """Return the positions of unordered categories of text, and of other indirect types.

    The result is None if the names or the metadata need the general way.
    """
    fields, names = list(schema), schema.names
    # Polars takes some metadata for a type, and the general way drops unnamed row labels.
    has_metadata = any(key != b"PARQUET:field_id" for f in fields for key in f.metadata or ())
    if has_metadata or not _are_plain(names) or any(n.startswith("__index_level_") for n in names):
        return None
    datatypes = {at: field.type for at, field in enumerate(fields) if not _is_direct(field.type)}
    coded = [
        at
        for at, datatype in datatypes.items()
        if types.is_dictionary(datatype)
        and not (datatype.ordered or _is_misread(datatype) or IS_POLARS_1)
    ]
    return coded, sorted(datatypes.keys() - coded)


def _has_plain_dictionaries(data: Any, positions: list[int]) -> bool:
    """Return whether they hold no null, and the table is one batch. Polars reads them for each."""
    batch, *more = data.to_batches() if isinstance(data, pa.Table) else [data]
    dictionaries = (batch.column(position).dictionary for position in positions)
    return not more and all(len(words) and not words.null_count for words in dictionaries)


def _stream(data: Any) -> Any:
    """Hide the class of pyarrow's data. Polars reads a bare stream in one call, which is faster."""
    data = pa.chunked_array([data]) if isinstance(data, pa.Array) else data
    return SimpleNamespace(__arrow_c_stream__=data.__arrow_c_stream__)


def _frame(data: Any) -> pl.DataFrame:
    """Return a pyarrow table of direct types as a frame."""
    schema = data.schema
    data = data.replace_schema_metadata() if schema.metadata else data
    if data.num_rows >= _WORTH_THREADS and sum(t in _TEXT[:2] for t in schema.types) > 1:
        # It lays out text on several threads.
        return pl.from_arrow(data, rechunk=False)  # type: ignore[return-value]
    if data.num_columns == 1 and getattr(column := data.column(0), "num_chunks", 1) == 1:
        return pl.Series(_stream(column)).to_frame(schema.names[0])  # It starts sooner.
    return pl.DataFrame(_stream(data))


def _assembled(names: Sequence[str], arrays: Sequence[Any]) -> pl.DataFrame:
    """Return the frame of Series, and of pyarrow's arrays of direct types."""
    others = {at: array for at, array in enumerate(arrays) if type(array) is pl.Series}
    if not others and _are_plain(names):
        return _frame(pa.Table.from_arrays(arrays, names))
    if direct := {str(at): array for at, array in enumerate(arrays) if at not in others}:
        frame = _frame(pa.Table.from_arrays([*direct.values()], [*direct]))
    else:
        frame = others.pop(0).alias("0").to_frame()
    for at, series in others.items():
        frame.insert_column(at, series.alias(str(at)))
    frame.columns = list(names)  # A stream cannot carry every name.
    return frame


def shared_frame(data: Any, like: Any) -> Any:
    """Return a pyarrow Table of direct types as a frame, with none of the route's steps."""
    is_direct = like is None and data.is_cpu and data.num_rows and _split(data.schema) == ([], [])
    return _frame(data) if is_direct else None


class _Writer(arrow.ArrowWriter):
    def hand_over(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        if self.is_result(table.source):
            return None
        if self.result is pl.Series:
            if (array := self.only_array(table, sharing)) is None or not _is_direct(array.type):
                return None
            series, (name,) = pl.Series(_stream(array)), table.names()
            return series if name is None else series.alias(str(name))
        if not sharing.owed and (data := table.as_arrow()) is not None:
            return self._from_arrow(table, data, cast, sharing)
        table = table if sharing.owed else table.pinned()
        arrays = table.arrow_columns(copy=bool(sharing.owed))
        if not arrays or (names := tables.plain_names(table)) is None:
            return None
        arrays = [*map(_handed, arrays)]
        self.completed(table, arrays, cast, sharing)
        return _assembled(names, arrays)

    def _from_arrow(self, table: Table, data: Any, cast: Cast, sharing: Sharing) -> Any:
        if not data.num_rows or (split := _split(data.schema)) is None:
            return None
        coded, others = split
        if coded and not _has_plain_dictionaries(data, coded):
            others = sorted(others + coded)
        if not others:
            return _frame(data)
        arrays = data.columns
        for at in others:
            arrays[at] = None
        self.completed(table, arrays, cast, sharing)
        return _assembled(table.names(), arrays)

    def rewrites(self, column: Column) -> bool:
        return column.arrow is not None and _is_direct(column.arrow.type)

    def fit(self, column: Column) -> Column:
        if self.rewrites(column):
            return column
        words = column.vocabulary
        if words is not None and words.dtype != "string":
            column = tables.decoded(column)  # Its categories are always text.
        datatype = None if column.arrow is None else column.arrow.type
        if datatype is None or column.dtype == "object" or isinstance(column.native, pl.Series):
            return column
        if any(
            _is_foreign(part) or isinstance(part, pa.BaseExtensionType)
            for part in arrow.parts(datatype)
        ):
            return column.derive(column.read, column.obstacle or "its type is laid out anew")
        return column

    def obstacle(self, column: Column) -> str | None:
        if isinstance(column.native, pl.Series):
            return None
        if column.dtype.endswith("[s]"):
            return "Polars counts milliseconds, not seconds"
        datatype = None if column.arrow is None else column.arrow.type
        if column.dtype in ("string", "bytes") and datatype in (pa.string_view(), pa.binary_view()):
            return None
        if column.dtype == "object" and self.rewrites(column):
            return "its offsets widen" if types.is_list(datatype) else None
        if column.dtype in ("string", "bytes", "category", "object"):
            return "Polars lays it out anew"
        if (
            datatype is not None
            and not _is_direct(datatype)
            and any(map(_is_misread, arrow.parts(datatype)))
        ):
            return "its type is laid out anew"
        if column.shape and datatype is not None and types.is_list(datatype):
            return "its offsets widen"
        if datatype is not None and _needs_trimming(column.arrow):
            return "Polars 1 takes no slice of arrays with nulls"
        return super().obstacle(column)

    def check(self, column: Column) -> None:
        if isinstance(column.native, pl.Series):
            return
        super().check(column)
        if column.dtype in ("object", "number") or column.dtype.endswith("[s]") or column.zone:
            self.write(column, copy=False)

    def write(self, column: Column, *, copy: bool) -> Any:
        if isinstance(column.native, pl.Series) and not copy:
            return column.native.clone()
        if isinstance(column.native, pl.Series) and (column.arrow is None or column.vocabulary):
            return column.native.gather(np.arange(column.length))  # clone() would share.
        if column.vocabulary is not None:
            return _category(column)
        data = _importable(column, arrow.to_arrow(column, copy=copy))
        if column.arrow is not None and _needs_trimming(column.arrow):
            data = pa.concat_arrays(data.chunks)
        if len(data) and _is_direct(data.type):
            # `assemble` imports a frame's columns together.
            return data if self.result is pl.DataFrame else pl.Series(_stream(data))
        try:
            return pl.from_arrow(data, rechunk=False)
        except _REFUSALS as error:
            raise _lacking(column, data.type) from error

    def assemble(
        self, table: Table, columns: Sequence[Column], names: Sequence[Any], arrays: list[Any]
    ) -> Any:
        if self.result is pl.Series:
            return arrays[0].alias("" if columns[0].name is None else names[0])
        if not arrays:  # Only Arrow's way in can give rows to a frame with no columns.
            return pl.DataFrame(pa.Table.from_batches([arrow.without_columns(len(table))]))
        return _assembled(names, arrays)


def _category(column: Column) -> pl.Series:
    """Return an Enum where the vocabulary or its order has a meaning."""
    assert column.vocabulary is not None
    words = pl.Series(arrow.to_arrow(column.vocabulary, copy=False))
    dtype = pl.Enum(words) if column.declared or column.ordered else pl.Categorical()
    return _looked_up(words.cast(dtype), *column.whole())


def _looked_up(words: pl.Series, codes: Array, nulls: Array | None) -> pl.Series:
    return words[pl.Series(_stream(arrow.over_values(codes.astype("u4"), nulls, pa.uint32())))]


def _handed(array: Any) -> Any:
    """Return one of a frame's `arrow_columns` as `_assembled` takes it, or None to describe it."""
    if type(array) is not pa.DictionaryArray:
        return array if array is not None and _is_direct(array.type) else None
    words = pl.Series(_stream(array.dictionary))
    return _looked_up(words.cast(pl.Enum(words)), *arrow.flat_values(array.indices, copy=False))


def _lacking(column: Column, datatype: Any) -> LossError:
    return LossError(
        f"{column.title} holds {datatype} values from row 0, which Polars does not have. "
        "Cast the column first, or leave it out."
    )


def _importable(column: Column, data: Any) -> Any:
    """Return the same values in types that Polars imports as they are, or raise."""
    if _is_direct(data.type):
        return data
    inner = list(arrow.parts(data.type))
    if any(map(_is_foreign, inner)):
        raise _lacking(column, data.type)
    names = (field.name for datatype in filter(types.is_struct, inner) for field in datatype)
    if name := arrow.repeated_field(inner) or next((repr(n) for n in names if "\0" in n), None):
        raise LossError(
            f"{column.title} has a struct field named {name}, from row 0, and Polars imports no "
            "name that repeats or has a NUL in it. Rename the field, or leave the column out."
        )
    if data.num_chunks > 1 and any(map(types.is_dictionary, inner)):
        with suppress(pa.ArrowException):  # Polars would read the dictionary for each chunk.
            data = pa.chunked_array([data.combine_chunks()])
    if not any(map(_is_misread, inner)):
        return data

    def attempt(rows: Any) -> Any:
        return arrow.each_chunk(rows, _readable)

    try:
        return attempt(data)
    except pa.ArrowInvalid as error:
        raise LossError(
            f"{column.title} has a time in row {arrow.first_failing(data, attempt)} that does not "
            "survive in milliseconds, Polars' coarsest unit. Drop the row, or choose another "
            "target."
        ) from error


def _readable(array: Any) -> Any:
    return arrow.rebuilt(array, _readable_leaf, _list_type)


def _list_type(array: Any) -> Any:
    datatype = array.type
    if not _is_misread(datatype):
        return datatype
    return (pa.list_ if IS_POLARS_1 and len(array.values) < 2**31 else pa.large_list)(
        datatype.value_field
    )


def _readable_leaf(array: Any) -> Any:
    datatype = array.type
    if not _is_misread(datatype):
        return array
    if types.is_date64(datatype):
        return array.cast(pa.date32(), safe=False)
    if types.is_decimal(datatype):
        return array.cast(pa.decimal128(datatype.precision, datatype.scale))
    if types.is_temporal(datatype):
        is_time = types.is_timestamp(datatype)
        return array.cast(pa.timestamp("ms", datatype.tz) if is_time else pa.duration("ms"))
    return _readable(arrow.spelled_out(array))


FRAME, SERIES = _Writer(pl.DataFrame), _Writer(pl.Series)
