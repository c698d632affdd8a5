"""Columns of lists and sparse columns, taken apart into offsets and one flat column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bridgecore import ArgumentError, LossError, convert
from bridgecore.extend import current_graph
from bridgecore.plugin import NUMERIC, Choice
from bridgecore_documents.batches.uneven import MASK
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.kernel import fill_value
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.sparse import is_canonical
from bridgecore_numpy.tensors.sparse import CooTensor
from bridgecore_ragged import padding
from bridgecore_ragged.offsets import lengths_in, of_lengths
from bridgecore_ragged.padding import Pad
from bridgecore_ragged.reading import AsRows, read
from bridgecore_ragged.tensor import RaggedTensor
from bridgecore_streams.readers.rows import Ragged, masked, storage_of
from bridgecore_tables.column import Column, decoded, from_array, stored
from bridgecore_tables.example import Attribute
from bridgecore_tables.objects import is_row
from bridgecore_tables.sources import any_column

_NO_ROWS = np.zeros(1, np.int64)
_NARROW, _FEW_ROWS = 512, 1024


class Lists(NamedTuple):
    """One table's column of lists. A null row has no items.

    Attributes:
        levels: The offsets of each ragged level, from the outermost.
        typed: How many levels are ragged by the column's type. Others are uneven axes of arrays.
        null_row: The first null row at any level.
    """

    levels: list[Array]
    items: Column
    typed: int = 1
    null_row: int | None = None


def lists_of(name: str, column: Column | AsRows, *, pads: bool = True) -> Lists:
    """Take the column apart. Without `pads`, only the first axis of arrays may be uneven."""
    rows = column.source if isinstance(column, AsRows) else _rows_of(column)
    if isinstance(rows, Column):
        return _of_equal_rows(rows)
    if isinstance(rows, list) and not all(map(is_row, set(map(type, rows)) - {type(None)})):
        raise LossError(
            f"The rows of column {name!r} are not lists or dense arrays. "
            "Remove it from pad_values= or layout=."
        )
    try:
        reading = read(current_graph(), rows, pads=pads)
    except LossError as error:
        raise type(error)(f"Column {name!r}: {error}") from None
    levels = reading.rows.levels()
    nulls = (int(each.null_rows.argmax()) for each in levels if each.null_rows is not None)
    offsets, items = [each.host_offsets() for each in levels], any_column(name, levels[-1].values)
    return Lists(offsets, items, reading.typed or len(levels), next(nulls, None))


def _rows_of(column: Column) -> Any:
    """Return the rows in a form that `read` takes, or the column itself if it is dense."""
    if column.arrow is not None:
        from bridgecore_ragged.arrow import is_variable

        # An extension type with a shape may store its tensors as flat lists.
        is_tensors = column.shape and hasattr(column.arrow.type, "extension_name")
        if is_variable(column.arrow.type) and not is_tensors:
            return column.arrow
    if len(column.shape) > 1 and getattr(column.native, "dtype", None) == np.dtype(object):
        return [row if is_row(type(row)) else None for row in column.native]
    if column.shape and column.sparse is None:
        return column
    if column.first_row(null=False) is None:
        return [None] * column.length
    return column.whole().with_nones().tolist() if column.dtype == "object" else [0]


def _of_equal_rows(column: Column) -> Lists:
    values, nulls = column.whole()
    lengths, null_row = np.full(len(values), column.shape[0]), None
    if nulls is not None:
        present = ~nulls.reshape(len(values), -1).all(axis=1)
        values, nulls, lengths = values[present], nulls[present], lengths * present
        null_row = None if present.all() else int(present.argmin())
    items = _reshaped(column, values, nulls, (int(lengths.sum()), *column.shape[1:]))
    return Lists([of_lengths(lengths)], items, 1, null_row)


def _reshaped(model: Column, values: Array, nulls: Array | None, shape: tuple[int, ...]) -> Column:
    facts = {"obstacle": model.obstacle, "zone": model.zone, "flaw": model.flaw}
    nulls = None if nulls is None else nulls.reshape(shape)
    return stored(model.name, model.dtype, values.reshape(shape), nulls, **facts)


class ListForm:
    """Holds a column of lists to one number of ragged levels, and makes its batches.

    Args:
        name: The column's name.
        pad_values: The reader's option. Without an entry for the column, its batches are ragged.
    """

    def __init__(self, name: str, pad_values: Mapping[str, object]) -> None:
        self._name, self.pads, pad = name, name in pad_values, pad_values.get(name)
        self._is_bare = self.pads and not isinstance(pad, Pad)
        self._pad = pad if isinstance(pad, Pad) else Pad()
        self._value: Any = pad.value if isinstance(pad, Pad) else pad
        self._depth = self._mask_depth = self._axis = 0

    def split(self, column: Column | AsRows, *, fills: bool) -> tuple[list[Array], Column]:
        """Return the offsets of each level, and the items. The first table fixes the levels."""
        levels, items, typed, null_row = lists_of(self._name, column, pads=self.pads)
        if null_row is not None and not (self.pads or fills):
            raise LossError(
                f"Column {self._name!r} has a null list in row {null_row}, and a ragged tensor has "
                "no null rows. Pass fill= to make it an empty row."
            )
        # A bare value pads only the inner axes that it has to.
        least = self._depth or (1 if self._is_bare else len(levels))
        while len(levels) > least and len(sizes := set(lengths_in(levels[-1]).tolist())) < 2:
            shape = (len(levels.pop()) - 1, *sizes, *items.shape)
            items = decoded(items) if items.vocabulary else items
            items = _reshaped(items, *items.whole(), shape)
        if not self._depth:
            row_shape = (0,) * (len(levels) + len(items.shape) - 1)
            no_rows = RaggedTensor.unchecked(np.empty(0), _NO_ROWS)
            self._axis = padding.levels_for(no_rows, row_shape, self._pad)[1]
            self._depth = max(len(levels), self._axis)
            self._mask_depth = max(min(typed, len(levels)), self._axis)
        while len(levels) < self._depth and (items.shape or not items.length):
            (offsets,), items, _, _ = (
                _of_equal_rows(items) if items.shape else Lists([_NO_ROWS], items)
            )
            levels.append(offsets)
        return levels, items

    def attributes(self, held: Attribute) -> list[Attribute]:
        """Return what batches hold for the column: itself, and the mask of a padded one."""
        if not self.pads:
            return [held]
        self._fill = self._filler(held.dtype)
        shape = list(held.shape)
        shape[self._axis - 1] = self._pad.length
        mask = Attribute(MASK.format(held.name), "bool", tuple(shape[: self._mask_depth]))
        return [replace(held, shape=tuple(shape)), mask]

    def batch(self, name: str, column: Ragged, *, is_blank: bool) -> dict[str, Any]:
        """Return the columns that `attributes` describes. `is_blank` rows are all padding."""
        values, nulls, offsets = column.flat()
        rows: Any = values if self.pads or nulls is None else masked(values, nulls)
        for each in reversed(offsets):
            rows = RaggedTensor.unchecked(rows, each)
        if not self.pads:
            return {name: rows}
        try:
            levels, _ = padding.levels_for(rows, values.shape[1:], self._pad)
        except LossError as error:
            raise LossError(f"In a batch of column {self._name!r}: {error}") from None
        # Most layers refuse a width of 0, and one rank that fails stalls the others.
        for axis, level in enumerate(levels if is_blank else (), start=1):
            if axis != self._axis or self._pad.length is None:
                levels[axis - 1] = level._replace(
                    width=self._pad.multiple if axis == self._axis else 1
                )
        result = padding.padded(values, levels, self._fill)
        if nulls is not None:
            result = masked(result, padding.padded(nulls, levels, np.array(False)))
        mask = padding.mask_of(levels[: self._mask_depth])
        return {name: result, MASK.format(name): mask}

    def batches(self, name: str, column: Ragged, size: int) -> Iterator[dict[str, Any]]:
        """Yield what `batch` gives for each `size` rows of a padded column."""
        (values, nulls, (offsets, *inner)), pad = column.flat(), self._pad
        lengths = lengths_in(offsets)
        starts = range(0, len(lengths), size)
        widths = np.maximum.reduceat(lengths, starts).tolist()
        is_too_long = pad.length is not None and max(widths) > pad.length
        if inner or nulls is not None or is_too_long:
            yield from (self.batch(name, column[at : at + size], is_blank=False) for at in starts)
            return
        ends, mask = pairwise([*offsets[:-1:size].tolist(), int(offsets[-1])]), MASK.format(name)
        is_flat = values.ndim == 1 and values.dtype.kind in "biuf" and size <= _FEW_ROWS
        for start, longest, (low, high) in zip(starts, widths, ends, strict=True):
            width = longest + -longest % pad.multiple if pad.length is None else pad.length
            levels = [padding.Level(lengths[start : start + size], width, pad.side == "left")]
            own = padding.mask_of(levels)
            if is_flat and width <= _NARROW:  # The mask that the batch needs anyway does the work.
                result = np.full(own.shape, self._fill, values.dtype)
                result[own] = values[low:high]
            else:
                result = padding.padded(values[low:high], levels, self._fill)
            yield {name: result, mask: own}

    def _filler(self, dtype: str) -> Array:
        value = self._value
        if dtype in NUMERIC:
            is_number = isinstance(value, (int, float, complex, np.number, np.bool_))
            fill = fill_value(value, Choice(dtype)) if is_number else None
            if fill is not None:
                return fill if self._is_bare else padding.filler(value, storage_of(dtype))
        elif isinstance(value, {"string": str, "bytes": bytes}.get(dtype, ())):
            return np.array(value, object)
        raise ArgumentError(
            f"pad_values= has {value!r} for column {self._name!r}, which does not fit its "
            f"{dtype} items. Pass a value of that type."
        )


def of_sparse(column: Column) -> tuple[Array, Column, list[Array], str]:
    """Return the offsets, the values, their further indices, and the layout for batches."""
    tensor = convert(column.sparse, "tensor", readonly=True)
    if isinstance(tensor, CooTensor):
        tensor = tensor if is_canonical(tensor) else convert(tensor, copy=True)  # That sorts it.
        rows, *indices = tensor.coords
        check_size(column.length * 16)  # Each row's length, and then its offset.
        offsets = of_lengths(np.bincount(rows.astype(np.intp, copy=False), None, column.length))
    else:
        tensor = convert(tensor, layout="csr", readonly=True)
        offsets, indices = tensor.indptr.astype(np.int64), [tensor.indices]
    return offsets, from_array(column.name, tensor.data), indices, tensor.layout
