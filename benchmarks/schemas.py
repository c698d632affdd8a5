"""A test set held to the training set's schema, as one float32 matrix."""

import numpy as np
import pandas as pd
import polars as pl

from bridgecore import Schema, convert
from harness import Table, compare, sized

WORDS = [f"city {number:04}" for number in range(1000)]
TEXT = ["c0", "c1", "c2", "c3"]


def frame(rows):
    random = np.random.default_rng(0)
    text = {name: random.choice(WORDS, rows) for name in TEXT}
    return pd.DataFrame(text | {f"x{i}": random.random(rows) for i in range(4)})


def by_pandas(test, names, index):
    out = np.empty((len(test), len(names)), "f4")
    for at, name in enumerate(names):
        if name in TEXT:
            codes, words = test[name].factorize()
            known = index.get_indexer(words)
            if known.min() < 0:
                raise ValueError(name)
            out[:, at] = known[codes]
        else:
            out[:, at] = test[name]
    return out


def by_polars(test, names, enum):
    columns = [pl.col(n).cast(enum).to_physical() if n in TEXT else pl.col(n) for n in names]
    return test.select(each.cast(pl.Float32) for each in columns).to_numpy(order="c")


def by_python(records, names, codes):
    return np.array([[codes[r[n]] if n in TEXT else r[n] for n in names] for r in records], "f4")


def held():
    schema = Schema.of(frame(50_000))
    known = {
        "convert": convert,
        "names": list(schema),
        "schema": schema,
        "codes": schema["c0"].codes,
    }
    known |= {"index": pd.Index(WORDS), "enum": pl.Enum(WORDS)}
    rows = []
    for count in (1, 1000, 500_000):
        test = frame(sized(count, 1))
        sources = {
            "pandas": (test, {"`factorize`, `get_indexer`": "by_pandas(x, names, index)"}),
            "Polars": (pl.from_pandas(test), {"a cast to `Enum`": "by_polars(x, names, enum)"}),
        }
        if count <= 1000:
            peers = {"a comprehension": "by_python(x, names, codes)"}
            sources["records"] = test.to_dict("records"), peers
        for name, (x, peers) in sources.items():
            mine = 'convert(x, "numpy", schema=schema, dtype="float32")'
            rows.append(
                compare(f"{name}, {count:,} x 8", mine, peers, globals() | known | {"x": x})
            )
    return Table("Four columns of text and four of numbers, under a schema", rows)


BENCHMARKS = [held]
