"""The positions of the rows that an epoch reads."""

from __future__ import annotations

import numpy as np

from bridgecore_numpy.hub import Array


def permutation(count: int, *key: int) -> Array:
    """Return the numbers below `count`, in an order that depends on the key alone."""
    # Seeding ignores trailing zeros and splits long integers, so a list would let keys collide.
    seed = int.from_bytes(repr(key).encode(), "big")
    return np.random.default_rng(seed).permutation(count)


def deal(positions: range | Array, batch_size: int, index: int, count: int) -> Array:
    """Return the positions in every `count`-th batch, starting with batch `index`."""
    starts = np.arange(index * batch_size, len(positions), count * batch_size)
    own = np.add.outer(starts, np.arange(min(batch_size, len(positions)))).ravel()
    own = own[own < len(positions)]
    return own + positions.start if isinstance(positions, range) else positions[own]


def ascending(positions: range | Array) -> tuple[list[int], range | Array]:
    """Return the positions sorted, as storage reads them best, and the way back to their order."""
    if isinstance(positions, range):
        return list(positions), range(len(positions))
    ordered, back = np.unique(positions, return_inverse=True)
    return ordered.tolist(), back
