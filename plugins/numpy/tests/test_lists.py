"""Lists of one class, which are packed natively, against Python's own values."""

import math
from decimal import Decimal
from fractions import Fraction
from http import HTTPStatus

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridgecore import BridgeError, LossError, convert, explain
from bridgecore_numpy import lists
from support.frameworks import same_bits

EDGES = [sign * 2**n + d for sign in (1, -1) for n in (31, 53, 63, 64, 1100) for d in (-1, 0, 1)]
LEAVES = [
    st.booleans(),
    st.floats(),
    st.integers(-9, 9),
    st.integers(-9, 9) | st.sampled_from(EDGES),
    st.floats(width=32).map(np.float32),
    st.integers(0, 2**64 - 1).map(np.uint64),
    st.floats() | st.fractions() | st.integers(),
]


@st.composite
def nests(draw):
    leaf = draw(st.sampled_from(LEAVES))
    leaf = leaf | st.none() if draw(st.booleans()) else leaf
    for length in draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)):
        rows = st.lists(leaf, min_size=length, max_size=length)
        leaf = rows | rows.map(tuple)
    return draw(leaf)


class Row(list):
    """A subclass, which takes the general path."""


def outcome(value, options):
    try:
        return convert(value, "numpy", **options)
    except LossError as error:
        return str(error)


@given(
    nests(),
    st.sampled_from([None, "bool", "int32", "uint64", "float32", "float64"]),
    st.sampled_from([None, 0]),
)
def test_packing_changes_no_result_and_no_error(value, dtype, fill):
    options = {"dtype": dtype, "fill": fill}
    result = outcome(value, options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lists, "packed", lambda *_: None)
        patch.setattr(lists, "packed_with_nulls", lambda *_: None)
        expected = outcome(Row(value), options)
    if isinstance(expected, str):
        assert result == expected
    else:
        assert same_bits(result, expected)
        assert result.flags.writeable
        assert explain(value, "numpy", **options).bytes_copied == result.nbytes


ODD = [None, 0.5, True, -1, 2**63 - 1, 2**63, -(2**63) - 1, math.nan, Fraction(1, 3), Decimal(2)]
ODD += [np.int8(100), np.float32(2), np.str_("x"), "", b"", 1j, HTTPStatus.OK, [1], np.array(2), {}]


def described(value, options):
    try:
        result = convert(value, "numpy", **options)
    except BridgeError as error:
        return str(error)
    return (result.dtype, repr(result.tolist())) if isinstance(result, np.ndarray) else "container"


@pytest.mark.parametrize("options", [{}, {"fill": 7}, {"fill": 0.5}, {"dtype": "float32"}], ids=str)
@pytest.mark.parametrize("usual", [100, 2.5, False, "a", np.float32(3)], ids=repr)
def test_an_odd_item_between_the_samples_is_seen(usual, options, monkeypatch):
    monkeypatch.setattr(lists, "_CACHED", 300)
    for odd in ODD:
        items = [usual] * 900
        items[701] = items[703] = odd
        rows = [items[start : start + 300] for start in (0, 300, 600)]
        found = [described(value, options) for value in (items, rows)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(lists, "packed", lambda *_: None)
            patch.setattr(lists, "packed_with_nulls", lambda *_: None)
            assert found == [described(Row(value), options) for value in (items, rows)], odd


def test_nan_is_a_value_among_nones():
    result = convert([None, math.nan, 2.0], "numpy", fill=7)
    assert same_bits(result, np.array([7, math.nan, 2]))


def test_a_known_route_does_not_hide_a_later_item():
    assert convert([1, 2, 3], "numpy").dtype == "int64"
    assert convert([1, 2.5, 3], "numpy").tolist() == [1, 2.5, 3]
    assert convert([True, 2, True], "numpy").tolist() == [1, 2, 1]
    assert type(convert([1, np.array(2), 3], "numpy")) is list
    for odd in ([[1, 2], [3], [4, 5, 6]], [[1], 2, [3]], [1, [2], 3], [1, "2", 3]):
        with pytest.raises(LossError):
            convert(odd, "numpy")


@pytest.mark.parametrize("odd", [0.5, None, 2**63, True])
def test_one_odd_item_in_a_long_list_is_seen(odd, monkeypatch):
    monkeypatch.setattr(lists, "_RUN", 64)
    items = list(range(150))
    assert convert(items, "numpy").tolist() == items
    items[140] = odd
    assert convert(items, "numpy", fill=7).tolist() == [7 if v is None else v for v in items]
