"""Frames and columns become tensors, from every table library."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import CopyRequiredError, LossError, NoRouteError, convert, explain
from support.checks import refused
from support.frameworks import read, same_bits
from support.table_libraries import LIBRARIES, NUMBERS, SAMPLES

BIG = 2**53 + 1


def test_a_mixed_frame_reaches_every_framework(library, target):
    frame = library.frame(
        a=("int16", [1, 2]), b=("float32", [0.5, None]), c=("bool", [True, False])
    )
    result = read(convert(frame, target))
    np.testing.assert_array_equal(result, [[1, 0.5, 1], [2, np.nan, 0]])
    assert result.dtype == "float32"
    plan = explain(frame, target)
    assert (plan.zero_copy, plan.bytes_copied) == (False, 24)


def test_a_column_is_a_vector(library, target):
    assert same_bits(read(convert(library.vector("int32", [3, 4]), target)), np.int32([3, 4]))


@pytest.mark.parametrize("rows", [0, 1, 5, 3000, 70_001])
@pytest.mark.parametrize("dtype", [None, "float32", "int32"])
def test_every_height(library, rows, dtype):
    kinds = ["int64", "float64", "float32", "uint8", "int32"]
    values = np.arange(rows * 5).reshape(rows, 5) % 251
    frame = library.frame(**{k: (k, values[:, i].astype(k).tolist()) for i, k in enumerate(kinds)})
    result = convert(frame, "numpy", dtype=dtype)
    assert same_bits(result, values.astype(dtype or "float64"))
    assert result.flags.c_contiguous


def test_an_integer_with_nulls_is_never_rounded(library):
    column = library.vector("int64", [BIG, None])
    refused(LossError, "null in row 1.*fill=", column, "numpy")
    assert convert(column, "numpy", fill=-1).tolist() == [BIG, -1]
    assert convert(column, np.ma.MaskedArray).tolist() == [BIG, None]
    assert np.isnan(convert(column, "numpy", dtype="float64")[1])


@pytest.mark.parametrize("rows", [2, 5000])
def test_an_inexact_common_dtype_names_the_column_and_row(library, rows):
    frame = library.frame(x=("float64", [0.5] * rows), id=("int64", [1] * (rows - 1) + [BIG]))
    refused(LossError, f"Column 'id'.*{BIG} in row {rows - 1}.*float dtype=", frame, "numpy")
    assert convert(frame, "numpy", dtype="float64")[-1, 1] == 2**53


@pytest.mark.parametrize("first", NUMBERS)
def test_short_and_tall_frames_agree(library, first):
    def extreme(kind):
        return True if kind == "bool" else 0.1 if "float" in kind else int(np.iinfo(kind).max)

    def outcome(frame, dtype):
        try:
            result = convert(frame, "numpy", dtype=dtype)
        except LossError as error:
            return str(error)
        return result.dtype, result[0].tolist()

    for second in NUMBERS:
        short, tall = (
            library.frame(a=(first, [extreme(first)] * rows), b=(second, [extreme(second)] * rows))
            for rows in (1, 2049)
        )
        for dtype in (None, "float64", "float32", "int64"):
            assert outcome(short, dtype) == outcome(tall, dtype)


def test_unsigned_beside_signed_stays_whole(library):
    frame = library.frame(a=("uint64", [BIG]), b=("int64", [-BIG]))
    assert convert(frame, "numpy").tolist() == [[BIG, -BIG]]
    frame = library.frame(a=("uint64", [2**63]), b=("int64", [-1]))
    refused(LossError, "Column 'a'.*row 0", frame, "numpy")


@pytest.mark.parametrize(("dtype", "value"), [("float32", 1e300), ("int64", 0.5), ("uint8", -1.0)])
def test_overflow_and_fractions_raise(library, dtype, value):
    frame = library.frame(a=("int8", [1, 1]), b=("float64", [1.0, value]))
    refused(LossError, "Column 'b'.*row 1", frame, "numpy", dtype=dtype)


@pytest.mark.parametrize("kind", ["text", "bytes", "date", "time", "zoned", "duration", "list"])
def test_what_is_no_number_is_refused_by_name(library, target, kind):
    frame = library.frame(x=("float32", [1.0, 2.0, 3.0]), odd=(kind, SAMPLES[kind]))
    refused(LossError, r"Column 'odd'.*row \d", frame, target)


def test_fill_replaces_every_null(library):
    frame = library.frame(a=("float64", [None, 1.5]), b=("int8", [2, None]))
    assert convert(frame, "numpy", fill=0).tolist() == [[0, 2], [1.5, 0]]
    assert convert(frame, "numpy", fill={"a": -1, "b": 7}).tolist() == [[-1, 2], [1.5, 7]]
    assert convert(library.vector("float64", [None, 1.0]), "numpy", fill=9).tolist() == [9, 1]
    refused(LossError, "Column 'a'.*row 0.*fill='x'", frame, "numpy", fill="x")
    refused(NoRouteError, "names 'c', which is no column", frame, "numpy", fill={"c": 0})


def test_a_fill_with_nothing_to_replace_still_shares(library):
    assert explain(library.vector("float64", [1.0]), "numpy", fill=0, copy=False).zero_copy
    with_null = library.vector("float64", [None, 1.0])
    refused(CopyRequiredError, "cannot share", with_null, "numpy", fill=0, copy=False)


def test_a_dtype_by_name_applies_before_the_common_one(library):
    frame = library.frame(a=("float64", [0.1]), b=("int8", [1]))
    assert same_bits(convert(frame, "numpy", dtype={"a": "float32"}), np.float32([[0.1, 1]]))


def test_only_declared_categories_give_codes(library):
    frame = library.frame(size=("category", SAMPLES["category"]), n=("int8", [1, 2, 3]))
    if library.name == "arrow":
        refused(LossError, "Column 'size' holds text.*categories", frame, "numpy")
        return
    refused(LossError, "Column 'size' has a null in row 1", frame, "numpy")
    assert same_bits(convert(frame, "numpy", fill=-1), np.int64([[0, 1], [-1, 2], [2, 3]]))
    assert convert(frame, "numpy", fill="mid")[1, 0] == 1


def test_decimals_round_only_on_request(library):
    column = library.vector("decimal", [Decimal("0.50"), Decimal("0.10")])
    refused(LossError, r"0\.10.*row.*1", column, "numpy")
    assert convert(column, "numpy", dtype="float64").tolist() == [0.5, 0.1]


def test_embeddings_are_one_tensor(library, target):
    rows = SAMPLES["embedding"]
    assert same_bits(read(convert(library.vector("embedding", rows), target)), np.float32(rows))
    frame = library.frame(e=("embedding", rows), y=("int8", [7, 8, 9]))
    assert read(convert(frame, target)).tolist() == [[1, 2, 7], [3, 4, 8], [5, 6, 9]]


def test_null_and_ragged_embeddings(library):
    gappy = library.vector("embedding", [None, [1.0, 2.0]])
    assert convert(gappy, "numpy", fill=0).tolist() == [[0, 0], [1, 2]]
    ragged = library.frame(e=("embedding", [[1.0, 2.0], None, [1.0], [1.0, 2.0, 3.0]]))
    refused(LossError, "Column 'e' is ragged: row 2 has length 1", ragged, "numpy")


def test_slices_keep_their_rows(library):
    frame = library.frame(
        b=("bool", [i % 3 == 0 for i in range(20)]),
        n=("int32", [None if i % 4 == 0 else i for i in range(20)]),
        e=("embedding", [[float(i), 1.0] for i in range(20)]),
    )
    expected = [[i % 3 == 0, i if i % 4 else -1, i, 1] for i in range(11, 18)]
    assert convert(frame[11:18], "numpy", fill=-1).tolist() == expected


def test_text_and_times_reach_numpy(library):
    text = library.vector("text", SAMPLES["text"])
    refused(LossError, "null in row 1", text, "numpy")
    assert convert(text, "numpy", fill="?").tolist() == ["né", "?", ""]
    assert convert(library.vector("time", SAMPLES["time"]), "numpy").tolist() == SAMPLES["time"]
    refused(LossError, "time zone", library.vector("zoned", SAMPLES["zoned"]), "numpy")
    spans = convert(library.vector("duration", [dt.timedelta(1)]), "numpy")
    assert spans.dtype == "m8[us]"


@pytest.mark.needs("tensorflow")
def test_text_reaches_tensorflow_as_utf8(library):
    assert convert(library.vector("text", ["né"]), "tf").numpy().tolist() == ["né".encode()]


@pytest.mark.needs("jax")
def test_jax_rounds_floats_but_not_the_integers_beside_them(library):
    fine = library.frame(x=("float64", [0.1]), n=("int64", [5]))
    assert same_bits(read(convert(fine, "jax")), np.float32([[0.1, 5]]))
    wide = library.frame(x=("float64", [0.1]), n=("int64", [2**24 + 1]))
    refused(LossError, "Column 'n'.*x64", wide, "jax")


def test_numpy_gets_a_view_that_cannot_write(library):
    column = library.vector("float64", [1.0, 2.0])
    result = convert(column, "numpy")
    if explain(column, "numpy").zero_copy:
        assert np.shares_memory(result, convert(column, "numpy"))
        assert not result.flags.writeable
    else:
        assert library.pd.__version__ < "3"
        result[0] = 9
    assert library.values(column) == [1, 2]


@pytest.mark.needs("torch")
def test_a_write_in_torch_leaves_the_source_alone(library):
    column = library.vector("float64", [1.0, 2.0])
    convert(column, "torch").add_(1)
    assert library.values(column) == [1, 2]
    shared = convert(column, "torch", readonly=True)
    assert shared.data_ptr() == convert(column, "numpy", copy=False).ctypes.data


def test_a_mixed_frame_cannot_be_shared(library):
    frame = library.frame(a=("int8", [1]), b=("float64", [1.0]))
    refused(CopyRequiredError, "not one array", frame, "numpy", copy=False)


def cells(kind):
    if kind == "bool":
        return st.booleans()
    if "float" in kind:
        return st.floats(width=int(kind[5:]), allow_nan=False)
    limits = np.iinfo(kind)
    return st.integers(int(limits.min), int(limits.max))


@st.composite
def numeric_columns(draw):
    rows = draw(st.integers(1, 4))
    kinds = draw(st.lists(st.sampled_from(NUMBERS), min_size=1, max_size=4))
    nulls = st.none() if draw(st.booleans()) else st.nothing()
    lists = [st.lists(cells(kind) | nulls, min_size=rows, max_size=rows) for kind in kinds]
    return {f"c{i}": (kind, draw(lists[i])) for i, kind in enumerate(kinds)}


@pytest.mark.parametrize("name", LIBRARIES)
@settings(max_examples=150)
@given(numeric_columns(), st.sampled_from([None, "int64", "uint8"]), st.sampled_from([None, 1]))
def test_every_value_survives_or_both_functions_raise(name, columns, dtype, fill):
    frame = LIBRARIES[name].frame(**columns)
    try:
        result = convert(frame, "numpy", dtype=dtype, fill=fill)
    except LossError:
        refused(LossError, r"Column 'c\d'.*row \d", frame, "numpy", dtype=dtype, fill=fill)
        return
    got = [[None if v != v else v for v in column] for column in result.T.tolist()]
    assert got == [[fill if v is None else v for v in values] for _, values in columns.values()]
    plan = explain(frame, "numpy", dtype=dtype, fill=fill)
    assert plan.bytes_copied == (0 if plan.zero_copy else result.nbytes)
