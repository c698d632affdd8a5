"""Finds the installed plugins on first use, and adds those that are registered by hand."""

from __future__ import annotations

import difflib
import threading
from importlib.metadata import entry_points

import pluggy

from bridgecore._errors import PluginError
from bridgecore._graph import hooks
from bridgecore._graph.graph import Graph
from bridgecore._graph.model import SPARSE, Traits
from bridgecore._graph.registry import Registry
from bridgecore._known import EXTRAS
from bridgecore._types import declarations

# Reentrant, because a plugin's module may call register() while it is being discovered.
_lock = threading.RLock()
_graph: Graph | None = None
_ready = False
_plugins: list[object] = []


def current_graph() -> Graph:
    """Return the graph of all plugins."""
    if _ready and _graph is not None:
        return _graph
    with _lock:
        return _graph or _discover()


def traits_of(value: object) -> Traits:
    """Return what the value's own plugin knows of it, such as the name of its dtype."""
    return current_graph().kind_of(value).describe(value)


def is_sparse(value: object) -> bool:
    """Return whether the value is a sparse tensor of any framework."""
    kind = current_graph().leaf_kind(value)
    return kind is not None and kind.family in SPARSE


def add_plugin(plugin: object) -> None:
    """Add a plugin, or raise and leave the graph as it was. Adding one twice changes nothing."""
    global _graph
    with _lock:
        old = current_graph()
        if any(plugin is known for known in _plugins):
            return
        registry = declarations_of(getattr(plugin, "__name__", type(plugin).__name__), plugin)
        graph = Graph([*old.registries, registry], old.broken)
        graph.check_unique([*registry.kinds, *registry.edges])
        _check_edges(registry, graph)
        _plugins.append(plugin)
        _graph = graph


def _discover() -> Graph:
    global _graph, _ready
    broken: dict[str, Exception] = {}
    _graph = Graph([declarations_of("bridgecore", declarations)], broken)
    try:
        # pluggy's own loader would stop at the first plugin that fails.
        for point in sorted(entry_points(group=hooks.PROJECT), key=lambda point: point.name):
            try:
                plugin = point.load()
                if not any(plugin is known for known in _plugins):
                    registry = declarations_of(point.name, plugin)
                    _graph = Graph([*_graph.registries, registry], broken)
                    _plugins.append(plugin)
            except Exception as error:
                broken[point.name] = error
    except BaseException:
        # An interrupt must not leave half a graph for the next call.
        _graph = None
        _plugins.clear()
        raise
    sound = []
    for registry in _graph.registries:
        try:
            _check_edges(registry, _graph)
            sound.append(registry)
        except PluginError as error:
            broken[registry.plugin] = error
    _graph, _ready = Graph(sound, broken), True
    return _graph


def declarations_of(name: str, plugin: object) -> Registry:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    registry = Registry(name)
    try:
        manager.register(plugin, name)
        manager.check_pending()
        if not manager.hook.bridgecore_register.get_hookimpls():
            raise PluginError(
                f"Plugin {name!r} has no hook. Give it a function "
                "bridgecore_register(registry), decorated with @bridgecore.plugin.hookimpl."
            )
        manager.hook.bridgecore_register(registry=registry)
    except PluginError:
        raise
    except Exception as error:
        raise PluginError(
            f"Plugin {name!r} failed while registering ({type(error).__name__}: {error}). "
            "Fix its bridgecore_register hook."
        ) from error
    return registry


def _check_edges(registry: Registry, graph: Graph) -> None:
    """Refuse edges with a misspelt end, or with a requirement that nothing can decide."""
    for edge in registry.edges:
        where = f"Plugin {registry.plugin!r}: the edge from {edge.source!r} to {edge.target!r}"
        for end in (edge.source, edge.target):
            # An edge to a framework that is merely absent is optional, not wrong.
            close = difflib.get_close_matches(end, graph.kinds, n=1, cutoff=0.8)
            if end not in graph.kinds and end.partition(".")[0] not in EXTRAS and close:
                raise PluginError(f"{where} names no kind. Did you mean {close[0]!r}?")
        source = graph.kinds.get(edge.source)
        for need in edge.requires:
            if source and not (need.test or (source.address if need.boundary else source.traits)):
                raise PluginError(
                    f"{where} has a requirement that {edge.source!r} cannot answer "
                    f"({need.failure}). Give the requirement a test, or the kind "
                    f"{'an address' if need.boundary else 'a traits'} function."
                )
