"""Serves a call of `stack`, `concat` or `collate`, by what its items are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from bridgecore import ArgumentError, convert
from bridgecore.extend import (
    current_graph,
    first_scalar,
    is_scalar,
    scalar_types,
    type_name,
)
from bridgecore_documents.batches.classes import facts_of
from bridgecore_documents.batches.join import join
from bridgecore_documents.batches.plans import Joiner, joiner_for
from bridgecore_documents.batches.records import plain_join
from bridgecore_documents.batches.samples import SampleJoin
from bridgecore_documents.batches.trees import TreeJoin, gather, has_rows
from bridgecore_documents.batches.uneven import RAGGED, Uneven, join_rows
from bridgecore_documents.batches.views import How
from bridgecore_trees import goes_by_leaf

_TEXT = (str, bytes)
_NONE = type(None)


def serve(
    name: str,
    items: Iterable[Any],
    to: object,
    like: object,
    dtype: object,
    device: object,
    keep: object,
    pad: object,
    layout: object,
) -> Any:
    """Return the result of the public function of that name."""
    if type(items) is not list or not items:
        items = _listed(name, items)
    if like is None and keep is None and pad is None and layout is None:
        try:
            plain = plain_join(current_graph(), name, to, dtype, device)
        except TypeError:  # An argument is a mapping or unhashable, or it is wrong.
            pass
        else:
            if (result := plain[type(items[0])](items)) is not NotImplemented:
                return result
    arguments = {"to": to, "like": like, "dtype": dtype, "device": device}
    how: How = "concat" if name == "concat" else "stack"
    return _join_all(how, items, arguments, keep, pad, layout, name == "collate")


def _join_all(
    how: How,
    values: list[Any],
    arguments: dict[str, Any],
    keep: object,
    pad: object,
    layout: Any,
    collates: bool,
) -> Any:
    """Return the values as one tensor, or as one container of them."""
    if (arguments["like"] is not None or arguments["device"] is not None) and goes_by_leaf(
        arguments
    ):
        alone = arguments | {"to": None, "like": None, "device": None}
        whole = _join_all(how, values, alone, keep, pad, layout, collates)
        rest: dict[str, Any] = arguments | {"dtype": None, "keep": keep}
        return convert(whole, **rest)
    joiner = joiner_for(current_graph(), how, arguments, keep)
    if pad is None and layout is None:
        if (result := joiner.by_plan(values)) is not NotImplemented:
            return result
        return _joined(joiner, values, arguments, None, collates)
    # Any other layout says nothing of how rows are joined, and applies to the result.
    if isinstance(layout, Mapping):
        later: Any = {name: item for name, item in layout.items() if item not in (RAGGED, None)}
        layout = {name: item for name, item in layout.items() if item == RAGGED}
    else:
        layout, later = (layout, None) if layout == RAGGED else (None, layout)
    result = _joined(joiner, values, arguments, Uneven(pad, layout), collates)
    return convert(result, layout=later, keep=object) if later else result


def _joined(
    joiner: Joiner,
    values: list[Any],
    arguments: dict[str, Any],
    uneven: Uneven | None,
    collates: bool,
) -> Any:
    how, graph, first = joiner.how, joiner.request.graph, values[0]
    walk = (SampleJoin if collates else TreeJoin)(joiner, first, arguments, uneven)
    is_container = walk.is_container(first)
    is_bare = uneven and uneven.bare and not uneven.has_names
    if uneven and is_bare and (not is_container or has_rows(graph, values)):
        return join_rows(values, arguments | uneven.bare)
    if not joiner.gives_tensors and (is_container or graph.kind_of(first).family.is_dense):
        alone = arguments | {"to": None, "like": None, "device": None}
        whole = _joined(
            joiner_for(graph, how, alone, joiner.request.keep), values, alone, uneven, collates
        )
        return convert(whole, **arguments, keep=joiner.request.keep)
    if is_container:
        return walk.run(values)
    if uneven:
        uneven.check_used()
    if facts_of(graph, type(first)).is_array and not is_scalar(type(first)):
        return join(how, values, joiner.request)
    if (result := joiner.of_numbers(values)) is not NotImplemented:
        return result
    if not _is_text(values):
        return join(how, values, joiner.request)
    rows = gather(how, values)
    return convert(rows, **arguments) if any(a is not None for a in arguments.values()) else rows


def _listed(how: str, items: Iterable[Any]) -> list[Any]:
    if type(items) is tuple and items:
        return list(items)
    found = type_name(type(items))
    if isinstance(items, (*_TEXT, Mapping)):
        raise ArgumentError(f"{how} takes several items, and got one {found}. Pass a list of them.")
    try:
        iterator = iter(items)
    except TypeError:
        raise ArgumentError(f"{how} takes several items, and got a {found}. Pass a list.") from None
    if not (values := list(iterator)):
        raise ArgumentError(f"There is nothing to {how}. Pass at least one item.")
    return values


def _is_text(values: list[Any]) -> bool:
    """Return whether the items are texts or lists of them. Bytes alone are an array of numbers."""
    sample = first_scalar(values)
    if isinstance(values[0], bytes) or not isinstance(sample, (*_TEXT, _NONE, list, tuple)):
        return False
    types = (scalar_types(values) or set()) - {_NONE}
    return bool(types) and all(issubclass(cls, _TEXT) for cls in types)
