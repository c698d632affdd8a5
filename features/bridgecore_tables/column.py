"""One column, described without reading it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bridgecore import LossError, SizeError
from bridgecore.plugin import NUMERIC, Cast
from bridgecore_numpy.hub import Array, dtype_of, name_of
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.sparse.kernel import DENSE_LIMIT

TEXT = ("string", "bytes")
SPARSE = "it is sparse"
"""The obstacle of a column that reading makes dense."""
_NONE = np.array(None)
_OF_THE_SOURCE = dict.fromkeys(
    ("arrow", "native", "sparse", "pandas_dtype", "null_lists", "entries")
)
_ITEMSIZES = {name: dtype.itemsize for name, dtype in NUMERIC.items()}
# Below this many values, `argmin` ends before `min` has started.
_SHORT = 1 << 13
_CLOCK_UNITS = ("s", "ms", "us", "ns")


class Chunk(NamedTuple):
    """Rows in memory. `nulls` has the shape of `values`. The value under a null is arbitrary."""

    values: Array
    nulls: Array | None = None

    def with_nones(self) -> Array:
        """Return Python objects with None for each null."""
        return self.values if self.nulls is None else np.where(self.nulls, _NONE, self.values)

    def masked(self) -> Array:
        """Return the rows as a masked array."""
        return np.ma.MaskedArray(self.values, np.ma.nomask if self.nulls is None else self.nulls)


@dataclass(slots=True, eq=False)
class Column:
    """What a column holds, and how to read it.

    Attributes:
        name: Its label, of any type. None if it has none.
        dtype: A numeric or time dtype's name, "string", "bytes", "category", "number" (Python
            numbers that no dtype holds, such as decimals) or "object".
        length: The number of rows.
        read: Gives the rows in order. A category's values are its codes.
        shape: The shape of one row.
        obstacle: Why `read` does not give one view of the source's memory, or None.
        fresh: Each `read` gives new row-major memory, which a result may keep.
        marked: NaN or NaT among the values means null.
        nullable: Whether `read` may report nulls.
        vocabulary: A category's values, by code.
        declared: The vocabulary is part of the type, so that codes mean the same everywhere.
        ordered: The vocabulary's order is the values' order.
        exact: It holds codes or counts of time, which no dtype may round, or times to be counted.
        zone: The time zone of times, which are stored in UTC.
        flaw: Why "object" values cannot be a tensor, as a sentence that follows `title`.
        is_index: It holds the labels of the rows, not values.
        index_name: The name of that index, which may be None or a column's name.
        arrow: The same rows as a pyarrow ChunkedArray, if the source has them so.
        native: The source library's own array, for a result in that library.
        arrow_type: The pyarrow type that its Python objects were read from, if that is known.
        pandas_dtype: The name of the dtype that it had in pandas, if Arrow's metadata has that.
        null_lists: Gives a mask for each leading axis, of the lists that are null themselves.
            Without it, a row is null if all its entries are.
        entries: The rows at which a sparse vector is not zero, and the column of its values there.
        keeps: An object to keep alive for as long as the column lives.
        sparse: The source, if it is a sparse tensor. `read` makes it dense.
    """

    name: Any
    dtype: str
    length: int
    read: Callable[[], Iterable[Chunk]]
    shape: tuple[int, ...] = ()
    obstacle: str | None = None
    fresh: bool = False
    marked: bool = False
    nullable: bool = False
    vocabulary: Column | None = None
    declared: bool = False
    ordered: bool = False
    zone: Any = None
    flaw: str | None = None
    is_index: bool = False
    index_name: Any = None
    arrow: Any = None
    native: Any = None
    sparse: Any = None
    arrow_type: Any = None
    keeps: object = None
    pandas_dtype: str | None = None
    null_lists: Callable[[], list[Array]] | None = None
    entries: Callable[[], tuple[Array, Column]] | None = None
    exact: bool = False

    @property
    def is_time(self) -> bool:
        """Whether it holds dates, times or durations."""
        return self.dtype.startswith(("datetime64", "timedelta64"))

    @property
    def has_codes(self) -> bool:
        """Whether its codes, and not its categories, stand for it in a tensor."""
        words = self.vocabulary
        if words is None or not self.declared:
            return False
        is_values = words.dtype in NUMERIC or words.dtype == "number" or words.is_time
        return self.exact or not is_values

    @property
    def title(self) -> str:
        """The words that name the column at the start of a message."""
        return "The column" if self.name is None else f"Column {self.name!r}"

    @property
    def nbytes(self) -> int:
        """The size of a copy. An object or a code counts as eight bytes."""
        return self.length * math.prod(self.shape) * _ITEMSIZES.get(self.dtype, 8)

    def stored_bytes(self) -> int:
        """Return the size of a copy in the source's own format, for `explain`."""
        return self.nbytes

    def chunks(self) -> Iterator[Chunk]:
        """Yield the rows with every null reported, marked ones too."""
        for values, nulls in self.read():
            if self.marked and check_size(values.size) and (not self.is_time or has_nat(values)):
                marks = values != values
                nulls = marks if nulls is None else nulls | marks
            yield Chunk(values, nulls if nulls is not None and np.count_nonzero(nulls) else None)

    def first_row(self, *, null: bool) -> int | None:
        """Return the first row that is null, or the first that is not."""
        if self.nullable or self.marked:
            runs: Iterable[Any] = ((len(values), nulls) for values, nulls in self.chunks())
        else:
            runs = [(self.length, None)]
        start = 0
        for count, nulls in runs:
            if nulls is None and count and not null:
                return start
            if nulls is not None and (found := nulls == null).any():
                return start + int(np.unravel_index(found.argmax(), found.shape)[0])
            start += count
        return None

    def has_nulls(self) -> bool:
        """Return whether any entry is null. This may scan the values."""
        return (self.nullable or self.marked) and self.first_row(null=True) is not None

    def whole(self, *, copy: bool = False) -> Chunk:
        """Return all rows at once. With `copy`, they are row-major and the caller's own."""
        chunks = list(self.chunks())
        if len(chunks) == 1:
            values, nulls = chunks[0]
            if not copy:
                return chunks[0]
            native = values.dtype.newbyteorder("=") if values.dtype.kind != "T" else values.dtype
            return Chunk(
                np.array(values, native, order="C"), None if nulls is None else nulls.copy()
            )
        if not chunks:
            return Chunk(np.empty((0, *self.shape), self.storage()))
        values = np.concatenate([chunk.values for chunk in chunks])
        if all(chunk.nulls is None for chunk in chunks):
            return Chunk(values)
        masks = [np.zeros(v.shape, bool) if nulls is None else nulls for v, nulls in chunks]
        return Chunk(values, np.concatenate(masks))

    def null_axes(self, nulls: Array) -> list[Array]:
        """Return which rows, and which lists inside them, are null. `nulls` is from `whole`."""
        if self.null_lists is not None:
            return self.null_lists()
        return [np.asarray(nulls.reshape(len(nulls), -1).all(axis=1))]

    def storage(self) -> np.dtype[Any]:
        """Return the NumPy dtype that holds its values."""
        if self.dtype in NUMERIC:
            return dtype_of(self.dtype)
        return np.dtype(self.dtype if self.is_time else "i8" if self.vocabulary else object)

    def replaced(self, **changes: Any) -> Column:
        """Return a column with these attributes changed."""
        column = self.like(self)
        for name, value in changes.items():
            setattr(column, name, value)
        return column

    def derive(self, read: Callable[[], Iterable[Chunk]], obstacle: str, **changes: Any) -> Column:
        """Return a column with other values, which no longer stands for the source's array."""
        changes = {**_OF_THE_SOURCE, "fresh": False, **changes}
        return self.replaced(read=read, obstacle=obstacle, **changes)

    @classmethod
    def like(cls, column: Column) -> Column:
        """Return a column of this class with the other's attributes."""
        return cls(*_attributes(column))

    # A subclass overrides these to work in its own format, without making Python objects.

    def as_floats(self, *, exact: bool) -> Column | None:
        """Return a "number" column as the nearest float64s, or None to parse its objects."""
        return None

    def filled_inside(self, fill: object) -> Column | None:
        """Return an "object" column with its nested nulls filled, or None to fill its objects."""
        return None

    def check_objects(self) -> None:
        """Raise for a value of an "object" column that no Python object holds."""


