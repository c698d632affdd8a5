"""Live rows: documents whose fields read and write the columns of a stacked batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from bridgecore import convert
from bridgecore_documents.document import Document, plain
from bridgecore_documents.fields import Field
from bridgecore_documents.memory import Alive, is_owned
from bridgecore_documents.spec import DocumentSpec
from bridgecore_documents.tensor_field import TensorField

if TYPE_CHECKING:
    from bridgecore_documents.storage import Stacked

# Every tensor that a live row has given out, by its id.
_views = Alive()


def is_live(cls: type) -> bool:
    """Return whether the class is that of live rows."""
    return issubclass(cls, Document) and cls._spec.cls is not cls


def attach(row: object, columns: Stacked, index: int) -> None:
    """Point a live row at a row of other columns."""
    object.__setattr__(row, "_columns", columns)
    object.__setattr__(row, "_index", index)


def live_rows(columns: Stacked, held: Alive, indices: Iterable[int]) -> Iterator[Any]:
    """Yield those live rows. `held` has the ones that exist, and gets the others."""
    cls = _row_class(columns.spec)
    new, set_columns, set_index = object.__new__, cls._columns.__set__, cls._index.__set__
    for index in indices:
        if (row := held.get(index)) is None:
            row = new(cls)
            set_columns(row, columns)
            set_index(row, index)
            held.add(index, row)
        yield row


@cache
def _row_class(spec: DocumentSpec) -> Any:
    def write(self: Any, name: str, value: Any) -> None:
        if name not in spec.fields:
            return Document.__setattr__(self, name, value)
        columns, index = self._columns, self._index
        # In `a.x, b.x = b.x, a.x`, the old value of a.x is a view that has yet to be assigned.
        held = columns.views.get((name, index))
        swaps = held is not None and held is not value and _is_row(value, like=held)
        columns.prepare_field(spec.fields[name], index, value, spare_views=swaps)()
        if swaps:
            columns.views.discard((name, index))

    def snapshot(self: Any) -> Any:
        return convert(plain(self, spec.cls), copy=True)

    members = {name: _reader(field) for name, field in spec.fields.items()}
    extras = {
        "__slots__": ("_columns", "_index"),
        "_spec": spec,
        "__setattr__": write,
        "__copy__": snapshot,
    }
    return type(spec.cls)(
        spec.cls.__name__, (spec.cls,), members | extras | {"__module__": spec.cls.__module__}
    )


def _is_row(value: object, *, like: object) -> bool:
    """Return whether the value is a view of some batch's row."""
    if type(value) is type(like) and not type(value).__weakrefoffset__:
        return is_owned(value)
    return _views.get(id(value)) is not None


def _reader(field: Field) -> property:
    name, row = field.name, field.row

    def read(self: Any) -> Any:
        column = self._columns.columns[name]
        return None if column is None else row(column, self._index)

    def read_view(self: Any) -> Any:
        columns, index = self._columns, self._index
        if (column := columns.columns[name]) is None:
            return None
        view = row(column, index)
        columns.views.add((name, index), view)
        if type(view).__weakrefoffset__:  # A strong reference would keep the column alive.
            _views.add(id(view), view)
        return view

    return property(read_view if isinstance(field, TensorField) else read)
