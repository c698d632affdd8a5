import numpy as np
import pandas as pd
import pytest

from bridgecore.plugin import STANDARD
from bridgecore.testing import Conformance, Native


def sparse_series(array):
    zero = array.dtype.type(0).item()
    return pd.Series(pd.arrays.SparseArray(array, fill_value=zero)) if array.ndim == 1 else None


def sparse_frame(array):
    return pd.DataFrame(dict(enumerate(map(sparse_series, array.T))))


def read_sparse(series):
    array = np.zeros(len(series), series.dtype.subtype)
    array[series.array.sp_index.indices] = series.array.sp_values
    return array


def zero_entries(series):
    series.array.sp_values.fill(0)


VIEWS = {"every other row": lambda x: x.iloc[::2], "rows in reverse": lambda x: x.iloc[::-1]}


class TestPandas(Conformance):
    plugin = "pandas"
    marks = {
        # These edges require rank 2, which no Series has.
        "*:pandas.sparse_series->tensor.cs?": pytest.mark.without("pandas"),
        "shortcut:pandas.*:numpy": pytest.mark.xfail(
            pd.__version__.startswith("2."), reason="It needs copy-on-write.", strict=True
        ),
    }
    natives = {
        "pandas.frame": Native(make=pd.DataFrame, read=pd.DataFrame.to_numpy, views=VIEWS),
        "pandas.series": Native(make=pd.Series, read=pd.Series.to_numpy, views=VIEWS),
        "pandas.array": Native(make=pd.Index, read=np.array, dtypes=STANDARD - {"float16"}),
        "pandas.sparse_frame": Native(
            make=sparse_frame,
            read=lambda x: np.stack([read_sparse(column) for _, column in x.items()], 1),
            overwrite=lambda x: zero_entries(x.iloc[:, 0]),
            views=VIEWS,
        ),
        "pandas.sparse_series": Native(
            make=sparse_series, read=read_sparse, overwrite=zero_entries, views=VIEWS
        ),
    }
