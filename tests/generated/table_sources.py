"""Each library's ways to store a column and a table, by its own constructors."""

import datetime as dt
import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bridgecore import Attribute, Example
from generated.sparse_and_table_numbers import PARTS
from generated.table_columns import SMALLEST, column, items
from support.environment import ASKED
from support.exporters import ArrowStream
from support.frameworks import make

LIBRARIES = [name for name in ("pandas", "arrow", "polars") if name in ASKED]
INDEXES = ["plain", "plain", "shuffled", "text", "range", "repeated", "levels", "named"]
_ARROW_FORMS = {
    "number": ["plain"] * 7 + ["runs"],
    "text": ["string", "large_string", "string_view"],
    "bytes": ["binary", "large_binary", "binary_view"],
    "embedding": ["fixed", "fixed", "list", "large_list", "list_view", "tensor", "permuted"],
    "ragged": ["list", "large_list"],
    "date": ["date32", "date64"],
    "dictionary": ["string", "string_view"],
}


@dataclass
class Source:
    """`cuts` are the ends of Arrow's chunks, and `skip` is the offset of each in its buffers."""

    library: str
    whole: str
    columns: list
    rows: int
    cuts: list
    skip: int
    index: str = "plain"

    @property
    def is_vector(self):
        return self.whole in ("vector", "chunked")

    def repeated(self, times):
        columns = [replace(c, values=c.values * times) for c in self.columns]
        return replace(self, columns=columns, rows=self.rows * times)


def source(random):
    library = random.choice([*LIBRARIES * 3, "records", "mapping", "example", "example"])
    wholes = {
        "arrow": ["table", "table", "table", "batch", "vector", "chunked", "stream"],
        "pandas": ["table", "table", "blocks", "vector"],
        "polars": ["table", "table", "vector"],
    }
    whole = random.choice(wholes.get(library, ["table"]))
    rows = random.choice([3, 1, 2, 5, 9, 0])
    count = 1 if whole in ("vector", "chunked") else random.choice([2, 1, 3, 4])
    names = ["a", "b", "né", "0"]
    if library in ("pandas", "mapping"):
        names = random.choice([names] * 4 + [[0, 1, 2, 3], [1, "1", 2.5, "x"]])
    if library in ("pandas", "arrow") and whole != "stream" and random.randrange(12) == 11:
        names = ["a", "a", "b", "b"]
    alike = random.choice([None, None, None, "number", "number", "text", "time"])
    columns = []
    while len(columns) < count:
        made = column(random, names[len(columns)], rows, alike)
        if columns and random.choice([False, False, True]):
            made = replace(columns[0], name=made.name, values=columns[0].values[::-1])
        if not (forms := _forms(library, made)):
            made = replace(column(random, made.name, 0, "number"), dtype="int32")
            made.values = list(range(rows))
            forms = _forms(library, made)
        made.form = random.choice(forms)
        if made.form in ("pandas.numpy", "pandas.sparse"):  # There, NaN is a null.
            made.values = [None if value != value else value for value in made.values]
        columns.append(made)
    if library == "arrow" and count == 1 and whole in ("vector", "chunked"):
        columns[0].name = None
    one_chunk = whole == "batch" or (library, whole) == ("arrow", "vector")
    ends = 0 if one_chunk else random.choice([0, 0, 1, 2])
    cuts = sorted(random.randrange(rows + 1) for _ in range(ends))
    index = random.choice(INDEXES) if library == "pandas" else "plain"
    return Source(library, whole, columns, rows, cuts, random.choice([0, 1, 9]), index)


