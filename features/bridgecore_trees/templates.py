"""Serves `like=` where it is a template, a box or a sharding."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from bridgecore import ArgumentError, Plan, convert, explain
from bridgecore.extend import (
    Conversion,
    Explanation,
    Graph,
    Router,
    Structure,
    attributes_of,
    current_graph,
    holds_arrays,
    is_kept,
    is_nest,
    leaf_router,
    loaded_type,
    parse,
    refuse_hidden,
    store_attribute,
    structure_of,
    type_name,
    unboxed,
)
from bridgecore.plugin import Finished, Placement, is_numbers

Options = dict[str, Any]


def is_template(like: object) -> bool:
    """Return whether this module serves that `like=`."""
    graph = current_graph()
    if (declared := graph.container(type(like))) and declared.join:  # A document is a target.
        return False
    return bool(_structure(graph, like) or _placement(graph, like))


def convert_like(value: object, to: object, options: Options) -> Any:
    """Return the value in the form of `like=`."""
    graph, like = _checked(to, options)
    structure = _structure(graph, like)
    if structure and not structure.box:
        conversion = Conversion(graph, partial(_router, graph), options | {"like": None})
        return conversion.run(value, partial(_Matcher(conversion).visit, (), like))
    result = convert(unboxed(graph, value) if structure else value, **_for_all(graph, options))
    is_boxed = structure and structure.box and not _structure(graph, result)
    return structure.box(like, result) if is_boxed else result  # type: ignore[union-attr, misc]


def explain_like(value: object, to: object, options: Options) -> Plan:
    """Return the plan for `convert_like`."""
    graph, like = _checked(to, options)
    structure = _structure(graph, like)
    if structure and not structure.box:
        explanation = Explanation(graph, partial(_router, graph), options | {"like": None})
        return explanation.plan(value, partial(_Matcher(explanation).visit, (), like))
    return explain(value, **_for_all(graph, options))


def _checked(to: object, options: Options) -> tuple[Graph, Any]:
    graph = current_graph()
    if to is not None:
        parse(graph, to, options)  # It raises.
    return graph, options["like"]


def _for_all(graph: Graph, options: Options) -> Options:
    """Return the arguments for a `like=` that stands for one array."""
    given = {name: item for name, item in options.items() if item is not None and name != "like"}
    return _target(graph, unboxed(graph, options["like"])) | given


def _target(graph: Graph, model: object) -> Options:
    place = _placement(graph, model)
    return {"to": place.framework, "device": place} if place else {"like": model}


def _router(graph: Graph, options: Options, floats_only: bool) -> Router:
    return leaf_router(graph, options.pop("to", None), options, floats_only)


def _structure(graph: Graph, model: object) -> Structure | None:
    """Return a template's structure. A list of numbers is one array instead."""
    return None if is_nest(type(model)) and is_numbers(model) else structure_of(graph, type(model))


def _placement(graph: Graph, model: object) -> Placement | None:
    is_array = any(object not in kind.types for kind in graph.candidates(type(model)))
    place = None if is_array or isinstance(model, (str, type)) else graph.spell(model)
    return place if isinstance(place, Placement) else None


