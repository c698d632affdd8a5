"""Reads and writes the rows of one tensor, with its plugin's operations or through the hub."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from bridgecore._batches.views import borrower, check_exact, dense_kind
from bridgecore._convert import convert
from bridgecore._errors import LossError
from bridgecore._graph.discovery import current_graph
from bridgecore._graph.graph import Graph
from bridgecore._graph.model import Kind
from bridgecore._graph.references import resolve


class RowOps:
    """The row operations of one kind. Callers have checked the positions."""

    row: Callable[[Any, int], Any]
    rows: Callable[[Any], list[Any]]
    take: Callable[[Any, slice | list[int]], Any]
    trim: Callable[[Any], Any]
    _put: Callable[[Any, int, Any], Any]

    def __init__(self, graph: Graph, kind: Kind) -> None:
        self._graph, self._kind = graph, kind
        self._declared = graph.batches.get(kind.name, {})
        self.row = self._choose("row", partial(self._by_hub, "row"))
        self.take = self._choose("take", partial(self._by_hub, "take"))
        self.rows = self._choose("rows", self._each_row)
        self.trim = self._choose("trim", lambda value: value)
        self._put = self._choose("put", self._put_by_hub)

    def prepare_put(self, column: Any, index: int, value: Any) -> Callable[[], Any]:
        """Check a row's new value. Return the call that writes it, and returns the column."""
        traits = self._kind.describe(column)
        value = convert(value, like=column)
        have, need = shape_of(value), shape_of(column)[1:]
        if have != need:
            raise LossError(f"Shape {have} differs from the other rows' {need}. Unstack first.")
        if traits.dtype is not None and self._kind.describe(value).dtype != traits.dtype:
            check_exact(self._graph, value, traits.dtype, "Cast it, or assign the whole field.")
            value = convert(value, dtype=traits.dtype)
        if traits.protected:
            column = convert(column, copy=True)
        return lambda: self._put(column, index, value)

    def _choose(self, name: str, default: Callable[..., Any]) -> Callable[..., Any]:
        if name not in self._declared:
            return default
        native = resolve(self._declared[name])

        def operation(*arguments: Any) -> Any:
            result = native(*arguments)
            return default(*arguments) if result is NotImplemented else result

        return operation

    def _each_row(self, column: Any) -> list[Any]:
        return [self.row(column, index) for index in range(shape_of(column)[0])]

    def _by_hub(self, name: str, column: Any, where: object) -> Any:
        host = self._graph.host()
        part = getattr(ops_of(self._graph, host), name)(self._on_host(column), where)
        return self._from_host(part, column, shares=not self._kind.private)

    def _put_by_hub(self, column: Any, index: int, value: Any) -> Any:
        host = ops_of(self._graph, self._graph.host())
        view = self._on_host(column)
        if not self._kind.writable or self._kind.private:
            view = convert(view, copy=True)
        written = host.prepare_put(view, index, borrower(self._graph)(value))()
        return self._from_host(written, column, shares=True)

    def _on_host(self, column: Any) -> Any:
        dtype = self._kind.describe(column).dtype
        return convert(column, self._graph.host().name, readonly=True, dtype=dtype)

    def _from_host(self, array: Any, model: Any, *, shares: bool) -> Any:
        return convert(array, like=model, readonly=shares, dtype=array.dtype)


ops_of = lru_cache(maxsize=256)(RowOps)


def row_ops(value: object) -> RowOps:
    """Return the operations for a dense tensor."""
    graph = current_graph()
    return ops_of(graph, dense_kind(graph, value))


def shape_of(value: Any) -> tuple[int, ...]:
    """Return a dense tensor's shape, even if its class has no such attribute."""
    return tuple((value if hasattr(value, "shape") else borrower(current_graph())(value)).shape)
