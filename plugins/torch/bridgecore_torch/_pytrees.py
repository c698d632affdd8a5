"""The classes that are registered with torch as pytrees, and torch-geometric's graphs."""

from __future__ import annotations

import copy
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from bridgecore import NoRouteError
from bridgecore.plugin import Structure, pytree


def structure_of(cls: type) -> Structure | None:
    """Return how to take the class apart, if it is a pytree or a graph."""
    if issubclass(cls, getattr(sys.modules.get("torch_geometric.data.data"), "BaseData", ())):
        return _GRAPH
    return _NODE if cls in _registered() else None


def _registered() -> Any:
    """Return torch's table of pytrees. It is not public; without it, its classes are unknown."""
    return getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", {})


def _flatten(value: object) -> tuple[Sequence[Any], list[Any], Any]:
    node = _registered()[type(value)]
    children, context = node.flatten_fn(value)
    keys: Sequence[Any] = range(len(children))
    if node.flatten_with_keys_fn:
        keys = [key for key, _ in node.flatten_with_keys_fn(value)[0]]
    return keys, list(children), (node.unflatten_fn, context)


def _stores(graph: Any) -> dict[Any, Any]:
    """Return a graph's stores by node or edge type. None has what belongs to the whole graph."""
    typed = [*graph.node_items(), *graph.edge_items()] if hasattr(type(graph), "node_items") else []
    return {None: graph.stores[0], **dict(typed)}


def _split_graph(graph: Any) -> tuple[Sequence[Any], list[Any]]:
    stores = {name: dict(store.items()) for name, store in _stores(graph).items()}
    items = stores.pop(None) | stores
    return list(items), list(items.values())


def _join_graph(graph: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    """A copy has stores of its own. The slices of a batch stay on the host, as under `to`."""
    built = copy.copy(graph)
    stores = _stores(built)
    for key, child in zip(keys, children, strict=True):
        store, items = (stores[key], child) if key in stores else (stores[None], {key: child})
        for name, item in items.items():
            store[name] = item
    return built


def _refuse_join(_graph: object) -> NoReturn:
    raise NoRouteError("Joining graphs must renumber their nodes. Use Batch.from_data_list.")


_NODE = pytree(_flatten, lambda definition, children: definition[0](children, definition[1]))
_GRAPH = Structure(_split_graph, _join_graph, parts=_refuse_join)
