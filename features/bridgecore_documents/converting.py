"""Converts documents and batches field by field, where the walk would visit every value.

Whatever needs more, such as an error with its path, is left to the walk.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import islice
from operator import countOf
from typing import Any

from bridgecore.extend import Graph, Router, structure_of
from bridgecore.plugin import resolve
from bridgecore_documents.array import DocumentArray
from bridgecore_documents.batches.views import PLAIN
from bridgecore_documents.document import Document, from_columns, trusted
from bridgecore_documents.spec import DocumentSpec
from bridgecore_documents.storage import Stacked, Unstacked

Converter = Callable[[Any], Any]
Builder = Callable[[Iterator[Any]], list[Any]]
"""Makes the new documents, from the converted leaves."""


class _NeedsWalkError(Exception):
    pass


def plan_batch(router: Router, walk: Converter) -> Converter:
    """Return the conversion of batches."""
    return _Plan(router, walk).batch if _keeps_layout(router) else walk


def plan_document(router: Router, walk: Converter) -> Converter:
    """Return the conversion of single documents."""
    return _Plan(router, walk).document if _keeps_layout(router) else walk


def _keeps_layout(router: Router) -> bool:
    kinds = router.request.kinds
    return not router.request.layout and (not kinds or any(k.family.is_dense for k in kinds))


class _Plan:
    def __init__(self, router: Router, walk: Converter) -> None:
        self._router, self._walk = router, walk
        self._graph, self._copies = router.request.graph, bool(router.request.copy)

    def document(self, document: Document) -> Any:
        tensors: list[Any] = []
        try:
            if not document._spec.is_recursive:
                converted, changed = self._fields(document, tensors)
                if not self._are_tied(tensors):
                    return converted if changed else document
        except Exception:
            pass
        return self._walk(document)

    def _fields(self, document: Document, tensors: list[Any]) -> tuple[Any, bool]:
        """Return the converted document, and whether any value differs. Tensors go in the list."""
        spec, changed, values = document._spec, self._copies, {}
        if type(document) is not spec.cls:
            raise _NeedsWalkError
        for name in spec.fields:
            values[name] = value = getattr(document, name)
            cls: Any = type(value)
            if cls in PLAIN:
                continue
            if name in spec.nested:
                values[name], differs = self._fields(value, tensors)
            elif _is_tensor(self._graph, cls):
                tensors.append(value)
                values[name] = self._router.run(value)
                differs = values[name] is not value
            else:
                raise _NeedsWalkError
            changed |= differs
        return trusted(spec.cls, values), changed

    def batch(self, batch: DocumentArray[Any]) -> Any:
        storage = batch._storage
        try:
            if type(storage) is Stacked:
                return self._stacked(batch, storage)
            documents = self._documents(storage.spec, storage.documents)  # type: ignore[union-attr]
            if documents is None:
                return batch
            return DocumentArray._over(Unstacked(storage.spec, documents), type(batch))
        except Exception:
            pass
        return self._walk(batch)

    def _stacked(self, batch: DocumentArray[Any], storage: Stacked) -> Any:
        owned: list[Any] = []
        borrowed: list[Any] = []
        converted, changed = self._columns(storage, owned, borrowed)
        if borrowed and self._are_tied(owned + borrowed):  # Owned columns never share memory.
            raise _NeedsWalkError
        return DocumentArray._over(converted, type(batch)) if changed else batch

    def _columns(self, storage: Stacked, owned: list[Any], borrowed: list[Any]) -> tuple[Any, bool]:
        """Return the converted columns, and whether any differs. The tensors go in the lists."""
        columns, changed = {}, self._copies
        for name, column in storage.columns.items():
            cls: Any = type(column)
            if cls is tuple or column is None:
                columns[name] = column
            elif cls is Stacked:
                columns[name], differs = self._columns(column, owned, borrowed)
                changed |= differs
            elif cls is list and PLAIN.issuperset(map(type, column)):
                columns[name] = storage.columns[name] = tuple(column)
            elif _is_tensor(self._graph, cls):
                (owned if name in storage.owned else borrowed).append(column)
                columns[name] = result = self._router.run(column)
                changed |= result is not column
            else:
                raise _NeedsWalkError
        return Stacked(storage.spec, storage.length, columns), changed

    def _documents(self, spec: DocumentSpec, documents: list[Any]) -> list[Any] | None:
        """Return the converted documents, or None if no value needs converting."""
        leaves: list[Any] = []
        if spec.is_recursive:
            raise _NeedsWalkError
        build = _take_apart(spec, documents, leaves)
        results = self._walk(leaves)
        return build(iter(results)) if self._copies or results is not leaves else None

    def _are_tied(self, tensors: list[Any]) -> bool:
        if len(tensors) < 2:
            return False
        identities = {cls: _identity(self._graph, cls) for cls in set(map(type, tensors))}
        return len({identities[type(tensor)](tensor) for tensor in tensors}) < len(tensors)


def _take_apart(spec: DocumentSpec, documents: list[Any], leaves: list[Any]) -> Builder:
    """Add the documents' values that may be or hold arrays to `leaves`."""
    count = len(documents)
    if countOf(map(type, documents), spec.cls) != count or len({*map(id, documents)}) != count:
        raise _NeedsWalkError
    parts: dict[str, Builder] = {}
    for name, field in spec.fields.items():
        values = field.values_in(documents)
        if PLAIN.issuperset(map(type, values)):
            parts[name] = partial(_unchanged, values)
        elif name in spec.nested and type(None) not in map(type, values):
            parts[name] = _take_apart(spec.nested[name]._spec, values, leaves)
        else:
            parts[name] = lambda results: [*islice(results, count)]
            leaves += values

    def build(results: Iterator[Any]) -> list[Any]:
        columns = {name: part(results) for name, part in parts.items()}
        return from_columns(spec.cls, columns, count)

    return build


def _unchanged(values: list[Any], _results: object) -> list[Any]:
    return values


@lru_cache(maxsize=256)
def _is_tensor(graph: Graph, cls: Any) -> bool:
    """Return whether the class has dense tensors, and all its values are leaves in memory."""
    kinds = graph.candidates(cls)
    if structure_of(graph, cls) or any(k.parts for k in kinds) or all(k.when for k in kinds):
        return False
    return any(kind.role == "target" and kind.family.is_dense for kind in kinds)


@lru_cache(maxsize=256)
def _identity(graph: Graph, cls: Any) -> Converter:
    return resolve(next((kind.identity for kind in graph.candidates(cls) if kind.identity), id))
