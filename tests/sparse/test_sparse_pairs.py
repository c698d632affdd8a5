"""Every ordered pair of sparse kinds, against a dict of entries."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import CopyRequiredError, LossError, SizeError, convert, explain
from support.checks import refused
from support.frameworks import FRAMEWORKS, NAMES, make, read
from support.sparse_kinds import KINDS, LAYOUTS, TARGETS, buffers, build, entries, times_ones, wrap

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS|inv).*")

SHAPE = (4, 5)
CASES = {
    "canonical": [((0, 1), 1), ((0, 3), 2), ((2, 3), 3)],
    "unsorted": [((2, 3), 1), ((0, 4), 2), ((0, 1), 3), ((2, 1), 4)],
    "duplicates": [((1, 1), 2), ((0, 0), 1), ((1, 1), 3)],
    "stored-zeros": [((0, 0), 0), ((1, 2), 1), ((1, 3), 4), ((1, 3), -4)],
    "no-entries": [],
}
each_source = pytest.mark.parametrize("source", KINDS, ids=".".join)
each_target = pytest.mark.parametrize("target", KINDS, ids=".".join)


def matrix(kind, items, dtype="f4", shape=SHAPE):
    coords = np.array([index for index, _ in items]).reshape(-1, len(shape)).T
    return build(*kind, shape, coords, np.array([value for _, value in items], dtype))


def canonical(items, layout):
    sums = {}
    for index, value in items:
        sums[index] = sums.get(index, 0) + value
    return sorted(sums.items(), key=lambda item: item[0][:: -1 if layout == "csc" else 1])


def dense(items, shape=SHAPE):
    out = np.zeros(shape, "f4")
    for index, value in items:
        out[index] += value
    return out


def arrays_of(core):
    return (
        (core.data, *core.coords)
        if core.layout == "coo"
        else (core.data, core.indices, core.indptr)
    )


def overwrite_values(name, x):
    values = buffers(name, x)[1]
    FRAMEWORKS["numpy" if name in ("tensor", "scipy") else name].overwrite(values)


@each_source
@each_target
@pytest.mark.parametrize("case", CASES)
def test_pair(source, target, case):
    items, (name, layout) = CASES[case], target
    for options in ({}, {"readonly": True}, {"copy": True}, {"copy": False}, {"dtype": "int32"}):
        x = matrix(source, items)
        before = entries(source[0], x)
        try:
            plan = explain(x, name, layout=layout, **options)
        except CopyRequiredError:
            assert options == {"copy": False}
            refused(CopyRequiredError, "copy=False", x, name, layout=layout, **options)
            continue
        y = convert(x, name, layout=layout, **options)
        assert tuple(y.shape) == SHAPE
        assert entries(source[0], x) == before
        got = entries(name, y)
        if source == target and (y is x or name not in ("tensor", "scipy")):
            # Within one kind, the framework's own operations keep its structure.
            assert (dense(item for item in got[1] if item[0] < SHAPE) == dense(items)).all()
            assert (y is x) == (not options.get("copy") and "dtype" not in options)
        else:
            assert got == (layout, canonical(items, layout)), options
            assert plan.zero_copy is False or options in ({"readonly": True}, {"copy": False})
        if name != "tensor" and y is not x and "dtype" not in options and source != target:
            assert times_ones(name, y).ravel().tolist() == dense(items).sum(1).tolist()
        if items and "mxnet" not in (source[0], name):
            overwrite_values(source[0], x)
            assert (entries(name, y) != got) is plan.zero_copy, (options, str(plan))


@each_source
@pytest.mark.parametrize("name", TARGETS)
def test_a_name_keeps_the_layout_and_stays_sparse(source, name):
    x = matrix(source, CASES["canonical"])
    layout = next(own for own in (source[1], "csr", "coo") if own in LAYOUTS[name])
    y = convert(x, name)
    assert entries(name, y) == (layout, CASES["canonical"])
    assert entries(name, convert(dense(CASES["canonical"]), like=y)) == entries(name, y)
    assert all(step.target != "numpy" for step in explain(x, name).steps)


@each_target
def test_canonical_buffers_are_shared_whole_when_asked(target):
    name, layout = target
    y = convert(matrix(("scipy", layout), CASES["unsorted"]), name, layout=layout, copy=True)
    if name == "mxnet":
        refused(CopyRequiredError, "copy=False", y, "scipy", copy=False)
        return
    core = convert(y, "tensor", copy=False)
    again = convert(convert(core, name, copy=False), "tensor", copy=False)
    for first, second in zip(arrays_of(core), arrays_of(again), strict=True):
        assert np.shares_memory(first, second)


@each_source
@pytest.mark.parametrize("name", NAMES)
def test_to_and_from_dense(source, name):
    items = CASES["duplicates"]
    x = matrix(source, items)
    y = convert(x, name, layout="dense")
    assert read(y).tolist() == dense(items).tolist()
    assert explain(x, name, layout="dense").bytes_copied == 80
    assert read(convert(x, like=make(name, [1], "int8"))).tolist() == dense(items).tolist()
    back = convert(y, source[0], layout=source[1])
    assert entries(source[0], back) == (source[1], canonical(items, source[1]))


@each_source
def test_densifying_has_a_limit(source):
    x = matrix(source, CASES["canonical"], shape=(16385, 16384))
    refused(SizeError, 'layout="dense"', x, "numpy")
    assert convert(x, "numpy", layout="dense")[:3].sum() == 6


@each_source
@each_target
def test_memory_follows_the_entries(source, target):
    count = 10**6
    side = 46_000 if "mxnet" in (source[0], target[0]) else count  # MXNet indexes with 32 bits.
    coords = np.random.default_rng(0).integers(0, side, (2, count))
    x = build(*source, (side, side), coords, np.ones(count, "f4"))
    convert(matrix(source, CASES["unsorted"]), target[0], layout=target[1])
    tracemalloc.start()
    try:
        y = convert(x, target[0], layout=target[1])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * count
    assert read(buffers(target[0], y)[1]).sum() == count


@each_source
@pytest.mark.parametrize("name", [*TARGETS, "numpy"])
@pytest.mark.parametrize("index", [-1, 5, 2**30])
def test_an_index_out_of_range(source, name, index):
    if source[0] == name or (source[0] == "jax" and index > 0):
        index = -1  # Past the end is JAX's padding.
    coords = [[0, index], [1, 1]] if source[1] == "csc" else [[0, 1], [1, index]]
    x = build(*source, SHAPE, coords, np.ones(2, "f4"))
    options = {"layout": "dense"} if source[0] == name else {}
    if name == "scipy" and options:
        options = {"copy": True}
    refused(LossError, f"index {index} on axis", x, name, **options)
    refused(LossError, f"index {index} on axis", x, name, readonly=True, **options)


@pytest.mark.parametrize("source", [kind for kind in KINDS if kind[1] == "csr"], ids=".".join)
@pytest.mark.parametrize("pointers", [[0, 2, 1, 2, 2], [1, 1, 1, 2, 2], [0, 1, 1, 2, 9]])
def test_inconsistent_pointers(source, pointers):
    x = wrap(*source, SHAPE, np.ones(2, "f4"), [0, 1], pointers)
    refused(LossError, "pointers", x, "numpy")


@each_target
def test_the_value_rules(target):
    name, layout = target
    source = ("tensor", "coo")
    x = matrix(source, [((3, 1), 0.5), ((0, 0), 1)])
    refused(LossError, r"0.5 at index \[3, 1\]", x, name, layout=layout, dtype="int32")
    twice = matrix(source, [((1, 2), 100), ((1, 2), 100)], "i1")
    refused(LossError, r"200 at index \[1, 2\].*int8", twice, name, layout=layout, copy=True)
    assert entries(name, convert(twice, name, layout=layout, dtype="int32"))[1] == [((1, 2), 200)]
    huge = matrix(source, [((1, 2), 2**62), ((1, 2), 2**62)], "i8")
    refused(LossError, r"index \[1, 2\] add up", huge, name, layout=layout, copy=True)
    flags = matrix(source, [((1, 2), True), ((1, 2), True)], "?")
    assert entries(name, convert(flags, name, layout=layout, copy=True))[1] == [((1, 2), 1)]
    halves = make("numpy", [[0, 0.5]], "bfloat16")
    assert entries(name, convert(halves, name, layout=layout))[1] == [((0, 1), 0.5)]


@pytest.mark.parametrize("name", [name for name in TARGETS if "coo" in LAYOUTS[name]])
@pytest.mark.parametrize("shape", [(7,), (2, 3, 4), (0, 3), (2**30, 2**30, 1), (2**40, 2**40)])
def test_any_rank_and_size(name, shape):
    items = [(tuple(n - 1 for n in shape), 1.0), ((0,) * len(shape), 2.0)] * (0 not in shape)
    x = matrix(("tensor", "coo"), items, shape=shape)
    if shape[0] > 2**31 and name == "jax":
        refused(LossError, "x64", x, name)
    elif shape[0] < 2**31 or name in ("tensor", "scipy"):
        y = convert(x, name, copy=True)
        assert (tuple(y.shape), entries(name, y)[1]) == (shape, canonical(items, "coo"))
        assert entries("tensor", convert(y, "tensor"))[1] == canonical(items, "coo")


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.tuples(st.integers(0, 3), st.integers(0, 4)), st.integers(-9, 9))),
    st.sampled_from(["coo", "csr", "csc"]),
    st.sampled_from(["coo", "csr", "csc"]),
    st.sampled_from(["i2", ">i4", "f4", "c16"]),
)
def test_generated_entries(items, old, new, dtype):
    x = matrix(("tensor", old), items, dtype)
    y = convert(x, layout=new, copy=True)
    assert entries("tensor", y) == (new, canonical(items, new))
    assert explain(x, layout=new, copy=True).bytes_copied == sum(
        part.nbytes for part in arrays_of(y)
    )


@pytest.mark.parametrize("source", [kind for kind in KINDS if kind[0] != "mxnet"], ids=".".join)
def test_a_cast_within_one_kind_does_not_wrap_a_sum(source):
    twice = matrix(source, [((1, 2), 100), ((1, 2), 100)], "i1")
    assert convert(convert(twice, dtype="int32"), "numpy")[1, 2] == 200
    flags = matrix(source, [((1, 2), True)], "?")
    assert convert(convert(flags, dtype="float32"), "numpy").sum() == 1
