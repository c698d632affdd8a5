"""Array API libraries without a plugin. The hub declares a kind for each when it is first met."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

from bridgecore._graph.model import Edge, HostCalls, Kind
from bridgecore._graph.references import resolve
from bridgecore._graph.registry import Registry
from bridgecore._graph.sites import package_of

_adding = threading.Lock()
if hasattr(os, "register_at_fork"):  # The thread that holds the lock would not be in the child.
    os.register_at_fork(
        before=_adding.acquire, after_in_parent=_adding.release, after_in_child=_adding.release
    )


class _Graph(Protocol):
    kinds: dict[str, Kind]
    edges: dict[str, list[Edge]]
    frameworks: set[str]
    host_calls: HostCalls | None

    def host(self) -> Kind: ...
    def kind_of(self, value: object) -> Kind: ...


class Libraries:
    """Adds their kinds to a graph. No route between other kinds passes through one."""

    def __init__(self, graph: _Graph) -> None:
        self._graph = graph
        self.registries: dict[tuple[str, str], Registry] = {}

    def kind_of(self, value: Any, generic: Kind) -> Kind:
        """Return the kind of the value's library, if the source kind is a generic protocol's."""
        is_generic = generic.family.is_dense and object in generic.types
        if is_generic and hasattr(type(value), "__array_namespace__"):
            return self._kind(value.__array_namespace__(), type(value))
        return generic

    def kind_for(self, module: ModuleType) -> Kind:
        """Return the kind of the arrays that a namespace makes."""
        array = module.asarray([0])
        kind = self._graph.kind_of(array)
        return self._kind(module, type(array)) if kind.role == "source" else kind

    def named(self, package: str) -> Kind | None:
        """Return the kind of a package that is imported, if it is such a library."""
        home = None if package in self._graph.frameworks else sys.modules.get(package)
        return self.kind_for(home) if home and hasattr(home, "__array_namespace_info__") else None

    def _kind(self, namespace: Any, cls: type) -> Kind:
        graph = self._graph
        key = getattr(namespace, "__name__", cls.__name__), package_of(cls.__module__)
        if key not in self.registries and graph.host_calls:
            host, declare = graph.host(), resolve(graph.host_calls.declare_library)
            with _adding:
                if key not in self.registries:
                    self._add(key, host, lambda *given: declare(*given, namespace, cls))
        return self.registries[key].kinds[0]

    def _add(self, key: tuple[str, str], host: Kind, declare: Callable[..., None]) -> None:
        graph, name, registry = self._graph, re.sub(r"\W", "_", key[0]), Registry(host.plugin)
        while name in graph.kinds or name in graph.frameworks:
            name += "_api"
        declare(registry, name)
        registry.kinds[0] = kind = registry.kinds[0].of_family(host.family)
        # Other threads may be iterating over the graph's dicts, so they are replaced.
        edges = defaultdict(list, graph.edges)
        for edge in registry.edges:
            edges[edge.source] = [*edges[edge.source], edge]
        graph.kinds, graph.edges = graph.kinds | {name: kind}, edges
        self.registries = self.registries | {key: registry}
