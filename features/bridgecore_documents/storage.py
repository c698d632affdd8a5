"""The two storages of a batch: a list of documents, or one column for each field.

Every change is checked whole before any of it is made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NoReturn
from weakref import ref

from bridgecore import ArgumentError, BridgeError, LossError, convert
from bridgecore.extend import can_write, current_graph
from bridgecore.stored import reduced
from bridgecore_documents.batches.drafts import Draft
from bridgecore_documents.batches.rows import row_ops
from bridgecore_documents.batches.uneven import RAGGED, Uneven
from bridgecore_documents.checks import check_nesting, checked
from bridgecore_documents.document import Document, from_columns, plain
from bridgecore_documents.fields import Field, WholeField, in_field, pick
from bridgecore_documents.live import attach, live_rows
from bridgecore_documents.memory import (
    Alive,
    Claim,
    forget_change,
    is_borrowed,
    note_change,
    release,
)
from bridgecore_documents.ragged import RaggedColumn, as_column
from bridgecore_documents.spec import DocumentSpec
from bridgecore_documents.tensor_field import TensorField


class StackedError(BridgeError, RuntimeError):
    """The operation would add, remove or move rows of a stacked batch."""

    __module__ = "bridgecore.documents"


class Unstacked:
    """An unstacked batch."""

    __slots__ = ("documents", "spec")

    def __init__(self, spec: DocumentSpec, documents: list[Any]) -> None:
        self.spec, self.documents = spec, documents

    def __len__(self) -> int:
        return len(self.documents)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.documents)

    def row(self, index: int) -> Any:
        """Return one document."""
        return self.documents[index]

    def take(self, where: slice | list[int]) -> Unstacked:
        """Return those rows."""
        documents = self.documents
        return Unstacked(
            self.spec, documents[where] if type(where) is slice else [*pick(documents, where)]
        )

    def copy(self) -> Unstacked:
        """Return a new list of the same documents."""
        return Unstacked(self.spec, list(self.documents))

    def get(self, field: Field) -> Any:
        """Return the field of every document."""
        return field.listed(field.values_in(self.documents))

    def set(self, field: Field, values: Any) -> None:
        """Give each document its row of the values."""
        try:
            items = field.check_each(values, len(self))
        except BridgeError as error:
            raise in_field(error, field.name) from error.__cause__
        pairs = list(zip(self.documents, items, strict=True))
        for row, (document, item) in enumerate(pairs if field in self.spec.named else ()):
            self.spec.check_axes({**vars(document), field.name: item}, row=row)
        for document, item in pairs:
            vars(document)[field.name] = item

    def put(self, index: int, document: Any) -> None:
        """Replace one document."""
        self.documents[index] = checked([document], self.spec.cls, index)[0]

    def as_list(self, _operation: str) -> list[Any]:
        """Return the list itself, for an operation that changes it."""
        return self.documents

    def stacked(self, uneven: Uneven | None = None, prefix: str = "") -> Stacked:
        """Return the same rows as columns. `prefix` is the path of a nested document."""
        if self.spec.is_recursive and self.documents:
            check_nesting(self.documents[0])
        columns: dict[str, Any] = {}
        masks: dict[str, Any] = {}
        for name, field in self.spec.fields.items():
            values = field.values_in(self.documents)
            try:
                if uneven is None:
                    columns[name] = field.stack(values)
                else:
                    made = field.stack_uneven(values, uneven, prefix + name)
                    columns[name] = made.pop(name)
                    masks |= made
            except BridgeError as error:
                raise in_field(error, name) from error.__cause__
        stacked = Stacked(self.spec, len(self.documents), columns, columns)
        for name, mask in masks.items():
            if columns.get(name, ()) is not None:
                raise ArgumentError(
                    f"{self.spec.cls.__name__} has no room for {name!r}. Add it as an Optional "
                    "tensor field that is None, or pass mask=False."
                )
            stacked.set(self.spec.fields[name], mask)
        if uneven:
            self.spec.check_axes(columns, skip=1)
        return stacked

    def unstacked(self) -> Unstacked:
        """Return itself."""
        return self


class Stacked:
    """A stacked batch.

    Attributes:
        owned: The names of the columns whose memory it allocated.
    """

    def __init__(
        self, spec: DocumentSpec, length: int, columns: dict[str, Any], owned: Iterable[str] = ()
    ) -> None:
        self.spec, self.length, self.columns = spec, length, columns
        self.owned = {*owned}
        note_change(ref(self, forget_change))

    @cached_property
    def claims(self) -> dict[str, Claim]:
        """Where each tensor's memory is, once some batch has needed to know."""
        return {}

    @cached_property
    def views(self) -> Alive:
        """The tensors that live rows have given out, by field and row."""
        return Alive()

    @cached_property
    def _rows(self) -> Alive:
        return Alive()

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return live_rows(self, self._rows, range(self.length))

    def __reduce__(self) -> tuple[Any, ...]:
        fields, whole = self.spec.fields, self.finished()
        columns = {
            n: None if c is None else list(c) if type(c) is tuple else fields[n].trimmed(c)
            for n, c in whole.items()
        }
        return reduced("columns", self.spec.cls, self.length, columns)

    def row(self, index: int) -> Any:
        """Return a live row."""
        (row,) = live_rows(self, self._rows, (self._position(index),))
        return row

    def _position(self, index: int) -> int:
        if not -self.length <= index < self.length:
            raise IndexError(f"There is no row {index} in a batch of {self.length}.")
        return index % self.length

    def take(self, where: slice | list[int]) -> Stacked:
        """Return those rows, with all fields aligned."""
        if type(where) is not slice:
            return self._taken(where, len(where))
        length = len(rows := range(self.length)[where])
        # Not every framework can step backwards, or clamp its bounds.
        if length and rows.step > 0:
            return self._taken(slice(rows.start, rows.stop, rows.step), length)
        return self._taken([*rows], length)

    def _taken(self, where: slice | list[int], length: int) -> Stacked:
        fields, taken = self.spec.fields, self.columns.copy()
        for name, column in taken.items():
            if type(column) is Stacked:
                taken[name] = column._taken(where, length)
            elif column is not None:
                taken[name] = fields[name].take(column, where)
        return Stacked(self.spec, length, taken, () if type(where) is slice else taken)

    def copy(self) -> Stacked:
        """Return new columns over the same tensors."""
        columns = {
            n: c.copy() if isinstance(c, (list, Stacked)) else c for n, c in self.finished().items()
        }
        return Stacked(self.spec, self.length, columns)

    def get(self, field: Field) -> Any:
        """Return the field's column."""
        column = self._finished(field.name)
        return None if column is None else field.public(column)

    def finished(self) -> dict[str, Any]:
        """Return all columns, with a tensor for each draft."""
        if Draft not in map(type, self.columns.values()):
            return self.columns.copy()
        return {name: self._finished(name) for name in self.columns}

    def _finished(self, name: str) -> Any:
        if isinstance(column := self.columns[name], Draft):
            self._replace(name, column := column.finish(), owned=True)
        return column

    def set(self, field: Field, values: Any) -> None:
        """Replace the field's column."""
        try:
            column = field.column(values, self.length)
        except BridgeError as error:
            raise in_field(error, field.name) from error.__cause__
        self.spec.check_axes({**self.columns, field.name: column}, skip=1)
        self._replace(field.name, column, owned=isinstance(values, (list, tuple)))

    def _replace(self, name: str, column: Any, *, owned: bool) -> None:
        if column is not self.columns[name]:
            self.columns[name] = column
            self._note(name, owned=owned)

    def _note(self, name: str, *, owned: bool) -> None:
        (self.owned.add if owned else self.owned.discard)(name)
        self.claims.pop(name, None)
        note_change(ref(self, forget_change))

    def unclaimed(self) -> list[tuple[str, Any]]:
        """Return the tensors that have no claim yet, and whose memory some batch may write."""
        return [
            (name, column)
            for name, column in self.columns.items()
            if name not in self.claims
            and self._is_tensor(name)
            and (name not in self.owned or row_ops(column).writable)
        ]

    def _is_tensor(self, name: str) -> bool:
        column = self.columns[name]
        is_absent = column is None or isinstance(column, (Draft, RaggedColumn))
        return isinstance(self.spec.fields[name], TensorField) and not is_absent

    def move_out(self, name: str) -> bool:
        """Replace a borrowed column by a copy, unless that could cut it from its gradient."""
        column = self.columns[name]
        if row_ops(column).is_protected(column) and can_write(current_graph(), column):
            return False
        self._replace(name, convert(column, copy=True), owned=True)
        return True

    def _make_writable(self, field: TensorField, *, spare_views: bool) -> None:
        """Copy the column, or its borrowers, so that a write to it changes no other batch."""
        name, column = field.name, self.columns[field.name]
        if isinstance(column, Draft) or not (ops := row_ops(column)).writable:
            return
        is_own = name in self.owned and not ops.is_protected(column)
        if spare_views or not (is_own and release(self, name)):
            self._replace(name, convert(column, copy=True), owned=True)

    def put(self, index: int, document: Any) -> None:
        """Write every field of one row."""
        self.prepare_put(self._position(index), document)()

    def prepare_put(self, index: int, document: Any) -> Callable[[], Stacked]:
        """Check one row's new document, and return the call that writes it."""
        if getattr(document, "_columns", None) is self:
            if document._index != index:
                self.as_list("move a row within")
            return lambda: self
        values = vars(checked([document], self.spec.cls, index, plain)[0])
        commits = [
            self.prepare_field(field, index, values[n]) for n, field in self.spec.fields.items()
        ]
        # As in a list, whoever holds the old row keeps it. A swap depends on that.
        held = self._rows.get(index)
        old = None if held is None else self.take([index])

        def commit() -> Stacked:
            if old is not None:
                self._rows.discard(index)
                attach(held, old, 0)
            for write in commits:
                write()
            return self

        return commit

    def prepare_field(
        self, field: Field, index: int, value: Any, *, spare_views: bool = False
    ) -> Callable[[], None]:
        """Check one row's new value for a field, and return the call that writes it."""
        name, write = field.name, None
        column = self.columns[name]
        try:
            if not isinstance(field, WholeField) or (column is not None and value is not None):
                if isinstance(field, TensorField):
                    value = field.check_row(column, value)
                    self._make_writable(field, spare_views=spare_views)
                write = field.prepare_put(self.columns[name], index, value)
            elif self.length == 1:
                column = field.column([value], 1)
                self.spec.check_axes({**self.columns, name: column}, skip=1)
            elif column is not value:
                raise LossError(
                    "It would be None in only some rows. Assign the whole field, or unstack."
                )
        except BridgeError as error:
            raise in_field(error, name, index) from error.__cause__
        return lambda: self._replace(name, write() if write else column, owned=True)

    def as_list(self, operation: str) -> NoReturn:
        """Refuse an operation that changes the rows."""
        raise StackedError(f"Cannot {operation} a stacked batch. Call unstack() first.")

    def stacked(self, uneven: Uneven | None = None) -> Stacked:
        """Return itself, or with `pad=` or `layout=` new columns."""
        return self if uneven is None else self.unstacked().stacked(uneven)

    def ragged_fields(self) -> dict[str, str]:
        """Return the `layout=` by which other rows stack as these have."""
        found = {}
        for name, column in self.columns.items():
            if isinstance(column, RaggedColumn):
                found[name] = RAGGED
            elif isinstance(column, Stacked):
                found |= {f"{name}.{inner}": RAGGED for inner in column.ragged_fields()}
        return found

    def unstacked(self) -> Unstacked:
        """Return new documents over the rows of the columns."""
        spec, values = self.spec, {}
        for name, column in self.finished().items():
            # These documents will not be copied before a row write, so no batch may own the memory.
            if name in self.owned:
                self._note(name, owned=False)
            elif self._is_tensor(name) and is_borrowed(self, name):
                column = convert(column, copy=True)
            values[name] = () if column is None else spec.fields[name].rows(column)
        return Unstacked(spec, from_columns(spec.cls, values, self.length))


def restore_columns(cls: type[Document], length: int, columns: dict[str, Any]) -> Stacked:
    """Return the columns that a pickle holds."""
    return Stacked(cls._spec, length, {name: as_column(c) for name, c in columns.items()})
