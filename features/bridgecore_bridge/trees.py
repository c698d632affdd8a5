"""Takes the arrays out of nested arguments or results, and puts others in their places."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from bridgecore.extend import Graph, Kind, Structure, Walk, is_kept, structure_of
from bridgecore.plugin import deferred, resolve

Path = tuple[Any, ...]
Pick = Callable[[Any, Path], int | None]
"""Returns the number of the slot that a value goes to, or None if it is not taken out."""

OFFSETS = type("Offsets", (str,), {})("offsets")
"""Ends the path of a ragged value's offsets. No key of a user's is this same object."""

_PLAIN = (dict, list, tuple)
_ragged = deferred("bridgecore_bridge.ragged")


class _Node(NamedTuple):
    """A container in a template: its children without arrays, and the others' templates."""

    path: Path
    structure: Structure
    model: Any
    keys: Sequence[Any]
    children: list[Any]
    templates: Mapping[int, Template]


class _Rows(NamedTuple):
    """A ragged value in a template: the slots of its values, and of each level's offsets."""

    graph: Graph
    values: int
    offsets: Sequence[int]


Template = _Node | _Rows | int | None
"""A nested value with numbered slots in place of its arrays. None if it has no array."""


class Filled(NamedTuple):
    """A container that `fill` made, and what it put there."""

    container: Any
    path: Path
    keys: Sequence[Any]
    children: Sequence[Any]


def carve(
    graph: Graph,
    value: Any,
    pick: Pick,
    *,
    plain: bool = False,
    each_path: bool = False,
    stays: str | None = None,
    levels: list[Any] | None = None,
    keep: tuple[type, ...] = (),
) -> Template:
    """Return the value's template.

    With `plain`, custom mappings and lists lose their class. A container that appears twice is
    walked once and stays shared, unless `pick` must see `each_path`. A ragged value is taken apart
    and its levels are added to `levels`, unless it is of the framework that `stays` names.
    """
    return _Carver(graph, value, pick, plain, each_path, stays, levels, keep).carve(value, ())


class _Carver(Walk):
    def __init__(
        self,
        graph: Graph,
        root: Any,
        pick: Pick,
        plain: bool,
        each_path: bool,
        stays: str | None,
        levels: list[Any] | None,
        keep: tuple[type, ...],
    ) -> None:
        super().__init__(graph, root)
        self._pick, self._plain, self._each_path = pick, plain, each_path
        self._stays, self._levels, self._keep = stays, levels, keep
        # Holding each container keeps its id from being reused.
        self._seen: dict[int, tuple[Any, Template]] = {}

    def carve(self, value: Any, path: Path | None = None) -> Template:
        path = self.keys() if path is None else path
        cls: type = type(value)
        if self._keep and is_kept(cls, self._keep):
            return None
        for kind in _ragged_kinds(self.graph, cls):
            if kind.framework != self._stays and (not kind.when or resolve(kind.when)(value)):
                return self._rows(value, path)
        if (slot := self._pick(value, path)) is not None:
            return slot
        if (structure := structure_of(self.graph, type(value))) is None:
            return None
        if seen := self._seen.get(id(value)):
            if not self._each_path:
                return seen[1]
            self.check_repeats("Return each container once.")
        template = self._node(value, structure, path)
        self._seen[id(value)] = value, template
        return template

    def _rows(self, value: Any, path: Path) -> Template:
        levels = resolve(_ragged.levels_of)(self.graph, value)
        if (values := self._pick(levels[-1].values, (*path, "values"))) is None:
            return None
        offsets = [
            self._pick(level.offsets, (*path, *["values"] * depth, OFFSETS))
            for depth, level in enumerate(levels)
        ]
        if self._levels is not None:
            self._levels += levels
        return _Rows(self.graph, values, [slot for slot in offsets if slot is not None])

    def _node(self, value: Any, structure: Structure, path: Path) -> Template:
        keys, children, found = self.descend(value, structure, self.carve)
        templates = {index: inner for index, inner in enumerate(found) if inner is not None}
        if not templates:
            return None
        for index in templates:
            children[index] = None
        cls = type(value)
        if self._plain and cls not in (OrderedDict, defaultdict):
            cls = dict if issubclass(cls, Mapping) else list if issubclass(cls, list) else cls
        if cls in _PLAIN:
            structure, value = structure_of(self.graph, cls) or structure, cls()
        return _Node(path, structure, value, keys, children, templates)


@lru_cache(maxsize=1024)
def _ragged_kinds(graph: Graph, cls: type) -> tuple[Kind, ...]:
    """Return the class's ragged kinds whose values may have a gradient, or be traced."""
    kinds = (kind for kind in graph.candidates(cls) if kind.family.unwrap)
    return tuple(kind for kind in kinds if kind.hub or kind.framework in graph.engines)


def fill(
    template: Template, arrays: Sequence[Any], made: dict[int, Filled], levels: Sequence[Any] = ()
) -> Any:
    """Return the value with these arrays in its slots, and add its containers to `made`.

    Its ragged values share their offsets with equal ones among `levels`.
    """
    if isinstance(template, int):
        return arrays[template]
    if isinstance(template, _Rows):
        offsets = [arrays[slot] for slot in template.offsets]
        return resolve(_ragged.joined)(template.graph, arrays[template.values], offsets, levels)
    assert template is not None
    if earlier := made.get(id(template)):
        return earlier.container
    path, structure, model, keys, children, templates = template
    children = children.copy()
    for index, inner in templates.items():
        children[index] = fill(inner, arrays, made, levels)
    container = structure.join(model, keys, children.copy())
    made[id(template)] = Filled(container, path, keys, children)
    return container


def spell(path: Path) -> str:
    """Return a path as the subscripts that follow it."""
    return "".join(f"[{key!r}]" for key in path)