_attributes = attrgetter(*(field.name for field in fields(Column)))


def stored(name: object, dtype: str, values: Array, nulls: Array | None, **facts: Any) -> Column:
    """Return a column whose rows are in memory. `facts` are further attributes of `Column`."""
    chunks = (Chunk(values, nulls),)
    nullable = nulls is not None
    return Column(
        name, dtype, len(values), lambda: chunks, values.shape[1:], nullable=nullable, **facts
    )


def from_array(name: object, values: Array, nulls: Array | None = None, **facts: Any) -> Column:
    """Return the column for an array of rank 1 or more that holds no Python objects."""
    kind = values.dtype.kind
    if kind in "mM":
        return _times(
            stored(name, name_of(values.dtype), values, nulls, marked=True, **facts), values
        )
    if (dtype := name_of(values.dtype)) in NUMERIC:
        return stored(name, dtype, values, nulls, **facts)
    column = stored(name, {"U": "string", "S": "bytes"}.get(kind, "object"), values, nulls, **facts)
    column.flaw = "holds records, from row 0. Make each field a column."

    def read() -> Iterator[Chunk]:
        check_size(values.size * 8)
        yield Chunk(values.astype(object), nulls)

    return column.derive(read, "it becomes Python objects")


def _times(column: Column, values: Array) -> Column:
    """Change a unit that no table has, such as 10 s, which Arrow would read as 1 s."""
    unit, step = np.datetime_data(values.dtype)
    dated = values.dtype.kind == "M" and unit in "YMWD"
    wanted = unit if unit in _CLOCK_UNITS else "D" if dated else "s" if unit in "WDhm" else "ns"
    if (unit, step) == (wanted, 1):
        return column
    dtype = np.dtype(f"{values.dtype.kind}8[{wanted}]")
    nulls = next(column.chunks()).nulls
    try:
        changed = values.astype(dtype)
        lost = (changed.astype(values.dtype) != values) | (unit in ("Y", "M") and not dated)
    except OverflowError:
        changed, lost = np.empty(values.shape, dtype), np.ones(values.shape, bool)
    if (lost := lost if nulls is None else lost & ~nulls).any():
        row = np.unravel_index(lost.argmax(), lost.shape)[0]
        raise LossError(
            f"{column.title} has a {values.dtype} in row {row} that does not survive as {dtype}. "
            "Change its unit to s, ms, us or ns first."
        )
    return column.derive(lambda: [Chunk(changed, nulls)], "its unit changes", dtype=dtype.name)


