"""What one plugin has declared. `Registry` adds the methods that the plugin calls."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from bridgecore._errors import PluginError
from bridgecore._graph import claims, validation
from bridgecore._graph.claims import Claim, claim_of
from bridgecore._graph.model import Action, Container, Dataset, Edge, Handler, HostCalls, Kind
from bridgecore._graph.records import Family
from bridgecore._graph.references import DECLARERS, Function, TypeRef
from bridgecore._graph.requirements import Requirement
from bridgecore._graph.sites import blame, calling_site
from bridgecore._known import HOST


class Declarations:
    """Keeps each declaration with the line that made it."""

    def __init__(self, plugin: str, package: str = "") -> None:
        self.plugin, self._package = plugin, package
        self.references: dict[str, str] = {}
        self.mentions: dict[str, str] = {}
        self.kinds: list[Kind] = []
        self.edges: list[Edge] = []
        self.containers: list[tuple[TypeRef, Container]] = []
        self.streams: list[tuple[TypeRef, Function]] = []
        self.shards: list[TypeRef] = []
        self.batches: dict[str, Mapping[str, Function]] = {}
        self.aliases: dict[str, str] = {}
        self.spellings: list[tuple[TypeRef, Function]] = []
        self.families: list[Family] = []
        self.shortcuts: dict[tuple[str, str], Function] = {}
        self.finders: list[Function] = []
        self.pytree_finders: list[tuple[str, Function]] = []
        self.handlers: list[Handler] = []
        self.host_calls: HostCalls | None = None
        self.datasets: dict[str, Dataset] = {}
        self.engines: dict[str, str] = {}
        self.hosts: dict[str, Function] = {}
        self.module_classes: list[tuple[TypeRef, Function]] = []
        self.settings: dict[str, Function] = {}
        self.table_sources: list[Function] = []
        self.batch_tests: list[Function] = []
        self.claims: list[Claim] = []

    def host(
        self, *, check_size: Function, dlpack_traits: Function, declare_library: Function
    ) -> None:
        """Declare what the planner asks of the hub for host memory. Only that hub calls this.

        `check_size(nbytes)` raises if a copy cannot fit. `dlpack_traits(value)` returns the
        `Traits` that a value gives by DLPack, or None. `declare_library(registry, name, xp, cls)`
        declares the kind and the edges of an array API library that has no plugin.
        """
        self._check_functions("the host", check_size, dlpack_traits, declare_library)
        self.host_calls = HostCalls(check_size, dlpack_traits, declare_library)
        self._claim(claims.HOST_CALLS, HOST)

    def _edge(
        self,
        action: Action,
        source: str,
        target: str,
        function: Function,
        requires: Iterable[Requirement],
        dtypes: Collection[str] | None,
        *,
        ensures: Iterable[Requirement] = (),
        reason: str | None = None,
        **helpers: Function | None,
    ) -> None:
        where = f"the edge from {source!r} to {target!r}"
        if not isinstance(source, str) or not isinstance(target, str):
            raise PluginError(f"{where} must name its two kinds with strings.")
        if function is None:
            raise PluginError(f"{where} has no function. Pass one.")
        self._check_functions(where, function, *helpers.values())
        needs, gives = self._requirements(where, requires), self._requirements(where, ensures)
        validation.check_sentences(where, reason=reason)
        self.edges.append(
            Edge(
                self.plugin,
                self._site(),
                source,
                target,
                action,
                function,
                needs,
                gives,
                validation.dtypes_of(where, dtypes),
                reason,
                **helpers,
            )
        )
        self.claims.append(claim_of(self.edges[-1]))

    def _claim(self, topic: str, subject: TypeRef, terms: str | None = None) -> None:
        self.claims.append(Claim(topic, subject, self.plugin, self._site(), terms))

    def _check_class(self, where: str, cls: TypeRef, *functions: object) -> None:
        validation.check_classes(where, cls)
        self._check_functions(where, *functions)

    def _check_functions(self, where: str, *functions: object) -> None:
        site = None
        for function in functions:
            if function is None or (isinstance(function, str) and function in self.references):
                continue
            validation.check_function(where, function)
            if isinstance(function, str):
                self.references[function] = site = site or self._site()
                DECLARERS[function] = f"{blame(self.plugin, site)}: "

    def _requirements(self, where: str, given: Iterable[Requirement]) -> tuple[Requirement, ...]:
        if isinstance(given, tuple) and not given:
            return ()
        needs = validation.requirements_of(where, given)
        self._check_functions(where, *(need.test for need in needs))
        return needs

    def _site(self) -> str:
        return calling_site(self._package)
