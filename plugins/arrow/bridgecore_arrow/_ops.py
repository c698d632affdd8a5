"""The calls into pyarrow. Single columns are the work of `bridgecore_tables.arrow`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from bridgecore import BridgeError, LossError
from bridgecore.plugin import STANDARD, Cast, Sharing
from bridgecore_arrow import _note
from bridgecore_numpy import tables
from bridgecore_numpy.hub import Array
from bridgecore_numpy.tables import Blocks, Chunk, Column, Table
from bridgecore_tables import arrow

_TABLES = (pa.Table, pa.RecordBatch)
# In a table this short, Arrow's own loop over the columns beats one in Python.
_FEW_ROWS = 2048
_LONG = 512
# The classes of the types that have no view but a plain one.
_FLAT = (pa.DataType, pa.Decimal128Type, pa.DictionaryType)
# Short chunks are joined at once if the table is small. Others are read column by column.
_SHORT_CHUNK, _MOST_JOINED = 8192, 1 << 22
_NUMBERS = {
    pa.type_for_alias(name).id: name for name in STANDARD - {"bool", "float16"} if name[0] != "c"
}


class _Facts(NamedTuple):
    """What a schema says of its tables.

    Attributes:
        plain: For each column, whether it is numbers that pandas' note says nothing more about.
        dtypes: The dtypes of a schema that `to_tensor` gets right, and none for any other.
    """

    names: list[str]
    note: _note.Note
    plain: list[bool]
    dtypes: frozenset[str]


@arrow.by_schema
def _facts(schema: Any) -> _Facts:
    names, note = schema.names, _note.read(schema)
    found = [_NUMBERS.get(datatype.id, "") for datatype in schema.types]
    plain = [
        bool(dtype) and name not in note.levels and note.dtypes.get(name, dtype) == dtype
        for name, dtype in zip(names, found, strict=True)
    ]
    dtypes = frozenset(found)
    # `to_tensor` wraps uint64 around beside a signed integer.
    is_odd = "" in dtypes or (len(dtypes) > 1 and "uint64" in dtypes) or note.levels
    return _Facts(names, note, plain, frozenset() if is_odd else dtypes)


class _Table(Table):
    def __init__(self, source: Any) -> None:
        self.source, self.facts = source, _facts(source.schema)

    def __len__(self) -> int:
        return int(self.source.num_rows)

    def names(self) -> Sequence[Any]:
        return self.facts.names

    def describe(self) -> Sequence[Column]:
        return [self.column(position) for position in range(len(self.facts.names))]

    def column(self, position: int) -> Column:
        name, note = self.facts.names[position], self.facts.note
        column = arrow.from_arrow(name, self.source.column(position))
        if note.whole is not None:
            column.is_index, column.index_name = name in note.levels, note.levels.get(name)
            column.pandas_dtype = note.dtypes.get(name)
        return column

    def pandas_note(self) -> dict[str, Any] | None:
        return self.facts.note.whole

    def span(self) -> tuple[range, Any] | None:
        span = self.facts.note.span
        # The note outlives a filter or a slice.
        return span if span and len(span[0]) == len(self) else None

    def as_arrow(self) -> Any:
        return self.source if self.source.is_cpu else None

    def numbers(self) -> Sequence[Array | None]:
        if not (any(self.facts.plain) and self.source.is_cpu):
            return []
        is_small = len(self) * len(self.facts.names) <= _MOST_JOINED
        few = len(self) // _SHORT_CHUNK if is_small else math.inf
        return [
            data.to_numpy()
            if plain and not data.null_count and not 1 < getattr(data, "num_chunks", 1) <= few
            else None
            for data, plain in zip(self.source.columns, self.facts.plain, strict=True)
        ]

    def nans_are_nulls(self, count: int) -> bool:
        return count == sum(data.null_count for data in self.source.columns)

    def blocks(self, *, rounds: bool) -> Blocks | None:
        source, dtypes = self.source, self.facts.dtypes
        rows = source.num_rows
        if not (rows and dtypes and source.is_cpu):
            return None
        if rows > _FEW_ROWS:
            return super().blocks(rounds=rounds)
        if not hasattr(source, "to_tensor"):  # In an older pyarrow, only a batch has it.
            source = source.combine_chunks().to_batches()[0]
        to_nan = rounds or not dtypes.isdisjoint(("float32", "float64"))
        try:
            # Arrow fills long columns faster end to end, and NumPy then turns them.
            values = source.to_tensor(to_nan, rows < _LONG).to_numpy()
        except pa.ArrowException:  # It refuses nulls that are not to become NaN.
            return None
        return tables.one_block(values, dtypes, rounds=rounds)


class _Vector(tables.Vector):
    def describe(self) -> Sequence[Column]:
        return [arrow.from_arrow(None, self.source)]

    def view(self) -> Array | None:
        if (view := arrow.plain_view(data := self.source)) is not None:
            return view
        return None if type(data.type) in _FLAT and len(data) else super().view()

    def names(self) -> Sequence[Any]:
        return [None]

    def as_arrow(self) -> Any:
        return pa.Table.from_arrays([self.source], [""]) if self.source.is_cpu else None

    def arrow_columns(self, *, copy: bool) -> list[Any]:
        return [self.source] if not copy and self.source.is_cpu and len(self.source) else []

    def values(self, *, rounds: bool) -> Chunk | None:
        return arrow.plain_values(self.source, rounds=rounds)


def describe(value: Any) -> Table:
    return _Table(value) if isinstance(value, _TABLES) else _Vector(value)


def dtype_name(datatype: Any) -> str | None:
    if pa.types.is_dictionary(datatype):
        return "category"
    return arrow.fixed_dtype(datatype) if pa.types.is_primitive(datatype) else None


class _Labelled(Table):
    """A result's columns, with the index of `like=`."""

    def __init__(self, columns: Sequence[Column], model: _Table) -> None:
        super().__init__(None, columns)
        self.model = model

    def index(self) -> list[Column]:
        return [c.replaced(name=c.index_name) for c in self.model.columns if c.is_index]

    def span(self) -> tuple[range, Any] | None:
        return self.model.span()


