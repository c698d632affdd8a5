"""Generated sparse values, targets and options, against docs/sparse.md on Python's numbers."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import strategies as st

from bridgecore import BridgeError, convert, explain, trace
from generated import sparse_results as results
from generated import sparse_sources as sources
from generated.exact_numbers import stand_for_integers
from generated.sparse_and_table_numbers import (
    INTEGERS,
    NUMBERS,
    STAND_INS,
    Refused,
    cast,
    is_float,
    same,
)
from generated.table_rules import touches
from support.environment import ASKED
from support.frameworks import TORCH_COPIES, dtype
from support.generated import run_cases

pytestmark = [pytest.mark.needs("scipy"), pytest.mark.filterwarnings("ignore:.*Sparse")]

NAMES = [name for name in sources.FORMS if name in ASKED or name == "tensor"]
LAYOUTS = {
    "tensor": ["csr", "coo", "csc", "dense"],
    "scipy": ["csr", "coo", "csc"],
    "torch": ["csr", "coo", "csc", "dense"],
    "tensorflow": ["coo", "dense"],
    "jax": ["csr", "coo", "dense"],
    "mxnet": ["csr", "dense"],
    "pandas": ["coo", "csc", "dense"],
    "numpy": ["dense"],
}
WIDTHS = {"tensorflow": ["int64"], "jax": ["int32"], "pandas": ["int32"], "mxnet": ["int64"]}
PLAIN = ("coo", "csr", "csc")


@dataclass
class Case:
    source: sources.Source
    target: str
    options: dict


def case(random):
    source = sources.source(random, NAMES)
    # A dense value stays dense unless it is asked not to, and other tests have those routes.
    is_dense = source.form == "dense"
    target = random.choice([name for name in NAMES if not (is_dense and name == "numpy")])
    layouts = [name for name in LAYOUTS[target] if not (is_dense and name == "dense")]
    options = random.choice([{}, {}, {"copy": True}, {"copy": False}, {"readonly": True}]).copy()
    if (is_dense and target != "scipy") or random.choice([False, False, True]):
        options["layout"] = random.choice([*layouts * 4, *PLAIN])
    if random.choice([False, False, True]):
        options["dtype"] = random.choice([source.dtype, *NUMBERS])
    made = Case(source, target, options)
    if source.form == "coo" and not source.as_matrix and random.randrange(8) == 7:
        _stretch(made, random.choice([2**31 - 1, 2**31, 2**40]))
    return made


def _stretch(made, length):
    """Lengthen the last axis, where that costs the result nothing, and use its far end."""
    source = made.source
    by_columns = made.options.get("layout") in ("csc", "dense") or made.target == "pandas"
    fits = source.name != "jax" or length < 2**31
    if fits and not by_columns and made.target != "mxnet" and all(source.shape):
        shift = length - source.shape[-1]
        source.places = [(*place[:-1], place[-1] + shift) for place in source.places]
        source.shape = (*source.shape[:-1], length)
        source.index = "int32" if source.name == "jax" else "int64"


def expected_layout(source, target, asked):
    rank = len(source.shape)
    held = [name for name in LAYOUTS[target] if rank == 2 or name in ("coo", "dense")]
    if target == "pandas":
        held = {1: ["coo", "dense"], 2: ["csc", "dense"]}.get(rank, [])
    wishes = [asked] if asked else [source.family, *LAYOUTS[target]]
    # A target with sparse tensors never turns one dense unasked.
    wishes = [name for name in wishes if name != "dense" or asked or target == "numpy"]
    for wish in wishes:
        if wish in held:
            return wish
    raise Refused("NoRouteError")


def expected_dtype(source, target, layout, options):
    """Return the dtype, and whether values may be rounded to it."""
    lacks = STAND_INS.get(target, {}) if layout == "dense" else sources.LACKS.get(target, {})
    if (source.form, target, layout) == ("frame", "pandas", "dense"):  # It is then a table.
        asked = options.get("dtype", source.dtype)
        return (asked if touches(asked, source) else source.dtype), True
    if layout == "dense" and target in ("numpy", "pandas"):
        return options.get("dtype") or lacks.get(source.dtype, source.dtype), "dtype" in options
    if "dtype" in options:
        if options["dtype"] in lacks:
            raise Refused
        return options["dtype"], True
    return lacks.get(source.dtype, source.dtype), target == "jax" and is_float(source.dtype)


def summed(entries, source_dtype, kind, rounds):
    """Return each index's value in the result's dtype."""
    groups = {}
    for index, value in entries:
        groups.setdefault(index, []).append(value)
    sums = {}
    for index, (first, *rest) in groups.items():
        total = sum(rest, first)
        if source_dtype == "bool":
            total = bool(total)
        elif rest and source_dtype in INTEGERS:
            cast(total, "uint64" if source_dtype == "uint64" else "int64")
        elif rest:
            for part in ("real", "imag"):
                finite = all(math.isfinite(getattr(value, part)) for value in (first, *rest))
                if finite and not math.isfinite(getattr(total, part)):
                    raise Refused
        sums[index] = cast(total, kind, rounds or (bool(rest) and is_float(source_dtype)))
    return sums


def is_canonical(source):
    keys = [index[::-1] if source.family == "csc" else index for index, _ in source.entries()]
    return keys == sorted(set(keys))


def can_share(source, x, target, layout, kind):
    """Return whether the target can wrap the source's buffers as they are."""
    if source.form not in PLAIN or (layout, kind) != (source.form, source.dtype):
        return False
    if "mxnet" in (source.name, target) or not is_canonical(source):
        return False
    if layout == "csr" and len(source.shape) == 1:
        return False
    stored = results.stored(source.name, x)
    index = stored.indices[0].dtype
    widths = ["int64"] if (target, layout) == ("torch", "coo") else WIDTHS.get(target)
    if target == "tensor":
        return True
    if index.name not in (widths or ["int32", "int64"]) or max(source.shape) > np.iinfo(index).max:
        return False
    by_entry = source.name in ("tensorflow", "jax")
    if layout == "coo" and len(source.shape) > 1 and source.places:
        if by_entry != (target in ("tensorflow", "jax")):
            return False
        if target == "torch" and stored.indices[0].base is None:  # SciPy has copied them apart.
            return False
    starts = stored.buffers[: 2 if layout == "coo" else 3]
    aligned = all(not part.size or part.ctypes.data % 64 == 0 for part in starts)
    return aligned or target not in ("tensorflow", "jax")


