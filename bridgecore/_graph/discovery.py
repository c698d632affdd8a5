"""Finds the installed plugins on first use, and adds those that are registered by hand."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Mapping, Sequence
from importlib.metadata import entry_points

import pluggy

from bridgecore._errors import PluginError, closest
from bridgecore._graph import hooks
from bridgecore._graph.graph import Graph
from bridgecore._graph.inference import with_traits
from bridgecore._graph.model import Edge, Traits
from bridgecore._graph.records import DENSE
from bridgecore._graph.registry import Registry
from bridgecore._graph.sites import blame, package_of, raising_site
from bridgecore._known import EXTRAS, HOST, install_hint

# It is not held while a plugin is imported: another thread may be importing that plugin, and about
# to call register(). It is reentrant, because a plugin's hook may call register() too.
_lock = threading.RLock()
_graph: Graph | None = None
_found: list[Registry] = []
"""The declarations so far. Racing threads, or a call after an interrupt, go on from here."""
_plugins: list[object] = []
_this_thread = threading.local()


def current_graph() -> Graph:
    """Return the graph of all plugins. A plugin that is being discovered gets those before it."""
    if _graph is not None:
        return _graph
    if getattr(_this_thread, "is_discovering", False):
        return _joined(_found, {})
    try:
        _this_thread.is_discovering = True
        return _discover()
    finally:
        _this_thread.is_discovering = False


def traits_of(value: object) -> Traits:
    """Return what the value's own plugin knows of it, such as the name of its dtype."""
    return current_graph().kind_of(value).describe(value)


def add_plugin(plugin: object) -> None:
    """Add a plugin, or raise and leave the graph as it was. Adding one twice changes nothing."""
    global _graph
    current_graph()  # Discover without the lock.
    with _lock:
        if _is_added(plugin):
            return
        registry = declarations_of(getattr(plugin, "__name__", type(plugin).__name__), plugin)
        old = current_graph()
        graph = _joined([*old.registries, registry], old.broken)
        graph.claims.check_all(registry.claims)
        _check(registry, graph)
        if _graph is None:
            _found.append(registry)
        else:
            _graph = graph
        _plugins.append(plugin)


def _is_added(plugin: object) -> bool:
    return any(plugin is known for known in _plugins)


def _discover() -> Graph:
    global _graph
    broken: dict[str, Exception] = {}
    # pluggy's own loader would stop at the first plugin that fails.
    points = entry_points(group=hooks.PROJECT)
    for point in sorted(points, key=lambda point: point.name):
        try:
            # An entry point's extras name the plugins that it is built on.
            if points.names.issuperset(point.extras):
                _note(point.name, point.load())
        except Exception as error:
            broken[point.name] = error
    with _lock:
        _graph = _graph or _sound_part(_joined(_found, broken))
        return _graph


def _note(name: str, plugin: object) -> None:
    with _lock:
        if _graph is None and not _is_added(plugin):
            _found.append(declarations_of(name, plugin))
            _plugins.append(plugin)


def _joined(registries: Sequence[Registry], broken: Mapping[str, Exception]) -> Graph:
    """Return the graph, in which each kind has its family and, where they can be read, traits."""
    families = {layout: f for r in registries for f in r.families for layout in f.hubs}
    hubs = {hub for f in families.values() if not f.by_column for hub in f.hubs.values()}
    bound = list(map(copy.copy, registries))
    for registry in bound:
        kinds = [kind.of_family(families.get(kind.layout, kind.family)) for kind in registry.kinds]
        registry.kinds = [with_traits(k, registry.edges, hubs, current_graph) for k in kinds]
    return Graph(bound, broken)


def _sound_part(graph: Graph) -> Graph:
    """Return the graph without the plugins whose declarations are wrong."""
    sound, broken = [], dict(graph.broken)
    for registry in graph.registries:
        try:
            _check(registry, graph)
            sound.append(registry)
        except PluginError as error:
            broken[registry.plugin] = error
    return graph if len(sound) == len(graph.registries) else Graph(sound, broken)


