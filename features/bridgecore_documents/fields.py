"""A document's fields. Each sort of field checks one value, and works on a column of them.

A column is a list, one tensor, or the `Stacked` of a nested document. It is None if every row is.
A list that is known to hold only plain values is a tuple, which batches share until a row is set.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from keyword import iskeyword
from operator import itemgetter
from typing import Any

from bridgecore import ArgumentError, BridgeError, LossError, NoRouteError, convert
from bridgecore.extend import (
    HOST,
    current_graph,
    located,
    type_name,
)
from bridgecore.plugin import NUMERIC
from bridgecore_documents.batches.rows import row_ops
from bridgecore_documents.batches.uneven import Uneven
from bridgecore_documents.batches.views import lengths_of
from bridgecore_documents.shape import Shape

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
        values_in: Returns the field's value in each of some documents.
    """

    batch_of: Any = None

    def __init__(self, name: str, optional: bool, default: Callable[[], Any] | None) -> None:
        self.name, self.optional, self.default = name, optional, default
        self.values_in = _reader(name)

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
        if type(values) is list:
            return values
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
        return column[where] if type(where) is slice else type(column)(pick(column, where))

    def prepare_put(self, column: Any, index: int, value: Any) -> Commit:
        """Check one row's new value."""
        rows = column if type(column) is list else list(column)
        return lambda: rows.__setitem__(index, value) or rows

    def unshared(self, value: Any) -> Any:
        """Return a value that no write to a batch's rows can reach."""
        return value

    def trimmed(self, value: Any) -> Any:
        """Return a value or column that keeps no other rows alive, for pickling."""
        return value


class WholeField(Field):
    """A field whose column has no place for a None among other values.

    Attributes:
        classes: The classes whose values need no check but that of their shape.
        shape: The field's shape, or None for any.
    """

    classes: set[type]
    shape: Shape | None = None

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


def _reader(name: str) -> Callable[[list[Any]], list[Any]]:
    if name.isascii() and name.isidentifier() and not iskeyword(name):
        # Python reads an attribute whose name is in the code twice as fast as attrgetter does.
        return eval(f"lambda documents: [document.{name} for document in documents]", {})  # type: ignore[no-any-return]
    return lambda documents: [getattr(document, name) for document in documents]


def pick(items: Sequence[Any], positions: list[int]) -> Sequence[Any]:
    """Return the items at those positions."""
    return itemgetter(*positions)(items) if len(positions) > 1 else [items[at] for at in positions]


def check_length(found: int | None, length: int) -> None:
    """Raise unless there is one value for each document."""
    if found != length:
        have = "A scalar does" if found is None else f"{found} values do"
        raise LossError(f"{have} not fit {length} documents. Pass one value for each.")
