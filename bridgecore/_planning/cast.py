"""The value rules: which dtype a result gets, and whether it may be rounded."""

from __future__ import annotations

from typing import NamedTuple

from bridgecore._dtypes import NUMERIC, nearest
from bridgecore._errors import LossError
from bridgecore._graph.model import Kind
from bridgecore._planning.request import Request


class Choice(NamedTuple):
    """The result's dtype.

    Attributes:
        dtype: Its name.
        rounds: Whether values may be rounded. Overflow is an error even so.
        reason: Why it differs from the source's, or None.
        fix: What to tell the user about a value that does not fit.
    """

    dtype: str
    rounds: bool = False
    reason: str | None = None
    fix: str = "Pass a dtype= that holds it."


class Cast:
    """The rules that one copy follows. Casting edges are given it.

    Attributes:
        requested: The name given as `dtype=`, or None.
        fill: The value that replaces nulls, or None.
        alignment: The boundary, in bytes, of the memory to allocate.
    """

    def __init__(self, request: Request, source: Kind, target: Kind) -> None:
        self.requested = request.dtype
        self.fill = request.fill.value if request.fill else None
        self.alignment = target.alignment
        self._target = target
        self._available = target.current_dtypes()
        keeps_bits = request.copy is False or request.borrow
        self._prefers = {} if keeps_bits or source.framework == target.framework else target.prefers
        if self.requested is not None and not self._has(self.requested):
            raise LossError(
                f"{target.framework} has no {self.requested}. "
                + (target.dtype_fix or f"Pass a dtype= that it has: {self._listing()}.")
            )

    def choose(self, source: str) -> Choice:
        """Return the dtype that values of dtype `source` get, or raise `LossError`."""
        target = self._target
        if source not in NUMERIC and (self.requested or not self._has(source)):
            raise LossError(
                f"Values of dtype {source} cannot become {self.requested or target.framework} "
                "numbers. Encode them as numbers first."
            )
        if self.requested is not None:
            change = f"dtype= changes {source} to {self.requested}"
            rounds = NUMERIC[self.requested].is_float
            return Choice(self.requested, rounds, None if self.requested == source else change)
        if wider := self._prefers.get(source):
            return Choice(wider, False, f"{target.framework} computes {source} as {wider}")
        if self._has(source):
            return Choice(source)
        lacks = f"{target.framework} has no {source}"
        fix = f"{lacks}. {target.dtype_fix or 'Pass a float dtype= to allow rounding.'}"
        if rounded := target.rounds.get(source):
            return Choice(rounded, True, f"{lacks} and rounds it to {rounded}", fix)
        if near := nearest(source, self._available or ()):
            return Choice(near, False, f"{lacks}, so it becomes {near}", fix)
        raise LossError(f"{lacks}. It holds only {self._listing()}.")

    def _has(self, dtype: str) -> bool:
        return self._available is None or dtype in self._available

    def _listing(self) -> str:
        return ", ".join(sorted(self._available or ()))
