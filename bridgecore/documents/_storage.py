"""The two storages of a batch: a list of documents, or one column for each field.

Every change is checked whole before any of it is made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import repeat
from operator import attrgetter
from typing import Any, NoReturn
from weakref import WeakSet

from bridgecore._convert import convert
from bridgecore._errors import BridgeError, LossError, located
from bridgecore.documents._document import Document, plain, trusted
from bridgecore.documents._fields import Field, TensorField, WholeField, in_field
from bridgecore.documents._spec import Spec


class StackedError(BridgeError, RuntimeError):
    """The operation would add, remove or move rows of a stacked batch."""

    __module__ = "bridgecore.documents"


def checked(documents: Iterable[Any], cls: type[Document], start: int = 0) -> list[Any]:
    """Return the documents as plain ones of that class, or raise with the row."""
    items = list(documents)
    if set(map(type, items)) <= {cls}:
        return items
    done: list[Document] = []
    try:
        done.extend(plain(item, cls) for item in items)
    except BridgeError as error:
        raise located(error, f"In row {start + len(done)}") from None
    return done


class Rows:
    """An unstacked batch."""

    __slots__ = ("documents", "spec")

    def __init__(self, spec: Spec, documents: list[Any]) -> None:
        self.spec, self.documents = spec, documents

    def __len__(self) -> int:
        return len(self.documents)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.documents)

    def row(self, index: int) -> Any:
        """Return one document."""
        return self.documents[index]

    def take(self, where: slice | list[int]) -> Rows:
        """Return those rows."""
        return Rows(self.spec, _LIST.take(self.documents, where))

    def copy(self) -> Rows:
        """Return a new list of the same documents."""
        return Rows(self.spec, list(self.documents))

    def get(self, field: Field) -> Any:
        """Return the field of every document."""
        return field.listed(self._values(field))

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

    def stacked(self) -> Columns:
        """Return the same rows as columns."""
        columns = {}
        for name, field in self.spec.fields.items():
            try:
                columns[name] = field.stack(self._values(field))
            except BridgeError as error:
                raise in_field(error, name) from error.__cause__
        return Columns(self.spec, len(self), columns)

    def unstacked(self) -> Rows:
        """Return itself."""
        return self

    def _values(self, field: Field) -> list[Any]:
        return list(map(attrgetter(field.name), self.documents))


class Columns:
    """A stacked batch."""

    __slots__ = ("__weakref__", "_row_class", "_sharers", "columns", "length", "spec")

    def __init__(self, spec: Spec, length: int, columns: dict[str, Any]) -> None:
        self.spec, self.length, self.columns = spec, length, columns
        self._row_class = _row_class(spec)
        self._sharers: WeakSet[Columns] | None = None

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return map(self._row_class, repeat(self), range(self.length))

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.spec.fields
        columns = {n: None if c is None else fields[n].trimmed(c) for n, c in self.columns.items()}
        return _unpickle, (self.spec.cls, self.length, columns)

    def row(self, index: int) -> Any:
        """Return a live row."""
        if not -self.length <= index < self.length:
            raise IndexError(f"There is no row {index} in a batch of {self.length}.")
        return self._row_class(self, index % self.length)

    def take(self, where: slice | list[int]) -> Columns:
        """Return those rows, with all fields aligned."""
        fields, taken = self.spec.fields, {}
        if isinstance(where, slice):
            rows = range(self.length)[where]
            length = len(rows)
            # Not every framework can step backwards, or clamp its bounds.
            where = slice(rows.start, rows.stop, rows.step) if length and rows.step > 0 else [*rows]
        else:
            length = len(where)
        for name, column in self.columns.items():
            taken[name] = None if column is None else fields[name].take(column, where)
        part = Columns(self.spec, length, taken)
        return self.lend(part) if isinstance(where, slice) else part

    def copy(self) -> Columns:
        """Return new columns over the same tensors."""
        columns = {
            n: c.copy() if isinstance(c, (list, Columns)) else c for n, c in self.columns.items()
        }
        return self.lend(Columns(self.spec, self.length, columns))

    def lend(self, other: Columns) -> Columns:
        """Return the other batch, having noted that its tensors may be views of these."""
        if self._sharers is None:
            self._sharers = WeakSet([self])
        other._sharers = self._sharers
        self._sharers.add(other)
        return other

    def _unshare(self) -> None:
        """Copy the tensors if another batch has them: a row write would change half of its row."""
        if self._sharers is not None and len(self._sharers) > 1:
            for name, column in self.columns.items():
                self.columns[name] = (
                    None if column is None else self.spec.fields[name].unshared(column)
                )
            self._sharers.discard(self)
            self._sharers = None

    def get(self, field: Field) -> Any:
        """Return the field's column."""
        column = self.columns[field.name]
        return None if column is None else field.public(column)

    def set(self, field: Field, values: Any) -> None:
        """Replace the field's column."""
        try:
            column = field.column(values, self.length)
        except BridgeError as error:
            raise in_field(error, field.name) from error.__cause__
        self.spec.check_axes({**self.columns, field.name: column}, skip=1)
        self.columns[field.name] = column

    def put(self, index: int, document: Any) -> None:
        """Write every field of one row."""
        self.prepare_put(self.row(index)._index, document)()

    def prepare_put(self, index: int, document: Any) -> Callable[[], Columns]:
        """Check one row's new document, and return the call that writes it."""
        if getattr(document, "_columns", None) is self and document._index != index:
            # A swap of two live rows, as in random.shuffle, would leave one of them twice.
            self.as_list("move a row within")
        values = vars(checked([document], self.spec.cls, index)[0])
        self._unshare()
        commits = [
            self.prepare_field(field, index, values[n]) for n, field in self.spec.fields.items()
        ]

        def commit() -> Columns:
            for write in commits:
                write()
            return self

        return commit

    def prepare_field(self, field: Field, index: int, value: Any) -> Callable[[], None]:
        """Check one row's new value for a field, and return the call that writes it."""
        if isinstance(field, TensorField):
            self._unshare()
        column, write = self.columns[field.name], None
        try:
            if not isinstance(field, WholeField) or (column is not None and value is not None):
                write = field.prepare_put(column, index, value)
            elif self.length == 1:
                column = field.column([value], 1)
                self.spec.check_axes({**self.columns, field.name: column}, skip=1)
            elif column is not value:
                raise LossError(
                    "It would be None in only some rows. Assign the whole field, or unstack."
                )
        except BridgeError as error:
            raise in_field(error, field.name, index) from error.__cause__
        return lambda: self.columns.update({field.name: write() if write else column})

    def as_list(self, operation: str) -> NoReturn:
        """Refuse an operation that changes the rows."""
        raise StackedError(f"Cannot {operation} a stacked batch. Call unstack() first.")

    def stacked(self) -> Columns:
        """Return itself."""
        return self

    def unstacked(self) -> Rows:
        """Return new documents over the rows of the columns."""
        spec, records = self.spec, [{} for _ in range(self.length)]  # type: ignore[var-annotated]
        for name, column in self.columns.items():
            values = repeat(None) if column is None else spec.fields[name].rows(column)
            for record, value in zip(records, values, strict=False):
                record[name] = value
        return Rows(spec, list(map(trusted, repeat(spec.cls), records)))


