"""xarray's labels survive a cast or a copy, and come back by `like=`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing
from xarray.testing import assert_identical

from bridgecore import (
    CopyRequiredError,
    LossError,
    bridge,
    collate,
    concat,
    convert,
    explain,
    stack,
    trace,
)
from bridgecore.streams import Stream, TableReader
from support.checks import refused
from support.frameworks import NAMES, read

TIMES = pd.date_range("2024-01-01", periods=3, name="time")


def field(values=None):
    values = np.arange(6.0).reshape(3, 2) if values is None else values
    coords = {"time": TIMES, "site": ["a", "b"], "height": ("site", [1.5, 2.5]), "run": 7}
    return xr.DataArray(values, coords, ("time", "site"), "rain", {"units": "mm"})


def dataset():
    variables = {"rain": field(), "count": ("time", [1, 2, 3]), "depth": ("level", [0.5])}
    return xr.Dataset(variables, {"edges": ("edge", [0, 1])}, {"title": ["test"]})


@pytest.mark.parametrize("name", NAMES)
def test_there_and_back(name):
    there = convert(field(), name)
    assert read(there).tolist() == field().values.tolist()
    assert_identical(convert(there, like=field(), dtype="float64"), field().drop_attrs())
    bare = convert(dataset(), name)
    assert (type(bare), list(bare)) == (dict, ["rain", "count", "depth"])
    assert convert(bare, like=dataset()).equals(dataset().drop_vars("edges"))


@pytest.mark.parametrize("make", [field, dataset, lambda: field().variable])
def test_labels_survive_a_cast_or_a_copy(make):
    x = make()
    assert convert(x) is convert(x, "xarray" if x.__class__ is not xr.Variable else None) is x
    assert convert(x, like=x) is convert(x, dtype="float64") is x
    for result in (convert([x], copy=True)[0], convert(x, dtype="float32")):
        assert_identical(result, x)
        (result["rain"] if isinstance(x, xr.Dataset) else result)[0] = -1
        assert_identical(x, make())


def test_a_cast():
    x = dataset()
    x["rain"].encoding = {"dtype": "float64"}
    result = convert(x, dtype="float32")
    assert dict(result.dtypes) == {"rain": "float32", "count": "int64", "depth": "float32"}
    assert (result["height"].dtype, result["rain"].encoding) == ("float64", {})
    assert convert(x, dtype={"count": "int8"})["count"].dtype == "int8"
    refused(LossError, r"\['depth'\].*0.5", x, None, dtype="int8")


def test_a_copy_has_its_own_labels():
    x = dataset()
    result = convert(x, copy=True)
    result["height"].values[0] = result["edges"].values[0] = 9
    result.attrs["title"].append("changed")
    assert_identical(x, dataset())


def test_sharing():
    x = field()
    assert np.shares_memory(convert(x, "numpy"), x.values)
    assert np.shares_memory(convert(x.values, like=x, copy=False).values, x.values)
    assert explain(x, "numpy").zero_copy is explain(x.values, "xarray").zero_copy is True
    assert not convert(xr.DataArray([1], {"x": [5]})["x"], "numpy").flags.writeable
    assert explain(x, "numpy").target == "numpy"
    with trace() as seen:
        convert(x, dtype="float32")
    assert seen.bytes_copied == 24


def test_like_needs_the_whole_shape():
    for values in (np.ones(3), np.ones((2, 3)), 1.0):
        assert_identical(convert(values, like=field()), xr.DataArray(values))
    assert convert(np.ones((3, 2)), like=field().variable).dims == ("time", "site")
    stacked = field().stack(cell=["time", "site"])
    assert convert(stacked.values, like=stacked).unstack().equals(stacked.unstack())


def test_a_coordinate_is_an_array_too():
    x = xr.DataArray([0, 0], {"x": [5, 6]})["x"]
    for result in (
        convert(x, dtype="int8"),
        convert(np.int8([5, 6]), like=x),
        convert([5, 6], like=x),
    ):
        assert_identical(result, x)
    assert convert(x.variable, dtype="int8").dtype == "int8"


def test_the_labels_of_the_value_win():
    own = xr.DataArray(np.ones((3, 2)), {"site": ["b", "a"]}, ("time", "site"), "snow")
    result = convert(own, like=field())
    assert (result.name, result["site"].values.tolist()) == ("snow", ["b", "a"])
    assert (set(result.coords), set(own.coords)) == ({"time", "site", "run"}, {"site"})
    square = field()[:2]
    turned = xr.DataArray(np.eye(2), dims=("site", "time"), name="turned")
    assert_identical(convert(turned, like=square), turned)
    result = convert(pd.DataFrame(np.ones((3, 2)), [7, 8, 9]), like=field())
    assert (result.dims, result["time"].values.tolist()) == (("time", "site"), [7, 8, 9])


def test_to_and_from_pandas():
    x = field().drop_vars(["height", "run"]).drop_attrs()
    pd.testing.assert_frame_equal(convert(x, "pandas"), x.to_pandas())
    pd.testing.assert_series_equal(convert(x[:, 0], "pandas"), x[:, 0].to_pandas())
    assert convert(x[:, 0], pd.DataFrame).columns.tolist() == ["rain"]
    assert_identical(convert(x.to_pandas(), "xarray"), x.rename(None))
    series = x.to_series()
    assert convert(series, "xarray").indexes["dim_0"].equals(series.index)
    model = pd.DataFrame(np.ones((3, 2)), [7, 8, 9], ["p", "q"])
    pd.testing.assert_frame_equal(convert(x, like=model), x.to_pandas())
    assert convert(xr.DataArray(x.values), like=model).columns.tolist() == ["p", "q"]


@pytest.mark.needs("polars")
@pytest.mark.parametrize("name", ["polars", "arrow"])
def test_other_tables_take_and_give_names(name):
    x = field()
    table = convert(x, name)
    x[0] = -1
    assert convert(table, "polars").to_dict(as_series=False) == {"a": [0, 2, 4], "b": [1, 3, 5]}
    assert convert(table, "xarray")["dim_1"].values.tolist() == ["a", "b"]
    assert convert(convert(x[:, 0], "polars"), "xarray").name == "rain"
    assert convert(table, xr.Dataset)["b"].values.tolist() == [1, 3, 5]


def test_a_table_as_a_dataset():
    columns = {"id": [2**60 + 1, 2, 3], "word": list("xyz"), "size": pd.Categorical(list("SMS"))}
    frame = pd.DataFrame(columns | {"when": TIMES}, TIMES)
    result = convert(frame, xr.Dataset)
    assert {name: x.values.tolist() for name, x in result.drop_vars("when").items()} == {
        name: list(column) for name, column in columns.items()
    }
    assert result.indexes["time"].equals(TIMES)
    result["id"][0] = 0
    assert frame["id"].iloc[0] == 2**60 + 1
    with pytest.raises(LossError, match="one name"):
        convert(frame[["id", "id"]], xr.Dataset)
    with pytest.raises(LossError, match="null"):
        convert(pd.DataFrame({"id": pd.array([1, None])}), xr.Dataset)
    model = field().to_dataset("site")
    assert convert(np.arange(6.0).reshape(3, 2), like=model).equals(
        model.drop_vars("height", errors="ignore")
    )


def test_a_mapping_as_a_dataset():
    result = convert({"y": [1, 2], "x": np.ones((2, 3)), "z": np.ones((2, 4))}, xr.Dataset)
    assert dict(result.sizes) == {"dim_0": 2, "x_dim_1": 3, "z_dim_1": 4}
    assert convert({"snow": np.ones((3, 2))}, like=dataset())["snow"].dims == ("time", "site")
    for value in ({"a": [1], "b": [1, 2]}, {"a": field(), "b": field()[::-1]}):
        with pytest.raises(LossError, match="do not fit in one Dataset"):
            convert(value, xr.Dataset)


def test_a_dataset_inside_a_template():
    state = {"weather": dataset()}
    restored = convert(convert(state, "numpy"), like=state)["weather"]
    assert restored.equals(dataset())


def test_a_bridged_function_gives_bare_arrays():
    """Unnamed dimensions would broadcast against the caller's named ones."""
    assert type(bridge("numpy")(np.negative)(field())) is np.ndarray


