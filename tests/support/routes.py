"""Every pair of frameworks in each family, shared and copied, and gauges of the memory in use.

Each source is made from a float32 matrix with no zeros, and each value reads back as that matrix.
"""

import ctypes
import gc
import mmap
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bridgecore import convert
from support import sparse_kinds
from support.frameworks import FRAMEWORKS, read
from support.table_libraries import LIBRARIES

LIBC = ctypes.CDLL(None)


class End(NamedTuple):
    name: str
    make: Callable
    read: Callable


class Route(NamedTuple):
    family: str
    source: End
    target: End
    option: str

    def __str__(self):
        return f"{self.family}-{self.source.name}-{self.target.name}-{self.option}"

    def run(self, x, **options):
        return convert(x, self.target.name, **{self.option: True}, **options)


def matrix(rows, first=1000):
    return np.arange(first, first + rows * 2, dtype="f4").reshape(rows, 2)


def _sparse(name, values):
    layout = "csr" if "csr" in sparse_kinds.LAYOUTS[name] else "coo"
    return sparse_kinds.build(name, layout, values.shape, np.nonzero(values), values.ravel())


def _stored(name, x):
    layout, values, *indices = sparse_kinds.buffers(name, x)
    columns = read(indices[0]).ravel() if layout == "csr" else read(indices[0])[1]
    return read(values)[columns + np.arange(len(columns)) // 2 * 2].reshape(-1, 2)


def _frame(library, values):
    first, second = values.T.tolist()
    return library.frame(a=("float32", first), b=("float32", second))


def _columns(library, frame):
    return np.array(list(library.columns(frame).values())).T


def _vector(library, values):
    return library.vector("float32", values.ravel().tolist())


def _entries(library, vector):
    return np.reshape(library.values(vector), (-1, 2))


def _flat(end):
    return End(end.name, lambda v: end.make(v.ravel()), lambda x: end.read(x).reshape(-1, 2))


DENSE = [End(name, each.make, each.read) for name, each in FRAMEWORKS.items()]
SPARSE = [
    End(name, partial(_sparse, name), partial(_stored, name)) for name in sparse_kinds.TARGETS
]
FRAMES = [End(n, partial(_frame, each), partial(_columns, each)) for n, each in LIBRARIES.items()]
VECTORS = [End(n, partial(_vector, each), partial(_entries, each)) for n, each in LIBRARIES.items()]
_FLAT = list(map(_flat, DENSE))
_PAIRS = {
    "dense": product(DENSE, DENSE),
    "sparse": product(SPARSE, SPARSE),
    "table": [*product(FRAMES, FRAMES), *product(VECTORS, _FLAT), *product(_FLAT, VECTORS)],
}
ROUTES = [
    Route(family, source, target, option)
    for family, pairs in _PAIRS.items()
    for source, target in pairs
    for option in ("readonly", "copy")
]


def settle():
    """Let go of all that is only waiting for the collector or for a framework's threads."""
    if "mxnet" in FRAMEWORKS:
        FRAMEWORKS["mxnet"].mx.nd.waitall()
    gc.collect()


def resident_bytes():
    LIBC.malloc_trim(0)  # Or a leak could hide in pages that are free, but still resident.
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def allocated_bytes():
    """Return what malloc has handed out, from its heaps and by mmap."""
    LIBC.mallinfo2.restype = _Mallinfo
    fields = LIBC.mallinfo2().fields
    return fields[4] + fields[7]


class _Mallinfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)
