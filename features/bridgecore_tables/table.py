"""A table, described without copying it, and the traits by which its route is planned."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bridgecore.plugin import NUMERIC, STANDARD, Traits
from bridgecore_numpy import arrays
from bridgecore_numpy.hub import Array, name_of
from bridgecore_numpy.hub.memory import without_repeats
from bridgecore_tables import has_entries, one_array
from bridgecore_tables.column import Chunk, Column


class Blocks(NamedTuple):
    """The values of a table of plain numbers, in few arrays. A NaN in them may be a null.

    Attributes:
        dtype: The common dtype of the columns.
        shape: The numbers of rows and of columns.
        parts: Pairs of the position, or positions, of columns and the array that holds them.
    """

    dtype: str
    shape: tuple[int, int]
    parts: Sequence[tuple[Any, Array]]


class Table:
    """Columns of one length. A plugin subclasses it to describe them only when they are needed.

    A subclass needs only `describe`. The other methods add labels, or offer a faster way to the
    same values.

    Attributes:
        source: The frame that it describes.
        is_tensor: The source is one array, so that `dtype=` means all of it.
    """

    is_tensor = False
    _columns: Sequence[Column] | None = None
    _view: tuple[Array | None] | None = None

    def __init__(self, source: Any, columns: Sequence[Column] | None = None) -> None:
        self.source = source
        self._columns = columns

    def __len__(self) -> int:
        return self._columns[0].length if self._columns else len(self.source)

    @property
    def columns(self) -> Sequence[Column]:
        """All columns, in order."""
        if self._columns is None:
            self._columns = self.describe()
        return self._columns

    def describe(self) -> Sequence[Column]:
        """Return the columns, without copying their data."""
        raise NotImplementedError

    def column(self, position: int) -> Column:
        """Return one column. A subclass may do so without describing the others."""
        return self.columns[position]

    def names(self) -> Sequence[Any]:
        """Return the name of each column."""
        return [column.name for column in self.columns]

    def index(self) -> list[Column]:
        """Return the row labels that are not among the columns, one column for each level."""
        return []

    def span(self) -> tuple[range, Any] | None:
        """Return row labels that are a range, and their name, if they say more than positions."""
        return None

    def pandas_note(self) -> dict[str, Any] | None:
        """Return what pyarrow's metadata says, or would say, of the source as a pandas frame."""
        return None

    def has_entries(self) -> bool:
        """Return whether some column has `entries`, without describing any."""
        return False

    def unread(self) -> Table:
        """Return a table for `explain`, without the values that would have to be loaded."""
        return self

    def view(self) -> Array | None:
        """Return the source's memory as the tensor that it would become, if it is laid out so."""
        return None

    def as_arrow(self) -> Any:
        """Return the columns as a pyarrow Table or RecordBatch that shares them, or None."""
        return None

    def arrow_columns(self, *, copy: bool) -> list[Any]:
        """Return each column's rows as `to_arrow` would, or None for one that has to be described.

        The default is an empty list, which means that all have to be. Except in a `Vector`, a
        DictionaryArray stands for declared categories of text.
        """
        return []

    def pandas_dtypes(self) -> dict[int, Any]:
        """Return pandas' extension dtypes by position, for a table that has `arrow_columns`."""
        return {}

    def numbers(self) -> Sequence[Array | None]:
        """Return each column's vector if it is plain numbers with no null, and None if it is not.

        The default is an empty list, which means that the columns have to be described.
        """
        return []

    def blocks(self, *, rounds: bool) -> Blocks | None:
        """Return the values, where that is faster than visiting each column. This may copy.

        With `rounds`, the result is floats that may be rounded, and has NaN for its nulls.
        """
        vectors = [vector for vector in self.numbers() if vector is not None]
        return column_blocks(vectors) if vectors and len(vectors) == len(self.names()) else None

    def nans_are_nulls(self, count: int) -> bool:
        """Return whether all the `count` NaNs that `view` or `blocks` gave stand for nulls."""
        return all(column.marked for column in self.columns)

    def values(self, *, rounds: bool) -> Chunk | None:
        """Return the numbers that stand for a vector with no `view`, without describing it.

        Unless they have nulls, they are new memory. `rounds` is as for `blocks`.
        """
        return None

    def objects(self) -> Array | None:
        """Return a vector's Python objects before they are examined, as they may be embeddings."""
        return None

    def pinned(self) -> Table:
        """Return a table whose views stay as they are when the source is written."""
        return self


