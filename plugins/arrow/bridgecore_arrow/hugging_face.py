"""Hugging Face's datasets as Arrow tables, for readers and for the `datasets` plugin's `convert`.

Readers have always taken a `Dataset` with this plugin alone, which is why this is not in that one.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from bridgecore import Example, LossError, NoRouteError, convert
from bridgecore.extend import install_hint
from bridgecore.streams import to_read
from bridgecore_arrow._gather import BLOCK_BYTES, Chunks
from bridgecore_arrow._ops import TABLE
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.limits import check_size
from bridgecore_tables.arrow import each_chunk, parts, rebuilt

__all__ = ["TABLE_WRITER", "Rows"]

TABLE_WRITER = TABLE
"""Makes the Arrow table that a `Dataset` wraps."""

_OF_TENSORS = ("numpy", "torch", "tensorflow", "jax")
_OF_TABLES = (None, "arrow", "pandas", "polars")
_ROWS, _PART_ROWS = 256, 1024
_MOST_ROWS, _BATCH_BYTES = 1 << 14, 4 << 20
_OR_BY_HAND = (
    "If they are rows, pass lambda: map(bridgecore.Example, dataset.iter(256)). If they are "
    "batches, pass lambda: map(bridgecore.Example, dataset)."
)


class Rows:
    """A `Dataset`'s rows by position, with the columns and dtypes that its format gives.

    They come from its Arrow data, unless a transform, a decoder or a format's argument makes them.
    """

    def __init__(self, dataset: Any, columns: tuple[str, ...] | None) -> None:
        form, features = dataset.format, dataset.features
        self._format, self._formatted = form["type"], {*form["columns"]}
        shown = [
            n for n in dataset.column_names if form["output_all_columns"] or n in self._formatted
        ]
        self._names = _chosen(columns, shown)
        is_plain = self._format in _OF_TENSORS + _OF_TABLES and not form["format_kwargs"]
        self._is_arrow = is_plain and not any(_decodes(features[n]) for n in self._names)
        if self._is_arrow and not _has_indices():
            dataset = dataset.with_format("arrow", columns=self._names)
        elif not (self._is_arrow or self._format == "custom") and self._names != shown:
            dataset = dataset.select_columns(self._names)
        self._dataset = dataset

    def __getstate__(self) -> dict[str, Any]:
        # A dataset on disk pickles as its paths.
        return {name: item for name, item in vars(self).items() if name != "_stored"}

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, positions: list[int]) -> Any:
        if not self._is_arrow:
            return self._dataset[positions]
        if not _has_indices():
            return self._cast(self._dataset[positions].combine_chunks())
        return self._take(np.fromiter(positions, np.int64, len(positions)))

    def row_bytes(self) -> int | None:
        """Return the mean size of a row in the part of the stored data where they are largest."""
        if not self._is_arrow:
            return None
        runs = self._dataset.data.table.select(self._names).to_batches(_PART_ROWS)
        return max((run.nbytes // len(run) + 1 for run in runs if len(run)), default=None)

    def shared(self) -> Any:
        """Return all rows in the dataset's own memory, or None if they have to be made."""
        if not (self._is_arrow and _has_indices()) or self._dataset._indices is not None:
            return None
        table = self._dataset.data.table.select(self._names)
        return table if self._cast(table.slice(0, 0)).schema == table.schema else None

    def whole(self) -> Any:
        """Return all rows as one table, whose memory nobody writes."""
        if (table := self.shared()) is not None:
            return table
        if not self._is_arrow:
            rows = self._dataset[:]
            return convert(rows, Example, copy=True) if self._format == "custom" else rows
        if not _has_indices():
            return self._cast(self._dataset[:])
        # One chunk of lists or text holds 2 GiB at most.
        stored, count = self._dataset.data.table, len(self)
        size = stored.select(self._names).get_total_buffer_size() // max(1, len(stored))
        check_size(size * count)
        step = max(1, BLOCK_BYTES // max(1, size))
        starts = range(0, max(1, count), step)
        return pa.concat_tables(self._take(np.arange(at, min(at + step, count))) for at in starts)

    @cached_property
    def _stored(self) -> tuple[Chunks, Array | None]:
        """The table, which may also hold other splits, and the place of each row in it."""
        indices = self._dataset._indices
        places = None if indices is None else indices.column(0).to_numpy().astype(np.int64)
        return Chunks(self._dataset.data.table.select(self._names)), places

    def _take(self, positions: Array) -> Any:
        chunks, places = self._stored
        return self._cast(chunks.take(positions if places is None else places[positions]))

    def _cast(self, table: Any) -> Any:
        return _in_format(table, self._format, self._formatted)


def refuse(value: object, _to: object, _options: object) -> None:
    """Raise for `convert` without the `datasets` plugin."""
    name = type(value).__name__
    raise NoRouteError(f"A Hugging Face {name} needs its plugin. {install_hint('datasets')}")


def _chosen(columns: tuple[str, ...] | None, stored: list[str]) -> list[str]:
    wanted = {*(to_read(columns, stored) or stored)}
    return [name for name in stored if name in wanted]


@cache
def _has_indices() -> bool:
    """Return whether `_indices` maps a dataset's rows. It is private, so a trial tells."""
    try:
        rows = sys.modules["datasets"].Dataset.from_dict({"x": [0, 1, 2]})
        picked = rows.select([2, 0], keep_in_memory=True)
        places = picked._indices.column(0).to_pylist()
        return rows._indices is None and places == [2, 0] and len(picked.data.table) == len(rows)
    except (AttributeError, TypeError):
        return False


def _in_format(table: Any, form: str | None, names: Collection[str]) -> Any:
    """Return the table with these columns' numbers in the dtypes that the format gives them."""
    if form not in _OF_TENSORS:
        return table
    whole = pa.int64()
    if form == "jax":
        import jax

        whole = whole if jax.config.jax_enable_x64 else pa.int32()  # type: ignore[attr-defined]
    for at, field in enumerate(table.schema):
        if field.name in names and _changes(field.type, whole):
            try:
                column = each_chunk(table[at], partial(rebuilt, change=partial(_cast, whole)))
            except pa.ArrowInvalid as error:
                raise LossError(
                    f"Column {field.name!r} does not fit the {whole} of the dataset's {form} "
                    f"format ({error}). Pass dataset.with_format(None)."
                ) from None
            table = table.set_column(at, field.name, column)
    return table


def _changes(datatype: Any, whole: Any) -> bool:
    return any(_type_in(whole, part) != part for part in parts(datatype))


def _type_in(whole: Any, datatype: Any) -> Any:
    if pa.types.is_integer(datatype):
        return whole
    return pa.float32() if pa.types.is_floating(datatype) else datatype


def _cast(whole: Any, array: Any) -> Any:
    return array.cast(_type_in(whole, array.type))


def _decodes(feature: Any) -> bool:
    """Return whether Arrow holds an encoded form of it, as for images and audio."""
    if isinstance(feature, dict):
        return any(map(_decodes, feature.values()))
    return (
        _decodes(feature.feature)
        if hasattr(feature, "feature")
        else hasattr(feature, "decode_example")
    )


class Streaming:
    """A streaming dataset. Its items are single rows, unless its `batch` has been called."""

    def __init__(self, dataset: Any, columns: tuple[str, ...] | None) -> None:
        self._dataset, self._columns = dataset, columns

    def __iter__(self) -> Iterator[Any]:
        dataset = self._dataset
        if (is_batched := gives_batches(dataset)) is None:
            _refuse_lists(dataset)
        # Iterating over the dataset itself would give a loader's worker only a part of it.
        for batch in map(_first_row, dataset.iter(1)) if is_batched else self._batches():
            yield Example(batch) if isinstance(batch, dict) else batch

    def _batches(self) -> Iterator[Any]:
        """Return the rows in batches: as Arrow, which keeps their dtypes, where that has them."""
        dataset, features = self._dataset, self._dataset.features
        if features and (names := _chosen(self._columns, [*features])) != [*features]:
            dataset = dataset.select_columns(names)
        formatting = getattr(dataset, "_formatting", "unknown")
        form = formatting and getattr(formatting, "format_type", "unknown")
        is_arrow = features and not _decodes(dataset.features) and form in _OF_TENSORS + _OF_TABLES
        dataset = dataset.with_format("arrow") if is_arrow else dataset
        dataset.set_epoch(self._dataset.epoch)
        if not is_arrow:
            return dataset.iter(_ROWS)  # type: ignore[no-any-return]
        return (_in_format(table, form, features) for table in dataset.iter(_count(features)))


def _count(features: Any) -> int:
    """Return how many rows to ask for at once. Each batch is slow, and rows may be large."""
    nbytes = sum(map(_row_bytes, features.arrow_schema.types))
    return int(min(_MOST_ROWS, max(_ROWS, _BATCH_BYTES // max(1, nbytes))))


def _row_bytes(datatype: Any) -> int:
    if pa.types.is_fixed_size_list(datatype):
        return int(datatype.list_size) * _row_bytes(datatype.value_type)
    return 8 if pa.types.is_primitive(datatype) else 4096


def _first_row(rows: Any) -> dict[str, Any]:
    if not isinstance(rows, dict):
        rows = convert(rows, "arrow").to_pydict()
    return {name: column[0] for name, column in rows.items()}


def _refuse_lists(dataset: Any) -> None:
    """Raise unless the first item has a single value, which no batch has."""
    for rows in dataset.iter(1):
        values = _first_row(rows).values()
        if all(isinstance(value, list) or getattr(value, "ndim", 0) for value in values):
            raise NoRouteError(
                f"This IterableDataset's items may be single rows or batches. {_OR_BY_HAND}"
            )
        return


def gives_batches(dataset: Any) -> bool | None:
    """Return whether a streaming dataset's items are batches, or None if that cannot be told."""
    names = _batch_functions()
    return _is_batched(dataset._ex_iterable, names) if names else None


def _is_batched(step: Any, names: frozenset[str]) -> bool | None:
    if _function(step) in names:
        return True
    before = getattr(step, "ex_iterables", None) or [getattr(step, "ex_iterable", None)]
    found = {each is not None and _is_batched(each, names) for each in before}
    # A batched map may take the batches apart again.
    if len(found) > 1 or (True in found and getattr(step, "batched", False)):
        return None
    return found.pop()


def _function(step: Any) -> str | None:
    function = getattr(step, "function", None)
    function = getattr(function, "func", function)
    is_own = str(getattr(function, "__module__", "")).startswith("datasets.")
    return function.__name__ if is_own else None  # type: ignore[union-attr]


@cache
def _batch_functions() -> frozenset[str]:
    """Return what `batch` maps a dataset with. Its steps are private, so a trial finds them."""
    datasets = sys.modules["datasets"]
    try:
        rows = datasets.Dataset.from_dict({"x": [0]}).to_iterable_dataset()
        made = [rows.batch(1), rows.with_format("numpy").batch(1)]
        with suppress(TypeError):  # Older releases lack it.
            made.append(rows.batch(by_column="x"))
        names = frozenset(filter(None, (_function(each._ex_iterable) for each in made)))
        trials = [rows, *(each.map(dict) for each in made)]
        found = [_is_batched(each._ex_iterable, names) for each in trials]
    except (AttributeError, TypeError):
        return frozenset()
    return names if found == [False, *[True] * len(made)] else frozenset()
