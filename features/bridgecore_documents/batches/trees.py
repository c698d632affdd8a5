"""Joins containers of one structure, leaf by leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from operator import countOf
from typing import Any

from bridgecore import BridgeError, LossError, NoRouteError, convert
from bridgecore.extend import (
    MOST_OBJECTS,
    Graph,
    Structure,
    Walk,
    arrays_in,
    first_scalar,
    holds_arrays,
    is_kept,
    is_nest,
    is_scalar,
    loose_attributes,
    refuse_hidden,
    store_attribute,
    structure_of,
    type_name,
)
from bridgecore.plugin import is_numbers
from bridgecore_documents.batches.classes import Transposed, facts_of
from bridgecore_documents.batches.join import join
from bridgecore_documents.batches.plans import Joiner
from bridgecore_documents.batches.uneven import Masked, Uneven, join_rows, with_masks
from bridgecore_documents.batches.views import PLAIN, How
from bridgecore_tables.example import Example

_TEXT = (str, bytes)
_NONE = type(None)


def has_rows(graph: Graph, values: Sequence[Any]) -> bool:
    """Return whether the values are arrays with an axis, or lists of numbers or of arrays."""
    first = next((value for value in values if value is not None), None)
    if not isinstance(first, (list, range)):
        return bool(graph.leaf_kind(first) and getattr(first, "shape", ()))
    inner = first_scalar(
        next((value for value in values if isinstance(value, list) and value), first)
    )
    return isinstance(inner, (list, tuple)) or not (
        isinstance(inner, _TEXT) or facts_of(graph, type(inner)).structure
    )


def gather(how: How, values: Sequence[Any]) -> list[Any]:
    """Return values that are no arrays as one list, with an entry for each row."""
    if how == "stack":
        return list(values)
    lists = {issubclass(cls, (list, tuple)) for cls in set(map(type, values))}
    if len(lists) > 1:
        raise LossError("It is a list in only some batches. Give all items one structure.")
    return [*chain(*values)] if True in lists else list(values)


class TreeJoin(Walk):
    """Walks the first item, with the children of all items. Each leaf gets a tensor of its own."""

    def __init__(
        self,
        joiner: Joiner,
        root: object,
        arguments: dict[str, Any],
        uneven: Uneven | None,
        around: Iterable[int] = (),
    ) -> None:
        """`around` has the ids of the containers outside the values, if those are not the items."""
        super().__init__(joiner.request.graph, root)
        self._joiner, self._how, self._arguments = joiner.in_container, joiner.how, arguments
        self._uneven, self._dtypes = uneven, dict(joiner.request.dtypes)
        self._unused, self._keep = dict(self._dtypes), joiner.request.keep
        self._seen: dict[int, object] = {}
        self._around = around

    def run(self, values: Sequence[Any]) -> Any:
        """Return the whole items, joined."""
        try:
            result = self.join(values)
        except BridgeError as error:
            raise self.located(error) from error.__cause__
        for name in self._unused:
            raise NoRouteError(
                f"dtype= names {name!r}, which is no key or field here. Correct or remove it."
            )
        if self._uneven:
            self._uneven.check_used()
        return result

    def is_container(self, value: Any) -> bool:
        """Return whether a whole item is joined leaf by leaf, and is not one array of numbers."""
        facts = facts_of(self.graph, type(value))
        if facts.structure is None:  # The walk refuses an unknown object that holds arrays.
            return not (facts.is_array or self.graph.leaf_kind(value)) and holds_arrays(
                self.graph, value
            )
        if not facts.is_nest:
            return True
        return self._starts_with_array(value) or self._is_record(value) or not is_numbers(value)

    def join(self, values: Sequence[Any]) -> Any:
        """Return what stands at one place of all items, joined."""
        how, first = self._how, values[0]
        if self._keep and is_kept(type(first), self._keep):
            return gather(how, values)
        structure, own_join, transpose, _, _, is_list = facts_of(self.graph, type(first))
        if structure is None and (result := self._joiner.by_plan(values)) is not NotImplemented:
            return result
        structure = structure or structure_of(self.graph, type(first))  # It may be a pytree by now.
        if own_join:
            return self._join_own(own_join, structure, values)
        if structure is None or (is_list and self._are_rows(values)):
            return self._join_leaf(values)
        if id(first) in self._seen:
            self.check_repeats(f"Take the shared part out, and {how} it once.")
        self._seen[id(first)] = first
        across = Structure(
            lambda _: _transposed(values, structure, transpose), structure.join, structure.step
        )
        visit = self._join_named if self._uneven or self._dtypes else self.join
        keys, _, joined = self.descend(first, across, visit)
        if self._uneven and Masked in map(type, joined):
            keys, joined = with_masks(first, keys, joined)
        if how == "concat" and isinstance(first, Example):
            if any(example.padding for example in values[:-1]):
                raise LossError("Only the last batch may have padding. Cut it from the others.")
            schema = filter(None, map(first.declared, keys))
            return Example(dict(zip(keys, joined, strict=True)), schema, values[-1].padding)
        if not structure.merge:
            return structure.join(first, keys, joined)
        built = structure.merge(how, values, keys, joined)
        if structure.has_attributes:  # An array that all items have in an attribute stays one.
            outside = chain(self._around, self.open_ids())
            loose = loose_attributes(self.graph, first, lambda: built, self._keep, outside)
            options: dict[str, Any] = self._arguments | {"keep": self._keep}
            options["dtype"] = self._joiner.request.dtype
            for name, item in (convert(loose, **options) if loose else loose).items():
                store_attribute(built, name, item)
        return built

    def _join_named(self, values: Sequence[Any]) -> Any:
        """Join a container's child, with the options that go by its name."""
        name, outer = self.keys()[-1], self._joiner
        if name in self._dtypes:
            self._unused.pop(name, None)
            self._joiner = outer.with_dtype(self._dtypes[name])
        could_be_meant = partial(has_rows, self.graph, values)
        options = self._uneven and self._uneven.options_for(name, self.path, could_be_meant)
        if options and any(value is not None for value in values):
            request = self._joiner.request
            options = self._target_for(values) | options | {"dtype": request.dtype}
            result = join_rows(values, options, floats_only=request.floats_only)
            result = Masked(*result) if type(result) is tuple else result
        else:
            result = self.join(values)
        self._joiner = outer
        return result

    def _target_for(self, _values: Sequence[Any]) -> dict[str, Any]:
        return self._arguments

    def _join_own(self, own_join: Callable[..., Any], structure: Any, values: Sequence[Any]) -> Any:
        """Hand the values to their class's own join. Options by name apply to what it gives."""
        options = self._arguments | ({"pad": self._uneven} if self._uneven else {})
        if not self._dtypes:
            return own_join(self._how, values, options)
        result = own_join(self._how, values, options | {"dtype": self._joiner.request.dtype})
        # Below the root, the other names are for other parts of the items.
        own = structure.split(values[0])[0] if self.keys() else self._dtypes
        named = {name: dtype for name, dtype in self._dtypes.items() if name in own}
        self._unused = {name: dtype for name, dtype in self._unused.items() if name not in named}
        return convert(result, dtype=named)

    def _join_leaf(self, values: Sequence[Any]) -> Any:
        if (types := set(map(type, values))) == {_NONE}:
            return None
        samples = () if types <= PLAIN else {type(value): value for value in values}.values()
        if any(map(self.graph.leaf_kind, samples)):
            return join(self._how, values, self._joiner.request)
        # `_are_rows` has searched lists. One search of all items is faster than one for each.
        found = arrays_in(self.graph, values, self._keep, limit=MOST_OBJECTS + 100 * len(values))
        if samples and not is_nest(type(values[0])) and any(True for _ in found):
            for value in {id(value): value for value in values}.values():
                if structure_of(self.graph, type(value)) and holds_arrays(self.graph, value):
                    raise LossError("It holds arrays in only some items. Give all one structure.")
                refuse_hidden(self.graph, value, self._keep)
        return gather(self._how, values)

    def _starts_with_array(self, value: Sequence[Any]) -> bool:
        return len(value) > 0 and facts_of(self.graph, type(value[0])).is_array

    def _is_record(self, value: object) -> bool:
        """Return whether the value is a tuple whose positions mean different things."""
        if not isinstance(value, tuple):
            return False
        types = set(map(type, value)) - {_NONE}
        sorts = {issubclass(cls, _TEXT) for cls in types if is_scalar(cls)}
        return len(sorts) > 1 or any(structure_of(self.graph, cls) or cls is range for cls in types)

    def _are_rows(self, values: Sequence[Any]) -> bool:
        """Return whether lists or tuples are rows of values, and not a structure around arrays."""
        if self._starts_with_array(values[0]) or self._is_record(values[0]):
            return False
        seen, pending = {}, [value for value in values[::-1] if is_nest(type(value))]
        while pending:
            children = pending.pop()
            if (types := set(map(type, children))) <= PLAIN or all(map(is_scalar, types)):
                continue
            for child in children:
                if id(child) not in seen:
                    seen[id(child)] = child
                    if structure := facts_of(self.graph, type(child)).structure:
                        pending.append(structure.split(child)[1])
                    elif self.graph.leaf_kind(child) or holds_arrays(self.graph, child, self._keep):
                        return False
        return True