def label(result: Any, like: Any, source: object, named: bool) -> Any:
    """Return the result with the names and the stored index of `like=`, if it has none."""
    if not isinstance(like, _TABLES) or result.num_rows != like.num_rows:
        return result
    note, own = _note.read(like.schema), _note.read(result.schema)
    names = [name for name in like.schema.names if name not in note.levels]
    if not named and len(names) == result.num_columns:
        result = result.rename_columns(names)
    if own.levels or own.span or tables.indexes_of(source) or not (note.levels or note.span):
        return result
    writer = TABLE if isinstance(result, pa.Table) else BATCH
    table = _Labelled(_Table(result).columns, _Table(like))
    columns = writer.select(table)
    arrays = writer.write_all(columns, [False] * len(columns))
    return writer.assemble(table, columns, [column.name for column in columns], arrays)


def labelled_copy(array: Any, like: Any) -> Any:
    """Return a small matrix as a table with the names of one of its shape that has no index."""
    if like is None or not tables.is_small(array) or array.shape != like.shape:
        return None
    schema = like.schema
    return None if schema.metadata else pa.table([*map(pa.array, array.T.copy())], schema.names)


def _index_columns(table: Table, names: Iterable[Any]) -> list[Column]:
    """Return the row labels under names that no column has, if Arrow can hold them."""
    if not (levels := table.index()):
        return []
    try:
        for level in levels:
            TABLE.check(level)
    except LossError:
        return []
    if any(level.shape or level.dtype.startswith("complex") for level in levels):
        return []
    taken = {*map(str, names)}
    for position, level in enumerate(levels):
        name = _note.as_name(level.name)
        while name is None or name in taken:
            name, position = f"{_note.UNNAMED}{position}__", position + 1
        level.name = name
        taken.add(name)
    return levels