def test_nan_is_the_null():
    x = field(np.array([[np.nan, 1]] * 3))
    assert_identical(convert(x, fill=0, dtype="int8"), x.fillna(0))
    assert convert(x, "numpy", fill=-1)[0].tolist() == [-1, 1]
    assert np.isnan(convert(x, "numpy")[0, 0])


class OnDisk(BackendArray):
    shape, dtype, reads = (3, 2), np.dtype(float), 0

    def __getitem__(self, key):
        self.reads += 1
        return field().values[key.tuple]


def test_a_lazy_value_is_read_once_and_only_when_needed():
    disk = OnDisk()
    x = field(indexing.LazilyIndexedArray(disk))
    assert convert(x) is convert(x, "xarray", dtype="float64") is convert(x, like=x) is x
    assert_identical(convert(field().values, like=x), field().drop_attrs())
    assert explain(x, "numpy").zero_copy is explain(x, "pandas").zero_copy is None
    with pytest.raises(CopyRequiredError, match="not in memory"):
        convert(x, "numpy", copy=False)
    assert disk.reads == 0
    assert_identical(convert(x, dtype="float32"), field())
    assert disk.reads == 1
    assert convert(x, "pandas").equals(field().to_pandas())


@pytest.mark.needs("ecosystem")
def test_dask():
    lazy = dataset().chunk({"time": 1})
    result = convert(lazy, dtype="float32")
    assert (result["rain"].chunks, result["count"].chunks) == (None, ((1, 1, 1),))
    assert_identical(result, dataset())
    assert lazy["rain"].chunks


