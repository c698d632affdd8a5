"""Takes the arrays out of nested arguments or results, and puts others in their places."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from bridgecore._containers.numbers import MAX_DEPTH
from bridgecore._containers.shapes import Shape, shape_of
from bridgecore._errors import NoRouteError
from bridgecore._graph.graph import Graph

Path = tuple[Any, ...]
Pick = Callable[[Any, Path], int | None]
"""Returns the number of the slot that a value goes to, or None if it is not taken out."""

_PLAIN = (dict, list, tuple)


class _Branch(NamedTuple):
    """A container, with what stays in it and the templates of what does not."""

    shape: Shape
    model: Any
    keys: Sequence[Any]
    children: list[Any]
    templates: dict[int, Template]


Template = _Branch | int | None
"""A value with numbered slots. It is None if there is no slot, and holds none of their arrays."""


def carve(graph: Graph, value: Any, pick: Pick, path: Path = (), *, plain: bool) -> Template:
    """Return the value's template. With `plain`, custom mappings and lists lose their class."""
    if (slot := pick(value, path)) is not None:
        return slot
    cls = type(value)
    shape = shape_of(graph, cls)
    if shape is None:
        return None
    if len(path) >= MAX_DEPTH:
        raise NoRouteError(
            f"A container holds itself, or nests more than {MAX_DEPTH} deep. Flatten it."
        )
    keys, children = shape.split(value)
    templates: dict[int, Template] = {}
    for index, key in enumerate(keys):
        template = carve(graph, children[index], pick, (*path, key), plain=plain)
        if template is not None:
            templates[index], children[index] = template, None
    if not templates:
        return None
    if plain and cls not in (OrderedDict, defaultdict):
        cls = dict if issubclass(cls, Mapping) else list if issubclass(cls, list) else cls
    if cls in _PLAIN:
        return _Branch(shape_of(graph, cls) or shape, cls(), keys, children, templates)
    return _Branch(shape, value, keys, children, templates)


def fill(template: Template, arrays: Sequence[Any]) -> Any:
    """Return the value that has these arrays in the template's slots."""
    if isinstance(template, int):
        return arrays[template]
    assert template is not None
    shape, model, keys, children, templates = template
    children = children.copy()
    for index, inner in templates.items():
        children[index] = fill(inner, arrays)
    return shape.join(model, keys, children)


def spell(path: Path) -> str:
    """Return a path as the subscripts that follow it."""
    return "".join(f"[{key!r}]" for key in path)