class Vector(Table):
    """One column, which becomes a Series or a tensor of the column's own rank."""

    is_tensor = True

    def view(self) -> Array | None:
        """Return the column's memory, if it is numbers with no nulls to replace."""
        column = self.columns[0]
        if (
            column.obstacle
            or column.dtype not in NUMERIC
            or (column.nullable and column.has_nulls())
        ):
            return None
        return next(iter(column.read())).values


@dataclass(eq=False)
class Held:
    """A table that stands for a caller's value, whose memory it may share but must not write.

    Attributes:
        is_constant: Nobody else writes that memory either.
    """

    table: Table
    is_constant: bool


@lru_cache(maxsize=256)
def common_dtype(dtypes: frozenset[str]) -> str:
    """Return the dtype for columns of these dtypes. Their values are still to be checked."""
    if len(dtypes) < 2:
        return next(iter(dtypes), "float64")
    wide = [
        name if name in STANDARD or NUMERIC[name].itemsize > 8 else _widened(name)
        for name in dtypes
    ]
    common = np.result_type(*wide)
    # NumPy's answer for uint64 beside a signed integer is a float, which holds neither.
    if common.kind == "f" and not any(NUMERIC[name].is_float for name in dtypes):
        return "int64"
    return common.name


@lru_cache(maxsize=256)
def common_of(dtypes: frozenset[np.dtype[Any]]) -> str:
    """Return `common_dtype` for NumPy's dtype objects, whose names are slow to read."""
    return common_dtype(frozenset(map(name_of, dtypes)))


def _widened(name: str) -> str:
    return "float32" if NUMERIC[name].is_float else "int8"


def one_block(values: Array, dtypes: frozenset[str], *, rounds: bool) -> Blocks | None:
    """Return the matrix that a library made of its columns, unless it may have rounded an int."""
    if values.dtype.kind not in "biuf" or not values.size:
        return None
    # Even where rounding is allowed, an int64 that is rounded twice can miss the nearest float.
    at_risk = dtypes & {"int64", "uint64"} if rounds else dtypes - {"float32", "float64"}
    if at_risk and values.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if np.fmax.reduce(np.abs(values.ravel("K"))) >= exact:
            return None
    return Blocks(common_dtype(dtypes), values.shape, [(slice(None), values)])


def column_blocks(columns: Sequence[Array]) -> Blocks:
    """Return vectors of numbers as a block each."""
    dtype = common_of(frozenset(column.dtype for column in columns))
    return Blocks(dtype, (len(columns[0]), len(columns)), list(enumerate(columns)))


def view_of(table: Table) -> Array | None:
    """Return `table.view()`, which is worked out once for the planner and the edges."""
    if table._view is None:
        table._view = (table.view(),)
    return table._view[0]


def signature(table: Table) -> Hashable:
    """Return a key that stands for `traits`."""
    view = view_of(table)
    return table.has_entries() if view is None else arrays.signature(view)


def traits(table: Table) -> Traits:
    """Return the traits of the one array that could be shared, if there is one."""
    view = view_of(table)
    if view is None:
        return Traits().meeting({one_array: False, has_entries: table.has_entries()})
    # Who may write is known from the source; the flags of a view of it add nothing.
    return (
        arrays.traits(view)._replace(protected=False).meeting({one_array: True, has_entries: False})
    )


def hides_nulls(table: Table) -> bool:
    """Return whether the one array that could be shared has NaN that stands for a null."""
    view = view_of(table)
    if view is None or view.dtype.kind not in "fc":
        return False
    if not np.isnan((values := without_repeats(view)).min(initial=0)):
        return False
    return table.nans_are_nulls(int(np.count_nonzero(values != values)))


def peek(table: Table) -> Array:
    """Return the table's memory as an array, which later writes to the table may change."""
    view = view_of(table)
    assert view is not None  # The edge requires it.
    return view.view()


def share(table: Table) -> Array:
    """Return the table's memory as an array."""
    return peek(table.pinned())


def share_masked(table: Table) -> Array:
    """Return the table's memory as a masked array, in which NaN that is a null is masked."""
    view = share(table)
    return np.ma.MaskedArray(view, np.isnan(view) if hides_nulls(table) else np.ma.nomask)
