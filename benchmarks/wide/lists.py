"""Python lists to tensors and tables. `n` counts rows."""

import struct
from functools import reduce
from itertools import chain
from operator import countOf, iadd

import numpy as np

from wide.jobs import Job, floats, gaps, integers, words

COUNTS = (16, 50_000)


def with_none(values):
    return [None if gap else v for v, gap in zip(values, gaps(len(values)), strict=True)]


def flat(rows, dtype):
    shape = len(rows), len(rows[0])
    return np.fromiter(chain.from_iterable(rows), dtype, shape[0] * shape[1]).reshape(shape)


def records(n):
    return {"id": integers(n).tolist(), "score": floats(n).tolist(), "name": words(n)}


def only(items, cls):
    """Raise unless all have the class. A peer would round an int or a fraction, or parse text."""
    if cls is str:
        "".startswith(tuple(items), 1)
    elif cls is int:
        if type(sum(items)) is not int:
            raise TypeError
    elif [*map(type, items)].count(cls) < len(items):
        raise TypeError
    return items


def or_none(items, cls):
    if not {*map(type, items)} <= {cls, type(None)}:
        raise TypeError
    return items


def doubles(items):
    return np.frombuffer(bytearray(struct.Struct(f"{len(items)}d").pack(*only(items, float))))


def even(rows):
    """Return the rows' items. `flat` would take uneven rows, and rows that are sets or text."""
    if countOf(map(len, only(rows, type(rows[0]))), len(rows[0])) < len(rows):
        raise ValueError
    return reduce(iadd, rows, [])


def each_only(columns):
    return {name: only(items, type(items[0])) for name, items in columns.items()}


def _job(name, data, arguments, *peers, counts=None, checked=()):
    if arguments.startswith("'torch'"):
        peers, checked = ([f"torch.from_numpy({way})" for way in ways] for ways in (peers, checked))
    return Job(name, data, f"convert(x, {arguments})", list(peers), counts, checked=tuple(checked))


def _checked(cls, dtype):
    return [f"np.fromiter(only(x, {cls}), {dtype!r}, len(x))"]


def _vector(dtype):
    return f"np.array(x, {dtype!r})", f"np.fromiter(x, {dtype!r}, len(x))"


def _matrix(dtype):
    return f"np.array(x, {dtype!r})", f"flat(x, {dtype!r})"


INTEGERS, FLOATS = "integers(n).tolist()", "floats(n).tolist()"
TOKENS, VECTORS = "integers(n, 128).tolist()", "floats(n, 384).tolist()"
FLOAT32 = "'torch', dtype='float32'"
JOBS = [
    _job("integers to torch", INTEGERS, "'torch'", *_vector("i8"), checked=_checked("int", "i8")),
    _job(
        "integers to numpy int32",
        INTEGERS,
        "'numpy', dtype='int32'",
        *_vector("i4"),
        checked=_checked("int", "i4"),
    ),
    _job(
        "floats to numpy",
        FLOATS,
        "'numpy'",
        *_vector("f8"),
        checked=["doubles(x)", *_checked("float", "f8")],
    ),
    _job(
        "floats to torch float32",
        FLOATS,
        FLOAT32,
        *_vector("f4"),
        checked=["doubles(x).astype('f4')", *_checked("float", "f4")],
    ),
    _job(
        "booleans to torch",
        "gaps(n).tolist()",
        "'torch'",
        *_vector("?"),
        checked=["np.frombuffer(bytearray(only(x, bool)), '?')"],
    ),
    _job(
        "NumPy scalars to numpy",
        "list(floats(n))",
        "'numpy'",
        *_vector("f4"),
        checked=_checked("np.float32", "f4"),
    ),
    _job(
        "token ids to torch",
        TOKENS,
        "'torch'",
        *_matrix("i8"),
        counts=(2, 256),
        checked=["np.fromiter(only(even(x), int), 'i8').reshape(len(x), -1)"],
    ),
    _job(
        "embeddings to torch float32",
        VECTORS,
        FLOAT32,
        *_matrix("f4"),
        counts=(1, 128),
        checked=["doubles(even(x)).astype('f4').reshape(len(x), -1)"],
    ),
    _job(
        "tuples of coordinates to numpy",
        "list(map(tuple, floats(n, 2).tolist()))",
        "'numpy'",
        *_matrix("f8"),
        counts=(16, 20_000),
        checked=["doubles(even(x)).reshape(len(x), -1)"],
    ),
    _job(
        "floats with `None` to numpy",
        f"with_none({FLOATS})",
        "'numpy'",
        *_vector("f8"),
        checked=["np.fromiter(or_none(x, float), 'f8', len(x))"],
    ),
    _job(
        "integers with `None` to torch, filled",
        f"with_none({INTEGERS})",
        "'torch', fill=0",
        "np.fromiter([v or 0 for v in x], 'i8', len(x))",
        "pa.array(x, pa.int64()).fill_null(0).to_numpy().copy()",
        checked=[
            "np.fromiter(only([0 if v is None else v for v in x], int), 'i8', len(x))",
            "pa.array(or_none(x, int), pa.int64()).fill_null(0).to_numpy().copy()",
        ],
    ),
    _job("text to numpy", "words(n)", "'numpy'", *_vector("O"), checked=_checked("str", "O")),
    _job("integers with `None` to Arrow", f"with_none({INTEGERS})", "'arrow'", "pa.array(x)"),
    _job(
        "text to Arrow",
        "words(n)",
        "'arrow'",
        "pa.array(x)",
        "pa.array(x, pa.string())",
        checked=["pa.array(only(x, str), pa.string())"],
    ),
    _job(
        "floats to Polars",
        FLOATS,
        "'polars'",
        "pl.Series(x)",
        checked=["pl.Series(only(x, float))", "pl.Series(doubles(x))"],
    ),
    _job(
        "floats to pandas",
        FLOATS,
        "'pandas'",
        "pd.Series(np.fromiter(x, 'f8'), copy=False)",
        checked=["pd.Series(doubles(x), copy=False)"],
    ),
    *(
        _job(
            f"a dict of lists to {name}",
            "records(n)",
            repr(name.lower()),
            peer,
            counts=(16, 20_000),
        )
        for name, peer in (
            ("Arrow", "pa.table(x)"),
            ("Polars", "pl.DataFrame(x)"),
            ("pandas", "pd.DataFrame(x)"),
        )
    ),
    _job(
        "a dict of ragged token ids to Arrow",
        "{'ids': ragged(n).to_pylist()}",
        "'arrow'",
        "pa.table(x)",
        counts=(16, 5000),
    ),
]
JOBS[-3].checked = ("pl.DataFrame(each_only(x))",)
JOBS[-2].peers.append("pa.table(x).to_pandas()")
