"""pandas objects as the hub's tables.

Storage is read by position and below `to_numpy`, which rounds nullable integers and loses columns
to duplicate names.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bridgecore import NoRouteError
from bridgecore.plugin import NUMERIC, Traits, deferred, resolve
from bridgecore_numpy import hub, tables
from bridgecore_numpy.hub import Array
from bridgecore_numpy.tables import Blocks, Chunk, Column
from bridgecore_pandas._internals import (
    MASKED_OBSTACLE,
    blocks_of,
    counts_of,
    masked_parts,
    pin_of,
    values_of,
)
from bridgecore_pandas._labels import note_of

_SPARSE = pd.arrays.SparseArray
_MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)
_ALWAYS_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_to_arrow = deferred("bridgecore_pandas._to_arrow")
_OF_FRAME, _OF_SERIES = _to_arrow.arrays_of, _to_arrow.array_of
_CONSTANT, _VOLATILE = Traits(protected=True, constant=True), Traits(protected=True)


def traits(_value: object) -> Traits:
    on_write = _ALWAYS_COPIES_ON_WRITE or pd.options.mode.copy_on_write is True
    return _CONSTANT if on_write else _VOLATILE


class _Pinnable(tables.Table):
    """While the pin lives, copy-on-write gives the source new memory for any write."""

    pin: Any = None

    def pinned(self) -> tables.Table:
        if self.pin is not None or not isinstance(self.source, (pd.DataFrame, pd.Series)):
            return self
        table = type(self)(self.source)
        table.pin = pin_of(self.source)
        return table


class Frame(_Pinnable):
    """A DataFrame."""

    _names: list[Any] | None = None
    _arrays: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.source.index)

    def describe(self) -> Sequence[Column]:
        """Return the columns by position."""
        pairs = zip(self.names(), arrays_of(self.source), strict=True)
        return [column(name, array, self.pin) for name, array in pairs]

    def column(self, position: int) -> Column:
        """Return one column."""
        if self._arrays is None:
            self._arrays = arrays_of(self.source)
        return column(self.names()[position], self._arrays[position], self.pin)

    def names(self) -> Sequence[Any]:
        """Return the names."""
        if self._names is None:
            names = self.source.columns
            text: Any = None if type(names) is not pd.Index else values_of(names)
            data = text.__arrow_array__() if type(text) is pd.arrays.ArrowStringArray else None
            self._names = names.tolist() if data is None or data.null_count else data.to_pylist()
        return self._names

    def arrow_columns(self, *, copy: bool) -> list[Any]:
        """Return the columns of numbers and times, and those that are in Arrow already."""
        return resolve(_OF_FRAME)(self.source, self.pin) if len(self) and not copy else []

    def pandas_dtypes(self) -> dict[int, Any]:
        """Return the extension dtypes. Only those of times share a block, and need no note."""
        blocks = blocks_of(self.source)
        return {int(b.mgr_locs.as_array[0]): b.values.dtype for b in blocks if b.values.ndim == 1}

    def numbers(self) -> Sequence[Array | None]:
        """Return a view of each NumPy-backed column of numbers that has no NaN."""
        vectors: list[Array | None] = [None] * len(self.source.columns)
        for block in blocks_of(self.source):
            if _is_numbers(values := block.values) and values.dtype.isnative:
                has_nan = np.isnan(values.min(axis=1, initial=0)).tolist()
                rows = zip(
                    block.mgr_locs.as_array.tolist(), _held(values, self.pin), has_nan, strict=True
                )
                for position, row, is_marked in rows:
                    vectors[position] = None if is_marked else row
        return vectors

    def index(self) -> list[Column]:
        """Return the levels of an index that is no range."""
        index = self.source.index
        if isinstance(index, pd.RangeIndex):
            return []
        levels = []
        for position, name in enumerate(index.names):
            level = column(name, values_of(index.get_level_values(position)), self.pin)
            level.is_index, level.index_name = True, name
            if isinstance(index, pd.MultiIndex):
                level.obstacle = "its labels are looked up"
            levels.append(level)
        return levels

    def span(self) -> tuple[range, Any] | None:
        """Return a RangeIndex other than the default one."""
        index = self.source.index
        if not isinstance(index, pd.RangeIndex):
            return None
        span = range(index.start, index.stop, index.step)
        return None if span == range(len(span)) and index.name is None else (span, index.name)

    def pandas_note(self) -> dict[str, Any]:
        """Return the names and the attributes."""
        return note_of(self.source)

    def nans_are_nulls(self, count: int) -> bool:
        """NaN is the null of every NumPy-backed column."""
        return True

    def has_entries(self) -> bool:
        """Return whether some column is sparse around zero."""
        for block in blocks_of(self.source):
            if type(block.values) is _SPARSE and around_zero(block.values):
                return True
        return False

    def view(self) -> Array | None:
        """Return the frame's only block, if it is numbers in column order."""
        blocks = blocks_of(self.source)
        if len(blocks) != 1 or not _is_numbers(values := blocks[0].values):
            return None
        places = blocks[0].mgr_locs.indexer
        in_order = isinstance(places, slice) and places.step == 1
        return _held(values.T, self.pin) if in_order else None

    def blocks(self, *, rounds: bool) -> Blocks | None:
        """Return pandas' own blocks, for a frame of NumPy-backed numbers."""
        parts, dtypes = [], []
        for block in blocks_of(self.source):
            values = block.values
            if not _is_numbers(values):
                return None
            parts.append((block.mgr_locs.indexer, values.T))
            dtypes.append(values.dtype)
        if not parts:
            return None
        shape = (len(parts[0][1]), len(self.source.columns))
        return Blocks(tables.common_of(frozenset(dtypes)), shape, parts)


