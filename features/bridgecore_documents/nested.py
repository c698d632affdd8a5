"""A field that holds another document. Its column is that document's own columns."""

from __future__ import annotations

from typing import Any

from bridgecore_documents.array import DocumentArray
from bridgecore_documents.batches.uneven import Uneven
from bridgecore_documents.document import Document, kept, unshare
from bridgecore_documents.fields import Commit, WholeField, check_length
from bridgecore_documents.storage import Stacked, Unstacked


class NestedField(WholeField):
    """A field of one document type."""

    def __init__(self, cls: type[Document], *common: Any) -> None:
        super().__init__(*common)
        self.cls, self.classes = cls, {cls}

    def _check(self, value: Any) -> Any:
        return kept(value, self.cls)

    def stack(self, values: list[Any]) -> Any:
        """Return the nested documents' columns."""
        if self.optional or not values:
            return super().stack(values)
        return self._stack(values, self.classes)

    def _stack(self, values: list[Any], types: set[type]) -> Stacked:
        return Unstacked(self.cls._spec, values).stacked()

    def stack_uneven(self, values: list[Any], uneven: Uneven, path: str) -> dict[str, Any]:
        """Pass the options on to the nested documents' fields."""
        if values and type(None) not in map(type, values):
            return {self.name: Unstacked(self.cls._spec, values).stacked(uneven, f"{path}.")}
        uneven.skip(*self.cls._spec.fields, *(f"{path}.{name}" for name in self.cls._spec.fields))
        return {self.name: self.stack(values)}

    def column(self, values: Any, length: int) -> Any:
        """Take over a stacked batch's columns without a copy."""
        storage = values._storage if isinstance(values, DocumentArray) else None
        if not isinstance(storage, Stacked) or storage.spec.cls is not self.cls:
            return super().column(values, length)
        check_length(len(storage), length)
        return storage.copy()

    def listed(self, values: list[Any]) -> Any:
        """Return a batch of the nested documents, or a list if some are None."""
        if self.optional and type(None) in map(type, values):
            return values
        return DocumentArray._over(Unstacked(self.cls._spec, values))

    def public(self, column: Stacked) -> Any:
        """Return a new batch over the same columns, so that unstacking it leaves them alone."""
        return DocumentArray._over(column)

    def rows(self, column: Stacked) -> list[Any]:
        """Return a plain document for each row."""
        return column.unstacked().documents

    def row(self, column: Stacked, index: int) -> Any:
        """Return a live row."""
        return column.row(index)

    def unshared(self, value: Document) -> Document:
        """Return a live row's nested document, over tensors of its own."""
        return unshare(value)

    def prepare_put(self, column: Stacked, index: int, value: Any) -> Commit:
        """Check one row's new document."""
        return column.prepare_put(index, value)


Document._as_field = classmethod(NestedField)
