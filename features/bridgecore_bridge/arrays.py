"""Tells arrays from other values, and finds their framework's engine."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from bridgecore.extend import HOST, Graph, Kind, is_spread, remember
from bridgecore.plugin import NUMERIC, Placement, resolve
from bridgecore_bridge.engine import Engine

_NO_GRADIENTS = Engine()


class Facts(NamedTuple):
    """What `bridge` needs to know of an array.

    Attributes:
        home: The kind that results are converted to, if this array decides the caller.
        device: None if it is on none yet, as a tracer is.
        is_handle: It means something only in its own framework, as a random key does.
        is_source: It can only be read, and reading it may be costly.
    """

    framework: str
    home: str
    dtype: str | None
    device: str | None
    is_float: bool
    is_dense: bool
    is_handle: bool
    is_source: bool


@lru_cache(maxsize=64)
def engine_of(graph: Graph, framework: str) -> Engine:
    """Return the framework's engine. This imports the framework if it has one."""
    return resolve(graph.engines[framework]) if framework in graph.engines else _NO_GRADIENTS  # type: ignore[return-value]


def facts_of(graph: Graph, value: object) -> Facts | None:
    """Return the facts of an array, and None for anything else."""
    cls: type = type(value)
    return _describer(graph, cls)(value)


def result_facts(graph: Graph, value: object) -> Facts | None:
    """Return the facts of a result. A NumPy scalar counts as an array; a handle does not."""
    facts = facts_of(graph, value)
    if (
        facts is None
        and type(value) not in (list, tuple, dict)
        and graph.framework_of(value) == HOST
    ):
        return _facts(graph, graph.kind_of(value), value)
    return None if facts is None or facts.is_handle else facts


def is_unsupported_text(graph: Graph, facts: Facts, framework: str) -> bool:
    """Return whether the array is text that the framework cannot hold. It passes through."""
    return facts.dtype == "string" and not any(
        "string" in (kind.current_dtypes() or ["string"])
        for kind in graph.kinds.values()
        if kind.framework == framework
    )


def unwrap(graph: Graph, value: Any) -> Any:
    """Return the array inside a variable, such as Flax's or Keras's, or else the value itself."""
    cls: type = type(value)
    if _may_wrap(graph, cls) and hasattr(value, "__array__"):
        # Where a variable has both, `value` is the deprecated one.
        inner = value.get_value() if hasattr(cls, "get_value") else value.value
        if graph.framework_of(inner):
            return inner
    return value


@lru_cache(maxsize=1024)
def _may_wrap(graph: Graph, cls: type) -> bool:
    has_plugin = any(object not in kind.types for kind in graph.candidates(cls))
    return not has_plugin and isinstance(getattr(cls, "value", None), property)


@lru_cache(maxsize=1024)
def _describer(graph: Graph, cls: type) -> Callable[[Any], Facts | None]:
    kinds = graph.candidates(cls)
    if kinds and not any(kind.leaf for kind in kinds):
        return lambda _value: None

    def describe(value: object) -> Facts | None:
        kind = graph.leaf_kind(value)
        return _facts(graph, kind, value) if kind else None

    declared = {kind.signature for kind in kinds}
    if len(declared) != 1 or (shared := declared.pop()) is None:
        return describe
    signature = resolve(shared)
    known: dict[Hashable, Facts | None] = {}
    return lambda value: known.get(key := signature(value)) or remember(known, key, describe(value))


def _facts(graph: Graph, kind: Kind, value: object) -> Facts:
    traits = kind.describe(value)
    dense = [
        other
        for other in (kind, *graph.kinds.values())
        if other.framework == kind.framework and other.family.is_dense and other.role != "source"
    ]
    return Facts(
        kind.framework,
        dense[0].name if dense and kind.framework != HOST and not kind.unwrap else HOST,
        traits.dtype,
        None
        if is_spread(traits.device) and not isinstance(traits.device, Placement)
        else traits.device,
        traits.dtype in NUMERIC and NUMERIC[traits.dtype].is_float,
        kind.family.is_dense,
        bool(traits.opaque) and traits.dtype not in (None, "string", *NUMERIC),
        kind.role == "source",
    )
