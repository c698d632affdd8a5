"""The few operations on a dense tensor of any framework that ragged tensors need."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from bridgecore import convert
from bridgecore.extend import HOST, Graph, Kind, Request, Router, current_graph, is_host, router_for
from bridgecore.plugin import Traits, resolve
from bridgecore_documents.batches.views import described
from bridgecore_numpy.hub import Array
from bridgecore_ragged import LAYOUT, Format

_PLAIN = Format()


@lru_cache(maxsize=64)
def ragged_kind(graph: Graph, framework: str) -> Kind | None:
    """Return the framework's own ragged kind, if it has one."""
    kinds = (k for k in graph.kinds.values() if (k.framework, k.layout) == (framework, LAYOUT))
    return next((kind for kind in kinds if isinstance(kind.hints, Format)), None)


def format_of(graph: Graph, framework: str) -> Format:
    """Return what the framework's ragged kind declares, or the defaults if it has none."""
    kind = ragged_kind(graph, framework)
    return kind.hints if kind and isinstance(kind.hints, Format) else _PLAIN


def beside(array: Array, model: object) -> Any:
    """Return a new host array in the framework, and on the device, of a dense tensor."""
    graph = current_graph()
    kind, traits = described(graph, model)
    if kind.framework == HOST:
        return array
    device = None if traits.opaque or traits.device.endswith("*") else traits.device
    return _router(graph, kind, device).run(array)


@lru_cache(maxsize=64)
def _router(graph: Graph, kind: Kind, device: str | None) -> Router:
    # Offsets beside a parameter or a variable are plain tensors.
    is_exact = kind.role == "variant" and kind.framework not in graph.engines
    kinds = (kind,) if is_exact else graph.named(kind.framework)
    return router_for(Request(graph, kinds, readonly=True, device=device))


def is_beside(graph: Graph, one: object, other: object) -> bool:
    """Return whether two dense tensors are in one framework and on one device."""
    (first, ours), (second, theirs) = described(graph, one), described(graph, other)
    if first.framework != second.framework:
        return False
    return bool(ours.opaque or theirs.opaque) or ours.device == theirs.device


def gather(values: Any, positions: Array) -> Any:
    """Return the rows at these positions, in their shape. Gradients and the device are kept."""
    return resolve(_format(values).gather)(values, beside(positions, values))


def reshape(values: Any, shape: tuple[int, ...]) -> Any:
    """Return the values in another shape."""
    if not can_reshape(values):
        values = convert(values, HOST, readonly=True)
    return resolve(_format(values).reshape)(values, shape)


def can_reshape(values: object) -> bool:
    """Return whether a dense value can be reshaped without leaving its framework."""
    return hasattr(values, "reshape") or _format(values).reshape is not _PLAIN.reshape


def must_stay(graph: Graph, values: object, traits: Traits) -> bool:
    """Return whether dense values would lose their gradient, trace or device in host memory."""
    kind = described(graph, values)[0]
    engine: Any = kind.framework in graph.engines and resolve(graph.engines[kind.framework])
    if traits.opaque or not is_host(traits.device):
        return True
    return bool(engine and engine.tracks(engine.read(values)))


def _format(values: object) -> Format:
    graph = current_graph()
    return format_of(graph, described(graph, values)[0].framework)