@dataclass
class Expected:
    layout: str
    dtype: str
    itself: bool = False
    may_share: bool = False
    must_share: bool = False
    entries: list | None = None


def expect(made, x):
    """Return what the docs promise, or raise `Refused` with every error that would be right."""
    source, target, options = made.source, made.target, made.options
    copy, errors = options.get("copy"), set()
    if copy is False:
        errors.add("CopyRequiredError")
    own = target == source.name
    try:
        asked = options.get("layout")
        stays = own and asked in (None, source.family) and not source.as_matrix
        # SciPy's name gives only three formats; the other frameworks keep each of theirs.
        stays &= source.form in PLAIN or target != "scipy"
        layout = source.family if stays else expected_layout(source, target, asked)
    except Refused as refused:
        raise Refused(*refused.names, "LossError", *errors) from None
    try:
        kind, rounds = expected_dtype(source, target, layout, options)
    except Refused:
        raise Refused("LossError", *errors) from None
    if stays and kind == source.dtype and not copy:
        return Expected(layout, kind, itself=True)
    if stays and (kind != source.dtype or target == "scipy"):  # The odd forms are only read.
        try:
            layout = expected_layout(source, target, asked)
        except Refused as refused:
            raise Refused(*refused.names, *errors) from None
    expected = Expected(layout, kind)
    asks_to_share = copy is False or (options.get("readonly") and not copy)
    expected.must_share = asks_to_share and can_share(source, x, target, layout, kind)
    if TORCH_COPIES and source.name == "torch" and copy is not False:
        expected.must_share = False
    # With under two entries, or one axis, buffers fit more targets than the docs' table says.
    expected.may_share = asks_to_share and kind == source.dtype and layout == source.family
    if copy is False and not expected.may_share:
        errors.update(_losses(made, expected, rounds, stays))
        raise Refused(*errors)
    if losses := _losses(made, expected, rounds, stays):
        raise Refused(*losses, *errors)
    return expected


