"""The checks, and which of them apply to what a plugin declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

from bridgecore._graph.graph import Graph
from bridgecore._graph.model import Action
from bridgecore.testing._checks import edges, kinds, plugin
from bridgecore.testing._checks.calls import EdgeCase
from bridgecore.testing._progress import Failure
from bridgecore.testing._values import Values

Check = Callable[[Values], None]


def cases_of(graph: Graph, name: str) -> dict[str, Check]:
    """Return the plugin's cases by id."""
    registry = next((found for found in graph.registries if found.plugin == name), None)
    if name in graph.broken:
        error = graph.broken[name]
        raise Failure(f"Plugin {name!r} failed to load. {type(error).__name__}: {error}")
    if registry is None:
        installed = ", ".join(found.plugin for found in graph.registries[1:])
        raise Failure(
            f"No plugin {name!r} is installed, only: {installed}.\nFix: Install it, as with "
            "pip install -e, and give the name of its entry point."
        )
    cases: dict[str, Check] = {
        "lazy": partial(plugin.lazy, registry),
        "references": partial(plugin.references, registry),
    }
    for kind in registry.kinds:
        cases[f"traits:{kind.name}"] = partial(kinds.traits, kind)
        cases[f"convert:{kind.name}"] = partial(kinds.convert, kind)
        if kind.family == "table" and kind.role != "source":
            cases[f"columns:{kind.name}"] = partial(kinds.columns, kind)
    for batched in registry.batches:
        cases[f"batch:{batched}"] = partial(kinds.batch, batched, registry.batches[batched])
    seen: Counter[str] = Counter()
    for edge in registry.edges:
        label = f"{edge.source}->{edge.target}"
        seen[label] += 1
        label += f"#{seen[label]}" * (seen[label] > 1)
        checks = [edges.values, edges.requirements]
        checks += [edges.shares] * (not edge.action.copies)
        checks += [edges.copies] * (edge.action not in (Action.SHARE, Action.LOAD))
        for check in (*checks, edges.untouched, edges.outlives, edges.leaks):
            cases[f"{check.__name__}:{label}"] = partial(EdgeCase.run, check, edge)
    return cases
