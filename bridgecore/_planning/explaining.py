"""The body of `explain`, for one value or a container."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

from bridgecore._containers.structures import Structure
from bridgecore._containers.walk import Visit, Visited
from bridgecore._errors import type_name
from bridgecore._graph.discovery import current_graph
from bridgecore._graph.references import resolve
from bridgecore._plan import Plan, Step
from bridgecore._planning.calls import BY_LEAF, call_router, handler_of, leaf_router, whole_of
from bridgecore._planning.containers import Conversion
from bridgecore._planning.dry_run import dry_run
from bridgecore._planning.router import Router


def explain_call(value: object, to: object, options: dict[str, Any]) -> Plan:
    """Return the plan for the call."""
    graph = current_graph()
    if handler := handler_of(graph, value, to, options):
        return resolve(handler.explain)(value, to, options)  # type: ignore[no-any-return]
    whole = whole_of(graph, value, to, options)
    if whole is BY_LEAF:
        return Explanation(graph, partial(leaf_router, graph, to), options).plan(value)
    return dry_run(whole, call_router(graph, to, options).request)


class Explanation(Conversion):
    """Gathers each leaf's steps in place of converting it."""

    builds = False

    def plan(self, value: object, visit: Visit | None = None) -> Plan:
        """Return the plan for the whole container."""
        self._steps: list[Step] = []
        self.run(value, visit)
        return Plan(type_name(type(value)), tuple(self._steps))

    def _converter(
        self, cls: type, router: Router, identity: Visit, results: dict[Hashable, Any]
    ) -> Visit:
        def explain(value: object) -> object:
            key = identity(value)
            if key not in results or not self._ties(value, results[key]):
                results[key] = plan = dry_run(value, router.request)
                self._steps += [replace(step, path=self.walk.path()) for step in plan.steps]
            return results[key]

        return explain

    def join(self, value: object, structure: Structure, visited: Visited) -> Any:
        return visited[2]

    def _can_write(self, result: Plan) -> bool:
        return result.copies is not False and self.graph.kinds[result.target].writable
