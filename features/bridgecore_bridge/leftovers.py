"""Refuses a result that would take the function's own arrays to its caller."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from bridgecore import BridgeError
from bridgecore.extend import Graph, located, loose_attributes, refuse_hidden, structure_of
from bridgecore_bridge.trees import Path, spell

_PLAIN = frozenset({dict, list, tuple, str, int, float, bool, type(None)})


class Leftovers:
    """Checks the parts of one call's result that are no arrays.

    Attributes:
        passed: By id, the class of each argument that passed through, and so may pass back.
    """

    def __init__(self, graph: Graph, keep: tuple[type, ...], passed: Iterable[object]) -> None:
        self._graph, self.keep = graph, keep
        self.passed = {id(value): type(value) for value in passed}

    def check(self, caller: str, value: Any, path: Path) -> None:
        """Raise if the value holds an array of another framework where no walk reaches it."""
        graph, cls = self._graph, type(value)
        if cls in _PLAIN or self.passed.get(id(value)) is cls or graph.leaf_kind(value):
            return
        hidden = value
        if structure := structure_of(graph, cls):
            if not structure.has_attributes:
                return
            keys, children = structure.split(value)
            rebuilt = partial(structure.join, value, keys, children)
            hidden = loose_attributes(graph, value, rebuilt, self.keep, map(id, children))
        try:
            refuse_hidden(
                graph, value, self.keep, lambda x: graph.framework_of(x) != caller, hidden
            )
        except BridgeError as error:
            raise located(error, f"At the result{spell(path)}") from None