def _forms(library, c):
    """Return the ways in which the library can store the column."""
    if library in ("mapping", "example"):
        own = _host_forms(c, declares=library == "example")
        if library == "example" and SMALLEST in c.values:  # It would be kept as it is given.
            return own
        return own * 4 + [form for name in LIBRARIES for form in _forms(name, c)[:1]]
    if library == "records":
        plain = [form for form in _host_forms(c, declares=False) if form == "numpy.plain"]
        return plain and ["numpy.plain", "numpy.swapped"]
    in_arrow = _arrow_forms(c)
    if library == "arrow":
        return [f"arrow.{form}" for form in in_arrow]
    if library == "polars":
        if c.kind == "enum":
            return ["polars.enum"] * c.ordered
        lacks = c.kind == "coded" or c.unit == "s" or c.zone == "+05:30" or c.dtype == "float16"
        odd = ("runs", "list_view", "tensor", "permuted", "date64")
        return [f"polars.{form}" for form in in_arrow if not lacks and form not in odd]
    own = [f"pandas.{form}" for form in _pandas_forms(c)]
    return own * 6 + [f"backed.{form}" for form in in_arrow if form != "runs"]


def _has_row(c):
    """Return whether the column's type can be told from its values."""
    return any(item is not None for row in c.values for item in items(row, c.shape))


def _arrow_forms(c):
    if c.kind == "enum" or c.dtype in PARTS:
        return []
    forms = _ARROW_FORMS.get(c.kind, ["plain"])
    if c.kind == "embedding" and not any(c.values):
        forms = ["fixed", "tensor"]
    return ["plain"] if c.dtype == "float16" and c.kind == "number" else forms


def _pandas_forms(c):
    if c.kind == "number":
        forms = ["numpy", "numpy", "numpy"] * ("float" in c.dtype or not c.has_nulls)
        forms += ["sparse"] * (c.dtype in ("int64", "float64") and bool(forms))
        return forms + ["nullable"] * (c.dtype not in ("float16", *PARTS))
    if c.kind in ("time", "duration"):
        return ["times"] * (SMALLEST not in c.values)
    if c.kind in ("enum", "coded"):
        return ["category"]
    whole_rows = not replace(c, values=[row for row in c.values if row is not None]).has_nulls
    objects = ["objects"] * (c.kind != "dictionary" and _has_row(c) and whole_rows)
    return objects + ["string", "python_string"] * (c.kind == "text")


def _host_forms(c, declares):
    if c.kind in ("number", "embedding"):
        in_torch = ["torch.plain"] * ("torch" in ASKED)
        forms = ["numpy.masked"] if c.has_nulls else ["numpy.plain", "numpy.strided", *in_torch]
        return forms + ["list.plain"] * (c.dtype in ("int64", "float64", "bool") and _has_row(c))
    if c.kind in ("time", "duration", "date"):
        return ["numpy.plain"] * (SMALLEST not in c.values and (declares or not c.zone))
    if c.kind == "enum":
        return ["numpy.codes"] * declares
    if c.kind in ("dictionary", "coded"):
        return []
    forms = ["list.plain", "numpy.objects"] * _has_row(c)
    if declares and c.kind in ("text", "bytes"):
        forms.append("numpy.declared")
    return forms + ["numpy.plain"] * (c.kind == "text" and not c.has_nulls)


def _time_dtype(c):
    return "M8[D]" if c.kind == "date" else f"{'M' if c.kind == 'time' else 'm'}8[{c.unit}]"


def _objects(values):
    return np.fromiter(values, object, len(values))


def _numbers(c):
    """Return the values, with rubbish under each null, and the mask."""
    flat = [item for row in c.values for item in items(row, c.shape)]
    shape, kind = (len(c.values), *c.shape), np.dtype(c.dtype or "i8")
    rubbish = np.iinfo(kind).max if kind.kind in "iu" else 0.1 if kind.kind == "f" else 1
    values = np.array([rubbish if item is None else item for item in flat], kind)
    return values.reshape(shape), np.array([item is None for item in flat], bool).reshape(shape)


def _codes(c):
    return [None if value is None else c.words.index(value) for value in c.values]


def _numpy(c, form, _source):
    if form in ("objects", "declared"):
        return _objects(c.values)
    if form == "codes":
        return np.ma.MaskedArray(*_numbers(replace(c, values=_codes(c))))
    if c.kind == "text":
        return np.array(c.values, str)
    values, mask = _numbers(c)
    if c.dtype is None:
        values = np.where(mask, SMALLEST, values).view(_time_dtype(c))
    if form == "swapped":
        return values.astype(values.dtype.newbyteorder())
    if form == "strided":
        return np.repeat(values, 2, axis=0)[::2]
    return np.ma.MaskedArray(values, mask) if form == "masked" else values


