"""Frames, tensors and mappings become frames, in every table library."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import CopyRequiredError, LossError, NoRouteError, convert, explain, framework_of
from support.checks import refused
from support.frameworks import make
from support.table_libraries import LIBRARIES, SAMPLES


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("options", [{}, {"copy": True}, {"readonly": True}], ids=str)
def test_every_column_crosses_and_comes_back(library, other, kind, options):
    frame = library.frame(c=(kind, SAMPLES[kind]))
    explain(frame, other.name, **options)
    there = convert(frame, other.name, **options)
    assert type(there) is other.frame_type
    assert other.columns(there) == {"c": SAMPLES[kind]}
    assert library.columns(convert(there, library.name, **options)) == {"c": SAMPLES[kind]}
    assert library.columns(frame) == {"c": SAMPLES[kind]}


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("rows", [slice(1, 3), slice(0, 0)], ids=["sliced", "empty"])
def test_every_vector_crosses(library, other, kind, rows):
    there = convert(library.vector(kind, SAMPLES[kind])[rows], other.name, copy=True)
    assert isinstance(there, other.vector_type)
    assert other.values(there) == SAMPLES[kind][rows]


@pytest.mark.parametrize("kind", SAMPLES)
def test_explain_knows_whether_columns_are_shared(library, other, kind):
    frame = library.frame(c=(kind, SAMPLES[kind]))
    if explain(frame, other.name, readonly=True).zero_copy:
        assert other.columns(convert(frame, other.name, copy=False)) == {"c": SAMPLES[kind]}
    else:
        refused(CopyRequiredError, "column 'c'", frame, other.name, copy=False)


@settings(max_examples=200)
@given(st.data())
def test_any_rows_cross_any_chain_of_targets(data):
    kind = data.draw(st.sampled_from(list(SAMPLES)))
    values = [SAMPLES[kind][0], *data.draw(st.lists(st.sampled_from(SAMPLES[kind]), max_size=20))]
    start = data.draw(st.integers(0, len(values) - 1))
    libraries = st.sampled_from(list(LIBRARIES))
    table = LIBRARIES[data.draw(libraries)].frame(c=(kind, values))[start:]
    chain = [*data.draw(st.lists(libraries | st.just("example"), max_size=3)), data.draw(libraries)]
    for name in chain:
        table = convert(table, name, copy=data.draw(st.sampled_from([None, True])))
    assert LIBRARIES[chain[-1]].columns(table) == {"c": values[start:]}


def test_shared_means_the_same_memory(library, other):
    column = library.vector("int64", [1, 2])
    for copy in (None, True, False):
        views = [
            convert(x, "numpy", copy=False)
            for x in (column, convert(column, other.name, copy=copy))
        ]
        assert np.shares_memory(*views) == explain(column, other.name, copy=copy).zero_copy
        assert copy is None or np.shares_memory(*views) != copy


def test_zone_unit_and_order_are_kept(library, other):
    frame = library.frame(t=("zoned", SAMPLES["zoned"]), c=("category", SAMPLES["category"]))
    there = convert(frame, other.name)
    times = convert(there, "example").schema["t"]
    assert (times.dtype, str(times.zone)) == ("datetime64[us]", "Europe/Paris")
    if other.name != "arrow":
        assert there["c"].max() == "high"


def test_a_frame_that_is_as_asked_is_returned(library):
    frame = library.frame(a=("float32", [1.0]), t=("text", ["x"]))
    assert framework_of(frame) == library.name
    for options in ({}, {"fill": 0}, {"dtype": "float32"}, {"dtype": {"a": "float32"}}):
        assert convert(frame, library.name, **options) is frame
        assert convert(frame, **options) is frame
        assert explain(frame, **options).zero_copy


def test_dtype_and_fill_go_by_column(library, other):
    frame = library.frame(
        f=("float64", [0.1, None]), n=("int64", [None, 2**40]), t=("text", [None, "x"])
    )
    rounded = other.columns(convert(frame, other.name, dtype="float32"))
    assert rounded == {"f": [float(np.float32(0.1)), None], "n": [None, 2**40], "t": [None, "x"]}
    filled = convert(frame, other.name, fill={"f": 0, "n": -1, "t": "?"})
    assert other.columns(filled) == {"f": [0.1, 0], "n": [-1, 2**40], "t": ["?", "x"]}
    refused(LossError, "Column 'n'.*row 1", frame, other.name, dtype={"n": "int32"})
    refused(LossError, "Column 't' holds text", frame, other.name, dtype={"t": "int32"})
    refused(LossError, "Column 't' has a null in row 0.*fill=0", frame, other.name, fill=0)


def test_dates_and_decimals_are_filled(library, other):
    frame = library.frame(t=("time", SAMPLES["time"]), d=("decimal", SAMPLES["decimal"]))
    columns = other.columns(convert(frame, other.name, fill={"t": "2024-01-31", "d": 0}))
    assert (columns["t"][1].isoformat(), columns["d"][1]) == ("2024-01-31T00:00:00", 0)
    refused(LossError, "Column 't'.*row 1.*fill=0", frame, other.name, fill=0)


def test_a_fill_can_add_a_category(library, other):
    frame = library.frame(c=("category", SAMPLES["category"]))
    assert other.columns(convert(frame, other.name, fill="?")) == {"c": ["low", "?", "high"]}


def test_rank_chooses_vector_or_frame(library, target):
    frame = convert(make(target, [[1, 2], [3, 4]], "int32"), library.name)
    assert [*library.columns(frame).values()] == [[1, 3], [2, 4]]
    assert [*library.columns(frame)] == ([0, 1] if library.name == "pandas" else ["0", "1"])
    assert library.values(convert(make(target, [0.5], "float32"), library.name)) == [0.5]
    for shape in ((), (1, 1, 1)):
        refused(NoRouteError, "is no table", make(target, np.ones(shape), "float32"), library.name)


def test_a_matrix_is_cast_as_a_whole(library):
    matrix = np.arange(60_000).reshape(-1, 3)
    assert np.array_equal(convert(convert(matrix, library.name, dtype="uint16"), "numpy"), matrix)
    refused(LossError, "Column 0.*row 43,", matrix, library.name, dtype="int8")


def test_a_type_or_like_chooses_too(library):
    vector, matrix = np.arange(2.0), np.arange(4.0).reshape(2, 2)
    assert [*library.columns(convert(vector, library.frame_type)).values()] == [[0, 1]]
    model = library.vector("int8", [1, 2])
    assert library.values(convert(matrix, like=model)) == [[0, 1], [2, 3]]
    assert library.values(convert(matrix[:, :1], like=model)) == [0, 2]
    wide = library.frame(a=("int8", [1]), b=("int8", [1]))
    refused(NoRouteError, "2 columns is not one column", wide, library.vector_type)


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_a_later_write_to_the_array_is_not_seen(library, shape):
    array = np.arange(3.0).reshape(shape)
    result = convert(array, library.name)
    array[0] = 99
    assert convert(result, "numpy").max() == 2
    shared = convert(array, library.name, copy=False)
    array[0] = 77
    assert convert(shared, "numpy").max() == 77


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.array([1, 2], ">i4"), [1, 2]),
        (np.arange(6)[::-2], [5, 3, 1]),
        (np.ma.array([2**53 + 1, -999], mask=[0, 1]), [2**53 + 1, None]),
        (np.array(["né", ""]), ["né", ""]),
        (np.array([1, None], object), [1, None]),
        (np.array([3], "M8[10s]"), [np.datetime64(30, "s").item()]),
        (np.array([3, "NaT"], "m8[h]"), [np.timedelta64(3, "h").item(), None]),
        ([2**53 + 1, None], [2**53 + 1, None]),
    ],
    ids=repr,
)
def test_odd_arrays(library, array, expected):
    assert explain(array, library.name).zero_copy is False
    assert library.values(convert(array, library.name)) == expected


def test_bfloat16_widens(library):
    import ml_dtypes

    result = convert(np.array([0.5], ml_dtypes.bfloat16), library.name)
    assert convert(result, "numpy", copy=False).dtype == "float32"


def test_a_mapping_is_one_table(library, other, target):
    columns = {
        "list": [1, None],
        "text": ["a", "b"],
        "tensor": make(target, [0.5, 1.5], "float32"),
        "matrix": make(target, [[1, 2], [3, 4]], "int32"),
        "column": other.vector("int8", [None, 1]),
    }
    assert library.columns(convert(columns, library.name)) == {
        "list": [1, None],
        "text": ["a", "b"],
        "tensor": [0.5, 1.5],
        "matrix": [[1, 2], [3, 4]],
        "column": [None, 1],
    }


def test_bad_mappings(library):
    refused(
        LossError, "'b' has 1 rows, and column 'a' has 2", {"a": [1, 2], "b": [1]}, library.name
    )
    refused(NoRouteError, "Column 'b' is a float with no rows", {"a": [1], "b": 0.5}, library.name)
    if library.name != "pandas":
        refused(LossError, "both be named '1'", {1: [1], "1": [2]}, library.name)
        refused(LossError, "Column 'a' has a str.*row 1", {"a": [1, "x"]}, library.name)


def test_frames_in_a_container_stay_apart(library, other):
    frame = library.frame(a=("int8", [1]))
    result = convert({"train": frame, "test": {"a": [2]}, "seed": 0}, other.name)
    assert [other.columns(result[key]) for key in ("train", "test")] == [{"a": [1]}, {"a": [2]}]
    assert convert([frame], "numpy", dtype="float32")[0].dtype == "int8"


def test_structured_arrays(library):
    records = np.array(
        [(1, 0.5, "né", (1, 2))], [("n", ">i2"), ("x", "f8"), ("t", "U2"), ("e", "f4", 2)]
    )
    frame = convert(records, library.name)
    assert library.columns(frame) == {"n": [1], "x": [0.5], "t": ["né"], "e": [[1, 2]]}
    back = convert(frame, like=records)
    assert [back[name].tolist() for name in "nxte"] == [[1], [0.5], ["né"], [[1, 2]]]
    assert convert(records, "numpy") is records
    assert convert(records[["n", "x"]], "numpy", dtype="float32").tolist() == [[1, 0.5]]
    refused(LossError, "null in row 0", library.frame(a=("int8", [None])), "numpy.records")


def test_plugins_import_no_library(python):
    code = "import bridgecore, sys; bridgecore.framework_of(object()); print(*sys.modules)"
    assert {"pandas", "pyarrow", "polars", "numpy"}.isdisjoint(python(code).split())