class _Matcher:
    """Walks a value beside its template."""

    def __init__(self, conversion: Conversion) -> None:
        self._conversion, self._graph = conversion, conversion.graph
        # Leaves are tied by id and address, so nothing that was seen may be freed meanwhile.
        self._seen: dict[int, object] = {}

    def visit(self, choices: Any, model: Any, value: Any) -> Any:
        conversion, graph = self._conversion, self._graph
        if is_kept(type(value), conversion.keep):
            return value
        value = value.value if type(value) is Finished else unboxed(graph, value)
        is_repeat, self._seen[id(value)] = id(value) in self._seen, value
        if (structure := _structure(graph, model)) is None:
            return self._leaf(choices, model, value)
        if structure.box:
            if type(value) is dict and list(value) == ["value"]:  # A checkpoint stores a box so.
                value = value["value"]
            inner = self.visit(choices, unboxed(graph, model), value)
            return structure.box(model, inner) if conversion.builds else inner
        if is_repeat:
            conversion.walk.check_repeats("Store each shared part once.")
        keys, models = structure.split(model)
        children = self._children(choices, model, keys, value)
        remaining = iter(models)
        visited = conversion.walk.descend(
            value,
            structure._replace(split=lambda _: (keys, children)),
            lambda child: self.visit(conversion.below(choices), next(remaining), child),
        )
        result = conversion.join(model, structure, visited)
        if loose := conversion.loose(model, structure, (keys, models, visited[2]), result):
            # The template's own arrays must not reach the result, so these are paths too.
            own = {name: item for name, item in attributes_of(value).items() if name in loose}
            found = self.visit(choices, SimpleNamespace(**loose), SimpleNamespace(**own))
            for name, item in vars(found).items() if conversion.builds else ():
                store_attribute(result, name, item)
        return result

    def _children(self, choices: Any, model: object, keys: Sequence[Any], value: Any) -> list[Any]:
        """Return the value's children in the order of the template's keys."""
        structure = self._conversion.structure(choices, type(value))
        if not structure and (kind := self._graph.leaf_kind(value)) and kind.layout == "table":
            return self._children(choices, model, keys, convert(value, "example"))
        if value is None and not keys:  # A checkpoint stores an empty container so.
            return []
        if structure is None:
            raise _mismatch(model, value)
        items = _static_fields(model) | dict(zip(*structure.split(value), strict=True))
        known = set(keys)
        for key in known - items.keys():  # Most formats store only keys that are text.
            if type(key) is int and str(key) in items and str(key) not in known:
                items[key] = items.pop(str(key))
        missing = [key for key in keys if key not in items]
        extra = [key for key in items if key not in known]
        if missing or extra:
            faults = [f"lacks {_listed(missing)}"] * bool(missing)
            faults += [f"has {_listed(extra)}, which the template lacks"] * bool(extra)
            raise ArgumentError(
                f"The value {' and '.join(faults)}. Give it exactly the paths of like=."
            )
        return [items[key] for key in keys]

    def _leaf(self, choices: Any, model: Any, value: Any) -> Any:
        graph, keep = self._graph, self._conversion.keep
        wants_array = bool(graph.leaf_kind(model) or _placement(graph, model))
        is_array = graph.leaf_kind(value)
        if not (wants_array or is_array):  # A number, a function and the like.
            if structure_of(graph, type(value)) and holds_arrays(graph, value, keep):
                raise _mismatch(model, value)
            refuse_hidden(graph, value, keep)
            return value
        if not all(map(_has_numbers, [model] * (not wants_array) + [value] * (not is_array))):
            raise _mismatch(model, value)
        if _is_key(model) and not _is_key(value):
            raise ArgumentError(
                "The value is plain numbers, and the template a random key. "
                "Make it one with jax.random.wrap_key_data."
            )
        shape, wanted = _shape(graph, value), _shape(graph, model)
        if shape != wanted and None not in (shape, wanted):
            raise ArgumentError(
                f"The value has shape {shape}, and the template {wanted}. Reshape or transpose it."
            )
        return self._conversion.convert_leaf(choices, value, **_target(graph, model))


def _static_fields(model: Any) -> dict[Any, Any]:
    """Return the fields that a pytree declares to be no state, which a checkpoint leaves out."""
    fields = dataclasses.fields(model) if dataclasses.is_dataclass(type(model)) else ()
    return {
        field.name: getattr(model, field.name)
        for field in fields
        if field.metadata.get("static") or field.metadata.get("pytree_node") is False
    }


def _has_numbers(value: object) -> bool:
    return is_numbers(value) and not isinstance(value, (str, bytes, type(None)))


def _is_key(value: object) -> bool:
    scalar = getattr(getattr(value, "dtype", None), "type", None)
    return scalar is not None and scalar is loaded_type("jax.dtypes:prng_key")


def _shape(graph: Graph, value: Any) -> tuple[int, ...] | None:
    """Return the shape, or None for what has no fixed one, such as a sharding or ragged rows."""
    if is_nest(type(value)):
        return (len(value), *(_shape(graph, value[0]) or () if value else ()))
    kind = graph.leaf_kind(value)
    if kind and kind.family.unwrap:
        return None
    shape = getattr(value, "shape", () if isinstance(value, (int, float, complex)) else None)
    return None if shape is None else tuple(shape)


def _listed(keys: list[Any]) -> str:
    return ", ".join(f"{key!r:.80}" for key in keys[:5]) + ", ..." * (len(keys) > 5)


def _mismatch(model: object, value: object) -> ArgumentError:
    return ArgumentError(
        f"The value is a {type_name(type(value))} where the template has a "
        f"{type_name(type(model))}. Give it exactly the paths of like=."
    )
