"""Arrow's streams and datasets, as the tables that a TableReader reads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from bridgecore import BridgeError, NoRouteError
from bridgecore.streams import OwnArrays, to_read
from bridgecore_arrow import _note
from bridgecore_arrow._int96 import check_scanned
from bridgecore_tables.arrow import nbytes, opened

CHUNK_BYTES = 8 << 20
_NESTED_ROWS = 256
_DUCKDB_ROWS = 1_000_000
_FEWEST_ROWS, _JOINED_ROWS = 32, 1 << 16
_NUMBERS = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, np.typecodes["AllInteger"] + "efd")
}
_FLAT = {*_NUMBERS, pa.bool_().id, pa.string().id, pa.large_string().id}


@contextmanager
def reading(failure: str, fix: str) -> Iterator[None]:
    """Raise Arrow's errors as ours."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise BridgeError(f"{failure} ({str(error).strip()}). {fix}") from error


def empty(schema: Any) -> Any:
    """Return a table with no rows. `empty_table` fails for unions and extension types."""
    return pa.Table.from_batches([], schema)


def is_number(kind: Any) -> bool:
    """Return whether the type is an integer or a float."""
    return kind.id in _NUMBERS


def as_arrays(table: Any) -> Any:
    """Return plain numbers as arrays that nothing else has, and any other table as it is.

    A record batch must be new, as the arrays lie in its memory. Several chunks are joined.
    """
    arrays, schema, rows = OwnArrays(), table.schema, table.num_rows
    is_batch = isinstance(table, pa.RecordBatch)
    # pandas' metadata may describe row labels, which a reader can be asked for.
    if not all(map(is_number, schema.types)) or _note.read(schema).span:
        return table
    for name, column in zip(schema.names, table.columns, strict=True):
        if column.null_count or name in arrays or name.startswith(_note.UNNAMED):
            return table
        dtype = _NUMBERS[column.type.id]
        if not rows:
            arrays[name] = np.empty(0, dtype)
        elif is_batch:
            start = column.offset * dtype.itemsize
            arrays[name] = np.frombuffer(column.buffers()[1], dtype, rows, start)
        elif column.num_chunks > 1:
            arrays[name] = column.to_numpy()
        else:
            return table
    return arrays or table


