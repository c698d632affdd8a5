"""The frameworks' own calls, in the form that the conformance suite takes."""

import numpy as np

from bridgecore.testing import Native
from support import sparse_kinds
from support.frameworks import FRAMEWORKS, read


def dense(name, **rest):
    return Native(**{"make": FRAMEWORKS[name].make, "read": FRAMEWORKS[name].compute} | rest)


def sparse(name, layout, **rest):
    def build(array, pick=slice(None)):
        coords = np.array(np.nonzero(array.astype(bool)))[:, pick]
        return sparse_kinds.build(name, layout, array.shape, coords, array[tuple(coords)])

    def densify(x):
        found, *parts = sparse_kinds.buffers(name, x)
        values, indices, *pointers = map(read, parts)
        array = np.zeros(tuple(x.shape), values.dtype)
        if pointers and values.size:
            lines = np.repeat(np.arange(len(pointers[0]) - 1), np.diff(pointers[0]))
            indices = [lines, indices] if found == "csr" else [indices, lines]
        if values.size:
            np.add.at(array, tuple(indices), values)
        return array

    views = {
        "entries in reverse": lambda x: build(densify(x), slice(None, None, -1)),
        "an entry twice": lambda x: build(densify(x), [0, 1, 0]),
    }
    return Native(**{"make": build, "read": densify, "views": views} | rest)
