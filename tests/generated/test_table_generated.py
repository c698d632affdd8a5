"""Generated tables and columns, targets and options, against docs/tables.md on Python's values."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

from bridgecore import BridgeError, LossError, convert, explain
from generated import table_results as results
from generated import table_rules as rules
from generated import table_sources as sources
from generated.sparse_and_table_numbers import NUMBERS, STAND_INS, Refused, same
from generated.table_columns import REALS, items
from support.frameworks import NAMES
from support.generated import run_cases

pytestmark = pytest.mark.needs("pandas", "arrow")

TABLES = [*sources.LIBRARIES, "example", "numpy.records"]
TENSORS = [*NAMES, "numpy", "tensor", "masked"]
FILLS = [0, 1, -1, 300, 0.5, 0.1, 2**53 + 1, "low", "new", b"b", rules.DAY]
OBJECTS = ("decimal", "ragged")
IMMUTABLE = ("arrow", "polars")


@dataclass
class Case:
    source: sources.Source
    target: str
    options: dict
    times: int


def case(random):
    source = sources.source(random)
    made = _call(random, source)
    try:
        expect(made)
    except Refused:  # Left to chance, most calls would be refused.
        return _call(random, source)
    return made


def _call(random, source):
    # A plain mapping goes to a tensor target as any container does, and records stay records.
    tensors = {"mapping": [], "example": NAMES, "records": NAMES[1:]}.get(source.library, TENSORS)
    if source.library == "example" and any(c.kind in OBJECTS for c in source.columns):
        tensors = NAMES[1:]  # In NumPy, these columns stay the objects that they are.
    target = random.choice([*TABLES, *sources.LIBRARIES, *tensors])
    options = random.choice(
        [{}, {}, {}, {"copy": True}, {"copy": False}, {"readonly": True}]
    ).copy()
    dtypes = ["float32"] * 6 + ["float64", "int64", *(REALS if target in TABLES else NUMBERS)]
    for name, pool in (("dtype", dtypes), ("fill", FILLS)):
        how = random.choice(["none", "none", "none", "one", "one", "by name"])
        if how == "by name" and not source.is_vector:
            named = random.sample(source.columns, min(len(source.columns), random.choice([1, 2])))
            pool = REALS if name == "dtype" else pool
            options[name] = {c.name: random.choice(pool) for c in named}
        elif how == "one":
            options[name] = random.choice(pool)
    is_leaves = source.library == "example" and target not in TABLES
    if is_leaves and any(c.kind not in ("number", "embedding", "enum") for c in source.columns):
        options |= {"dtype": "float32"} if options.pop("dtype", None) else {}
    if any(c.kind == "ragged" and c.has_nulls for c in source.columns):
        options.pop("fill", None)  # No number or text stands for a list.
    # Short and tall tables take different routes.
    return Case(source, target, options, random.choice([1] * 38 + [701, 2500]))


def attempt(function, x, made):
    target = np.ma.MaskedArray if made.target == "masked" else made.target
    try:
        return function(x, target, **made.options), None
    except BridgeError as error:
        return None, error


def expect(made):
    source, target, options = made.source, made.target, made.options
    if target in TABLES:
        return rules.to_table(source, target, options)
    if source.library == "example":
        rules.check_options(options, target)
        return [_leaf(c, target, options) for c in source.columns]
    return rules.to_tensor(
        source.columns, target.replace("masked", "numpy"), options, target == "masked"
    )


def _leaf(c, target, options):
    """Return what a column of an Example becomes, which is converted on its own."""
    dtype, fill = rules.option(options, "dtype", c), rules.option(options, "fill", c)
    if c.kind in ("text", "dictionary", "bytes") and target != "tensorflow":
        return rules.filled(replace(c, kind=c.kind.replace("dictionary", "text")), fill)
    is_named = dtype and isinstance(options["dtype"], dict)
    if (c.unit or c.kind == "date") and not is_named:  # It rides along.
        c = rules.filled(c, fill)
        if rules.SMALLEST in c.values:
            raise Refused
        return replace(c, zone=None) if c.form.startswith("numpy") else c  # NumPy's are in UTC.
    if c.kind == "decimal":
        c = rules.filled(c, fill)
    elif dtype and not isinstance(options["dtype"], dict) and not rules.touches(dtype, c):
        dtype = None
    if c.kind == "enum" and c.has_nulls and isinstance(fill, str) and fill not in c.words:
        raise Refused
    return rules.to_tensor([c], target, {"dtype": dtype, "fill": fill})[0]


def dtype_of(c):
    if c.unit:
        return f"{'datetime' if c.kind == 'time' else 'timedelta'}64[{c.unit}]"
    return c.dtype or {"enum": "text", "dictionary": "text", "ragged": "int64"}.get(c.kind, c.kind)


def check_column(found, c, made):
    expected = [item for row in c.values for item in items(row, c.shape)] * made.times
    values = [item for row in found.values for item in items(row, c.shape)]
    if made.target == "tensorflow" and c.kind == "text":
        found, values = found._replace(dtype="text"), [item.decode() for item in values]
    if found.nan_is_null:
        # Where pandas has a nullable dtype, a NaN and a null must stay apart.
        both = None in expected and any(item != item for item in expected)
        assert not (both and c.dtype in ("float32", "float64"))
        values, expected = ([None if i != i else i for i in each] for each in (values, expected))
    assert same(values, expected), (found, c)
    assert found.dtype in (None, dtype_of(c)), (found, c)
    assert found.dtype or c.kind == "ragged" or c.shape or not any(expected), (found, c)
    assert (found.zone or "").removeprefix("UTC") == (c.zone or "").removeprefix("UTC")
    assert bool(found.zone) == bool(c.zone)
    if c.kind == "enum" and made.target != "numpy.records":
        assert found.words == c.words, (found, c)
        assert made.target == "polars" or found.ordered == c.ordered


def check_tensor(result, columns, made):
    source = made.source
    found = results.of_column(result)
    rows, widths = source.rows * made.times, [math.prod(c.shape) for c in columns]
    shape = (rows, *columns[0].shape) if source.is_vector else (rows, sum(widths))
    assert tuple(result.shape) == shape
    flat = [[i for c in columns for i in items(c.values[at], c.shape)] for at in range(source.rows)]
    got = [items(row, shape[1:]) for row in found.values]
    if made.target == "numpy" and columns[0].kind in ("text", "bytes"):
        found = found._replace(dtype=None)
    side_by_side = replace(columns[0], values=flat, shape=(sum(widths),))
    check_column(found._replace(values=got), side_by_side, made)
    return [found]


def check_table_result(x, result, columns, made):
    source, target = made.source, made.target
    named = results.columns_of(result)
    if (source.library, target) == ("pandas", "pandas"):
        assert result.index.equals(x.index)
    elif (source.library, target) == ("pandas", "arrow") and not source.is_vector:
        labels = [] if source.index in ("plain", "range") else range(x.index.nlevels)
        stored = [found.values for _, found in named[len(columns) :]]
        assert stored == [x.index.get_level_values(level).tolist() for level in labels]
        named = named[: len(columns)]
    if not source.is_vector:
        assert [name for name, _ in named] == [c.name for c in columns]
    for (_, found), c in zip(named, columns, strict=True):
        check_column(found, c, made)
    return [found for _, found in named]


def overlaps(first, second):
    return any(a < d and c < b for a, b in first for c, d in second)


def must_share(made):
    """Return whether every column is plain numbers that the result is to hold as they are."""
    source, target, options = made.source, made.target, made.options
    if options.get("copy") or "dtype" in options or not source.rows or source.cuts:
        return False
    plain = ("pandas.numpy", "arrow.plain", "polars.plain", "backed.plain")
    for c in source.columns:
        if c.kind != "number" or c.form not in plain or c.has_nulls or c.dtype == "bool":
            return False
        if c.dtype in STAND_INS.get(target, ()):
            return False
    asked = options.get("copy") is False or options.get("readonly")
    if source.library not in sources.LIBRARIES or source.whole == "stream":
        return False
    if source.library == "pandas" and pd.__version__.startswith("2.") and not asked:
        return False
    if target == "numpy" or (target == "torch" and asked):
        return source.is_vector
    plain_index = source.index in ("plain", "range") or target != "arrow"
    return plain_index and (target in IMMUTABLE or (target == "pandas" and asked))


def may_share(made):
    source, target, options = made.source, made.target, made.options
    if options.get("copy") is not None or options.get("readonly"):
        return not options.get("copy")
    if source.library == "example" and target not in TABLES:
        return True
    if source.library == target or (source.library, target) == ("records", "numpy.records"):
        return True
    holds_still = source.library in sources.LIBRARIES
    return target not in ("pandas", "torch", "mxnet") and (
        holds_still or target not in sources.LIBRARIES
    )


def check_table(made):
    source, options = made.source, made.options
    x = sources.build(source.repeated(made.times))
    kept = x.table if source.whole == "stream" else x
    before = results.columns_of(kept)
    plan, foreseen = attempt(explain, x, made)
    result, error = attempt(convert, x, made)
    after = results.columns_of(kept)
    assert same([found.values for _, found in after], [found.values for _, found in before])
    if source.whole != "stream":  # explain leaves a stream unread.
        assert type(foreseen) is type(error), (foreseen, error)
    if type(error).__name__ == "CopyRequiredError":
        assert options.get("copy") is False
        assert not must_share(made), error
        return "refused"
    try:
        columns = expect(made)
    except Refused:
        columns = None
    if columns is None:
        assert isinstance(error, LossError), (error, result)
        return "refused"
    assert error is None, error
    if made.target in TABLES or source.library == "example":
        found = check_table_result(x, result, columns, made)
    else:
        found = check_tensor(result, columns, made)
    if result is x:
        assert not options.get("copy")
        assert plan.zero_copy
        return "returned as it is"
    memory = [part for _, each in before for part in each.memory]
    shared = [overlaps(each.memory, memory) for each in found if each.memory]
    if made.target == "pandas" and source.library in IMMUTABLE and not options.get("copy"):
        writable = [f for f in found if f.memory and not f.immutable]
        assert may_share(made) or not any(overlaps(f.memory, memory) for f in writable), plan
    else:
        assert may_share(made) or not any(shared), plan
    assert not must_share(made) or (all(shared) and plan.zero_copy), plan
    if plan.zero_copy or options.get("copy") is False:
        numbers = [
            f for f, c in zip(found, columns, strict=False) if c.kind == "number" and f.memory
        ]
        assert all(overlaps(each.memory, memory) for each in numbers), plan
    if any(shared) and source.library == "pandas" and not options:
        check_later_writes(x, result)
    return "shared" if any(shared) else "converted"


def check_later_writes(x, result):
    before = [found.values for _, found in results.columns_of(result)]
    for at, kind in enumerate([x.dtype] if isinstance(x, pd.Series) else x.dtypes):
        if kind.kind in "iuf" and not isinstance(kind, pd.SparseDtype):
            x.iloc[0 if x.ndim == 1 else (0, at)] = 42
    assert same([found.values for _, found in results.columns_of(result)], before)


def test_tables_arrive_or_are_refused_as_the_docs_say():
    cases = st.randoms(use_true_random=False).map(case)
    endings = run_cases(check_table, cases, quick=900, share=0.5)
    assert min(endings[how] for how in ("converted", "refused", "shared")) > 0
