"""Without any of its internals, pandas converts all the same."""

WITHOUT_INTERNALS = """
    import sys
    import numpy as np, pandas as pd
    from pandas.testing import assert_frame_equal

    def hide(cls, name):
        # pandas itself still finds the attribute; only its callers do not.
        def get(self, wanted, find=cls.__getattribute__):
            caller = wanted == name and sys._getframe(1).f_globals["__name__"]
            if caller and caller.startswith("bridgecore"):
                raise RuntimeError(name)
            return find(self, wanted)
        cls.__getattribute__ = get

    hide(pd.DataFrame, "_mgr"), hide(pd.Series, "_values"), hide(pd.arrays.IntegerArray, "_mask")
    hide(pd.arrays.DatetimeArray, "_ndarray")
    del pd._libs.sparse.IntIndex
    sys.modules["pandas.api.internals"] = sys.modules["pandas.core.internals.api"] = None

    from bridgecore import CooTensor, convert, explain
    from bridgecore_pandas import _internals
    _internals.sparse_array = _internals._public_sparse
    _internals.zoned_array = _internals._public_zoned
    _internals.counts_of = _internals._public_counts
    _internals.categorical_dtype = pd.CategoricalDtype
    assert _internals.blocks_of is _internals._public_blocks
    assert _internals.values_of is _internals._public_values
    assert _internals.masked_parts is _internals._public_parts
    assert _internals.frame_from_blocks is _internals._public_frame

    frame = pd.DataFrame({
        "a": [1.5, 2.5], "n": pd.array([2**53 + 1, None], "Int64"), "b": [0.5, 1.0],
        "c": pd.Categorical(["x", "y"]), "o": [{"k": 1}, None],
        "t": pd.DatetimeIndex([0, 1], tz="Europe/Paris"),
    })
    assert_frame_equal(convert(frame, copy=True), frame)
    assert_frame_equal(convert(convert(frame, "example"), "pandas"), frame)
    assert convert(frame[["a", "b"]], "numpy").tolist() == [[1.5, 0.5], [2.5, 1.0]]
    assert not explain(frame["n"][:1], "numpy", readonly=True).zero_copy
    sparse = convert(CooTensor((3, 2), [7.0], [[1], [1]]), "pandas")
    assert sparse.sparse.to_dense().to_numpy().tolist() == [[0, 0], [0, 7], [0, 0]]
    assert convert(sparse, "tensor").nnz == 1
"""


def test_the_public_ways_give_the_same_results(python):
    python(WITHOUT_INTERNALS)


def test_a_sparse_index_that_has_moved_stops_no_frame(python):
    code = """
        import pandas as pd
        del pd._libs.sparse.IntIndex
        from bridgecore import CooTensor, convert
        print(convert(pd.DataFrame({"a": [1.5]}), "numpy"))
        print(convert(CooTensor((1, 2), [7.0], [[0], [1]]), "pandas").to_numpy())
    """
    assert python(code).splitlines() == ["[[1.5]]", "[[0. 7.]]"]


def test_this_pandas_takes_the_quick_ways():
    from bridgecore_pandas import _internals

    for name in ("blocks_of", "values_of", "masked_parts", "sparse_array", "frame_from_blocks"):
        assert "_public" not in repr(getattr(_internals, name))
    for name in ("zoned_array", "categorical_dtype"):
        assert "_private" in repr(getattr(_internals, name))
