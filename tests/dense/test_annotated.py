"""Units, masks and columns that `__array__` would drop are kept or refused."""

import importlib

import numpy as np
import pytest

from bridgecore import DenseTensor, LossError, NoRouteError, concat, convert, stack
from support.checks import refused
from support.frameworks import NAMES, read

pytestmark = pytest.mark.needs("ecosystem")
load = importlib.import_module
VALUES, MISSING = np.array([1, -999, 3]), np.array([False, True, False])

MASKED = {
    "Masked": lambda: load("astropy.utils.masked").Masked(VALUES, MISSING),
    "MaskedColumn": lambda: load("astropy.table").MaskedColumn(VALUES, mask=MISSING),
    "NDDataArray": lambda: load("astropy.nddata").NDDataArray(VALUES, mask=MISSING),
    "Dask array": lambda: load("dask.array").ma.masked_equal(VALUES, -999),
    "Dask series": lambda: load("dask.dataframe").from_pandas(
        load("pandas").Series([1, None, 3], dtype="Int64")
    ),
}
QUANTITIES = {
    "astropy": lambda unit: load("astropy.units").Quantity([1.0], unit),
    "column": lambda unit: load("astropy.table").MaskedColumn([1.0], unit=unit),
    "pint": lambda unit: load("pint").Quantity(np.ones(1), unit),
    "xarray": lambda unit: load("xarray").DataArray(load("pint").Quantity(np.ones(1), unit)),
    "Dask": lambda unit: load("pint").Quantity(load("dask.array").ones(1), unit),
}


@pytest.mark.parametrize("target", NAMES)
@pytest.mark.parametrize("name", MASKED)
def test_a_mask_is_kept(name, target):
    assert read(convert(MASKED[name](), target, fill=0)).tolist() == [1, 0, 3]
    with pytest.raises(LossError, match="null"):
        convert(MASKED[name](), target)


@pytest.mark.parametrize("name", QUANTITIES)
def test_a_unit_is_refused(name):
    chunks = [QUANTITIES[name]("km"), QUANTITIES[name]("m")]
    for call in (concat, stack, lambda x: convert(x, "tensor"), lambda x: DenseTensor((1,), x[0])):
        with pytest.raises(LossError, match="has the unit k"):
            call(chunks)


def test_explain_refuses_a_unit_too():
    refused(LossError, "to_value", QUANTITIES["astropy"]("km"), "numpy", dtype="float32")


@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
def test_numbers_without_a_unit_pass():
    labelled = load("xarray").DataArray([1.0], attrs={"units": "m"})
    for value in (labelled, *(make("") for make in QUANTITIES.values())):
        assert convert(value, "numpy").tolist() == [1]


def test_a_dask_frame_keeps_its_columns():
    frame = load("pandas").DataFrame({"id": [2**53 + 1], "x": [0.5]})
    lazy = load("dask.dataframe").from_pandas(frame)
    assert convert(lazy, "arrow").to_pydict() == {"id": [2**53 + 1], "x": [0.5]}
    with pytest.raises(LossError, match="Column 'id'"):
        convert(lazy, "numpy")


def test_an_unknown_table_is_refused():
    with pytest.raises(NoRouteError, match="to_pandas"):
        convert(load("astropy.table").Table({"a": MASKED["MaskedColumn"]()}), "numpy")


class Wrapper:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __array__(self, dtype=None, copy=None):
        return VALUES.astype(float)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [({"mask": MISSING}, "has a mask"), ({"dtype": VALUES.dtype}, "floats")],
)
def test_an_unknown_array_that_loses_something_is_refused(attributes, cause):
    with pytest.raises(LossError, match=cause):
        convert(Wrapper(**attributes), "numpy")


@pytest.mark.parametrize("name", ["astropy", "column", "pint"])
def test_like_a_quantity_gives_no_bare_numbers(name):
    for _ in range(3):  # The route is remembered.
        assert convert(np.ones(1), like=QUANTITIES[name]("")).tolist() == [1]
    for options in ({}, {"dtype": "float32"}):
        with pytest.raises(LossError, match="has the unit k"):
            convert(np.ones(1), like=QUANTITIES[name]("km"), **options)
