"""Tables of mixed dtypes, to a float32 torch tensor or to pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch

from bridgecore import convert
from by_hand import THREADED, threaded_copy
from harness import Table, compare, sized
from results import plain

KINDS = ("float64", "float32", "int64", "int32")


def by_tile(columns, height=4096):
    """Turn the rows while they are in the cache."""
    result = np.empty((len(columns[0]), len(columns)), "f4")
    for top in range(0, len(result), height):
        tile = [column[top : top + height] for column in columns]
        result[top : top + height] = np.array(tile, "f4").T
    return result


NAMES = {"np": np, "pd": pd, "pl": pl, "torch": torch, "convert": convert}
NAMES |= {"by_tile": by_tile, "threaded_copy": threaded_copy}
COLUMNS = {
    "pandas": "[column.to_numpy() for _, column in x.items()]",
    "Polars": "[column.to_numpy() for column in x.get_columns()]",
    "Arrow": "[column.to_numpy() for column in x.columns]",
}
_POLARS = "{}.cast(pl.Float32).to_numpy(order={!r}, writable=True)"
# Each library's own ways to a NumPy matrix: row-major ones, then column-major ones.
OWN = {
    "pandas": ({}, {"`to_numpy`": "x.to_numpy('f4')"}),
    "Polars": tuple({"`to_numpy`": _POLARS.format("x", order)} for order in ("c", "fortran")),
    "Arrow": tuple(
        {
            "through Polars": _POLARS.format("pl.from_arrow(x)", order),
            "`to_tensor`": f"x.to_batches()[0].to_tensor(row_major={rows}).to_numpy().astype('f4')",
        }
        for order, rows in (("c", True), ("fortran", False))
    ),
}


def ways_to_tensor(library):
    """Return the ways to a row-major tensor, and to a column-major one."""
    columns, (by_rows, by_columns) = COLUMNS[library], OWN[library]
    by_rows = by_rows | {
        "`np.stack`": f"np.stack({columns}, 1, dtype='f4')",
        "NumPy, by tiles": f"by_tile({columns})",
    }
    by_columns = by_columns | {
        "`np.stack(...).T`": f"np.stack({columns}, dtype='f4').T",
        "`np.array(...).T`": f"np.array({columns}, 'f4').T",
    }
    rows = {name: f"torch.from_numpy({code})" for name, code in by_rows.items()}
    for name, code in by_columns.items():
        rows[f"{name}, `ascontiguousarray`"] = f"torch.from_numpy(np.ascontiguousarray({code}))"
        rows[f"{name}, {THREADED}"] = f"threaded_copy(torch.from_numpy({code}))"
    turned = {f"{n}, column-major": f"torch.from_numpy({code})" for n, code in by_columns.items()}
    return rows, turned


def mixed(rows, columns):
    random = np.random.default_rng(0)
    rows, columns = sized(rows, min(rows, 5000)), sized(columns, min(columns, 40))
    data = {f"c{i}": (random.random(rows) * 1000).astype(KINDS[i % 4]) for i in range(columns)}
    return {"pandas": pd.DataFrame(data), "Polars": pl.DataFrame(data), "Arrow": pa.table(data)}


def _to_tensor(*shapes):
    for shape in shapes:
        for library, frame in mixed(*shape).items():
            job = "{}, {:,} x {:,}".format(library, *shape)
            rows, turned = ways_to_tensor(library)
            ours, names = "convert(x, 'torch', dtype='float32')", NAMES | {"x": frame}
            yield compare(job, ours, rows | turned, names, beside={"fastest row-major peer": rows})


def tall_tables():
    return Table("A tall table to a tensor", list(_to_tensor((500_000, 32))), target=2)


def other_shapes():
    rows = _to_tensor((100_003, 3), (3001, 1000), (100, 10_000), (1, 32))
    return Table("Other tables to a tensor", list(rows), target=1)


def embeddings():
    peers = {
        "`np.stack`": "np.stack(x.to_numpy())",
        "`np.array`": "np.array(x.tolist())",
        "`np.concatenate`": "np.concatenate(x.tolist()).reshape(len(x), -1)",
        "`bytearray.join`": "np.frombuffer(bytearray().join(x.tolist()), 'f4').reshape(len(x), -1)",
    }
    peers = {name: f"torch.from_numpy({code})" for name, code in peers.items()}
    rows = []
    for length in (64, 384):
        values = np.random.default_rng(0).random((sized(50_000, 500), length), np.float32)
        names = NAMES | {"x": pd.Series([row.copy() for row in values])}
        rows.append(compare(f"50,000 rows of {length}", "convert(x, 'torch')", peers, names))
    return Table("A Series of float32 embeddings to a tensor", rows, target=2)


def arrow_to_pandas():
    def view(frame):
        return plain(dict(frame.items()))

    peers = ["x.to_pandas()", "x.to_pandas(use_threads=False)"]
    rows = []
    for shape in ((500_000, 32), (100, 3000)):
        job, names = "{:,} x {:,}".format(*shape), NAMES | {"x": mixed(*shape)["Arrow"]}
        rows.append(compare(job, "convert(x, 'pandas')", peers, names, view=view))
    return Table("Arrow to pandas", rows)


def there_and_back():
    values = np.random.default_rng(0).random((100, 8))
    frame = pd.DataFrame(values, [f"row {i}" for i in range(100)], list("abcdefgh"))
    by_hand = "pd.DataFrame(x.to_numpy() * 2, x.index, x.columns, copy=False)"
    jobs = {
        "a pandas frame of floats": (frame, by_hand),
        "a pandas frame of floats and integers": (frame.assign(a=range(100)), by_hand),
        "a pandas Series": (
            frame["a"],
            "pd.Series(x.to_numpy() * 2, x.index, name=x.name, copy=False)",
        ),
        "a Polars frame": (
            pl.from_pandas(frame),
            "pl.DataFrame([*map(pl.Series, x.columns, x.to_numpy().T * 2)])",
        ),
    }
    ours = "convert(convert(x, 'numpy') * 2, like=x)"
    rows = [
        compare(job, ours, {"by hand": peer}, NAMES | {"x": x}) for job, (x, peer) in jobs.items()
    ]
    return Table("100 rows to NumPy, doubled, and back by `like=`", rows, target=0.5)


BENCHMARKS = [there_and_back, tall_tables, other_shapes, embeddings, arrow_to_pandas]
