"""The way in from the public functions, when `convert` has no compiled route at hand."""

from __future__ import annotations

from typing import Any

from bridgecore._convert import TABLES
from bridgecore._graph.discovery import current_graph
from bridgecore._planning.dry_run import dry_run
from bridgecore._planning.request import parse
from bridgecore._planning.stage import remember, stage_for
from bridgecore._types import Plan


def convert_cold(value: object, to: object, options: dict[str, Any]) -> Any:
    """Convert the value, and leave its route where the next such call finds it."""
    graph = current_graph()
    stage = stage_for(parse(graph, to, options))
    # like= would be kept alive by the cache, and fill= compares too loosely to be its key.
    if options.get("like") is None and options.get("fill") is None:
        key = (to, *options.items()) if options else to
        try:
            remember(TABLES, key, stage.table)
        except TypeError:
            pass  # An unhashable dtype or device object takes this path every time.
        else:
            if graph is not current_graph():
                TABLES.clear()
    return stage.run(value)


def explain_call(value: object, to: object, options: dict[str, Any]) -> Plan:
    """Return the plan for the call."""
    return dry_run(value, parse(current_graph(), to, options))