def _pandas(c, form, _source):
    if form in ("string", "python_string"):
        return pd.array(c.values, pd.StringDtype("pyarrow" if form == "string" else "python"))
    if form == "category":
        codes = [-1 if code is None else code for code in _codes(c)]
        return pd.Categorical.from_codes(codes, pd.Index(c.words, c.dtype), c.ordered)
    if form == "times":
        times = pd.Series(_numpy(c, "plain", None)).array
        return times._simple_new(times._ndarray, dtype=_zoned(c)) if c.zone else times
    if form == "objects":
        make_row = {
            "date": lambda days: dt.date(1970, 1, 1) + dt.timedelta(days),
            "embedding": lambda row: np.array(row, c.dtype),
        }.get(c.kind, lambda value: value)
        return _objects([None if row is None else make_row(row) for row in c.values])
    values, mask = _numbers(c)
    if form == "nullable":
        arrays = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
        return arrays.get(values.dtype.kind, pd.arrays.IntegerArray)(values, mask)
    if mask.any():
        values[mask] = np.nan
    return pd.arrays.SparseArray(values, fill_value=7) if form == "sparse" else values


def _zoned(c):
    return pd.DatetimeTZDtype(c.unit, c.zone)


def _lists(array, length, form, nulls=None):
    """Return the array cut into rows of that length."""
    mask = None if nulls is None else pa.array(nulls, pa.bool_())
    if form == "fixed":
        return pa.FixedSizeListArray.from_arrays(array, length, mask=mask)
    offsets = np.arange(0, len(array) + 1, length)
    if form == "list_view":
        sizes = np.full(len(offsets) - 1, length)
        return pa.ListViewArray.from_arrays(offsets[:-1], sizes, array, mask=mask)
    return (pa.ListArray if form == "list" else pa.LargeListArray).from_arrays(
        offsets, array, mask=mask
    )


def _chunk(c, form, turn):
    if c.kind in ("text", "bytes"):
        return pa.array(c.values, getattr(pa, form)())
    if c.kind == "decimal":
        return pa.array(c.values, pa.decimal128(30, 2))
    if c.kind == "ragged":
        return pa.array(c.values, (pa.list_ if form == "list" else pa.large_list)(pa.int64()))
    if c.words:  # Each chunk has a dictionary of its own.
        c = replace(c, words=c.words[turn:] + c.words[:turn])
        words = pa.array(c.words, pa.type_for_alias(c.dtype or form))
        return pa.DictionaryArray.from_arrays(pa.array(_codes(c), pa.int8()), words)
    values, mask = _numbers(c)
    if c.kind == "embedding":
        nulls = [row is None for row in c.values]
        if form in ("tensor", "permuted"):
            return _tensor(values, mask, nulls, permuted=form == "permuted")
        array = pa.array(values.ravel(), mask=mask.ravel())
        for length in c.shape[:0:-1]:
            array = _lists(array, length, form)
        return _lists(array, c.shape[0], form, nulls)
    if c.kind == "date":
        days = pa.array(values.astype("i4"), mask=mask).view(pa.date32())
        return days.cast(getattr(pa, form)())
    array = pa.array(values, mask=mask)
    if c.unit:
        return array.view(pa.timestamp(c.unit, c.zone) if c.kind == "time" else pa.duration(c.unit))
    return pc.run_end_encode(array) if form == "runs" else array


def _tensor(values, mask, nulls, permuted):
    """Logical axis i is physical axis permutation[i], and `shape` is the physical one."""
    rank = values.ndim - 1
    permutation = [*range(1, rank), 0] if permuted else [*range(rank)]
    physical = [0, *(1 + permutation.index(axis) for axis in range(rank))]
    values, mask = values.transpose(physical), mask.transpose(physical)
    flat = pa.array(values.ravel(), mask=mask.ravel())
    kind = pa.fixed_shape_tensor(flat.type, values.shape[1:], permutation=permutation)
    storage = _lists(flat, math.prod(values.shape[1:]), "fixed", nulls)
    return pa.ExtensionArray.from_storage(kind, storage)


