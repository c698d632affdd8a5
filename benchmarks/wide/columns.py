"""Columns and tables to tensors. `n` counts rows. Every result is row-major."""

from operator import attrgetter, countOf

import numpy as np

from results import row_major
from wide.jobs import Job, floats, gaps, integers, pa, pd

COUNTS = (100, 100_000)


def matrix(columns, dtype="f4"):
    result = np.empty((len(columns[0]), len(columns)), dtype)
    for index, column in enumerate(columns):
        result[:, index] = column
    return result


def with_nulls(n):
    columns = {"a": floats(n), "b": floats(n, dtype="f8"), "c": integers(n), "d": integers(n) // 7}
    return pa.table({name: pa.array(values, mask=gaps(n)) for name, values in columns.items()})


def nullable(n):
    return pd.Series(pd.arrays.IntegerArray(integers(n), gaps(n)))


def alike(rows):
    """Return the rows. `np.array` would round rows of other dtypes, and drop their masks."""
    for read in (type, attrgetter("dtype")):
        if countOf(map(read, rows), read(rows[0])) < len(rows):
            raise TypeError
    return rows


def _job(name, data, options, *peers, counts=None, checked=()):
    peers, checked = ([f"torch.from_numpy({way})" for way in ways] for ways in (peers, checked))
    ours = f"convert(x, 'torch'{options})"
    return Job(
        f"{name} to torch", data, ours, peers, counts, "dtype" in options, row_major, checked
    )


FLOAT32, SOME = ", dtype='float32'", (100, 10_000)
OF_PANDAS = "np.ascontiguousarray(x.to_numpy('f4'))", "matrix([x[k].to_numpy() for k in x])"
OF_ARROW = (
    "matrix([column.to_numpy() for column in x.columns])",
    "pl.from_arrow(x).cast(pl.Float32).to_numpy(order='c', writable=True)",
)
VECTORS = "x.flatten().to_numpy().reshape(len(x), -1).copy()"
JOBS = [
    _job("a pandas Series", "pd.Series(floats(n))", "", "x.to_numpy(copy=True)"),
    _job("a pandas Series, cast,", "pd.Series(floats(n, dtype='f8'))", FLOAT32, "x.to_numpy('f4')"),
    _job("a Polars Series", "pl.Series(floats(n))", "", "x.to_numpy().copy()"),
    _job("an Arrow array", "pa.array(integers(n))", "", "x.to_numpy().copy()"),
    _job("Arrow booleans", "pa.array(gaps(n))", "", "x.to_numpy(False, True)"),
    _job("pandas nulls, filled,", "nullable(n)", ", fill=0", "x.to_numpy('i8', na_value=0)"),
    _job(
        "Arrow nulls, filled,",
        "pa.array(integers(n), mask=gaps(n))",
        ", fill=0",
        "x.fill_null(0).to_numpy().copy()",
        "pl.Series(x).fill_null(0).to_numpy(writable=True)",
    ),
    _job("Polars nulls as NaN", "pl.Series(pa.array(floats(n), mask=gaps(n)))", "", "x.to_numpy()"),
    _job(
        "pandas categories",
        "pd.Series(words(n, 20), dtype='category')",
        "",
        "x.array.codes.astype('i8')",
    ),
    _job(
        "Arrow decimals",
        "decimals(n)",
        ", dtype='float64'",
        "x.cast(pa.float64()).to_numpy().copy()",
        "pl.Series(x).cast(pl.Float64).to_numpy(writable=True)",
        counts=(100, 20_000),
    ),
    _job(
        "an Arrow column in chunks",
        "chunked(pa.table({'a': floats(n)}), 100)['a']",
        "",
        "x.combine_chunks().to_numpy().copy()",
        "np.require(x.to_numpy(), requirements='W')",
        counts=(400, 100_000),
    ),
    _job("Arrow embeddings", "embeddings(n, 128)", "", VECTORS, counts=SOME),
    _job(
        "Arrow lists of one length",
        "embeddings(n).cast(pa.list_(pa.float32()))",
        "",
        VECTORS,
        counts=SOME,
    ),
    _job(
        "Polars embeddings", "pl.Series(embeddings(n, 128))", "", "x.to_numpy().copy()", counts=SOME
    ),
    _job(
        "a pandas column of arrays",
        "pd.Series(list(floats(n, 64)))",
        "",
        "np.array(x.tolist())",
        counts=SOME,
        checked=["np.array(alike(x.tolist()))"],
    ),
    _job(
        "a pandas column of lists",
        "pd.Series(integers(n, 32).tolist())",
        "",
        "np.array(x.tolist())",
        "pa.array(x).flatten().to_numpy().reshape(len(x), -1).copy()",
        counts=(100, 2000),
    ),
    _job("a pandas frame", "pd.DataFrame(numbers(n))", FLOAT32, *OF_PANDAS),
    _job(
        "200 pandas columns",
        "pd.DataFrame(numbers(n, 200))",
        FLOAT32,
        *OF_PANDAS,
        counts=(10, 4000),
    ),
    _job("an Arrow table", "pa.table(numbers(n))", FLOAT32, *OF_ARROW),
    _job(
        "an Arrow table in chunks",
        "chunked(pa.table(numbers(n)), 100)",
        FLOAT32,
        *OF_ARROW,
        counts=(400, 30_000),
    ),
    _job(
        "a Polars frame",
        "pl.DataFrame(numbers(n))",
        FLOAT32,
        "x.cast(pl.Float32).to_numpy(order='c', writable=True)",
        "matrix([column.to_numpy() for column in x])",
    ),
    _job(
        "an Arrow table with nulls, filled,",
        "with_nulls(n)",
        FLOAT32 + ", fill=0",
        "matrix([column.fill_null(0).to_numpy() for column in x.columns])",
    ),
    Job(
        "a pandas Series to numpy", "pd.Series(floats(n))", "convert(x, 'numpy')", ["x.to_numpy()"]
    ),
]
