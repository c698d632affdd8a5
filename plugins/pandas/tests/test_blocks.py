"""A converted frame has the form that pandas itself would give it."""

import warnings

import numpy as np
import pandas as pd
import pytest

from bridgecore import LossError, convert
from support.table_libraries import LIBRARIES

WIDTH = 330
KINDS = {
    "plain": ("int32", [1, 2, 3]),
    "floats": ("float64", [0.5, 1.5, 2.5]),
    "gaps": ("float32", [0.5, None, 2.5]),
}


def wide(name):
    kinds = list(KINDS.values())
    return LIBRARIES[name].frame(**{f"c{at}": kinds[at % 3] for at in range(WIDTH)})


@pytest.mark.parametrize("options", [{"copy": True}, {"dtype": "float32", "copy": True}], ids=str)
@pytest.mark.parametrize("name", LIBRARIES)
def test_a_wide_frame_is_not_fragmented(name, options):
    frame = convert(wide(name), "pandas", **options)
    rows = np.array([[1, 0.5, 0.5], [2, 1.5, np.nan], [3, 2.5, 2.5]])
    np.testing.assert_array_equal(frame.to_numpy(float, na_value=np.nan), np.tile(rows, WIDTH // 3))
    assert list(frame.columns) == [f"c{at}" for at in range(WIDTH)]
    assert frame["c1"].dtype.itemsize == (4 if "dtype" in options else 8)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        frame["new"] = 1
    frame.iloc[0, 0] = 7
    assert frame.iloc[0, ::3].tolist() == [7, *[1] * (WIDTH // 3)]


def test_a_wide_frame_tells_nan_from_null():
    column = np.ma.MaskedArray([np.nan, 1.0, 2.0], [False, True, False])
    frame = convert({f"c{at}": column for at in range(WIDTH)}, "pandas")
    assert frame["c200"].array._mask.tolist() == [False, True, False]


def test_a_column_that_needs_a_mask_leaves_its_neighbours_in_place():
    columns = {f"c{at}": np.ma.MaskedArray([at, 0.0], [False, True]) for at in range(WIDTH)}
    columns["c200"][0] = np.nan
    frame = convert(columns, "pandas")
    assert frame.pop("c200").array._mask.tolist() == [False, True]
    assert frame.iloc[0].tolist() == [at for at in range(WIDTH) if at != 200]
    assert frame.iloc[1].isna().all()


def test_a_loss_in_a_wide_frame_names_its_column():
    columns = {f"c{at}": np.array([1, 2**40 * (at == 200)]) for at in range(WIDTH)}
    with pytest.raises(LossError, match=r"'c200'.* row 1"):
        convert(columns, "pandas", dtype="int32")


def test_one_array_under_two_names_is_two_columns():
    values = np.arange(3)
    frame = convert({"a": values, "b": values}, "pandas", readonly=True)
    assert frame.to_dict("list") == {"a": [0, 1, 2], "b": [0, 1, 2]}


def test_a_wrapped_numpy_array_is_a_plain_column():
    columns = {"a": pd.arrays.NumpyExtensionArray(np.arange(3)), "b": pd.array([1, None, 3])}
    pd.testing.assert_frame_equal(convert(columns, "pandas"), pd.DataFrame(columns))
