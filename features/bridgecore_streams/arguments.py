"""Checks the arguments of readers, streams and datasets."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from bridgecore import ArgumentError
from bridgecore.extend import Graph, current_graph, parse
from bridgecore_tables.wanted import Wanted

LAST_BATCHES = ("short", "drop", "pad")
_KEYS = (type(None), str, int)  # Those of their values that are equal mean the same.


def integer(name: str, value: Any, least: int) -> int:
    """Return the value as an int, or raise."""
    if type(value) is int and value >= least:
        return value
    with suppress(TypeError):
        if not isinstance(value, bool) and operator.index(value) >= least:
            return operator.index(value)
    raise ArgumentError(f"{name} must be an integer of at least {least}; got {value!r}.")


def choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise unless the value is one of the choices."""
    if type(value).__hash__ is None or value not in choices:
        raise ArgumentError(f"{name} must be one of {choices}; got {value!r}.")


def share(name: str, value: Any) -> tuple[int, int]:
    """Return `(index, count)`, or raise."""
    with suppress(TypeError, ValueError):
        index, count = map(operator.index, value)
        if 0 <= index < count:
            return index, count
    raise ArgumentError(
        f"{name}={value!r} is not valid. Pass (index, count), with an index from 0 to count - 1."
    )


def names(option: str, value: Any) -> tuple[str, ...] | None:
    """Return the chosen columns' names. One name alone is one column."""
    if value is None:
        return None
    if isinstance(value, (set, frozenset)) and len(value) > 1:
        value = sorted(value, key=str)  # A set's own order differs from process to process.
    is_many = isinstance(value, Iterable) and not isinstance(value, str)
    found = tuple(map(str, value if is_many else [value]))
    if not found:
        raise ArgumentError(f"{option}={value!r} has no names. Pass one or more, or None.")
    name, count = Counter(found).most_common(1)[0]
    if count > 1:
        raise ArgumentError(f"{option}= names {name!r} twice. List each one once.")
    return found


def check_known(
    option: str, names: Iterable[Any], known: Collection[Any], noun: str = "column"
) -> None:
    """Raise if the option has a name that is not among the known ones."""
    for name in names:
        if name not in known:
            import difflib

            close = difflib.get_close_matches(str(name), list(map(str, known)), n=1)
            listed = ", ".join(map(repr, list(known)[:20])) + ", ..." * (len(known) > 20)
            fix = f"Did you mean {close[0]!r}?" if close else f"Choose from {listed}."
            raise ArgumentError(f"{option}= names {name!r}, which is no {noun} here. {fix}")


def values(dtype: object, fill: object) -> tuple[Any, Any]:
    """Return `dtype=` and `fill=` as plain values that pickle, or dicts of them by name."""
    if dtype is None and fill is None:
        return None, None
    is_plain = type(dtype) in _KEYS and type(fill) in _KEYS
    return (_plain_values if is_plain else _values)(current_graph(), dtype, fill)


def _values(graph: Graph, dtype: object, fill: object) -> tuple[Any, Any]:
    wanted = Wanted(None, dtype)
    request = parse(graph, None, {"dtype": wanted.dtype, "fill": fill})
    return (
        {str(n): each for n, each in request.dtypes} | wanted.named or request.dtype or wanted.bare,
        {str(name): each.value for name, each in request.fills}
        or (request.fill.value if request.fill else None),
    )


_plain_values = lru_cache(maxsize=64)(_values)


def by_name(option: str, value: object, example: str) -> dict[str, Any]:
    """Return an option that maps columns' names to something."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{option}= takes a mapping by column, such as {example}.")
    return {str(name): item for name, item in value.items()}


def ragged(layout: object, padded: Collection[str]) -> tuple[str, ...]:
    """Return the columns that `layout=` asks to keep ragged."""
    found = by_name("layout", layout, "{'input_ids': 'ragged'}")
    for name, value in found.items():
        if not (isinstance(value, str) and value == "ragged"):
            raise ArgumentError(
                f"layout= has {value!r} for {name!r}. A reader takes only 'ragged'."
            )
        if name in padded:
            raise ArgumentError(f"layout= and pad_values= both name {name!r}. Remove it from one.")
    return tuple(found)


def vocabularies(categories: object) -> dict[str, Any]:
    """Return each column's categories as a tuple."""
    found = by_name("categories", categories, "{'size': ['S', 'M', 'L']}")
    for name, words in found.items():
        # A set's order differs from process to process, and so would the codes.
        if isinstance(words, (str, bytes, set, frozenset, Mapping)) or not isinstance(
            words, Iterable
        ):
            raise ArgumentError(
                f"The categories of {name!r} are a {type(words).__name__}. "
                "Pass a list, in the order of their codes."
            )
        listed = getattr(words, "to_pylist", None) or getattr(words, "tolist", None)
        found[name] = words = tuple(listed() if listed else words)
        if not all(isinstance(word, Hashable) for word in words) or len({*words}) < len(words):
            raise ArgumentError(
                f"The categories of {name!r} repeat, or are not single values. List each one once."
            )
    return found
