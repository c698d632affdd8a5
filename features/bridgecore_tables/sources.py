"""Arrays, records, lists and mappings as tables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bridgecore import BridgeError, LossError, NoRouteError, convert, explain
from bridgecore.extend import current_graph
from bridgecore.plugin import NUMERIC, is_sparse, resolve, traits_of
from bridgecore_numpy import WIDER, annotated
from bridgecore_numpy.hub import Array, name_of
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.memory import without_repeats
from bridgecore_numpy.lists import last_level
from bridgecore_tables.column import SPARSE, Chunk, Column, from_array
from bridgecore_tables.objects import OBJECTS, from_list, from_objects
from bridgecore_tables.schema import Attribute, count_rows
from bridgecore_tables.table import Held, Table, Vector

# What it takes to describe a column, even an empty one.
_BYTES_PER_COLUMN = 1024
_TO_ARROW = "bridgecore_tables.arrow.objects:from_python"
UNREAD = "the object decides whether to share, copy or read its data"


def array_column(name: object, array: Array) -> Column:
    """Return the column for any NumPy array of rank 1 or more, masked ones too."""
    nulls: Any = None
    array = annotated.unwrap(array) if annotated.is_annotated(array) else array
    if isinstance(array, np.ma.MaskedArray):
        nulls = array.mask if array.mask.shape and array.mask.dtype == bool else None
    values = np.asarray(array)
    if nulls is not None or values.dtype.kind in "OT":
        check_size(values.size)  # Each entry is about to be looked at.
    if values.dtype.kind == "T":
        values = values.astype(object)
        nulls = (values != values) | (False if nulls is None else nulls)
    return (from_objects if values.dtype == object else from_array)(name, values, nulls)


class Matrix(Table):
    """A rank-2 array, whose columns are named by position."""

    is_tensor = True

    def describe(self) -> Sequence[Column]:
        """Return a view of each column."""
        check_size(self.source.shape[1] * _BYTES_PER_COLUMN)
        if without_repeats(self.source).size < self.source.size:
            check_size(self.source.nbytes)
        return [array_column(index, column) for index, column in enumerate(self.source.T)]

    def view(self) -> Array | None:
        """Return the array, if it is plain numbers."""
        plain = name_of(self.source.dtype) in NUMERIC and not np.ma.is_masked(self.source)
        return np.asarray(self.source) if plain else None


def from_tensor(array: Array) -> Table:
    """Return a vector for rank 1, and a table for rank 2."""
    if array.dtype.names and array.ndim != 1:
        raise NoRouteError(f"Records of shape {array.shape} are no table. Reshape them to rank 1.")
    if array.dtype.names:
        return Table(array, [array_column(name, array[name]) for name in array.dtype.names])
    if array.ndim == 1:
        return Vector(array, [array_column(None, array)])
    if array.ndim == 2:
        return Matrix(array)
    raise NoRouteError(
        f"A tensor of shape {array.shape} is no table: rank 1 is a column, and rank 2 a table. "
        "Reshape it, or pass {name: tensor} to make each row one entry of a column."
    )


def from_python(value: Any) -> Table:
    """Return the table for a list, in which None stays a null."""
    if not isinstance(value, (list, tuple, range)):
        return from_tensor(np.asarray(value))
    column = from_list(None, value)
    if column.dtype == "object":
        raise LossError(f"The list {column.flaw}")
    if not column.shape:
        return Vector(value, [column])
    table = from_tensor(column.whole().masked())
    rows = [each.replaced(obstacle=OBJECTS) for each in table.columns]
    table = Table(table.source, rows)
    table.is_tensor = True
    return table


class _Listed(Vector):
    """A flat list that meets `uniform`."""

    def __init__(self, source: Any, cls: type) -> None:
        self.source, self._cls = source, cls

    def describe(self) -> Sequence[Column]:
        return [from_list(None, self.source, self._cls)]

    def names(self) -> Sequence[Any]:
        return [None]

    def view(self) -> None:
        return None

    def arrow_columns(self, *, copy: bool) -> list[Any]:
        return [resolve(_TO_ARROW)(self.source, self._cls)]


def from_uniform(value: Any) -> Table:
    """Return what `from_python` does, for a list whose classes the planner has already seen."""
    shape, _, cls = last_level(value)
    return from_python(value) if len(shape) > 1 else _Listed(value, cls)


class MappedColumns(Table):
    """A mapping's values, which may have to be loaded before they can be described."""

    def __init__(self, source: Mapping[Any, Any], column: Callable[[Any], Column]) -> None:
        super().__init__(source)
        self._column, self._rows = column, count_rows(source)
        self._names: Sequence[Any] = ()

    def __len__(self) -> int:
        return self._rows

    def describe(self) -> Sequence[Column]:
        return list(map(self._column, self.source))

    def names(self) -> Sequence[Any]:
        return list(self.source)

    def arrow_columns(self, *, copy: bool) -> list[Any]:
        make = resolve(_TO_ARROW)
        return [make(value) if type(value) is list else None for value in self.source.values()]

    def column(self, position: int) -> Column:
        self._names = self._names or self.names()
        return self._column(self._names[position])

    def unread(self) -> Table:
        pairs = self.source.items()
        columns = [_unread(name, v) if is_lazy(v) else self._column(name) for name, v in pairs]
        return Table(self.source, columns)