class Series(_Pinnable, tables.Vector):
    """A Series, an Index or an extension array."""

    def __len__(self) -> int:
        return len(self.source)

    def describe(self) -> Sequence[Column]:
        """Return the only column."""
        value = self.source
        if isinstance(value, pd.MultiIndex):
            raise NoRouteError("A MultiIndex is several columns. Pass its to_frame().")
        array = values_of(value) if isinstance(value, (pd.Series, pd.Index)) else value
        return [column(getattr(value, "name", None), array, self.pin)]

    def view(self) -> Array | None:
        """Return the values. Objects and categories have no view, and need not be described."""
        values = self._array()
        if type(values) in _MASKED and MASKED_OBSTACLE is None:
            values, nulls = masked_parts(values)
            return None if np.count_nonzero(nulls) else _held(values, self.pin)
        if type(values) is np.ndarray and values.dtype.kind in "biufcO":
            return None if values.dtype.hasobject else _held(values, self.pin)
        return None if type(values) is pd.Categorical else super().view()

    def values(self, *, rounds: bool) -> Chunk | None:
        """Return nullable numbers, or the codes of text, which must not be rounded."""
        if type(array := self._array()) in _MASKED and MASKED_OBSTACLE is None:
            return Chunk(*masked_parts(array))
        if type(array) is not pd.Categorical or rounds or not len(codes := array.codes):
            return None
        if array.categories.inferred_type != "string":
            return None
        return Chunk(codes.astype(np.int64), codes < 0 if codes[codes.argmin()] < 0 else None)

    def names(self) -> Sequence[Any]:
        """Return the name."""
        return [getattr(self.source, "name", None)]

    def arrow_columns(self, *, copy: bool) -> list[Any]:
        """Return numbers, times, or values that are in Arrow already."""
        values = None if copy else self._array()
        return resolve(_OF_SERIES)(values, self.pin) if values is not None and len(values) else []

    def _array(self) -> Any:
        return values_of(self.source) if isinstance(self.source, pd.Series) else None

    def objects(self) -> Array | None:
        """Return the array of a Series of Python objects."""
        values = self._array()
        return values if type(values) is np.ndarray and values.dtype.hasobject else None


def arrays_of(frame: Any) -> list[Any]:
    """Return each column's NumPy or extension array, by position."""
    arrays: list[Any] = [None] * len(frame.columns)
    for block in blocks_of(frame):
        rows = block.values if block.values.ndim == 2 else [block.values]
        for position, row in zip(block.mgr_locs.as_array.tolist(), rows, strict=True):
            arrays[position] = row
    return arrays


