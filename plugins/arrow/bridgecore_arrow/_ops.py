"""The calls into pyarrow. Single columns are the hub's work, as pandas and Polars need it too."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from bridgecore import BridgeError
from bridgecore.plugin import STANDARD
from bridgecore_numpy import tables
from bridgecore_numpy.tables import Blocks, Column, Table, arrow_write
from bridgecore_numpy.tables.arrow_read import from_arrow

_TABLES = (pa.Table, pa.RecordBatch)
# In a table this short, Arrow's own loop over the columns beats one in Python.
_FEW_ROWS = 2048
_NUMBERS = {
    pa.type_for_alias(name).id: name for name in STANDARD - {"bool", "float16"} if name[0] != "c"
}


class _Table(Table):
    def __len__(self) -> int:
        return int(self.source.num_rows)

    def describe(self) -> Sequence[Column]:
        labels = _index_names(self.source.schema)
        columns = list(map(from_arrow, self.source.schema.names, self.source.columns))
        for column in columns:
            column.is_index = column.name in labels
        return columns

    def blocks(self, *, rounds: bool) -> Blocks | None:
        source = self.source
        if not 0 < source.num_rows <= _FEW_ROWS or not (dtypes := _plain_dtypes(source.schema)):
            return None
        batches = source.to_batches() if isinstance(source, pa.Table) else [source]
        if len(batches) != 1 or not batches[0].is_cpu:
            return None
        try:
            values = batches[0].to_tensor().to_numpy()
        except pa.ArrowException:  # It refuses nulls.
            return None
        return tables.one_block(values, dtypes, rounds=rounds)


_last_schema: tuple[Any, frozenset[str]] = (pa.schema([]), frozenset())


def _plain_dtypes(schema: Any) -> frozenset[str]:
    """Return the dtypes of a schema that `to_tensor` gets right, and none for any other.

    Batches mostly repeat one schema. Comparing it is quick, and hashing or reading it is not.
    """
    global _last_schema
    last, dtypes = _last_schema
    if not schema.equals(last, True):
        dtypes = frozenset(_NUMBERS.get(kind.id, "") for kind in schema.types)
        # It wraps uint64 around beside a signed integer.
        if "" in dtypes or (len(dtypes) > 1 and "uint64" in dtypes) or _index_names(schema):
            dtypes = frozenset()
        _last_schema = schema, dtypes
    return dtypes


def describe(value: Any) -> Table:
    if isinstance(value, _TABLES):
        return _Table(value)
    return tables.Vector(value, [from_arrow(None, value)])


def _index_names(schema: Any) -> list[Any]:
    """Return the columns in which pyarrow has stored a pandas index."""
    note = (schema.metadata or {}).get(b"pandas")
    try:
        return [n for n in json.loads(note)["index_columns"] if isinstance(n, str)] if note else []
    except (ValueError, KeyError, TypeError):
        return []


def load(value: Any) -> Any:
    """Read a stream to its end. Rows of structs are a table, and anything else is a column."""
    try:
        if hasattr(type(value), "__arrow_c_stream__"):
            data = pa.chunked_array(_Once(value))
        else:
            data = pa.chunked_array([pa.array(_Array(value))])
        # The producer is unknown, and wrong offsets would be read out of bounds.
        data.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise BridgeError(
            f"This {type(value).__name__} could not be read as Arrow data ({error}). "
            "Check its input, and open a new one if it has been read before."
        ) from error
    if not pa.types.is_struct(data.type):
        return data
    # flatten() honours a slice and null rows, which pa.table() does not.
    table = pa.Table.from_arrays(data.flatten(), [field.name for field in data.type])
    schema = value.schema if isinstance(value, pa.RecordBatchReader) else None
    return table if schema is None else table.replace_schema_metadata(schema.metadata)


class _Once:
    """Shows pyarrow the stream alone, or it would prefer to iterate the object."""

    def __init__(self, value: Any) -> None:
        self.__arrow_c_stream__ = value.__arrow_c_stream__


class _Array:
    def __init__(self, value: Any) -> None:
        self.__arrow_c_array__ = value.__arrow_c_array__


class _Writer(tables.Writer):
    contiguous = True

    @property
    def _joins(self) -> bool:
        return self.result in (pa.Array, pa.RecordBatch)

    def select(self, table: Table) -> list[Column]:
        return list(table.columns) if isinstance(table.source, _TABLES) else super().select(table)

    def names(self, table: Table, columns: Sequence[Column]) -> Sequence[Any]:
        if isinstance(table.source, _TABLES):
            return [column.name for column in columns]
        return super().names(table, columns)

    def obstacle(self, column: Column) -> str | None:
        if self._joins and column.arrow is not None and column.arrow.num_chunks > 1:
            return f"it is in {column.arrow.num_chunks} chunks"
        return arrow_write.obstacle(column)

    def check(self, column: Column) -> None:
        arrow_write.check(column)

    def write(self, column: Column, *, copy: bool) -> Any:
        data = arrow_write.to_arrow(column, copy=copy)
        if not self._joins:
            return data
        return data.chunk(0) if data.num_chunks == 1 else data.combine_chunks()

    def assemble(
        self, table: Table, columns: Sequence[Column], names: Sequence[Any], arrays: list[Any]
    ) -> Any:
        if self.result not in _TABLES:
            return arrays[0]
        if not isinstance(table.source, _TABLES):
            return self.result.from_arrays(arrays, list(names))
        old = table.source.schema
        fields = [field.with_type(array.type) for field, array in zip(old, arrays, strict=True)]
        return self.result.from_arrays(arrays, schema=pa.schema(fields, old.metadata))


TABLE, BATCH = _Writer(pa.Table), _Writer(pa.RecordBatch)
ARRAY, CHUNKED = _Writer(pa.Array), _Writer(pa.ChunkedArray)