class _Only:
    """Shows pluggy one hook. It would take a millisecond to inspect a whole module."""

    def __init__(self, hook: object) -> None:
        self.bridgecore_register = hook

    def __dir__(self) -> list[str]:
        return ["bridgecore_register"]


def declarations_of(name: str, plugin: object) -> Registry:
    """Run the plugin's hook. Whatever goes wrong is raised with its name and its line."""
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(_Only(hooks.bridgecore_register))  # type: ignore[arg-type]
    hook = getattr(plugin, "bridgecore_register", None)
    code = getattr(hook, "__code__", None)
    home = (
        f"{code.co_filename}:{code.co_firstlineno}" if code else getattr(plugin, "__file__", None)
    )
    try:
        manager.register(_Only(hook) if hook else plugin, name)
        manager.check_pending()
        implementations = manager.hook.bridgecore_register.get_hookimpls()
        if not implementations:
            raise PluginError(
                "it has no hook. Give it a function bridgecore_register(registry), decorated "
                "with @bridgecore.plugin.hookimpl."
            )
        registry = Registry(name, package_of(implementations[0].function.__module__))
        manager.hook.bridgecore_register(registry=registry)
    except Exception as error:
        what = f"it failed while registering ({type(error).__name__}: {error}). Correct that line."
        raise PluginError(
            f"{blame(name, raising_site(error) or home)}: "
            f"{error if isinstance(error, PluginError) else what}"
        ) from error
    return registry


def _check(registry: Registry, graph: Graph) -> None:
    """Refuse a misspelt kind, or a requirement that nothing can decide."""
    for kind in registry.kinds:
        # The plugin that declares the family may be the one that is broken.
        if kind.layout not in (DENSE, *graph.families) and not graph.broken:
            advice = (
                f"Use one of {tuple(graph.families)}." if graph.families else install_hint(HOST)
            )
            raise PluginError(
                f"{blame(kind.plugin, kind.site)}: kind {kind.name!r} has "
                f"family={kind.layout!r}, which no plugin declares. {advice}"
            )
    for name, site in registry.mentions.items():
        is_known = name in graph.kinds or name in graph.frameworks
        if not is_known and (fix := _misspelling(name, registry, graph)):
            raise PluginError(f"{blame(registry.plugin, site)}: it names no kind {name!r}. {fix}")
    for edge in registry.edges:
        for end in (edge.source, edge.target):
            if end not in graph.kinds and (fix := _misspelling(end, registry, graph)):
                raise _mistake(edge, f"names no kind {end!r}. {fix}")
        source = graph.kinds.get(edge.source)
        for need in edge.requires:
            if source and not (need.test or (source.address if need.boundary else source.traits)):
                raise _mistake(
                    edge,
                    f"has a requirement that {edge.source!r} cannot answer ({need.failure}). "
                    "Give the requirement a test, or the kind "
                    f"{'an address' if need.boundary else 'a traits'} function.",
                )


def _misspelling(name: str, registry: Registry, graph: Graph) -> str | None:
    """Return the fix for an unknown kind, unless its plugin may merely be absent."""
    framework = package_of(name)
    if framework in EXTRAS and framework not in graph.frameworks:
        return None
    if close := closest(name, graph.kinds, cutoff=0.8):
        return f"Did you mean {close!r}?"
    is_own = any(kind.framework == framework for kind in registry.kinds)
    return "Declare it, or correct the name." if is_own else None


def _mistake(edge: Edge, text: str) -> PluginError:
    return PluginError(
        f"{blame(edge.plugin, edge.site)}: the edge from {edge.source!r} to {edge.target!r} {text}"
    )


def _renew_lock() -> None:
    """The thread that held the lock at the fork is not in the child to release it."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