def around_zero(array: Any) -> bool:
    """Return whether it is a sparse array of numbers whose fill value is 0."""
    if type(array) is not _SPARSE or array.sp_values.dtype.kind not in "biufc":
        return False
    return not pd.isna(array.fill_value) and bool(array.fill_value == 0)


def dtype_name(dtype: Any) -> str | None:
    """Return the name of a categorical dtype, or of the values in a nullable or zoned one."""
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    plain = getattr(dtype, "base" if isinstance(dtype, pd.DatetimeTZDtype) else "numpy_dtype", None)
    return None if plain is None else hub.name_of(plain)


def _is_numbers(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "biufc"


def _held(values: Array, pin: object) -> Array:
    if pin is None or values.dtype.hasobject:
        return values
    address, owner = hub.address_of(values), (values, pin)
    return hub.view_memory(address, values.shape, values.dtype, owner, values.strides)


def column(name: object, array: Any, pin: object = None) -> Column:
    """Return the column for a NumPy or extension array. Its views keep `pin` alive."""
    found = _describe(name, array, pin)
    found.native = array
    return found


def _describe(name: object, array: Any, pin: object) -> Column:
    if isinstance(array, np.ndarray):
        if array.dtype == object:
            return _objects(name, array)
        found = tables.from_array(name, _held(array, pin))
        found.marked |= found.dtype in NUMERIC and NUMERIC[found.dtype].has_nan
        return found
    if isinstance(array, _MASKED):
        values, nulls = masked_parts(array)
        return tables.from_array(name, _held(values, pin), nulls, obstacle=MASKED_OBSTACLE)
    if isinstance(array, pd.Categorical):
        return _category(name, array)
    if isinstance(array, (pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray)):
        values = counts_of(array).view(f"{array.dtype.kind}8[{array.unit}]")
        return tables.from_array(name, _held(values, pin), zone=getattr(array, "tz", None))
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        from bridgecore_tables.arrow import from_arrow

        return from_arrow(name, array.__arrow_array__())
    if isinstance(array, pd.arrays.SparseArray):
        return _sparse(name, array)
    if isinstance(array, pd.arrays.StringArray):
        values = np.asarray(array)
        return tables.stored(name, "string", values, pd.isna(values), obstacle="it holds text")
    if isinstance(array, pd.arrays.NumpyExtensionArray):
        return _describe(name, np.asarray(array), pin)
    return _objects(name, np.asarray(array, dtype=object))


def _objects(name: object, values: Array) -> Column:
    is_text = len(values) and type(values[0]) is str
    if is_text and pd.api.types.infer_dtype(values, skipna=False) == "string":
        return tables.stored(name, "string", values, None, obstacle=tables.OBJECTS)
    return tables.from_objects(name, values, find_nulls=pd.isna)


def _category(name: object, array: Any) -> Column:
    codes, words = array.codes, array.categories

    def read() -> list[Chunk]:
        return [Chunk(codes, codes < 0 if len(codes) and codes[codes.argmin()] < 0 else None)]

    known, _ = tables.vocabulary(id(words), words, lambda: (column(None, values_of(words)), None))
    return Column(
        name,
        "category",
        len(codes),
        read,
        obstacle="its categories are encoded",
        nullable=True,
        vocabulary=known,
        declared=True,
        ordered=bool(array.ordered),
    )


def _sparse(name: object, array: Any) -> Column:
    """Spread the stored values over the fill value, whatever that is."""
    stored, fill = array.sp_values, array.fill_value
    is_null = bool(pd.isna(fill))
    if stored.dtype.kind not in "biufc" or not (is_null or stored.dtype.type(fill) == fill):
        found = _describe(name, np.asarray(array), None)
        return found.derive(found.read, tables.SPARSE)

    def read() -> Iterator[Chunk]:
        places, nulls = array.sp_index.indices, None
        values = np.full(len(array), 0 if is_null else fill, stored.dtype)
        values[places] = stored
        if is_null:
            nulls = np.ones(len(array), bool)
            nulls[places] = False
        yield Chunk(values, nulls)

    facts: dict[str, Any] = {"nullable": is_null, "marked": stored.dtype.kind in "fc"}
    if around_zero(array):
        facts["entries"] = lambda: (array.sp_index.indices, _describe(name, stored, None))
    return Column(name, stored.dtype.name, len(array), read, (), tables.SPARSE, **facts)
