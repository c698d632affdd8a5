"""All plugins' declarations together. Registering makes a new graph.

A graph changes only by gaining the kind of an array API library, which no other route uses.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from types import ModuleType
from typing import TypeVar

from bridgecore._devices import is_host
from bridgecore._dtypes import NUMERIC
from bridgecore._errors import (
    ArgumentError,
    BridgeError,
    NoRouteError,
    PluginError,
    closest,
    type_name,
)
from bridgecore._graph import claims as topics
from bridgecore._graph.claims import Claimed, Claims, target_claim
from bridgecore._graph.libraries import Libraries
from bridgecore._graph.model import Action, Container, Edge, Handler, Kind, Traits
from bridgecore._graph.records import DENSE
from bridgecore._graph.references import TypeRef, loaded_type, resolve
from bridgecore._graph.registry import Registry
from bridgecore._graph.sites import blame, package_of, raising_site
from bridgecore._known import EXTRAS, HOST, READ_WITHOUT_PLUGIN, install_hint

T = TypeVar("T")

NO_ARRAYS = frozenset({str, int, float, bool, type(None)})
"""Classes whose values are never a container's leaves, whatever a plugin says."""


class Graph:
    """Finds kinds by name, type or value, and says what to do when there is none."""

    def __init__(self, registries: Sequence[Registry], broken: Mapping[str, Exception]) -> None:
        self.registries = tuple(registries)
        self.broken = broken
        self.kinds: dict[str, Kind] = {}
        self.edges: dict[str, list[Edge]] = defaultdict(list)
        self.claims = claims = Claims([registry.claims for registry in registries])
        self.aliases = Claimed(claims, topics.NAME, (r.aliases for r in registries))
        self.batches = Claimed(claims, topics.BATCH, (r.batches for r in registries))
        self.datasets = Claimed(claims, topics.DATASET, (r.datasets for r in registries))
        self.engines = Claimed(claims, topics.GRADIENTS, (r.engines for r in registries))
        self.hosts = Claimed(claims, topics.MODULES, (r.hosts for r in registries))
        self.settings = Claimed(claims, topics.SETTINGS, (r.settings for r in registries))
        self.shortcuts = {ends: f for r in registries for ends, f in r.shortcuts.items()}
        self.families = {layout: f for r in registries for f in r.families for layout in f.hubs}
        self.pytrees = [finder for r in registries for finder in r.pytree_finders]
        self.host_calls = next((r.host_calls for r in registries if r.host_calls), None)
        self.frameworks = {kind.framework for r in registries for kind in r.kinds}
        self._targets = {k.framework for r in registries for k in r.kinds if k.role != "source"}
        self._installed = self.frameworks | {registry.plugin for registry in registries}
        self.named: Callable[[str], tuple[Kind, ...]] = lru_cache(1024)(self._find_named)
        self.candidates: Callable[[type], list[Kind]] = lru_cache(1024)(self._find_candidates)
        self.container: Callable[[type], Container | None] = lru_cache(1024)(self._find_container)
        self._by_class: Callable[..., Handler | None] = lru_cache(1024)(self._find_handler)
        self._by_options = [(h.options, h) for r in registries for h in r.handlers if h.options]
        for registry in registries:
            for kind in registry.kinds:
                self.kinds.setdefault(kind.name, kind)
            for edge in registry.edges:
                self.edges[edge.source].append(edge)
        self._declared = tuple(self.kinds.values())
        self._libraries = Libraries(self)

    def _find_named(self, name: str) -> tuple[Kind, ...]:
        """Return the kinds that `to=name` may give."""
        name = self.aliases.get(name, name)
        targets = [kind for kind in self.kinds.values() if kind.role != "source"]
        found = [k for k in targets if k.framework == name and k.role == "target"]
        found = found or [k for k in targets if k.name == name]
        if found:
            self.claims.check_all(target_claim(kind) for kind in found if kind.role == "target")
            return tuple(found)
        if error := self._missing_plugin([name.partition(".")[0]]):
            raise error
        if library := self._libraries.named(name):
            return (library,)
        targets = [kind for kind in self._declared if kind.role != "source"]
        names = {k.framework if k.role == "target" else k.name for k in targets}
        absent = (name for name, plugin in EXTRAS.items() if plugin not in self._installed)
        spellings = {*names, *self.aliases, *absent}
        close = closest(name.lower(), spellings)
        suggestion = f" Did you mean {close!r}?" if close else ""
        raise ArgumentError(
            f"{name!r} is not a target.{suggestion} "
            f"The installed targets are: {', '.join(sorted(names))}.{self._broken_note()}"
        )

    def name_of(self, module: ModuleType) -> str:
        """Return the name that `to=module` stands for: its own, or that of the arrays it makes."""
        name = module.__name__
        if hasattr(module, "asarray") and name not in self._installed:
            kind = self._libraries.kind_for(module)
            return kind.framework if kind.role == "target" else kind.name
        if name in self._targets or name in self.aliases or name in EXTRAS:
            return name
        raise ArgumentError(
            f"The module {name} is no target. Pass a framework's own module, such as torch, or "
            "an array API namespace."
        )

    def _select(self, value: object, candidates: Sequence[Kind]) -> Kind | None:
        for kind in candidates:
            if kind.when is not None and resolve(kind.when)(value):
                return self._libraries.kind_of(value, kind) if kind.role == "source" else kind
        return next((kind for kind in candidates if kind.when is None), None)

    def typed(self, cls: type) -> tuple[Kind, ...]:
        """Return the kinds that `to=cls` may give."""
        closest = [kind for kind in self.candidates(cls) if kind.role != "source"]
        if not closest:
            raise self._missing_plugin(packages_of(cls)) or NoRouteError(
                f"No plugin makes a {type_name(cls)}. Pass a framework's name or array type."
            )
        if cls not in map(loaded_type, closest[0].types):
            raise NoRouteError(
                f"No plugin makes a {type_name(cls)}. "
                f"Convert to {closest[0].name!r}, and build one from the result."
            )
        return tuple([kind for kind in closest if kind.role == "target"] or closest)

    def _find_candidates(self, cls: type) -> list[Kind]:
        """Return the kinds that claim the closest of the class's bases."""
        self.claims.owned_bases(cls)
        claims = [(loaded_type(t), kind) for kind in self._declared for t in kind.types]
        needy = [name for name in packages_of(cls) if name not in READ_WITHOUT_PLUGIN]
        for base in cls.__mro__:
            # The generic protocols have faults that only a framework's own plugin avoids.
            if base is object and self._missing_plugin(needy):
                break
            if found := [kind for claimed, kind in claims if claimed is base]:
                return found
        return []

    def kind_of(self, value: object, candidates: Sequence[Kind] | None = None) -> Kind:
        """Return the value's kind, or raise."""
        cls = type(value)
        if kind := self._select(value, candidates or self.candidates(cls)):
            return kind
        misspelt = self._misspelt_note(cls)
        raise self._missing_plugin(packages_of(cls) + [HOST] * (not misspelt)) or NoRouteError(
            f"A {type_name(cls)} is not an array that any plugin knows. Pass an array, numbers, "
            "or an object with __dlpack__, __array_interface__, __array__ or a buffer; or "
            f"register a plugin for it.{self._broken_note()}{misspelt}"
        )

    def check_can_keep(self, kind: Kind, value: object) -> None:
        """Raise if a result like this value would be a bare array, though the value has labels."""
        if kind.role == "source" and kind.is_named and resolve(kind.is_named)(kind, value):
            cause = f"A {type_name(type(value))} has labels, and no installed plugin makes one."
            fix = self._missing_plugin(packages_of(type(value))) or "Choose a target with to=."
            raise NoRouteError(f"{cause} {fix}")

    def framework_of(self, value: object) -> str | None:
        """Return the value's framework, if that is one that `to=` accepts."""
        kind = self._select(value, self.candidates(type(value)))
        is_target = kind and (kind.role == "target" or kind.framework in self._targets)
        return kind.framework if kind and is_target else None

    def _find_container(self, cls: type) -> Container | None:
        return self.declared(cls, (claim for r in self.registries for claim in r.containers))

    def handler(self, source: type, options: object, target: type | None) -> Handler | None:
        """Return the plugin's handler that serves a call, if there is one."""
        by_class = self._by_class(source, target)
        if options and not (by_class and by_class.source):
            for test, handler in self._by_options:
                if resolve(test)(options):
                    return handler
        return by_class

    def _find_handler(self, source: type, target: type | None) -> Handler | None:
        handlers = [(r.plugin, handler) for r in self.registries for handler in r.handlers]
        by_source = {p: h for p, h in handlers if h.source and resolve(h.source)(self, source)}
        found = by_source or {
            p: h for p, h in handlers if h.target and target and resolve(h.target)(self, target)
        }
        if len(found) > 1:
            raise PluginError(
                f"Plugins {' and '.join(map(repr, found))} both declare a handler for a "
                f"{type_name(source if by_source else target or source)}. Remove one of them."
            )
        return next(iter(found.values()), None)

    def declared(self, cls: type, declared: Iterable[tuple[TypeRef, T]]) -> T | None:
        """Return what is declared for the closest base that leads to no other declared class."""
        owned = self.claims.owned_bases(cls)
        above = {parent for base in owned for parent in base.__mro__[1:]}
        items = {loaded_type(reference): item for reference, item in declared}
        return next((items[b] for b in cls.__mro__ if b in items and b not in above), None)

    def leaf_kind(self, value: object) -> Kind | None:
        """Return the value's kind if it is an array, and None if it is anything else."""
        if (cls := type(value)) in NO_ARRAYS:
            return None
        if kind := self._select(value, self.candidates(cls)):
            return kind if kind.leaf else None
        is_array = any(hasattr(cls, name) for name in ("__array__", "__dlpack__", "shape"))
        if is_array and (error := self._missing_plugin([*packages_of(cls), HOST])):
            raise error
        return None

    def holds_text(self, target: Kind) -> bool:
        """Return whether the target's framework has dense arrays of text."""
        return target.family.is_dense and any(
            "string" in (kind.current_dtypes() or ("string",))
            for kind in self.kinds.values()
            if (kind.framework, kind.layout, kind.role) == (target.framework, DENSE, "target")
        )

    def spell(self, value: object) -> str | None:
        """Return the name of a framework's dtype or device object."""
        answers: dict[str, str] = {}
        self._libraries.named(package_of(type(value).__module__))  # It may spell its own objects.
        for registry in (*self.registries, *self._libraries.registries.values()):
            for reference, function in registry.spellings:
                cls = loaded_type(reference)
                if cls and isinstance(value, cls) and (name := resolve(function)(value)):
                    answers.setdefault(str(name), registry.plugin)
                    break
        if len(answers) > 1:
            readings = " and ".join(f"{by!r} as {name!r}" for name, by in answers.items())
            raise PluginError(
                f"Plugins read {value!r} differently: {readings}. Remove one of the spellings, "
                "or pass the name."
            )
        return next(iter(answers), None)

    def exported_traits(self, value: object) -> Traits | None:
        """Return the dtype or device that the value gives by DLPack, or None if it gives none."""
        if self.host_calls is None or not hasattr(type(value), "__dlpack__"):
            return None
        return resolve(self.host_calls.dlpack_traits)(value)  # type: ignore[no-any-return]

    def leaves_out(self, kind: Kind, traits: Traits) -> bool:
        """Return whether the kind's plugin declares no way out for such a dtype or device."""
        if not kind.family.is_dense or traits.opaque or not isinstance(kind.dtypes, frozenset):
            return False
        edges = [edge for edge in self.edges.get(kind.name, ()) if edge.target in self.kinds]
        if not is_host(traits.device):
            moves = (edge.action is Action.NATIVE_MOVE for edge in edges)
            return not any(moves) and all(self.kinds[edge.target].host for edge in edges)
        takes = any(edge.takes(traits.dtype) for edge in edges if edge.target != kind.name)
        return traits.dtype in NUMERIC and not (takes and traits.dtype in kind.dtypes)

    def can_make(self, kind: Kind) -> bool:
        """Return whether it is the host, or a target that an edge leads into from outside it."""
        edges = (edge for found in self.edges.values() for edge in found)
        return kind.role != "source" and (
            kind.name == HOST or any(edge.target == kind.name != edge.source for edge in edges)
        )

    def layouts(self) -> list[str]:
        """Return what `layout=` takes."""
        found = [layout for layout, family in self.families.items() if not family.by_column]
        return list(dict.fromkeys([DENSE, *found]))

    def hub_of(self, kind: Kind) -> Kind:
        """Return the kind at which the routes of this one's layout meet."""
        return self.kinds.get(kind.family.hubs[kind.layout]) or self.host()

    def host(self) -> Kind:
        """Return the hub for host memory, or raise with its extra."""
        return self.named(HOST)[0]

    def fault(self, plugin: str) -> str:
        """Return why a broken plugin was left out, where, and what to do."""
        cause, site = self.broken[plugin], raising_site(self.broken[plugin])
        if isinstance(cause, PluginError) and site is None:
            return str(cause)  # Its message has the cause, the line and the fix.
        too_new = isinstance(cause, ImportError) and package_of(cause.name) == "bridgecore"
        return (
            f"The {plugin} plugin failed to load ({type(cause).__name__}: {cause})"
            f"{f', at {site}' if site else ''}. "
            + ("It may need a newer bridgecore." if too_new else "Reinstall or upgrade it.")
        )

    def _missing_plugin(self, names: Iterable[str]) -> BridgeError | None:
        for name in names:
            plugin = EXTRAS.get(name, name)
            if plugin in self.broken:
                error = PluginError(self.fault(plugin))
                error.__cause__ = self.broken[plugin]
                return error
            if name in EXTRAS and plugin not in self._installed:
                return NoRouteError(f"This needs the {plugin} plugin. {install_hint(plugin)}")
        return None

    def _broken_note(self) -> str:
        return "".join(f" {self.fault(plugin)}" for plugin in self.broken)

    def _misspelt_note(self, cls: type) -> str:
        """Name the references that lead to no class, in the packages that this one is from."""
        return "".join(
            f" {blame(kind.plugin, kind.site)} declares {reference!r}, which is not a class. "
            "Correct that name."
            for kind in self.kinds.values()
            for reference in kind.types
            if isinstance(reference, str)
            and (module := reference.partition(":")[0]) in sys.modules
            and package_of(module) in packages_of(cls)
            and loaded_type(reference) is None
        )


def packages_of(cls: type) -> list[str]:
    """Return the top-level packages of a class and of its bases."""
    return [package_of(base.__module__) for base in cls.__mro__]
