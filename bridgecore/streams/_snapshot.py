"""Copies a batch without changing the type of anything in it."""

from __future__ import annotations

import copy
from typing import Any

from bridgecore._graph.discovery import current_graph
from bridgecore._planning.containers import Conversion, Visit
from bridgecore._planning.request import Request
from bridgecore._planning.stage import Stage, stage_for


def snapshot(batch: object) -> Any:
    """Return a batch whose arrays and containers are new. Other objects are the same ones."""
    graph = current_graph()
    stage = stage_for(Request(graph, None, copy=True))
    return _Snapshot(graph, lambda *_: stage, {"copy": True}).run(batch)


class _Snapshot(Conversion):
    def _leaf_visit(self, cls: type, stage: Stage) -> Visit:
        if any(kind.role != "source" for kind in self._graph.candidates(cls)):
            return super()._leaf_visit(cls, stage)
        return self._foreign

    def _foreign(self, value: object) -> object:
        """Copy an array that no plugin makes, which `convert` would give as another type."""
        kind = self._graph.leaf_kind(value)
        if isinstance(value, bytearray) or (kind and kind.writable):
            try:
                return copy.deepcopy(value)
            except TypeError:  # A handle, such as to a file, holds no buffer of its own.
                pass
        return value