def _losses(made, expected, rounds, stays):
    """Fill in the expected entries, or return the errors that prevent it."""
    source, target, kind = made.source, made.target, expected.dtype
    errors = set()
    if expected.layout == "dense" and math.prod(source.shape) * dtype(kind).itemsize > 2**30:
        errors.add("SizeError")
    if target == "jax" and max(source.shape) >= 2**31:
        errors.add("LossError")
    plain_copy = kind == source.dtype and target in ("torch", "tensorflow", "jax", "mxnet")
    tf_cast = target == "tensorflow" and source.dtype != "bool"
    try:
        if stays and (plain_copy or tf_cast):
            expected.entries = [(at, cast(value, kind, rounds)) for at, value in source.entries()]
        else:
            if rounds and "dtype" not in made.options and source.dtype == "float64":
                exact = summed(source.entries(), "float64", "float64", True)
                if target == "jax" and stand_for_integers(exact.values()):
                    [cast(value, kind) for value in exact.values()]
            sums = summed(source.entries(), source.dtype, kind, rounds)
            flip = -1 if expected.layout == "csc" else 1
            expected.entries = sorted(sums.items(), key=lambda entry: entry[0][::flip])
    except Refused:
        errors.add("LossError")
    return errors


def attempt(function, x, made):
    try:
        return function(x, made.target, **made.options), None
    except BridgeError as error:
        return None, error


def check_sparse(made):
    source, target = made.source, made.target
    x = sources.build(source)
    memory = results.buffers(source.name, x)
    before = [part.tobytes() for part in memory]
    plan, foreseen = attempt(explain, x, made)
    with trace() as traced:
        result, error = attempt(convert, x, made)
    assert [part.tobytes() for part in results.buffers(source.name, x)] == before
    # Past the copy that makes it dense, explain cannot see the rank, which a table depends on.
    blind = (target, made.options.get("layout")) == ("pandas", "dense") and len(source.shape) != 2
    assert blind or type(foreseen) is type(error), (foreseen, error)
    try:
        expected = expect(made, x)
    except Refused as refused:
        expected = refused
    if isinstance(expected, Refused):
        assert expected.names & {cls.__name__ for cls in type(error).__mro__}, (
            error,
            expected.names,
        )
        return "refused"
    if type(error).__name__ == "CopyRequiredError" and made.options.get("copy") is False:
        assert not any((expected.must_share, expected.itself)), error
        return "refused"
    assert error is None, error
    assert (result is x) == expected.itself == (not plan.steps)
    if result is x:
        return "returned as it is"
    (record,) = traced.records
    assert blind or record.target == plan.target
    assert record.copies == plan.copies
    # A frame without columns has no use for the one pointer that is counted.
    no_columns = target == "pandas" and source.shape[1:] == (0,)
    assert no_columns or plan.bytes_copied in (None, record.bytes_copied)
    # MXNet takes a sparse array only by a copy of its own, after the one that lays it out.
    assert sum(bool(step.copies) for step in plan.steps) <= 1 + (target == "mxnet"), plan
    assert tuple(result.shape) == source.shape
    if expected.layout == "dense":
        check_dense(results.dense(target, result), expected)
        assert plan.copies
        return "converted"
    keeps_form = target == source.name and target not in ("scipy", "pandas")
    unchanged = (expected.layout, expected.dtype) == (source.family, source.dtype)
    if keeps_form and unchanged and source.form not in PLAIN:
        return check_plain_copy(results.buffers(target, result), memory)
    stored = results.stored(target, result)
    assert stored.layout == expected.layout
    assert stored.values.dtype.name == expected.dtype or no_columns
    assert same(stored.entries(), expected.entries), (stored.entries(), expected.entries)
    shared = {
        any(np.shares_memory(part, other) for other in memory)
        for part in results.buffers(target, result)
        if part.size
    }
    assert shared <= {bool(plan.zero_copy)}, (shared, plan)
    assert bool(expected.must_share) <= bool(plan.zero_copy) <= bool(expected.may_share), plan
    return "shared" if plan.zero_copy else "converted"


def check_plain_copy(parts, memory):
    for part, other in zip(parts, memory, strict=True):
        assert part.tobytes() == other.tobytes()
        assert not np.shares_memory(part, other)
    return "converted"


def check_dense(array, expected):
    assert array.dtype.name == expected.dtype or not array.size
    values, zero = dict(expected.entries), cast(0, expected.dtype)
    flat = [values.get(index, zero) for index in np.ndindex(array.shape)]
    assert same(array.ravel().tolist(), flat), (array, flat)


def test_sparse_values_arrive_or_are_refused_as_the_docs_say():
    cases = st.randoms(use_true_random=False).map(case)
    endings = run_cases(check_sparse, cases, quick=900, share=0.5)
    assert endings["converted"] > endings["refused"] > endings["shared"] > 0
