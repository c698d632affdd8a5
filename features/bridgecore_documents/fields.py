"""A document's fields. Each sort of field checks one value, and works on a column of them.

A column is a list, one tensor, or the `Stacked` of a nested document. It is None if every row is.
While its rows are being written, a tensor that cannot be written in place is a `Draft`.
Rows of different lengths are a `RaggedColumn`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from bridgecore import ArgumentError, BridgeError, LossError, NoRouteError, convert
from bridgecore.extend import HOST, Graph, can_write, current_graph, located, parse, type_name
from bridgecore.plugin import NUMERIC
from bridgecore_documents.batches.drafts import Draft, put_row
from bridgecore_documents.batches.join import join
from bridgecore_documents.batches.plans import joiner_for
from bridgecore_documents.batches.rows import RowOps, row_ops
from bridgecore_documents.batches.uneven import MASK, Uneven, join_rows
from bridgecore_documents.batches.views import lengths_of
from bridgecore_documents.memory import is_owned
from bridgecore_documents.nulls import null_rows, on_host
from bridgecore_documents.ragged import RaggedColumn, as_column
from bridgecore_documents.shape import Shape
from bridgecore_numpy.sparse import is_sparse

Commit = Callable[[], Any]
"""Makes a change that has been checked, and returns the column."""

_PREFIX = "Field '"


def in_field(error: BridgeError, field: str, row: int | None = None) -> BridgeError:
    """Return the same error, saying where it is. Nested fields' names are joined."""
    text = str(error)
    if row is None and text.startswith(_PREFIX):
        return type(error)(f"Field '{field}.{text.removeprefix(_PREFIX)}")
    return located(error, f"Field {field!r}{'' if row is None else f', row {row}'}")


class Field:
    """A field of any other type. Its values are not checked, and its column is a list.

    Attributes:
        batch_of: The class of the documents, if the field is declared to hold a batch of them.
    """

    batch_of: Any = None

    def __init__(self, name: str, optional: bool, default: Callable[[], Any] | None) -> None:
        self.name, self.optional, self.default = name, optional, default

    def check(self, value: Any) -> Any:
        """Return the value as the field holds it, or raise."""
        return value

    def stack(self, values: list[Any]) -> Any:
        """Return the column for values that have been checked."""
        return values

    def stack_uneven(self, values: list[Any], uneven: Uneven, path: str) -> dict[str, Any]:
        """Return the column under `pad=` and `layout=`, and that of its mask, by name."""
        name = path if uneven.names(path) else self.name
        options = uneven.options_for(name, lambda: repr(path), lambda: self._has_rows(values))
        return self._stack_with(values, options) if options else {self.name: self.stack(values)}

    def _has_rows(self, values: list[Any]) -> bool:
        return False

    def _stack_with(self, values: list[Any], options: dict[str, Any]) -> dict[str, Any]:
        raise ArgumentError("Only a tensor field is padded or ragged. Annotate it as a tensor.")

    def column(self, values: Any, length: int) -> Any:
        """Return the column for a user's list or tensor of that many rows, or raise."""
        return self.stack(self.check_each(values, length))

    def check_each(self, values: Any, length: int) -> list[Any]:
        """Return each row's checked value, from a user's list or tensor."""
        items = [None] * length if values is None else self._split(values)
        check_length(len(items), length)
        if type(self) is Field:
            return list(items)
        done: list[Any] = []
        try:
            done.extend(map(self.check, items))
        except BridgeError as error:
            raise located(error, f"In row {len(done)}") from error.__cause__
        return done

    def _split(self, values: Any) -> Sequence[Any]:
        kind = current_graph().leaf_kind(values)
        is_tensor = kind is not None and kind.family.is_dense and kind.role != "source"
        has_rows = lengths_of(values) if is_tensor else hasattr(values, "__iter__")
        if isinstance(values, (str, bytes, dict, set)) or not has_rows:
            raise NoRouteError(
                f"A {type_name(type(values))} has no rows. Pass a value for each document."
            )
        if kind is None or not is_tensor:
            return list(values)
        traits = kind.describe(values)
        plain = traits.dtype in (*NUMERIC, "string", None) and not traits.opaque
        if (
            len(lengths_of(values)) == 1
            and plain
            and (kind.framework == HOST or not traits.protected)
        ):
            return (values if kind.framework == HOST else convert(values, HOST, copy=True)).tolist()  # type: ignore[no-any-return]
        return list(values) if kind.framework == HOST else row_ops(values).rows(values)

    def listed(self, values: list[Any]) -> Any:
        """Return an unstacked batch's values as users get them."""
        return values

    def public(self, column: Any) -> Any:
        """Return the column as users get it. A list is copied, so that it cannot change length."""
        return list(column)

    def rows(self, column: Any) -> list[Any]:
        """Return every row's value."""
        return list(column)

    def row(self, column: Any, index: int) -> Any:
        """Return one row's value."""
        return column[index]

    def take(self, column: Any, where: slice | list[int]) -> Any:
        """Return the column of those rows."""
        return pick(column, where)

    def prepare_put(self, column: Any, index: int, value: Any) -> Commit:
        """Check one row's new value."""
        return lambda: column.__setitem__(index, value) or column

    def unshared(self, value: Any) -> Any:
        """Return a value that no write to a batch's rows can reach."""
        return value

    def trimmed(self, value: Any) -> Any:
        """Return a value or column that keeps no other rows alive, for pickling."""
        return value


