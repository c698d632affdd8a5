"""Ragged tensors: rows of different lengths, as values and offsets. See docs/ragged.md.

The values are a dense tensor of any framework, and cross by the dense routes. So a plugin says only
how to take its ragged class apart and how to make one. Importing this does not import NumPy.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from bridgecore import convert
from bridgecore.plugin import ANY_DTYPE, Family, Function, Registry, deferred, hookimpl
from bridgecore_tables import asks_for_columns

__all__ = ["Format", "declare", "on_import"]

HUB = LAYOUT = "ragged"

_calls = deferred("bridgecore_ragged.calls")
_joins = deferred("bridgecore_ragged.joins")
_routes = deferred("bridgecore_ragged.routes")
_tensor = deferred("bridgecore_ragged.tensor")

PLAIN = _calls.plain
"""The call behind `RaggedTensor.of`."""

PENDING: dict[str, Function] = {}
"""By module, what `on_import` was given and has not yet been called."""


@dataclass(frozen=True, eq=False)
class Format:
    """How a framework holds ragged values.

    Attributes:
        read: Returns a value as a `RaggedTensor` with checked offsets, and why that copied its
            values, or None. It may return a list of the rows instead.
        wrap: Returns the framework's value for a `RaggedTensor` of its dense values.
        from_arrow: For a framework that holds nulls and text, returns its value for Arrow lists.
        gather: `gather(values, positions)` picks rows of a dense tensor, and keeps its gradient.
        reshape: `reshape(values, shape)` does the same for a new shape.
    """

    read: Function | None = None
    wrap: Function | None = None
    from_arrow: Function | None = None
    gather: Function = operator.getitem
    reshape: Function = lambda values, shape: values.reshape(shape)


def declare(registry: Registry, name: str, *types: str | type, form: Format, **facts: Any) -> None:
    """Declare a framework's ragged kind. `facts` are the other arguments of `Registry.kind`."""
    facts = {"dtypes": ANY_DTYPE, "traits": _routes.traits, **facts}
    registry.kind(name, *types, family=LAYOUT, hints=form, **facts)
    registry.uses(form.read, form.wrap, form.from_arrow, form.gather, form.reshape)
    _connect(registry, name, HUB, to=HUB)
    if form.wrap:
        _connect(registry, HUB, name, to=name.partition(".")[0], layout=LAYOUT)


def on_import(module: str, function: Function) -> None:
    """Have `function(RaggedTensor)` called once, when one is made and the module is imported."""
    PENDING[module] = function


def _connect(registry: Registry, source: str, target: str, **options: Any) -> None:
    """Declare what `unwrap` does as an edge, for the picture and the conformance suite."""
    call = partial(convert, **options)
    registry.load(source, target, call, strict=partial(call, copy=False))


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare the ragged family, `RaggedTensor`, and the options that ask for either."""
    registry.api(2)
    registry.family(
        Family(
            LAYOUT,
            {LAYOUT: HUB},
            size=_routes.size,
            to_dense=partial(convert, to="numpy", layout="dense", copy=True),
            join=_joins.join,
            unwrap=_routes.unwrap,
        )
    )
    facts: dict[str, Any] = {"family": LAYOUT, "dtypes": ANY_DTYPE}
    registry.kind(
        HUB, _tensor.RaggedTensor, hub=True, traits=_routes.traits, label=_routes.label, **facts
    )
    registry.kind("ragged.rows", "bridgecore_ragged.reading:AsRows", role="source", **facts)
    _connect(registry, "numpy", HUB, to=HUB)
    registry.handler(
        _calls.convert_rows, _calls.explain_rows, options=_serves, target=_is_ragged_tensor
    )


def asks_for_rows(options: Mapping[str, Any]) -> bool:
    """Return whether a call has `pad=`, or a `layout=` that is ragged or goes by name."""
    layout = options.get("layout")
    is_ragged = layout == LAYOUT if isinstance(layout, str) else isinstance(layout, Mapping)
    return is_ragged or options.get("pad") is not None


def _serves(options: Mapping[str, Any]) -> bool:
    """A schema comes first: it picks the columns, and then passes these options on."""
    return asks_for_rows(options) and not asks_for_columns(options)


def _is_ragged_tensor(graph: Any, cls: type) -> bool:
    return any(kind.name == HUB for kind in graph.candidates(cls))
