"""The one walk over nested values. Converting, joining and `bridge` each bring their own visits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from bridgecore._containers.numbers import MAX_DEPTH, is_nest, is_numbers
from bridgecore._containers.structures import Structure, structure_of
from bridgecore._errors import BridgeError, NoRouteError, SizeError, located
from bridgecore._graph.failures import diagnose
from bridgecore._graph.graph import Graph

Visit = Callable[[Any], Any]
"""What a walk calls on one child of a container."""

_FEW = 10_000
_MOST_REPEATS = 1000


class Visits(dict[type, Visit]):
    """What to do with a value of each class. `choose(cls)` is asked once for each."""

    def __init__(self, choose: Callable[[type], Visit]) -> None:
        self._choose = choose

    def __missing__(self, cls: type) -> Visit:
        self[cls] = visit = self._choose(cls)
        return visit


Visited = tuple[Sequence[Any], list[Any], list[Any]]
"""A container's keys, its children, and what their visits returned."""


class Walk:
    """Knows where it is in a nested value, and refuses cycles and runaway nesting."""

    def __init__(self, graph: Graph, root: object) -> None:
        self.graph = graph
        self._unchecked = [root]
        # The open containers by id, each with its structure, its keys and the results so far.
        self._open: dict[int, tuple[Structure, Sequence[Any], list[Any]]] = {}

    def descend(self, container: object, structure: Structure, visits: Visits | Visit) -> Visited:
        """Visit each child of the container in order, by its class or all with one function."""
        if id(container) in self._open:
            raise NoRouteError("The container holds itself. Break the cycle.")
        if len(self._open) >= MAX_DEPTH:
            raise NoRouteError(f"Containers nest more than {MAX_DEPTH} deep. Flatten them.")
        child = container
        results: list[Any] = []
        try:
            keys, children = structure.split(container)
            self._open[id(container)] = structure, keys, results
            if isinstance(visits, Visits):
                for child in children:
                    results.append(visits[type(child)](child))
            else:
                for child in children:
                    results.append(visits(child))
        except BridgeError:
            raise
        except Exception as error:
            raise diagnose(error, child) from error
        del self._open[id(container)]
        return keys, children, results

    def keys(self) -> tuple[Any, ...]:
        """Return the keys that lead to the value being visited."""
        return tuple([keys[len(results)] for _, keys, results in self._open.values()])

    def open_ids(self) -> Iterable[int]:
        """Return the ids of the containers around the value being visited."""
        return self._open.keys()

    def path(self) -> str:
        """Return those keys as the subscripts and attributes that follow them."""
        levels = self._open.values()
        return "".join(each.step.format(keys[len(results)]) for each, keys, results in levels)

    def located(self, error: BridgeError) -> BridgeError:
        """Return the error, starting with the path at which the walk has stopped."""
        path = self.path()
        return located(error, f"At {path[:200]}{'...' * (len(path) > 200)}") if path else error

    def check_repeats(self, fix: str) -> None:
        """Call this before walking a container again. It raises if the result would be huge.

        One container in many places is ordinary. Sharing at every level doubles the size each time.
        """
        if self._unchecked:
            unfolded, stored = _Count(self.graph, None).of(self._unchecked.pop())
            if unfolded > max(_FEW, stored * min(stored, _MOST_REPEATS)):
                raise SizeError(
                    f"Containers are shared at so many levels that {stored:,} items would become "
                    f"{unfolded:,}. {fix}"
                )


class _Count(Walk):
    """Counts the items of a value, with each shared container in every place and in one."""

    def of(self, root: object) -> tuple[int, int]:
        self._seen: dict[int, tuple[int, list[Any]]] = {}  # The children keep the ids in use.
        return self._size(root), sum(len(children) for _, children in self._seen.values())

    def _size(self, value: object) -> int:
        if id(value) not in self._seen:
            if (structure := structure_of(self.graph, type(value))) is None:
                return 1
            self._seen[id(value)] = 1, []  # A cycle is for the caller's own walk to report.
            if not (is_nest(type(value)) and is_numbers(value)):
                _, children, sizes = self.descend(value, structure, self._size)
                self._seen[id(value)] = 1 + sum(sizes), children
        return self._seen[id(value)][0]
