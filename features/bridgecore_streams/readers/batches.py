"""Rows become blocks, which are Examples of whole batches, and blocks are cut into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, repeat
from typing import Any, cast

import numpy as np

from bridgecore_numpy.hub import Array
from bridgecore_numpy.tensors.sparse import CooTensor, CsrTensor
from bridgecore_ragged.tensor import RaggedTensor
from bridgecore_streams.readers.conform import VALID, Conformer
from bridgecore_streams.readers.rows import Ragged, Rows, masked
from bridgecore_tables.example import Example

_MOST_WRITTEN_OUT = 15  # Python builds a longer display an entry at a time.


def blocks_of(rows: Rows, conformer: Conformer, size: int, padding: int = 0) -> Iterable[Example]:
    """Return the rows as blocks, which keep their memory. With padded lists, each is one batch."""
    if not conformer.pad_values or rows.length <= size:
        return [block_of(rows, conformer, padding)] if rows.length else []
    return _padded_batches(rows, conformer, size)


def _padded_batches(rows: Rows, conformer: Conformer, size: int) -> Iterator[Example]:
    schema, padded, others = conformer.schema, [], {}
    assert schema is not None
    for name, column in rows.values.items():
        if isinstance(column, Ragged) and (form := conformer.outputs[name].form) and form.pads:
            padded.append(form.batches(name, column, size))
        else:
            others[name] = column
    rest = _columns_of(Rows(others, rows.nulls, rows.dtypes, rows.length), conformer, 0)
    sliced = [dicts_of([*rest], [slices(each, size) for each in rest.values()])] if rest else []
    in_order = dict.fromkeys(schema)
    for parts in zip(*padded, *sliced, strict=True):
        columns = in_order.copy()
        for part in parts:
            columns |= part
        yield Example.unchecked(columns, schema)


def block_of(rows: Rows, conformer: Conformer, padding: int = 0) -> Example:
    """Return the rows as one Example, which keeps their memory."""
    assert conformer.schema is not None
    return Example.unchecked(_columns_of(rows, conformer, padding), conformer.schema, padding)


def _columns_of(rows: Rows, conformer: Conformer, padding: int) -> dict[str, Any]:
    schema, columns = conformer.schema, dict[str, Any]()
    assert schema is not None
    for name, column in rows.values.items():
        if not isinstance(column, Ragged):
            columns[name] = masked(column, rows.nulls[name]) if name in rows.nulls else column
        elif form := conformer.outputs[name].form:
            columns |= form.batch(name, column, is_blank=padding == rows.length)
        else:
            shape = (rows.length, *schema[name].shape)
            columns[name] = _sparse(column, shape, conformer.outputs[name].layout)
    if conformer.marks_padding:
        columns[VALID] = np.ones(rows.length, bool)
        columns[VALID][rows.length - padding :] = False
    return columns


def _sparse(column: Ragged, shape: tuple[Any, ...], layout: str | None) -> CooTensor | CsrTensor:
    data, *indices = cast("Iterable[Array]", column.entries.values.values())
    if layout == "csr":
        fits = len(data) < 2**31 and indices[0].dtype == np.int32
        offsets = column.offsets.astype(np.int32 if fits else np.int64)
        return CsrTensor.unchecked(
            shape, data, [indices[0].astype(offsets.dtype, copy=False), offsets]
        )
    rows = np.repeat(np.arange(shape[0]), np.diff(column.offsets))
    return CooTensor.unchecked(shape, data, [rows, *(i.astype(rows.dtype) for i in indices)])


def batches_of(block: Example, size: int) -> Iterable[Example]:
    """Return the block's batches."""
    names = [*iter(block)]
    columns = [*map(block.__getitem__, names)]
    if not names or columns[0].shape[0] <= size:
        return (block,)
    return Example.each(dicts_of(names, map(slices, columns, repeat(size))), block.schema)


def dicts_of(names: Sequence[str], columns: Iterable[Iterable[Any]]) -> Iterator[dict[str, Any]]:
    """Return a dict for each batch, given each column batch by batch."""
    rows = zip(*columns, strict=True)
    if 0 < len(names) <= _MOST_WRITTEN_OUT:
        return _written_out(len(names))(rows, *names)
    return map(dict, map(zip, repeat(names), rows))


@cache
def _written_out(count: int) -> Callable[..., Iterator[dict[str, Any]]]:
    """Compile a dict display of that many entries, which is three times as fast as `dict(zip())`.

    The source depends on the count alone: the names are arguments.
    """
    keys, values = ("".join(f"{letter}{n}, " for n in range(count)) for letter in "kv")
    entries = ", ".join(f"k{n}: v{n}" for n in range(count))
    return eval(f"lambda rows, {keys}: ({{{entries}}} for {values} in rows)")  # type: ignore[no-any-return]


def slices(column: Any, size: int) -> Iterable[Any]:
    """Return a block's column batch by batch. No two batches overlap in memory."""
    count = column.shape[0]
    if count <= size:
        return (column,)
    if type(column) is np.ndarray:
        # Iterating over an axis makes views much faster than slicing does.
        shape, rest = (count // size, size, *column.shape[1:]), count % size
        if not rest:
            return column.reshape(shape)
        return chain(column[:-rest].reshape(shape), [column[-rest:]])
    cuts = (slice(start, min(start + size, count)) for start in range(0, count, size))
    if isinstance(column, np.ma.MaskedArray):
        values, nulls = column.data, np.ma.getmaskarray(column)
        return (masked(values[cut], nulls[cut]) for cut in cuts)
    if isinstance(column, RaggedTensor):
        return (_ragged_slice(column, cut) for cut in cuts)
    return (_sparse_slice(column, cut) for cut in cuts)


def _ragged_slice(tensor: RaggedTensor, rows: slice) -> RaggedTensor:
    part: RaggedTensor = tensor[rows]
    values = part.flat_values
    is_masked = isinstance(values, np.ma.MaskedArray)
    return part.with_flat_values(masked(values.data, values.mask)) if is_masked else part


def _sparse_slice(tensor: CooTensor | CsrTensor, rows: slice) -> CooTensor | CsrTensor:
    shape = (rows.stop - rows.start, *tensor.shape[1:])
    if isinstance(tensor, CsrTensor):
        offsets = tensor.indptr[rows.start : rows.stop + 1]
        cut = slice(offsets[0], offsets[-1])
        return CsrTensor.unchecked(
            shape, tensor.data[cut], [tensor.indices[cut], offsets - offsets[0]]
        )
    cut = slice(*tensor.coords[0].searchsorted([rows.start, rows.stop]))
    first, *others = (axis[cut] for axis in tensor.coords)
    return CooTensor.unchecked(shape, tensor.data[cut], [first - rows.start, *others])
