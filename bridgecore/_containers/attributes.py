"""A container's attributes. Some are a second view of its items, and some describe them."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain
from types import FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

from bridgecore._containers.numbers import is_scalar

Items = dict[Any, Any]

_ABSENT: Any = object()
_HOLDERS = (dict, list, tuple, SimpleNamespace)
_DEPTH = 3


def attributes_of(value: object) -> dict[str, Any]:
    """Return what an object stores in its dict and slots, without running its class's code."""
    own = _own_dict(value)
    found = {} if own is None or own is value else dict(own)
    for name, slot in _slots(type(value)).items():
        with suppress(AttributeError):
            found[name] = slot.__get__(value)
    return found


def native_base(cls: type) -> type:
    """Return the closest base that makes its instances in C."""
    # Some built-in classes, such as a dict's views, have no `__new__`.
    makers = (b for b in cls.__mro__ if "__new__" in vars(b) or b.__module__ == "builtins")
    return next(base for base in makers if not isinstance(base.__new__, FunctionType))


def is_plain(cls: type) -> bool:
    """Return whether the class's instances have no state but their attributes."""
    return native_base(cls) in (object, SimpleNamespace)


def copy_attributes(value: object, built: Any) -> None:
    """Give a blank object the value's attributes."""
    if _own_dict(value) is value:
        object.__setattr__(built, "__dict__", built)
    for name, attribute in attributes_of(value).items():
        store_attribute(built, name, attribute)


def follow_items(value: object, built: object, old: Items, new: Items) -> None:
    """Make the attributes of a copy that show the value's old items show the new ones."""
    views = _Views(value, built, old, new)
    for name, attribute in attributes_of(built).items():
        if name not in new and isinstance(getattr(type(built), name, None), cached_property):
            store_attribute(built, name, _ABSENT)
        elif (followed := views.follow(name, attribute)) is not attribute:
            store_attribute(built, name, followed)


def settle_attributes(
    built: object, values: Sequence[Any], old: Items, new: Items, construct: Callable[[Items], Any]
) -> None:
    """Leave a joined container only the attributes that are true of all its rows.

    Args:
        built: A copy of the first value, with the joined items.
        values: The containers that were joined.
        old: The first one's items.
        new: The joined items.
        construct: Calls the class with some items, to see which attributes it derives from them.
    """
    first, views = attributes_of(values[0]), _Views(values[0], built, old, new)
    names = [
        name
        for name, attribute in attributes_of(built).items()
        if name in first
        and attribute is not new.get(name, _ABSENT)
        and views.follow(name, first[name]) is first[name]
    ]
    if not names:
        return
    before = attributes_of(construct(old))
    reproduced = {n for n in names if before.get(n) is not None and _same(before[n], first[n])}
    after = attributes_of(construct(new)) if reproduced else {}
    others, lengths = list(map(attributes_of, values[1:])), set(map(_length, old.values())) - {None}
    for name in names:
        if name in reproduced and not _same(after.get(name, before[name]), before[name]):
            store_attribute(built, name, after[name])
        elif _length(first[name]) in lengths or not all(
            _same(first[name], other.get(name, _ABSENT)) for other in others
        ):
            # The class's own methods expect an attribute that it starts as None.
            store_attribute(built, name, None if before.get(name, _ABSENT) is None else _ABSENT)


class _Views:
    """Finds a container's items in its attributes, and puts the new ones in their place."""

    def __init__(self, value: object, built: object, old: Items, new: Items) -> None:
        self._old, self._new = old, new
        # Equal numbers and texts can be one object by chance, so they are found only by name.
        scalars = set(filter(is_scalar, set(map(type, old.values()))))
        self._by_id = {id(value): built} | {
            id(item): new[key]
            for key, item in reversed(old.items())
            if type(item) not in scalars and item is not new[key]
        }

    def follow(self, name: object, held: Any, depth: int = _DEPTH) -> Any:
        """Return what to store under the name: `held` itself, unless it shows an item."""
        if self._old.get(name, _ABSENT) is held:
            return self._new[name]
        if id(held) in self._by_id:
            return self._by_id[id(held)]
        if not isinstance(held, _HOLDERS):
            return self._nested.get(id(held), held) if hasattr(type(held), "shape") else held
        if not (depth and self._shows_items(held, depth)):
            return held
        if isinstance(held, (list, tuple)):
            items = [self.follow(_ABSENT, item, depth - 1) for item in held]
            return getattr(held, "_make", type(held))(items)
        result = copy.copy(held)
        entries = result if isinstance(result, dict) else vars(result)
        for key, item in list(entries.items()):
            entries[key] = self.follow(key, item, depth - 1)
        return result

    def _shows_items(self, held: Any, depth: int) -> bool:
        same_keys = isinstance(held, dict) and held.keys() == self._old.keys()
        if same_keys and all(held[key] is item for key, item in self._old.items()):
            return True
        level, room = [held], 4 * len(self._old) + 16  # Skip large ones, such as a vocabulary.
        for _ in range(depth):
            level = [*chain(*(items for items in map(_contents, level) if len(items) <= room))]
            if not self._by_id.keys().isdisjoint(map(id, level)):
                return True
            if len(level) > room or not any(issubclass(c, _HOLDERS) for c in set(map(type, level))):
                break
        return False

    @cached_property
    def _nested(self) -> dict[int, Any]:
        """The new values of the items' own items, by the ids of the old ones."""
        found: dict[int, Any] = {}
        pending = [(item, self._new[key]) for key, item in self._old.items()]
        while pending:
            old, new = pending.pop()
            if id(old) not in found:
                found[id(old)] = new
                pending += zip(_contents(old), _contents(new), strict=False)
        return found


def _contents(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    return value if isinstance(value, (list, tuple)) else ()


def _own_dict(value: object) -> Any:
    if not type(value).__dictoffset__:
        return None
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None


def _find_slots(cls: type) -> dict[str, Any]:
    bases: Iterable[type] = (b for b in cls.__mro__ if "__slots__" in vars(b) or b is defaultdict)
    return {
        name: slot
        for base in bases
        for name, slot in vars(base).items()
        if isinstance(slot, MemberDescriptorType)
    }


_slots: Callable[[type], dict[str, Any]] = lru_cache(maxsize=1024)(_find_slots)


def store_attribute(value: object, name: str, attribute: object) -> None:
    """Write to an object's dict or slot, without running its class's code."""
    slot = _slots(type(value)).get(name)
    if slot and attribute is _ABSENT:
        slot.__delete__(value)
    elif slot:
        slot.__set__(value, attribute)
    elif attribute is _ABSENT:
        del _own_dict(value)[name]
    else:
        _own_dict(value)[name] = attribute


def _same(first: Any, second: Any) -> bool:
    with suppress(Exception):  # Arrays inside give no single answer.
        return first is second or (type(first) is type(second) and (first == second) is True)
    return False


def _length(value: Any) -> int | None:
    """Return how many rows the value has, if it is a list or an array."""
    if not isinstance(value, (str, bytes, Mapping)):
        with suppress(Exception):
            return len(value)
    return None