def load(value: Any) -> Any:
    """Read a stream to its end. Rows of structs are a table, and anything else is a column."""
    try:
        field, data = arrow.imported(value)
    except (pa.ArrowException, OSError) as error:
        raise BridgeError(
            f"This {type(value).__name__} could not be read as Arrow data ({error}). "
            "Check its input, and open a new one if it has been read before."
        ) from error
    if not pa.types.is_struct(data.type):
        return data
    # flatten() honours a slice and null rows, which pa.table() does not.
    names = [each.name for each in data.type]
    return pa.Table.from_arrays(data.flatten(), names, metadata=field.metadata)


class _Writer(arrow.ArrowWriter):
    @property
    def _joins(self) -> bool:
        return self.result in (pa.Array, pa.RecordBatch)

    def hand_over(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        if self.result is pa.Array and not self.is_result(table.source):
            array = self.only_array(table, sharing)
            if type(array) is pa.ChunkedArray:
                return array.chunk(0) if array.num_chunks == 1 else None
            return array
        if self.result is not pa.Table or isinstance(table.source, _TABLES):
            return None
        if not sharing.owed and (data := table.as_arrow()) is not None:
            return data
        table = table if sharing.owed else table.pinned()
        arrays = table.arrow_columns(copy=bool(sharing.owed))
        if not arrays or (names := tables.plain_names(table)) is None:
            return None
        columns = self.completed(table, arrays, cast, sharing)
        if levels := _index_columns(table, names):
            levels, labels = self.write_some(table, levels, cast, sharing)
            columns.update(enumerate(levels, len(arrays)))
            names += [level.name for level in levels]
            arrays += labels
        note = _note.written(table, names, arrays, columns)
        return pa.Table.from_arrays(arrays, names, metadata=note)

    def select(self, table: Table) -> list[Column]:
        if isinstance(table.source, _TABLES):
            return list(table.columns)
        columns = super().select(table)
        return columns + _index_columns(table, (column.name for column in columns))

    def names(self, table: Table, columns: Sequence[Column]) -> Sequence[Any]:
        if isinstance(table.source, _TABLES):
            return [column.name for column in columns]
        return super().names(table, columns)

    def obstacle(self, column: Column) -> str | None:
        if self._joins and column.arrow is not None and column.arrow.num_chunks > 1:
            return f"it is in {column.arrow.num_chunks} chunks"
        return super().obstacle(column)

    def write(self, column: Column, *, copy: bool) -> Any:
        data = arrow.to_arrow(column, copy=copy)
        if not self._joins:
            return data
        return data.chunk(0) if data.num_chunks == 1 else data.combine_chunks()

    def assemble(
        self, table: Table, columns: Sequence[Column], names: Sequence[Any], arrays: list[Any]
    ) -> Any:
        if self.result not in _TABLES:
            return arrays[0]
        if not arrays:
            batch = arrow.without_columns(len(table))
            is_arrow = isinstance(table.source, _TABLES)
            note = table.source.schema.metadata if is_arrow else _note.written(table, [], [], {})
            batch = batch.replace_schema_metadata(note)
            return pa.Table.from_batches([batch]) if self.result is pa.Table else batch
        if not isinstance(table.source, _TABLES):
            note = _note.written(table, names, arrays, dict(enumerate(columns)))
            return self.result.from_arrays(arrays, list(names), metadata=note)
        old = table.source.schema
        fields = [field.with_type(array.type) for field, array in zip(old, arrays, strict=True)]
        schema = pa.schema(fields, _note.updated(old, columns, arrays))
        return self.result.from_arrays(arrays, schema=schema)


TABLE, BATCH = _Writer(pa.Table), _Writer(pa.RecordBatch)
ARRAY, CHUNKED = _Writer(pa.Array), _Writer(pa.ChunkedArray)