_LIST = Field("", False, None)


def _unpickle(cls: type[Document], length: int, columns: dict[str, Any]) -> Columns:
    return Columns(cls._spec, length, columns)


@cache
def _row_class(spec: Spec) -> Callable[[Columns, int], Any]:
    """Return the maker of live rows: documents whose fields read and write the columns."""

    def reader(field: Field) -> property:
        name, row = field.name, field.row

        def read(self: Any) -> Any:
            column = self._columns.columns[name]
            return None if column is None else row(column, self._index)

        return property(read)

    def write(self: Any, name: str, value: Any) -> None:
        if name not in spec.fields:
            return Document.__setattr__(self, name, value)
        self._columns.prepare_field(spec.fields[name], self._index, value)()

    def snapshot(self: Any) -> Any:
        return convert(plain(self, spec.cls), copy=True)

    members = {name: reader(field) for name, field in spec.fields.items()}
    extras = {
        "__slots__": ("_columns", "_index"),
        "_spec": spec,
        "__setattr__": write,
        "__copy__": snapshot,
    }
    cls: Any = type(spec.cls)(
        spec.cls.__name__, (spec.cls,), members | extras | {"__module__": spec.cls.__module__}
    )
    new, set_columns, set_index = object.__new__, cls._columns.__set__, cls._index.__set__

    def make(columns: Columns, index: int) -> Any:
        row = new(cls)
        set_columns(row, columns)
        set_index(row, index)
        return row

    return make
