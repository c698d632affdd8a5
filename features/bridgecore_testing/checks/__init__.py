"""The checks, and which of them apply to what a plugin declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import partial

from bridgecore.extend import EXTRAS, Action, Edge, Graph
from bridgecore_testing.checks import edges, kinds, plugin, protocols
from bridgecore_testing.checks.calls import EdgeCase
from bridgecore_testing.inputs import devices_for
from bridgecore_testing.progress import Failure
from bridgecore_testing.values import Values

Check = Callable[[Values], None]


def cases_of(graph: Graph, name: str) -> tuple[dict[str, Check], list[str]]:
    """Return the plugin's cases by id, and its kinds and edges whose device is absent."""
    registry = next((found for found in graph.registries if found.plugin == name), None)
    if name in graph.broken:
        raise Failure(graph.fault(name))
    if registry is None:
        installed = ", ".join(found.plugin for found in graph.registries)
        raise Failure(
            f"No plugin {name!r} is installed, only: {installed}.\nFix: Install it, as with "
            "pip install -e, and give the name of its entry point."
        )
    cases: dict[str, Check] = {
        "lazy": partial(plugin.lazy, registry),
        "references": partial(plugin.references, registry),
    }
    absent = [
        kind.name for kind in registry.kinds if not (kind.lives_on_host or kind.current_devices())
    ]
    for kind in (kind for kind in registry.kinds if kind.name not in absent):
        cases[f"traits:{kind.name}"] = partial(kinds.traits, kind)
        cases[f"convert:{kind.name}"] = partial(kinds.convert, kind)
        # Without their plugins, the known frameworks' values are refused.
        if kind.family.is_dense and kind.lives_on_host and registry.plugin not in EXTRAS:
            cases[f"protocols:{kind.name}"] = partial(protocols.protocols, kind)
        if kind.layout == "table" and kind.role != "source":
            cases[f"columns:{kind.name}"] = partial(kinds.columns, kind)
    for batched in sorted(registry.batches.keys() - absent):
        cases[f"batch:{batched}"] = partial(kinds.batch, batched, registry.batches[batched])
    for ends, function in registry.shortcuts.items():
        if graph.kinds.keys() >= set(ends) and set(absent).isdisjoint(ends):
            cases["shortcut:{}:{}".format(*ends)] = partial(kinds.shortcut, *ends, function)
    if absent and len(absent) == len(registry.kinds):
        cases["device"] = partial(plugin.device, registry)
    seen: Counter[str] = Counter()
    for edge in registry.edges:
        label = f"{edge.source}->{edge.target}"
        seen[label] += 1
        label += f"#{seen[label]}" * (seen[label] > 1)
        if _lacks_device(graph, edge):
            absent.append(label)
            continue
        checks = [edges.values, edges.requirements]
        checks += [edges.shares] * (not edge.action.copies)
        checks += [edges.copies] * (edge.action not in (Action.SHARE, Action.LOAD))
        for check in (*checks, edges.untouched, edges.outlives, edges.leaks):
            cases[f"{check.__name__}:{label}"] = partial(EdgeCase.run, check, edge)
    return cases, absent


def _lacks_device(graph: Graph, edge: Edge) -> bool:
    source, target = graph.kinds.get(edge.source), graph.kinds.get(edge.target)
    if source is None or target is None:
        return False
    is_transfer = edge.action is Action.NATIVE_MOVE and source is not target
    if source.lives_on_host and target.lives_on_host and not is_transfer:
        return False
    # A kind that lives only on a device is asked first, which spares the other's import.
    if not all(kind.lives_on_host or kind.current_devices() for kind in (source, target)):
        return True
    return not devices_for(source, target, edge)