def has_nat(times: Array) -> bool:
    """Return whether times, or their counts as int64, hold NaT."""
    # NaT is the smallest int64, and finding the smallest is several times faster than `isnat`.
    counts = times.view(np.int64 if times.dtype.isnative else f"{times.dtype.byteorder}i8")
    if counts.ndim == 1 and 0 < len(counts) < _SHORT:
        return bool(counts[counts.argmin()] == -(2**63))
    return bool(counts.min(initial=0) == -(2**63))


def check_times(column: Column) -> None:
    """Raise for an Arrow time that NumPy and pandas would take for NaT, which is their null."""
    if column.vocabulary is not None:
        if column.vocabulary.is_time:
            check_times(decoded(column))
        return
    if not column.is_time or column.marked:
        return
    start = 0
    for values, nulls in column.read():
        if has_nat(values) and (lost := np.isnat(values) & (nulls is None or ~nulls)).any():
            raise LossError(
                f"{column.title} has the smallest {column.dtype} in row {start + lost.argmax()}, "
                "which NumPy and pandas read as NaT. Make it a null, or cast the column to int64."
            )
        start += len(values)


def check_dense(columns: Iterable[Column], cast: Cast, itemsize: int = 0) -> None:
    """Raise if the sparse columns are too large to make dense without `layout=`.

    `itemsize` is that of the result. By default each column keeps its own.
    """
    if not (sparse := [column for column in columns if column.obstacle == SPARSE]):
        return
    nbytes = sum(itemsize * c.length * math.prod(c.shape) or c.nbytes for c in sparse)
    if nbytes > DENSE_LIMIT and cast.layout is None:
        raise SizeError(
            f"Made dense, the sparse columns take {nbytes / 2**30:,.1f} GiB. Convert "
            'to a target with sparse tensors, or insist with layout="dense".'
        )


def decoded(column: Column) -> Column:
    """Return a category's values in place of its codes."""
    words = column.vocabulary
    assert words is not None

    def read() -> Iterator[Chunk]:
        values, gaps = words.whole()
        if not len(values):  # Every row is null.
            values, gaps = np.zeros((1, *words.shape), values.dtype), None
        for codes, nulls in column.chunks():
            codes = codes if nulls is None else np.where(nulls, 0, codes)
            rows = values[codes]
            if nulls is not None:
                nulls = np.broadcast_to(nulls.reshape(-1, *[1] * len(words.shape)), rows.shape)
            if gaps is not None:
                nulls = gaps[codes] if nulls is None else nulls | gaps[codes]
            yield Chunk(rows, nulls)

    return Column(
        column.name,
        words.dtype,
        column.length,
        read,
        words.shape,
        "its categories are looked up",
        nullable=column.nullable or words.has_nulls(),
        zone=words.zone,
        flaw=words.flaw,
        is_index=column.is_index,
        index_name=column.index_name,
    )
