"""Reads a Parquet row group a few MiB at a time, however large its rows are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bridgecore_arrow._int96 import leaves
from bridgecore_arrow._streams import CHUNK_BYTES

CHUNK_ROWS, _UNEVEN_ROWS = 1 << 17, 256
THREAD_BYTES = 256 << 10
"""The size from which a row group is worth handing to other threads."""
_BUFFER_BYTES = 1 << 16
_CODED_ROWS, _CODED_BYTES = 1 << 15, 1 << 20
_TEXT = (pa.string().id, pa.large_string().id)


def opened(handle: Any, footer: Any, **options: Any) -> Any:
    """Return a reader of the file that holds little of it at a time."""
    return pq.ParquetFile(
        handle,
        metadata=footer,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
        **options,
    )


class Decoding(NamedTuple):
    """How a piece is read.

    Attributes:
        by_column: Use Arrow's threads even for a row group that fits in one chunk.
        at_once: How many pieces are open together. Large ones share the memory of two chunks.
        keeps_codes: Text may stay encoded by its dictionary, which a reader's batches do not show.
    """

    by_column: bool = True
    at_once: int = 1
    keeps_codes: bool = False


PLAINLY = Decoding()


class Leaf(NamedTuple):
    """One of Parquet's own columns.

    Attributes:
        owner: The Arrow column that it is a part of.
        width: The least bytes in one value.
        is_text: It is a whole column of strings, whose name is no path to a field.
    """

    owner: str
    width: int
    is_bytes: bool
    is_repeated: bool
    is_text: bool


def leaves_of(footer: Any, schema: Any) -> list[Leaf]:
    """Return a file's leaves. `schema` is its Arrow schema."""
    owners = [field for field in schema for _ in leaves(field.type)]
    columns = map(footer.schema.column, range(footer.num_columns))
    return [
        Leaf(
            owner.name,
            max(8, c.length or 0),
            c.physical_type == "BYTE_ARRAY",
            c.max_repetition_level > 0,
            owner.type.id in _TEXT and "." not in owner.name,
        )
        for owner, c in zip(owners, columns, strict=False)
    ]


def chunks(
    handle: Any,
    file: Any,
    groups: list[int],
    names: Sequence[str],
    stored: Sequence[Leaf],
    longest: dict[tuple[int, int], int],
    decoding: Decoding = PLAINLY,
) -> Iterator[Any]:
    """Yield the row groups' columns as tables. `file` is what `opened` gave.

    `longest` keeps the size of each dictionary's longest value for later epochs, by group and leaf.
    """
    held, rows, nbytes = [], 0, 0
    chosen, footer = {*names}, file.metadata
    read = {index: leaf for index, leaf in enumerate(stored) if leaf.owner in chosen}
    coded = _coded(file, groups[0], read) if decoding.keeps_codes and len(groups) == 1 else []
    if coded:
        file = opened(handle, footer, read_dictionary=[read[index].owner for index in coded])
        read |= {index: read[index]._replace(is_bytes=False) for index in coded}
    step = min(_step(handle, footer, group, read, longest) for group in groups)
    first, left = footer.row_group(groups[0]), sum(footer.row_group(g).num_rows for g in groups)
    share = 1 if step >= first.num_rows else -(-decoding.at_once // 2)
    is_alone = share == 1 and step < first.num_rows
    is_large = first.total_byte_size >= THREAD_BYTES and (decoding.by_column or is_alone)
    step = max(1, step // share)
    batches = file.iter_batches(step, groups, names, use_threads=is_large and len(read) > 1)
    for batch in batches:
        # "a.b" also picks the field b of a struct a.
        held.append(batch.select(names) if batch.num_columns > len(names) else batch)
        rows, nbytes = rows + len(batch), nbytes + batch.get_total_buffer_size()
        if (left := left - len(batch)) <= 0:
            batches.close()  # The decoder's pages can take more memory than the rows.
        del batch
        if 2 * share * rows > CHUNK_ROWS or 2 * share * nbytes > CHUNK_BYTES:
            yield _emptied(held)
            rows = nbytes = 0
    if held:
        yield _emptied(held)


def _emptied(batches: list[Any]) -> Any:
    """Return the batches as one table, and leave no reference to them."""
    table = batches[0] if len(batches) == 1 else pa.Table.from_batches(batches)
    batches.clear()
    return table


def _coded(file: Any, group: int, read: dict[int, Leaf]) -> list[int]:
    """Return the columns of a few words. Read as codes, each word becomes a string only once."""
    found, facts = [], file.metadata.row_group(group)
    # Every chunk gets a copy of the dictionary.
    copies = 1 + max(facts.num_rows // _CODED_ROWS, facts.total_byte_size // _CODED_BYTES)
    for index, leaf in read.items():
        if leaf.is_text and (column := facts.column(index)).has_dictionary_page:
            words = column.data_page_offset - column.dictionary_page_offset
            # A writer stores the words themselves once its dictionary is full.
            is_all_codes = column.total_compressed_size - words <= 3 * column.num_values
            is_small = 0 < words <= min(column.num_values, _CODED_BYTES // copies)
            if is_all_codes and is_small and _may_swell(column):
                found.append(index)
    return found


def _step(
    handle: Any, footer: Any, group: int, read: dict[int, Leaf], longest: dict[tuple[int, int], int]
) -> int:
    """Return how many rows fit in a chunk. The footer has only their sizes as encoded."""
    facts = footer.row_group(group)
    rows, total, uneven = facts.num_rows, 0, 0
    for index, leaf in read.items():
        if not (leaf.is_bytes or leaf.is_repeated):
            total += rows * leaf.width
            continue
        column = facts.column(index)
        size = column.num_values * leaf.width
        if leaf.is_bytes:
            encoded = column.total_uncompressed_size
            size += encoded
            if _may_swell(column):
                if (group, index) not in longest:
                    longest[group, index] = _longest(handle, footer, group, column)
                size += column.num_values * longest[group, index]
            uneven += encoded
        uneven += size * leaf.is_repeated
        total += size
    # The mean says little if a few rows can hold most of the bytes.
    most = _UNEVEN_ROWS if uneven > 4 * CHUNK_BYTES else CHUNK_ROWS
    return int(max(1, min(most, CHUNK_BYTES * rows // max(1, total))))


def _may_swell(column: Any) -> bool:
    """Return whether the column outgrows a chunk if many rows repeat one long value."""
    is_large = column.total_uncompressed_size * column.num_values > 2 * CHUNK_BYTES
    return is_large and any("DICTIONARY" in encoding for encoding in column.encodings)


def _longest(handle: Any, footer: Any, group: int, column: Any) -> int:
    """Return the longest value in a column's dictionary, which every row may repeat."""
    paths = [column.path_in_schema]
    file = opened(handle, footer, read_dictionary=paths)
    first = next(file.iter_batches(1, [group], paths, use_threads=False))
    found = [length for array in first.columns for length in _lengths(array)]
    unknown = min(column.total_uncompressed_size, CHUNK_BYTES // _UNEVEN_ROWS)
    return int(max(found, default=unknown))


def _lengths(array: Any) -> Iterator[int]:
    array = getattr(array, "storage", array)
    if pa.types.is_dictionary(array.type):
        if len(array.dictionary):
            yield pc.max(pc.binary_length(array.dictionary)).as_py()
    elif pa.types.is_struct(array.type):
        for index in range(array.type.num_fields):
            yield from _lengths(array.field(index))
    elif array.type.num_fields:
        yield from _lengths(array.values)
