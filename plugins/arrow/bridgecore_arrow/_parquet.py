"""Parquet files as row groups, each of which is read alone and a few MiB at a time."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from bridgecore import BridgeError, LossError
from bridgecore_arrow._streams import reading

_CHUNK_BYTES, _CHUNK_ROWS = 8 << 20, 1 << 16
_BUFFER_BYTES = 1 << 18
_FOOTERS_KEPT = 8
_ROW_LABELS = "__index_level_"  # pandas writes these to some files of a set and not to others.


class _File(NamedTuple):
    filesystem: Any
    path: str
    keys: dict[str, Any]
    """The columns that its folders' names stand for, as scalars."""


class RowGroups:
    """The pieces of some files, each given as its dataset's schema and its fragment.

    Attributes:
        sizes: The rows in each piece.
    """

    def __init__(
        self, fragments: Iterable[tuple[Any, Any]], columns: tuple[str, ...] | None
    ) -> None:
        self.sizes: list[int] = []
        self._pieces: list[tuple[_File, int | None]] = []
        self._footers: dict[tuple[object, ...], Any] = {}
        self._names: list[str] = []
        for schema, fragment in fragments:
            self._add(schema, fragment, columns)
        if not self.sizes:
            raise BridgeError(
                "There are no Parquet files in that folder or dataset. Check its path."
            )

    def _add(self, schema: Any, given: Any, columns: tuple[str, ...] | None) -> None:
        with _reading(given.path):
            groups, stored = given.row_groups, given.physical_schema.names
        found = ds.get_partition_keys(given.partition_expression)
        keys = {
            field.name: pa.scalar(found[field.name], field.type)
            for field in schema
            if field.name in found and field.name not in stored
        }
        names = [name for name in (*stored, *keys) if not name.startswith(_ROW_LABELS)]
        # With a name that is wrong, all are read, so that the reader can say which there are.
        if columns is not None and (self.sizes or set(columns) <= set(names)):
            names = [name for name in names if name in (self._names or columns)]
        self._names = self._names or names
        for name in sorted({*names} ^ {*self._names}):
            raise LossError(
                f"{given.path} {'has' if name in names else 'lacks'} column {name!r}, unlike "
                f"{self._pieces[0][0].path}. Choose the columns that all have with columns=."
            )
        file = _File(given.filesystem, given.path, {n: keys[n] for n in names if n in keys})
        self._pieces += [(file, group.id) for group in groups] or [(file, None)]
        self.sizes += [group.num_rows for group in groups] or [0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_footers": {}}

    def label(self, piece: int) -> str:
        """Return where the piece is."""
        file, group = self._pieces[piece]
        return file.path if group is None else f"row group {group} of {file.path}"

    def read(self, piece: int) -> Iterator[Any]:
        """Yield the piece's rows. An empty piece gives one table."""
        file, group = self._pieces[piece]
        with _reading(file.path), file.filesystem.open_input_file(file.path) as handle:
            opened = pq.ParquetFile(
                handle,
                metadata=self._footer(file, handle),
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for table in self._tables(opened, file, group, self.sizes[piece]):
                for name, key in file.keys.items():
                    table = table.append_column(name, pa.repeat(key, len(table)))
                yield table

    def _footer(self, file: _File, handle: Any) -> Any:
        """A footer grows with the row groups, so it is not parsed again for each of them."""
        key = file.path, handle.size(), file.filesystem.get_file_info(file.path).mtime_ns
        if (footer := self._footers.get(key)) is None:
            footer = pq.read_metadata(handle)
            self._footers = dict([*self._footers.items(), (key, footer)][-_FOOTERS_KEPT:])
        return footer

    def _tables(self, opened: Any, file: _File, group: int | None, rows: int) -> Any:
        names = [name for name in self._names if name not in file.keys]
        if group is None or not rows:
            return [opened.schema_arrow.empty_table().select(names)]
        facts = opened.metadata.row_group(group) if group < opened.num_row_groups else None
        if facts is None or facts.num_rows != rows:
            raise BridgeError(f"{file.path} has changed since the reader was made. Make a new one.")
        step = _CHUNK_BYTES * rows // max(1, facts.total_byte_size)
        return opened.iter_batches(min(max(step, 1), _CHUNK_ROWS), [group], names)


def _reading(path: str) -> AbstractContextManager[None]:
    fix = "Restore the file, or leave it out. For CSV, pass lambda: pyarrow.csv.open_csv(path)."
    return reading(f"{path} could not be read as Parquet", fix)


def of_paths(paths: Sequence[Any], columns: tuple[str, ...] | None) -> RowGroups:
    """Return the row groups of files, folders and patterns."""
    found = (path for given in paths for path in _matches(os.fspath(given)))
    return RowGroups((each for path in found for each in _fragments(path)), columns)


def of_dataset(dataset: Any, columns: tuple[str, ...] | None) -> RowGroups:
    """Return the row groups of a dataset that `is_plain`."""
    return RowGroups(((dataset.schema, each) for each in dataset.get_fragments()), columns)


def _fragments(path: str) -> Iterator[tuple[Any, Any]]:
    with _reading(path):
        hive = None if os.path.isfile(path) else "hive"
        dataset = ds.dataset(path, format="parquet", partitioning=hive)
    for kept in dataset.get_fragments():
        # The dataset's own fragments would keep the footers of all files.
        made = dataset.format.make_fragment(kept.path, kept.filesystem, kept.partition_expression)
        yield dataset.schema, made


def _matches(path: str) -> list[str]:
    if "://" in path:
        return [path]
    path = os.path.abspath(os.path.expanduser(path))  # A worker may run in another folder.
    found = [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))
    if not found:
        raise BridgeError(f"There is no file or folder {path}. Check the path.")
    return found


def is_plain(dataset: Any) -> bool:
    """Return whether scanning the dataset would give its Parquet files' rows as they are."""
    if not isinstance(dataset, ds.FileSystemDataset) or dataset.format != ds.ParquetFileFormat():
        return False
    try:
        first = next(dataset.get_fragments(), None)
    except ValueError:  # It has a filter.
        return False
    if first is None:
        return False
    with _reading(first.path):
        stored = first.physical_schema
    keys = ds.get_partition_keys(first.partition_expression)
    return [*stored] == [f for f in dataset.schema if f.name in stored.names or f.name not in keys]
