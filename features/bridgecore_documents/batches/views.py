"""Reads and checks the kind, shape and values of tensors of any framework."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal

from bridgecore import LossError, NoRouteError
from bridgecore.extend import (
    HOST,
    Graph,
    Kind,
    Request,
    borrower,
    current_graph,
    first_scalar,
    remember,
    router_for,
)
from bridgecore.plugin import NUMERIC, Traits, holds
from bridgecore_numpy import hub

How = Literal["stack", "concat"]

PLAIN = frozenset({str, int, float, bool, type(None)})
"""Classes whose values are no arrays, hold none, and never change."""


def described(graph: Graph, value: object) -> tuple[Kind, Traits]:
    """Return a value's kind and traits. A dense tensor's are read once for each signature."""
    cls: Any = type(value)
    signature, known = _descriptions(graph, cls)
    if found := known.get(key := signature(value)):
        return found
    kind = graph.kind_of(value)
    found = kind, kind.describe(value)
    return remember(known, key, found) if kind.family.is_dense else found


@lru_cache(maxsize=256)
def _descriptions(graph: Graph, cls: Any) -> tuple[Any, dict[Hashable, tuple[Kind, Traits]]]:
    return router_for(Request(graph, (graph.host(),))).entry(cls)[0], {}


def dense_kind(graph: Graph, value: object) -> Kind:
    """Return the value's kind, or raise if it is sparse or a table."""
    return checked_dense(graph.kind_of(value))


def checked_dense(kind: Kind) -> Kind:
    """Return the kind, or raise if it is sparse or a table."""
    if not kind.family.is_dense:
        raise NoRouteError(
            f"A batch holds dense tensors, not {kind.name}. Convert it to one first."
        )
    return kind


@lru_cache(maxsize=256)
def is_always_dense(graph: Graph, cls: Any) -> bool:
    """Return whether no value of the class is sparse, ragged or a table."""
    return all(kind.family.is_dense for kind in graph.candidates(cls))


def is_text(graph: Graph, value: Any) -> bool:
    """Return whether a tensor's dtype, or else its first element, is text."""
    if isinstance(value, (list, tuple, str)):
        return isinstance(first_scalar(value), (str, bytes))
    kind = graph.kind_of(value)
    dtype = kind.describe(value).dtype
    if dtype in (None, "object") and kind.framework == HOST and getattr(value, "size", False):
        return isinstance(value.flat[0], (str, bytes))
    return dtype == "string"


def check_exact(graph: Graph, value: object, dtype: str, fix: str) -> None:
    """Raise unless every value is exact in the dtype. `dtype=` itself would allow rounding."""
    traits = graph.kind_of(value).describe(value)
    if traits.dtype in NUMERIC and dtype in NUMERIC and holds(dtype, traits.dtype):
        return
    if traits.opaque or dtype not in NUMERIC:
        raise LossError(f"Values of dtype {traits.dtype} may not survive as {dtype}. {fix}")
    hub.check_exact(borrower(graph)(value), dtype, fix)


def target_name(kind: Kind) -> str:
    """Return the `to=` that gives a dense kind."""
    return kind.name if kind.role == "variant" else kind.framework


def lengths_of(value: Any) -> tuple[int, ...]:
    """Return a dense tensor's shape, even if its class has no such attribute."""
    return tuple((value if hasattr(value, "shape") else borrower(current_graph())(value)).shape)


def check_shapes(how: How, values: Sequence[Any]) -> None:
    """Raise unless the values' shapes can be joined."""
    try:
        shapes = list(map(tuple, map(attrgetter("shape"), values)))
    except AttributeError:
        shapes = list(map(lengths_of, values))
    if how == "concat" and () in shapes:
        raise LossError(f"Batch {shapes.index(())} is a scalar, with no rows to join. Use stack.")
    start = int(how == "concat")
    if len({shape[start:] for shape in set(shapes)}) > 1:
        odd = next(
            index for index, shape in enumerate(shapes) if shape[start:] != shapes[0][start:]
        )
        fix = "Pass pad=, or layout='ragged'" if how == "stack" else "Pad or resize them"
        raise LossError(
            f"Shape {shapes[odd]} in {noun(how)} {odd} differs from {shapes[0]} in "
            f"{noun(how)} 0. {fix}."
        ) from None


def noun(how: How) -> str:
    """Return what messages call one of the joined values."""
    return "row" if how == "stack" else "batch"