class Listed:
    """A list of tables or batches, in which small ones are joined: each has a fixed cost."""

    def __init__(self, tables: Sequence[Any], columns: tuple[str, ...] | None) -> None:
        self._tables, self._columns = tables, columns or ()

    def __iter__(self) -> Iterator[Any]:
        tables, start = self._tables, 0
        while start < len(tables):
            rows = getattr(tables[start], "num_rows", 0)
            group = tables[start : start + 1 + _JOINED_ROWS // 2 // max(_FEWEST_ROWS, rows)]
            table = self._joined(group) if len(group) > 1 else None
            yield from group if table is None else [table]
            start += len(group)

    def _joined(self, group: Sequence[Any]) -> Any:
        join = pa.concat_tables if isinstance(group[0], pa.Table) else pa.Table.from_batches
        try:
            table = join(group)
        except (pa.ArrowException, TypeError):  # The schemas or the classes differ.
            return None
        schema, rows = table.schema, len(table)
        # A chosen name that is no column may be each table's own row labels.
        if rows > _JOINED_ROWS or (self._columns and not to_read(self._columns, schema.names)):
            return None
        kinds = {kind.id for kind in schema.types}
        is_numbers = kinds <= _NUMBERS.keys()
        if (8 * rows * len(schema) if is_numbers else table.get_total_buffer_size()) > CHUNK_BYTES:
            return None
        if not (kinds <= _FLAT and table.is_cpu):
            return table
        return as_arrays(table) if is_numbers else table.combine_chunks()


def slices(batch: Any) -> Iterator[Any]:
    """Yield a few MiB at a time, as the rows may become Python objects."""
    size = batch.get_total_buffer_size()
    if size <= 2 * CHUNK_BYTES:
        yield batch
        return
    # That size also counts what the batch shares with others, such as a dictionary.
    size = sum(nbytes(pa.chunked_array([c])) for c in batch.columns if not hasattr(c, "indices"))
    step = max(1, CHUNK_BYTES * len(batch) // max(1, size))
    yield from (batch.slice(start, step) for start in range(0, len(batch), step))


class _Producer:
    """An object that opens a new Arrow stream each time it is asked."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __iter__(self) -> Iterator[Any]:
        value = self._value
        with reading(f"This {type(value).__name__} could not be read", "Check its input."):
            field, arrays = opened(value)
            if not pa.types.is_struct(field.type):
                raise NoRouteError(
                    f"This {type(value).__name__} holds one column, not a table. Pass "
                    '{"name": pyarrow.chunked_array(column)}.'
                )
            schema = pa.schema(field.type, field.metadata)
            yield empty(schema)  # There may be no rows.
            rows = 0
            for array in filter(len, arrays):
                rows += len(array)
                batch = pa.RecordBatch.from_struct_array(array)
                yield from slices(batch.replace_schema_metadata(field.metadata))
        # DuckDB 1 ends a stream in silence after a full batch, if its connection has run a query.
        is_duckdb = type(value).__name__ == "DuckDBPyRelation"
        if is_duckdb and rows % _DUCKDB_ROWS == 0 and (total := len(value)) > rows:
            raise BridgeError(
                f"This DuckDB relation ended after {rows:,} of its {total:,} rows, as its "
                "connection ran another query. Make the relation on a connection.cursor()."
            )


def of_producer(value: Any) -> Any:
    """Return the value's batches: an iterator if it has only one pass, and else an iterable."""
    return iter(_Producer(value)) if hasattr(type(value), "__next__") else _Producer(value)


class Scan:
    """A Scanner, or a dataset that needs one for its format, its filter or its schema."""

    def __init__(self, source: Any, columns: tuple[str, ...] | None) -> None:
        self._source, self._columns = source, columns

    def __iter__(self) -> Iterator[Any]:
        scanner, columns = self._source, self._columns
        with reading("This dataset could not be read", "Check its files."):
            files = _Files(getattr(scanner, "files", []))
            if hasattr(scanner, "scanner"):
                scanner = _scanner(scanner, to_read(columns, scanner.schema.names))
            schema, seen = scanner.projected_schema, None
            yield empty(schema)
            for batch, fragment in scanner.scan_batches():
                if (path := getattr(fragment, "path", None)) != seen:
                    check_scanned(fragment, schema)
                seen = path
                files.check(fragment)
                yield from slices(batch)
            files.check_all()


class _Files:
    """The sizes and times that a scan's files had when it began, or when it reached them."""

    def __init__(self, paths: list[str]) -> None:
        self._paths, self._versions = paths, dict[str, Any]()
        self._filesystem: Any = None

    def check(self, fragment: Any) -> None:
        # Asking a dataset for its filesystem ends the process if it has none.
        if (filesystem := getattr(fragment, "filesystem", None)) is not None:
            others = self._paths if self._filesystem is None else []
            self._filesystem = filesystem
            self._compare([fragment.path, *others])

    def check_all(self) -> None:
        if self._versions:
            self._compare([*self._versions])

    def _compare(self, paths: list[str]) -> None:
        for info in self._filesystem.get_file_info(paths):
            version = info.size, info.mtime_ns
            if self._versions.setdefault(info.path, version) != version:
                raise BridgeError(f"{info.path} has changed during this epoch. Start it again.")


def _scanner(dataset: Any, names: list[str] | None) -> Any:
    """Return a scanner whose batches are short if a row can be as large as an image."""
    kinds = [field.type for field in dataset.schema if names is None or field.name in names]
    is_large = any(kind.num_fields or "binary" in str(kind) for kind in kinds)
    rows = {"batch_size": _NESTED_ROWS} if is_large else {}
    return dataset.scanner(columns=names, batch_readahead=2, fragment_readahead=1, **rows)