def _arrow(c, form, given):
    ends = [0, *given.cuts, len(c.values)]
    before = (c.values * given.skip)[: given.skip]
    chunks = [
        _chunk(replace(c, values=before + c.values[low:high] + before[:1]), form, turn).slice(
            len(before), high - low
        )
        for turn, (low, high) in enumerate(pairwise(ends))
    ]
    return pa.chunked_array(chunks)


def _polars(c, form, given):
    import polars as pl

    if form == "enum":
        return pl.Series(c.values, dtype=pl.Enum(c.words))
    data = _arrow(c, form, given)
    if pl.__version__.startswith("1.") and form == "fixed":  # It refuses slices of them.
        data = pa.chunked_array([pa.concat_arrays([chunk]) for chunk in data.chunks])
    if not len(data) and pa.types.is_dictionary(data.type):  # An old pyarrow cannot join these.
        data = data.chunk(0)
    return pl.from_arrow(data, rechunk=False)


_BUILDERS = {
    "numpy": _numpy,
    "pandas": _pandas,
    "arrow": _arrow,
    "polars": _polars,
    "backed": lambda c, form, given: pd.arrays.ArrowExtensionArray(_arrow(c, form, given)),
    "torch": lambda c, *_: make("torch", _numbers(c)[0]),
    "list": lambda c, *_: list(c.values),
}


def index_of(given):
    rows = given.rows
    return {
        "plain": lambda: pd.RangeIndex(rows),
        "range": lambda: pd.RangeIndex(2 * rows, 0, -2),
        "shuffled": lambda: pd.Index(np.arange(rows)[::-1].copy()),
        "repeated": lambda: pd.Index(np.ones(rows)),
        "named": lambda: pd.Index(np.arange(rows) + 5, name="a"),
        "text": lambda: pd.Index([f"row {at}" for at in range(rows)], dtype=object),
        "levels": lambda: pd.MultiIndex.from_arrays([np.arange(rows) // 2, np.arange(rows)]),
    }[given.index]()


def _series(array, index=None, name=None):
    kind = object if array.dtype == object else None
    return pd.Series(array, index, kind, name, copy=False)


def build(given):
    library, whole, names = given.library, given.whole, [c.name for c in given.columns]
    arrays = []
    for c in given.columns:
        owner, form = c.form.split(".")
        array = _BUILDERS[owner](c, form, given)
        arrays.append(_series(array) if owner in ("pandas", "backed") else array)
    if library == "pandas":
        if whole == "vector":
            return _series(arrays[0]._values, index_of(given), names[0])
        frame = pd.DataFrame(dict(enumerate(arrays)), copy=whole == "blocks")
        frame.index, frame.columns = index_of(given), pd.Index(names, dtype=object)
        return frame
    if library == "arrow":
        if whole in ("vector", "batch"):
            arrays = [array.chunk(0) for array in arrays]
        if given.is_vector:
            return arrays[0]
        table = (pa.RecordBatch if whole == "batch" else pa.Table).from_arrays(arrays, names)
        return ArrowStream(table) if whole == "stream" else table
    if library == "polars":
        import polars as pl

        named = [array.alias(name) for name, array in zip(names, arrays, strict=True)]
        return named[0] if given.is_vector else pl.DataFrame(named)
    columns = dict(zip(names, arrays, strict=True))
    if library == "records":
        out = np.empty(given.rows, [(n, a.dtype, a.shape[1:]) for n, a in columns.items()])
        for name, array in columns.items():
            out[name] = array
        return out
    return columns if library == "mapping" else Example(columns, _schema(given))


def _schema(given):
    for c in given.columns:
        if c.form == "numpy.codes":
            yield Attribute(c.name, "int64", categories=c.words, ordered=c.ordered)
        elif c.form == "numpy.declared":
            yield Attribute(c.name, "string" if c.kind == "text" else "bytes")
        elif c.zone and c.form == "numpy.plain":
            yield Attribute(c.name, f"datetime64[{c.unit}]", zone=c.zone)
