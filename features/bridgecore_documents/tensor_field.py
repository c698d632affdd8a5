"""A field that holds tensors. Its column is one tensor.

While its rows are being written, a tensor that cannot be written in place is a `Draft`.
Rows of different lengths are a `RaggedColumn`.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from bridgecore import LossError, NoRouteError, convert
from bridgecore.extend import (
    HOST,
    Graph,
    can_write,
    current_graph,
    parse,
    type_name,
)
from bridgecore_documents.batches.drafts import Draft, put_row
from bridgecore_documents.batches.join import join
from bridgecore_documents.batches.plans import stacker
from bridgecore_documents.batches.rows import RowOps, row_ops
from bridgecore_documents.batches.uneven import MASK, join_rows
from bridgecore_documents.batches.views import checked_dense, described, lengths_of
from bridgecore_documents.fields import Commit, WholeField, check_length
from bridgecore_documents.memory import is_owned
from bridgecore_documents.nulls import null_rows, on_host
from bridgecore_documents.ragged import RaggedColumn, as_column
from bridgecore_documents.shape import Shape
from bridgecore_numpy.sparse import is_sparse


class TensorField(WholeField):
    """A field that holds one framework's tensors, perhaps of one shape."""

    def __init__(self, cls: type, shape: Shape | None, *common: Any) -> None:
        super().__init__(*common)
        self.cls, self.shape = cls, shape
        self.classes, self.axes = set(), shape.axes if shape else None
        self._is_fixed = all(isinstance(axis, int) for axis in self.axes or ())
        self._ops: dict[type, Any] = {Draft: Draft, RaggedColumn: RaggedColumn}
        self._dense_sources: set[type] = set()

    def check(self, value: Any) -> Any:
        if value is None:
            return super().check(value)
        if type(value) in self._dense_sources:
            value = convert(value, self.cls)
        is_known = type(value) in self.classes and self._is_fixed
        if is_known and (self.axes is None or value.shape == self.axes):
            return value
        value = self._converted(value)
        self._check_shape(lengths_of(value))
        if hasattr(value, "shape"):
            self.classes.add(type(value))
        return value

    def _converted(self, value: Any) -> Any:
        if isinstance(value, self.cls):
            return value
        cls: Any = type(value)
        may_be_sparse = _may_be_sparse(current_graph(), cls)
        # The host has no sparse arrays, so converting to it applies the limit on densifying.
        if may_be_sparse and is_sparse(value):
            value = convert(value, HOST)
        result: object = convert(value, self.cls)
        if not isinstance(result, self.cls):
            raise NoRouteError(
                f"A {type_name(type(value))} of tensors is not one tensor. Stack them."
            )
        if not may_be_sparse:
            self._dense_sources.add(cls)
        return result

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self.shape is not None and self.shape.match(shape) is None:
            raise LossError(
                f"Shape {shape} does not fit {self.shape}. Reshape or resize the value."
            )

    def stack(self, values: list[Any]) -> Any:
        column = stacker(current_graph())(values or [None])
        return super().stack(values) if column is NotImplemented else column

    def _stack(self, values: list[Any], types: set[type]) -> Any:
        # Documents that were converted together stay in their new framework.
        to = None if len(types) == 1 else self.cls
        return join("stack", values, parse(current_graph(), to, {}))

    def _has_rows(self, values: list[Any]) -> bool:
        is_open = self.axes is None or not self._is_fixed
        return is_open and any(value is not None and lengths_of(value) for value in values)

    def _stack_with(self, values: list[Any], options: dict[str, Any]) -> dict[str, Any]:
        if type(None) in (types := set(map(type, values))) or not values:
            return {self.name: self.stack(values)}
        if len(types) > 1:
            values = list(map(self._converted, values))
        result = join_rows(values, options)
        column, *mask = result if type(result) is tuple else (as_column(result),)
        self._check_shape(lengths_of(column)[1:])
        return {self.name: column} | {MASK.format(self.name): each for each in mask}

    def with_nulls(self, values: Any) -> Any:
        """Return the values, as a list with None for each null row if there is one."""
        nulls = None if values is None or isinstance(values, (list, tuple)) else null_rows(values)
        if not nulls:
            return values
        array = on_host(values)
        # A field that is not Optional leaves null numbers to convert, and keeps a mask.
        if not self.optional and array.dtype != object:
            if array.ndim == 1 or isinstance(values, self.cls):
                return values
            raise LossError(
                f"Row {nulls.index(True)} is null. Pass fill=, or declare the field Optional."
            )
        rows = array if array.dtype == object else row_ops(array).rows(array)
        return [None if null else _unmasked(row) for null, row in zip(nulls, rows, strict=True)]

    def column(self, values: Any, length: int) -> Any:
        values = self.with_nulls(values)
        if values is None or isinstance(values, (list, tuple)):
            return super().column(values, length)
        return self._whole(values, length)

    def _whole(self, values: Any, length: int) -> Any:
        if isinstance(column := as_column(values), RaggedColumn):
            rows = column.tensor
            column = RaggedColumn(rows.with_flat_values(self._converted(rows.values)))
        else:
            column = self._converted(values)
            kind, _ = described(current_graph(), column)
            if kind.role == "source":  # A subclass, perhaps with a unit.
                column = convert(column, self.cls)
            checked_dense(kind)
        shape = lengths_of(column)
        check_length(shape[0] if shape else None, length)
        self._check_shape(shape[1:])
        return column

    def check_each(self, values: Any, length: int) -> list[Any]:
        values = self.with_nulls(values)
        if values is None or isinstance(values, (list, tuple)):
            return super().check_each(values, length)
        column = self._whole(values, length)
        is_borrowed = not isinstance(column, RaggedColumn) and is_owned(column)
        return self.rows(convert(column, copy=True) if is_borrowed else column)

    def _ops_for(self, column: Any) -> RowOps:
        self._ops[type(column)] = ops = row_ops(column)
        return ops

    def public(self, column: Any) -> Any:
        return column.whole if isinstance(column, RaggedColumn) else column

    def rows(self, column: Any) -> list[Any]:
        if isinstance(column, RaggedColumn):
            return list(column.tensor)
        return (self._ops.get(type(column)) or self._ops_for(column)).rows(column)

    def row(self, column: Any, index: int) -> Any:
        return (self._ops.get(type(column)) or self._ops_for(column)).row(column, index)

    def take(self, column: Any, where: slice | list[int]) -> Any:
        return (self._ops.get(type(column)) or self._ops_for(column)).take(column, where)

    def check_row(self, column: Any, value: Any) -> Any:
        """Return a row's new value as the column takes it, or raise."""
        if isinstance(column, RaggedColumn):
            raise LossError("A ragged column takes no row writes. Assign it whole, or unstack.")
        model = column.model if isinstance(column, Draft) else column
        return row_ops(model).check_row(model, value)

    def prepare_put(self, column: Any, index: int, value: Any) -> Commit:
        """Take a value from `check_row`, and a column that no other batch sees written."""
        if isinstance(column, Draft):
            return lambda: column.put(index, value)
        return lambda: put_row(row_ops(column), column, index, value)

    def unshared(self, value: Any) -> Any:
        return convert(value, copy=True) if can_write(current_graph(), value) else value

    def trimmed(self, value: Any) -> Any:
        if isinstance(value, RaggedColumn):
            return value.tensor.with_flat_values(self.trimmed(value.tensor.values))
        return (
            value
            if not current_graph().kind_of(value).family.is_dense
            else row_ops(value).trim(value)
        )


@lru_cache(maxsize=256)
def _may_be_sparse(graph: Graph, cls: Any) -> bool:
    return any(kind.family.is_structured for kind in graph.candidates(cls))


def _unmasked(row: Any) -> Any:
    return row.data if hasattr(row, "mask") and not row.mask.any() else row
