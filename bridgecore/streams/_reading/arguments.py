"""A reader's arguments, checked."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from bridgecore._errors import NoRouteError
from bridgecore._graph.discovery import current_graph
from bridgecore._planning.request import parse
from bridgecore._types.example import Attribute
from bridgecore.streams._reading.shares import Share

LAST_BATCHES = ("short", "drop", "pad")


def integer(name: str, value: Any, least: int) -> int:
    """Return the value as an int, or raise."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise NoRouteError(f"{name}={value!r} is not valid. Pass an integer from {least} up.")
    return operator.index(value)


def share(name: str, value: Any) -> Share:
    """Return `(index, count)` as a Share, or raise."""
    try:
        found = Share(*map(operator.index, value))
        if 0 <= found.position < found.among:
            return found
    except TypeError:
        pass
    raise NoRouteError(
        f"{name}={value!r} is not valid. Pass (index, count), with an index from 0 to count - 1."
    )


def names(columns: Any) -> tuple[str, ...] | None:
    """Return the chosen columns' names. One name alone is one column."""
    if columns is None:
        return None
    is_many = isinstance(columns, Iterable) and not isinstance(columns, str)
    found = tuple(map(str, columns if is_many else [columns]))
    if not found or len(set(found)) < len(found):
        raise NoRouteError(f"columns={columns!r} is not valid. Name one column or more, each once.")
    return found


def values(dtype: object, fill: object) -> tuple[Any, Any]:
    """Return `dtype=` and `fill=` as plain values that pickle, or dicts of them by name."""
    request = parse(current_graph(), None, {"dtype": dtype, "fill": fill})
    return (
        {str(name): each for name, each in request.dtypes} or request.dtype,
        {str(name): each.value for name, each in request.fills}
        or (request.fill.value if request.fill else None),
    )


def by_name(option: str, value: object, example: str) -> dict[str, Any]:
    """Return an option that maps columns' names to something."""
    if not isinstance(value, Mapping | None):
        raise NoRouteError(f"{option}= takes a mapping by column, such as {example}.")
    return {str(name): item for name, item in (value or {}).items()}


def vocabularies(categories: object) -> dict[str, Any]:
    """Return each column's categories as a tuple."""
    found = by_name("categories", categories, "{'size': ['S', 'M', 'L']}")
    for name, words in found.items():
        # A set's order differs from process to process, and so would the codes.
        if isinstance(words, (str, bytes, set, frozenset, Mapping)) or not isinstance(
            words, Iterable
        ):
            raise NoRouteError(
                f"The categories of {name!r} are a {type(words).__name__}. "
                "Pass a list, in the order of their codes."
            )
        listed = getattr(words, "to_pylist", None) or getattr(words, "tolist", None)
        found[name] = Attribute(
            name, "int64", categories=listed() if listed else tuple(words)
        ).categories
    return found
