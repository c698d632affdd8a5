"""What the groups share: the form of a job, sample values, and frameworks that load when used."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bridgecore import concat, convert, stack  # noqa: F401
from results import plain

SIZES = ("tiny", "usual", "large")


class Lazy:
    """A module that is imported when one of its names is first used."""

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        setattr(self, name, getattr(importlib.import_module(self._module), name))
        return vars(self)[name]


torch, jax, sp = map(Lazy, ("torch", "jax", "scipy.sparse"))
pd, pl, pa, pc = map(Lazy, ("pandas", "polars", "pyarrow", "pyarrow.compute"))
pq = Lazy("pyarrow.parquet")


@dataclass
class Job:
    """`data` makes `x` from a count `n`. It, `ours` and the `peers` are expressions.

    They see the names of this module and of their group's. `counts` are the tiny and the usual
    `n`, where they differ from the group's. `narrows` marks a cast that the peers do not check.
    Where the peers skip a check that an exact and safe result needs, `checked` holds the fastest
    hand-written ways that make it.
    """

    name: str
    data: str
    ours: str
    peers: list
    counts: tuple | None = None
    narrows: bool = False
    view: Callable = plain
    checked: tuple = ()


def floats(*shape, dtype="f4"):
    return np.random.default_rng(0).random(shape, "f8" if dtype == "f8" else "f4").astype(dtype)


def integers(*shape, below=30_000, dtype="i8"):
    return np.random.default_rng(1).integers(0, below, shape, dtype)


def gaps(n):
    """Return a mask of about a tenth of the rows, with the second among them."""
    return (floats(n) < 0.1) | (np.arange(n) == 1)


def words(n, distinct=10**9):
    return [f"word {number}" for number in integers(n, below=distinct).tolist()]


def tensor(array):
    """Return a tensor in torch's own memory."""
    return torch.tensor(array)


def embeddings(n, width=32):
    return pa.FixedSizeListArray.from_arrays(floats(n * width), width)


def ragged(n, longest=20):
    offsets = np.append(0, np.cumsum(integers(n, below=longest) + 1)).astype("i4")
    return pa.ListArray.from_arrays(offsets, integers(offsets[-1]))


def decimals(n):
    """Return prices in quarters, which every way of casting to a float gives exactly."""
    return pa.array(integers(n) / 4).cast(pa.decimal128(12, 2))


def numbers(n, width=8, dtypes=("f4", "f8", "i8", "i4")):
    values = floats(width, n) * 1000
    return {f"c{i}": values[i].astype(dtypes[i % len(dtypes)]) for i in range(width)}


def chunked(table, rows):
    """Return the table in chunks that each have buffers of their own."""
    starts = range(0, len(table), rows)
    return pa.concat_tables(table.take(np.arange(i, min(i + rows, len(table)))) for i in starts)
