"""Which stacked batches see the same memory, so that a row write changes only its own batch.

A batch owns the columns that it allocated, and writes only those in place. Any other column is
borrowed. Addresses say whose memory that is, and are looked up only once a row is written.
"""

from __future__ import annotations

import math
import os
import sys
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any
from weakref import WeakSet, ref

import numpy as np

from bridgecore import BridgeError
from bridgecore.extend import borrower, current_graph
from bridgecore_documents.batches.views import described, lengths_of
from bridgecore_numpy.hub import address_of

if TYPE_CHECKING:
    from bridgecore_documents.storage import Stacked


class Claim:
    """One tensor column of one batch. It lives for as long as the batch holds that tensor."""

    def __init__(self, batch: Stacked, name: str, column: Any) -> None:
        self.batch, self.name = ref(batch), name
        self.size = math.prod(lengths_of(column))
        self.device, self.start, self.end = _locate(column)
        self.borrowers: set[ref[Claim]] = set()
        self.misses = _registry.misses


class _Owners:
    """The owned columns on one device, in the order of their addresses. None overlap."""

    def __init__(self) -> None:
        self._all: WeakSet[Claim] = WeakSet()
        self._starts: list[int] = []
        self._claims: list[ref[Claim]] = []

    def add(self, claim: Claim) -> None:
        self._all.add(claim)
        if len(self._claims) > 2 * len(self._all) + 64:
            live = [pair for pair in zip(self._starts, self._claims, strict=True) if pair[1]()]
            self._starts, self._claims = [start for start, _ in live], [c for _, c in live]
        if claim.start is not None:
            # Any earlier claim within this memory is of a column that has been freed.
            stale = slice(*(bisect_left(self._starts, at) for at in (claim.start, claim.end)))
            self._starts[stale], self._claims[stale] = [claim.start], [ref(claim)]

    def around(self, address: int | None) -> list[Claim]:
        """Return the owner of the address, or all that could be if it is unknown."""
        if address is None:
            return list(self._all)
        index = bisect_right(self._starts, address)
        claim = self._claims[index - 1]() if index else None
        return [claim] if claim and address < claim.end else []


class _Registry:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.changed: set[ref[Stacked]] = set()
        self.owners: dict[str, _Owners] = {}
        self.misses = 0  # How many tensors were looked up, and had no owner.

    def update(self) -> None:
        """Look at the columns that are new since the last time, each once."""
        borrowed = []
        while self.changed:  # Other threads may add to it meanwhile, so it is not iterated.
            if (batch := _pop(self.changed)) is None:
                continue
            for name, column in batch.unclaimed():
                batch.claims[name] = claim = Claim(batch, name, column)
                if not claim.size or claim.device is None:
                    continue
                if name in batch.owned:
                    self.owners.setdefault(claim.device, _Owners()).add(claim)
                else:
                    borrowed.append(claim)
        for claim in borrowed:
            for owner in self.around(claim.device, claim.start):
                owner.borrowers.add(ref(claim, owner.borrowers.discard))

    def around(self, device: str | None, address: int | None) -> list[Claim]:
        found = self.owners[device].around(address) if device in self.owners else []
        self.misses += not found
        return found


_registry = _Registry()
# Every new batch calls `note_change(ref(batch, forget_change))`. A WeakSet takes thrice as long.
note_change, forget_change = _registry.changed.add, _registry.changed.discard

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(_registry, "lock", threading.RLock()))


def release(batch: Stacked, name: str) -> bool:
    """Give the borrowers of an owned column copies of their own, if that is the smaller job.

    Returns:
        Whether the column is now the only one over its memory.
    """
    with _registry.lock:
        _registry.update()
        claim = batch.claims[name]
        if claim.misses != _registry.misses:
            # If the tensor has moved, as into shared memory, some borrowers were not found.
            if _locate(batch.columns[name])[1] != claim.start:
                return False
            claim.misses = _registry.misses
        if not claim.borrowers:
            return True
        borrowers = [other for each in claim.borrowers.copy() if (other := each())]
        if sum(other.size for other in borrowers) >= claim.size:
            return False
        holders = [(other.batch(), other.name) for other in borrowers]
        return all(holder is None or holder.move_out(field) for holder, field in holders)


def is_owned(tensor: object) -> bool:
    """Return whether a row write to some batch could change the tensor."""
    with _registry.lock:
        _registry.update()
        return bool(_registry.around(*_locate(tensor)[:2]))


def is_borrowed(batch: Stacked, name: str) -> bool:
    """Return `is_owned` of a column that its batch does not own, with at most one look at it."""
    with _registry.lock:
        is_new = name not in batch.claims
        _registry.update()
        if (claim := batch.claims.get(name)) and _registry.around(claim.device, claim.start):
            return True
        if claim and is_new:  # An older one may have moved.
            return False
        return bool(_registry.around(*_locate(batch.columns[name])[:2]))


def _pop(batches: set[ref[Stacked]]) -> Stacked | None:
    try:
        return batches.pop()()
    except KeyError:  # The last one has just been freed.
        return None


def _locate(tensor: Any) -> tuple[str | None, int | None, int]:
    """Return the device, or None for a tracer; the first address, if it shows; and the end."""
    graph = current_graph()
    kind, traits = described(graph, tensor)
    if traits.opaque:
        return traits.device if kind.writable else None, None, 0
    device = "cpu" if traits.device.startswith("cpu") else traits.device
    try:
        if device == "cpu":
            array = tensor if isinstance(tensor, np.ndarray) else borrower(graph)(tensor)
            return device, (start := address_of(array)), start + array.nbytes
        interface = tensor.__cuda_array_interface__
        start, width = interface["data"][0], np.dtype(interface["typestr"]).itemsize
        return device, start, start + width * math.prod(interface["shape"])
    except (AttributeError, BridgeError, KeyError, RuntimeError, TypeError):
        return device if kind.writable or device != "cpu" else None, None, 0


class _Counted:
    """Acts as a weak reference to an object that takes none, such as an array of MXNet."""

    __slots__ = ("_value",)

    def __init__(self, value: object) -> None:
        self._value = value

    def __call__(self) -> Any:
        return self._value if sys.getrefcount(self._value) > 2 else None  # Its own, and the call's.


class Alive:
    """Objects by key, for as long as something else holds them. It is faster than a weak dict."""

    __slots__ = ("_limit", "_references")

    def __init__(self) -> None:
        self._references: dict[Hashable, Callable[[], Any]] = {}
        self._limit = 64

    def get(self, key: Hashable) -> Any:
        """Return the object, or None."""
        reference = self._references.get(key)
        return reference and reference()

    def add(self, key: Hashable, value: object) -> None:
        """Note the object, unless the key has one."""
        reference = ref(value) if type(value).__weakrefoffset__ else _Counted(value)
        references = self._references
        if references.setdefault(key, reference)() is None:
            references[key] = reference
        elif len(references) > self._limit:
            self._references = {k: r for k, r in references.copy().items() if r() is not None}
            self._limit = 2 * len(self._references) + 64

    def discard(self, key: Hashable) -> None:
        """Forget the key's object."""
        self._references.pop(key, None)
