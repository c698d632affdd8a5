"""What a kind tells the hub's copies about itself, as `Memory(hints=...)`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bridgecore.plugin import Function, resolve

if TYPE_CHECKING:
    from bridgecore.plugin import Cast

__all__ = ["Kernels", "own_kernel"]


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """A framework's own routines, which the hub uses when the framework is an end of the route.

    Each must give exactly the hub's result, or decline. The hub raises every error itself.

    Attributes:
        dense: `dense(source_dtype, choice)` returns `write(out, array)`, or None. `write` fills
            `out` with the cast values, or returns False to decline.
        sparse: `sparse(tensor, axis)` takes a checked COO matrix, or one that is compressed along
            the other axis. It returns a copy that is compressed along `axis` by a stable sort, in
            buffers from `hub.allocate`, or None to decline.
        scatter: `scatter(out, tensor, values)` takes a checked, canonical CSR matrix. It writes
            `values` at its entries' places into the zeros of `out`, or returns False to decline.
    """

    dense: Function | None = None
    sparse: Function | None = None
    scatter: Function | None = None


def own_kernel(cast: Cast, name: str) -> Callable[..., Any] | None:
    """Return that routine of the route's source or target, if either has one."""
    for hints in (cast.source_hints, cast.hints):
        if isinstance(hints, Kernels) and (function := getattr(hints, name)):
            return resolve(function)
    return None
