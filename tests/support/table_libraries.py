"""Each table library's own way to make and read columns. Nothing here goes through bridgecore.

A column is written as `(type, values)`, with None for a null.
"""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np

from support.environment import ASKED

PARIS = ZoneInfo("Europe/Paris")
NUMBERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS += ["bool", "float32", "float64"]
SAMPLES = {
    "int64": [2**53 + 1, None, -3],
    "uint64": [2**64 - 1, 0, None],
    "int8": [1, -128, 127],
    "bool": [True, None, False],
    "float32": [0.5, None, -2.0],
    "float64": [0.1, float("inf"), 3.0],
    "text": ["né", None, ""],
    "bytes": [b"\xff\x00", None, b""],
    "category": ["low", None, "high"],
    "date": [dt.date(2024, 2, 29), None, dt.date(1, 1, 1)],
    "time": [dt.datetime(2024, 1, 1, 0, 0, 0, 1), None, dt.datetime(1969, 1, 1)],
    "zoned": [
        dt.datetime(2024, 7, 1, 12, tzinfo=PARIS),
        None,
        dt.datetime(2024, 1, 1, tzinfo=PARIS),
    ],
    "duration": [dt.timedelta(days=-1), None, dt.timedelta(microseconds=1)],
    "decimal": [Decimal("0.10"), None, Decimal("12345678901234567890.12")],
    "embedding": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]],
    "list": [[1], None, [2, 3]],
}
VOCABULARY = ["low", "mid", "high"]


class Pandas:
    name = "pandas"

    def __init__(self):
        import pandas as pd

        self.pd, self.frame_type, self.vector_type = pd, pd.DataFrame, pd.Series

    def vector(self, kind, values):
        pd = self.pd
        if kind == "embedding":
            return pd.Series([v and np.array(v, "f4") for v in values], dtype=object)
        if kind in NUMBERS and None in values and "float" not in kind:
            nullable = "boolean" if kind == "bool" else kind.capitalize().replace("Ui", "UI")
            return pd.Series(pd.array(values, nullable))
        dtypes = {
            "category": pd.CategoricalDtype(VOCABULARY, ordered=True),
            "time": "M8[us]",
            "zoned": "datetime64[us, Europe/Paris]",
            "duration": "m8[us]",
            "text": None,
        }
        return pd.Series(values, dtype=kind if kind in NUMBERS else dtypes.get(kind, object))

    def frame(self, **columns):
        return self.pd.DataFrame({name: self.vector(*c) for name, c in columns.items()})

    def values(self, vector):
        def plain(item):
            if isinstance(item, (np.ndarray, list)):
                return np.asarray(item).tolist()
            return None if self.pd.isna(item) else item

        return [plain(item) for item in vector.tolist()]

    def columns(self, frame):
        return {name: self.values(frame[name]) for name in frame}


class Arrow:
    name = "arrow"

    def __init__(self):
        import pyarrow as pa

        self.pa, self.frame_type, self.vector_type = pa, pa.Table, pa.Array

    def vector(self, kind, values):
        pa = self.pa
        if kind == "category":
            codes = pa.array([v and VOCABULARY.index(v) for v in values], pa.int8())
            return pa.DictionaryArray.from_arrays(codes, VOCABULARY, ordered=True)
        types = {"embedding": pa.list_(pa.float32()), "text": pa.string()}
        return pa.array(values, pa.type_for_alias(kind) if kind in NUMBERS else types.get(kind))

    def frame(self, **columns):
        return self.pa.table({name: self.vector(*c) for name, c in columns.items()})

    def values(self, vector):
        vector.validate(full=True)
        return vector.to_pylist()

    def columns(self, frame):
        frame.validate(full=True)
        return frame.to_pydict()


class Polars:
    name = "polars"

    def __init__(self):
        import polars as pl

        self.pl, self.frame_type, self.vector_type = pl, pl.DataFrame, pl.Series

    def vector(self, kind, values):
        pl = self.pl
        types = {
            **{n: getattr(pl, n.capitalize().replace("Ui", "UI"), pl.Boolean) for n in NUMBERS},
            "category": pl.Enum(VOCABULARY),
            "embedding": pl.List(pl.Float32),
            "text": pl.String,
        }
        return pl.Series(values, dtype=types.get(kind))

    def frame(self, **columns):
        return self.pl.DataFrame({name: self.vector(*c) for name, c in columns.items()})

    def values(self, vector):
        return vector.to_list()

    def columns(self, frame):
        return frame.to_dict(as_series=False)


LIBRARIES = {cls.name: cls() for cls in (Pandas, Arrow, Polars) if cls.name in ASKED}