@pytest.mark.needs("jax")
def test_another_frameworks_array_stays_inside():
    import jax

    x = field(jax.numpy.ones((3, 2)))
    assert convert(x, "jax") is x.data
    assert isinstance(convert(x, dtype="float16").data, jax.Array)
    assert not convert(x, "numpy").flags.writeable


def test_joins():
    x = field()
    assert_identical(concat([x[:1], x[1:]]), x)
    assert concat([dataset()[["rain"]]] * 2).sizes["time"] == 6
    rows = stack([x[0], x[2]])
    assert (rows.dims, rows["time"].dims, rows.name) == (("item", "site"), ("item",), "rain")
    patches = collate([{"x": x[:1]}, {"x": x[2:].astype("float32")}])["x"]
    assert (patches.shape, set(patches.indexes)) == ((2, 1, 2), {"site"})
    assert stack([x, x], "numpy").shape == (2, 3, 2)
    assert collate([x[:1], x], "numpy", pad=0).shape == (2, 3, 2)
    for items, cause in (([x[:2], x[:2].T], "dimensions"), ([x, x[:, ::-1]], "different orders")):
        with pytest.raises(LossError, match=cause):
            stack(items)


def test_readers_and_streams():
    table = dataset()[["rain", "count"]]
    assert [batch["count"].tolist() for batch in TableReader(table, 2).converted("numpy")] == [
        [1, 2],
        [3],
    ]
    assert_identical(next(iter(Stream([dataset()]).prefetch())), dataset())


def test_a_tree():
    tree = xr.DataTree.from_dict({"/": dataset(), "/child": field().rename("snow").to_dataset()})
    result = convert(tree, dtype="float32")
    assert_identical(result, tree)
    assert (result["child/snow"].dtype, tree["child/snow"].dtype) == ("float32", "float64")
    assert type(convert(tree, "numpy")["child"]["snow"]) is np.ndarray


def test_without_the_plugin(python):
    code = """
        import sys
        sys.modules["bridgecore_xarray"] = None
        import xarray as xr, bridgecore
        x = xr.DataArray([1])
        print(bridgecore.convert(x, "numpy"))
        try:
            bridgecore.convert(x, dtype="int8")
        except bridgecore.NoRouteError as error:
            print(error)
    """
    assert python(code).startswith("[1]\nA xarray.DataArray has labels")
