"""Arrow's streams and datasets, as the tables that a TableReader reads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from bridgecore import BridgeError


@contextmanager
def reading(failure: str, fix: str) -> Iterator[None]:
    """Raise Arrow's errors as ours."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise BridgeError(f"{failure} ({str(error).strip()}). {fix}") from error


class _Producer:
    """An object that opens a new Arrow stream each time it is asked."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __iter__(self) -> Iterator[Any]:
        value = self._value
        with reading(f"This {type(value).__name__} could not be read", "Check its input."):
            is_reader = isinstance(value, pa.RecordBatchReader)
            reader = value if is_reader else pa.RecordBatchReader.from_stream(value)
            yield reader.schema.empty_table()  # There may be no rows.
            for batch in reader:
                # The producer is unknown, and wrong offsets would be read out of bounds.
                batch.validate(full=True)
                yield batch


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
            if hasattr(scanner, "scanner"):
                names = [*columns] if columns and {*columns} <= {*scanner.schema.names} else None
                scanner = scanner.scanner(columns=names, batch_readahead=2, fragment_readahead=1)
            yield scanner.projected_schema.empty_table()
            yield from scanner.to_batches()


def in_arrow_format(dataset: Any, columns: tuple[str, ...] | None) -> Any:
    """Return a Hugging Face dataset that gives its rows with their dtypes, not as Python objects.

    It is still indexed, because its table also holds the rows of other splits.
    """
    if dataset.format["type"] == "custom":
        return None
    shown = dataset.format["columns"]
    if columns and {*columns} <= {*shown}:
        shown = [*columns]
    if dataset.format["type"] is not None or any(_decodes(dataset.features[n]) for n in shown):
        return None
    return Dataset(dataset.with_format("arrow", columns=shown))


class Dataset:
    """A Hugging Face dataset in Arrow format, which by itself gives each row a chunk of its own."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, ascending: list[int]) -> Any:
        first = ascending[0] if ascending else 0
        is_run = not ascending or ascending[-1] - first == len(ascending) - 1
        rows = self._dataset[slice(first, first + len(ascending)) if is_run else ascending]
        return rows.combine_chunks()


def _decodes(feature: Any) -> bool:
    """Return whether Arrow holds an encoded form of it, as for images and audio."""
    if isinstance(feature, dict):
        return any(map(_decodes, feature.values()))
    return (
        _decodes(feature.feature)
        if hasattr(feature, "feature")
        else hasattr(feature, "decode_example")
    )
