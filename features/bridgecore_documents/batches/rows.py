"""Reads and writes the rows of one tensor, with its plugin's operations or through the hub."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from bridgecore import LossError, convert
from bridgecore.extend import HOST, Graph, Kind, borrower, current_graph
from bridgecore.plugin import resolve
from bridgecore_documents.batches.views import (
    check_exact,
    checked_dense,
    described,
    lengths_of,
    target_name,
)


class RowOps:
    """The row operations of one kind. Callers have checked the positions."""

    row: Callable[[Any, int], Any]
    rows: Callable[[Any], list[Any]]
    take: Callable[[Any, slice | list[int]], Any]
    trim: Callable[[Any], Any]
    put: Callable[[Any, int, Any], Any]

    def __init__(self, graph: Graph, kind: Kind) -> None:
        self._graph, self._kind = graph, kind
        self._declared = graph.batches.get(kind.name, {})
        self.row = self._choose("row", partial(self._by_hub, "row"))
        self.take = self._choose("take", partial(self._by_hub, "take"))
        self.rows = self._choose("rows", self._each_row)
        self.trim = self._choose("trim", lambda value: value)
        self.put = self._choose("put", self._put_by_hub)
        self.native_put = resolve(self._declared.get("put", lambda *_: NotImplemented))
        self.writable = kind.writable
        self.hub_writes_in_place = kind.writable and not kind.private

    def prepare_put(self, column: Any, index: int, value: Any) -> Callable[[], Any]:
        """Check a row's new value. Return the call that writes it, and returns the column."""
        value = self.check_row(column, value)
        if self.is_protected(column):
            column = convert(column, copy=True)
        return lambda: self.put(column, index, value)

    def is_protected(self, column: Any) -> bool:
        """Return whether this tensor must not be written, though others of its kind may."""
        return described(self._graph, column)[1].protected

    def check_row(self, column: Any, value: Any) -> Any:
        """Return a copy of a row's new value, in the column's kind and dtype, or raise."""
        traits = described(self._graph, column)[1]
        value = convert(value, like=column, copy=True)  # It may be a view of what is written first.
        have, need = lengths_of(value), lengths_of(column)[1:]
        if have != need:
            raise LossError(f"Shape {have} differs from the other rows' {need}. Unstack first.")
        if traits.dtype is not None and described(self._graph, value)[1].dtype != traits.dtype:
            check_exact(self._graph, value, traits.dtype, "Cast it, or assign the whole field.")
            value = convert(value, dtype=traits.dtype)
        return value

    def _choose(self, name: str, default: Callable[..., Any]) -> Callable[..., Any]:
        if name not in self._declared:
            return default
        native = resolve(self._declared[name])
        if native is operator.getitem:  # It never declines.
            return native

        def operation(*arguments: Any) -> Any:
            result = native(*arguments)
            return default(*arguments) if result is NotImplemented else result

        return operation

    def _each_row(self, column: Any) -> list[Any]:
        if self._kind.framework == HOST or (
            "row" in self._declared and "rows" not in self._declared
        ):
            return [self.row(column, index) for index in range(lengths_of(column)[0])]
        view, back = self.on_host(column, shares=not self._kind.private)
        return list(map(back, self._host().rows(view)))

    def _by_hub(self, name: str, column: Any, where: object) -> Any:
        view, back = self.on_host(column, shares=not self._kind.private)
        return back(getattr(self._host(), name)(view, where))

    def _put_by_hub(self, column: Any, index: int, value: Any) -> Any:
        view, back = self.on_host(column, shares=True)
        if not self.hub_writes_in_place:
            view = convert(view, copy=True)
        return back(self._host().prepare_put(view, index, borrower(self._graph)(value))())

    def _host(self) -> RowOps:
        return ops_of(self._graph, self._graph.host())

    def on_host(self, column: Any, *, shares: bool) -> tuple[Any, Callable[[Any], Any]]:
        """Return a host view of the column, and the way back to its kind and device."""
        traits = described(self._graph, column)[1]
        view = convert(column, HOST, readonly=True, dtype=traits.dtype)
        options = {"readonly": shares, "dtype": view.dtype, "device": traits.device}
        return view, partial(convert, to=target_name(self._kind), **options)


ops_of = lru_cache(maxsize=256)(RowOps)


def row_ops(value: object) -> RowOps:
    """Return the operations for a dense tensor."""
    graph = current_graph()
    return ops_of(graph, checked_dense(described(graph, value)[0]))