class WholeField(Field):
    """A field whose column has no place for a None among other values.

    Attributes:
        classes: The classes whose values need no check, if their shape is `axes`.
        axes: The field's shape, or None for any.
    """

    classes: set[type]
    axes: tuple[Any, ...] | None = None

    def check(self, value: Any) -> Any:
        if value is not None:
            return self._check(value)
        if not self.optional:
            raise NoRouteError("It cannot be None. Pass a value, or declare it Optional.")
        return None

    def stack(self, values: list[Any]) -> Any:
        types = set(map(type, values))
        if types <= {type(None)}:
            return None
        if type(None) in types:
            row = [value is None for value in values].index(True)
            raise LossError(
                f"It is None in row {row}, but not in every row. Give it a value there."
            )
        return self._stack(values, types)

    def _check(self, value: Any) -> Any:
        raise NotImplementedError

    def _stack(self, values: list[Any], types: set[type]) -> Any:
        raise NotImplementedError


class TensorField(WholeField):
    """A field that holds one framework's tensors, perhaps of one shape."""

    def __init__(self, cls: type, shape: Shape | None, *common: Any) -> None:
        super().__init__(*common)
        self.cls, self.shape = cls, shape
        self.classes, self.axes = set(), shape.axes if shape else None
        self._is_fixed = all(isinstance(axis, int) for axis in self.axes or ())
        self._ops: dict[type, Any] = {Draft: Draft, RaggedColumn: RaggedColumn}

    def _check(self, value: Any) -> Any:
        value = self._converted(value)
        if type(value) in self.classes and (self.axes is None or value.shape == self.axes):
            return value
        self._check_shape(lengths_of(value))
        if self._is_fixed and hasattr(value, "shape"):
            self.classes.add(type(value))
        return value

    def _converted(self, value: Any) -> Any:
        if isinstance(value, self.cls):
            return value
        cls: Any = type(value)
        # The host has no sparse arrays, so converting to it applies the limit on densifying.
        if _may_be_sparse(current_graph(), cls) and is_sparse(value):
            value = convert(value, HOST)
        result: object = convert(value, self.cls)
        if not isinstance(result, self.cls):
            raise NoRouteError(
                f"A {type_name(type(value))} of tensors is not one tensor. Stack them."
            )
        return result

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if self.shape is not None and shape != self.axes and self.shape.match(shape) is None:
            raise LossError(
                f"Shape {shape} does not fit {self.shape}. Reshape or resize the value."
            )

    def stack(self, values: list[Any]) -> Any:
        column = joiner_for(current_graph(), "stack", {}).by_plan(values or [None])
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
            if current_graph().kind_of(column).role == "source":  # A subclass, perhaps with a unit.
                column = convert(column, self.cls)
            self._ops_for(column)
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
        return self._ops_for(column).rows(column)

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


def pick(items: list[Any], where: slice | list[int]) -> list[Any]:
    """Return a new list of the items at those positions."""
    if isinstance(where, slice):
        return items[where]
    return [*itemgetter(*where)(items)] if len(where) > 1 else [items[index] for index in where]


def _unmasked(row: Any) -> Any:
    return row.data if hasattr(row, "mask") and not row.mask.any() else row


def check_length(found: int | None, length: int) -> None:
    """Raise unless there is one value for each document."""
    if found != length:
        have = "A scalar does" if found is None else f"{found} values do"
        raise LossError(f"{have} not fit {length} documents. Pass one value for each.")