def is_lazy(value: Any) -> bool:
    """Return whether reading the value, or its rows, may run a query or read a file."""
    value = value[0] if isinstance(value, (list, tuple)) and value else value
    if isinstance(value, (np.ndarray, np.generic, list, tuple, range, str, bytes, int, float)):
        return False
    try:
        steps = explain(value, "numpy.table", readonly=True).steps
    except BridgeError:
        return False
    return any(step.copies is None for step in steps)


def _unread(name: object, value: Any) -> Column:
    """Return a placeholder with the value's size. It reads as empty, so every check passes."""
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", (0,))
    known = isinstance(dtype, np.dtype) and name_of(dtype) in NUMERIC
    column = from_array(name, np.empty(0, dtype if known else float), obstacle=UNREAD)
    column.length = math.prod(shape) if all(isinstance(n, int) for n in shape) else 0
    return column


def from_mapping(wrapped: Any) -> Table:
    """Return the table for a mapping of columns, or the one that is already described."""
    if isinstance(wrapped, Held):
        return wrapped.table
    columns = dict(wrapped.columns)  # A TensorDict iterates over its rows.
    return MappedColumns(columns, lambda name: any_column(name, columns[name]))


def any_column(name: object, value: Any) -> Column:
    """Return the column for a list, a tensor of any framework or a table library's column."""
    if isinstance(value, (list, tuple, range)):
        return from_list(name, value)
    if isinstance(value, np.ndarray):
        return array_column(name, value)
    if is_sparse(value):
        return _sparse_column(name, value)
    column = _converted_column(name, value)
    # Memory that may move has been copied, and copy=False must not be told that it is shared.
    moves = hasattr(type(value), "__dlpack__") and traits_of(value).movable
    return column.replaced(obstacle=moves) if moves else column


def _converted_column(name: object, value: Any) -> Column:
    try:
        if len(getattr(value, "shape", (0,))) > 1 and not has_uneven_rows(value):
            dtype = numeric_dtype(value)  # As a final target, NumPy would widen bfloat16.
            own = dtype if dtype in WIDER else None
            return array_column(name, convert(value, "numpy", readonly=True, dtype=own))
        table: Table = convert(value, "numpy.column", readonly=True)
    except BridgeError as error:
        raise type(error)(f"Column {name!r}: {error}") from error
    return table.pinned().columns[0].replaced(name=name)


def has_uneven_rows(value: object) -> bool:
    """Return whether the value wraps a flat tensor, as a ragged one does."""
    datatype = current_graph().leaf_kind(value)
    return bool(datatype and datatype.family.unwrap)


def _sparse_column(name: object, value: Any) -> Column:
    def read() -> Iterator[Chunk]:
        yield Chunk(convert(value, "numpy", layout="dense"))

    rows, *shape = map(int, value.shape)
    dtype = traits_of(value).dtype or "float64"
    return Column(name, dtype, rows, read, tuple(shape), SPARSE, sparse=value)


def numeric_dtype(value: Any) -> str | None:
    """Return the dtype of a tensor of numbers, without reading it. Anything else gives None."""
    dtype = traits_of(value).dtype if hasattr(value, "shape") else None
    return dtype if dtype in NUMERIC else None


def attribute(name: str, value: Any) -> Attribute:
    """Return what a column of an Example holds."""
    if dtype := numeric_dtype(value):
        if has_uneven_rows(value):
            lengths = (size if type(size) is int else None for size in tuple(value.shape)[2:])
            return Attribute(name, dtype, (None, *lengths))
        return Attribute(name, dtype, tuple(map(int, value.shape[1:])), is_sparse(value))
    return attribute_of(name, any_column(name, value))


def attribute_of(name: str, column: Column) -> Attribute:
    """Return the attribute of a column. Only declared categories are codes."""
    words = column.vocabulary
    if words is not None and column.has_codes:
        values, nulls = words.whole()
        # A null at the end of a vocabulary is the code for unknown categories.
        has_extra = nulls is not None and nulls[-1]
        categories = tuple(values[: len(values) - has_extra].tolist())
        found = Attribute(name, "int64", categories=categories, ordered=column.ordered)
        return replace(found, unknown="extra") if has_extra else found
    column = words or column
    dtype = "object" if column.dtype == "number" else column.dtype
    datatype = column.arrow_type if column.arrow is None else column.arrow.type
    facts = {"zone": column.zone, "arrow_type": datatype if dtype == "object" else None}
    facts["counted"] = column.exact and column.is_time
    return Attribute(name, dtype, column.shape, column.sparse is not None, **facts)


class Widened(Table):
    """A vector as the only column of a table."""

    is_tensor = True
    vector: Table

    def pinned(self) -> Table:
        return widen(self.vector.pinned())


def widen(vector: Table) -> Table:
    """Return a table of one column."""
    column = vector.columns[0]
    table = Widened(vector.source, [column.replaced(name=0) if column.name is None else column])
    table.vector = vector
    return table


def narrow(table: Table) -> Vector:
    """Return a table's only column, or a matrix as a column of embeddings."""
    table = table.pinned()
    if table.is_tensor and len(table.columns) != 1:
        return Vector(table.source, [array_column(None, table.source)])
    columns = [column for column in table.columns if not column.is_index]
    if len(columns) != 1:
        raise NoRouteError(
            f"A table of {len(columns)} columns is not one column. Select one, or ask for a table."
        )
    column = columns[0].replaced(name=None) if table.is_tensor else columns[0]
    return Vector(table.source, [column])