def _transposed(values: Sequence[Any], structure: Structure, transpose: Any) -> Transposed:
    first = values[0]
    if countOf(map(type, values), type(first)) != len(values):
        index = next(i for i, value in enumerate(values) if type(value) is not type(first))
        raise NoRouteError(
            f"Item {index} is a {type_name(type(values[index]))}, and item 0 a "
            f"{type_name(type(first))}. Give all items one structure."
        )
    try:
        if transpose:
            return transpose(values)  # type: ignore[no-any-return]
    except (AttributeError, KeyError, ValueError):
        pass  # The loop finds the item that differs.
    split = structure.parts or structure.split
    keys, rows = split(first)[0], []
    for index, value in enumerate(values):
        own, children = split(value)
        if own != keys:
            if odd := set(own) ^ set(keys):
                advice = ", or put rows in a list" * (type(first) is tuple)
                raise LossError(
                    f"Items 0 and {index} differ in {odd.pop()!r}. "
                    f"Give all items one structure{advice}."
                )
            children = list(map(dict(zip(own, children, strict=True)).get, keys))
        if index and isinstance(value, Example):
            _check_meaning(first, value, index)
        rows.append(children)
    return keys, [*zip(*rows, strict=True)]


def _check_meaning(first: Example, other: Example, index: int) -> None:
    for name in first:
        meanings = {(a.categories, a.zone) for a in (first.schema[name], other.schema[name])}
        if len(meanings) > 1:
            raise LossError(
                f"Column {name!r} has other categories or another zone in item {index}. "
                "Declare the same for all."
            )
