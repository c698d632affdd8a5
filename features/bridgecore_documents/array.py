"""A batch of documents, behind one interface in both of its storages."""

from __future__ import annotations

import copyreg
import operator
from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, ForwardRef, TypeVar, overload

from bridgecore import BridgeError, LossError, NoRouteError, convert
from bridgecore.extend import HOST, type_name
from bridgecore.stored import reduced
from bridgecore_documents.batches.uneven import Uneven
from bridgecore_documents.checks import checked
from bridgecore_documents.document import Document, plain
from bridgecore_documents.live import is_live
from bridgecore_documents.spec import DocumentSpec
from bridgecore_documents.storage import Stacked, Unstacked

D = TypeVar("D", bound=Document)

# The fields of a batch that has never held a document.
_UNTYPED = DocumentSpec(Document, {})


class _Typed(ABCMeta):
    """The class of `DocumentArray[Image]`, which pickle cannot find by name."""


class DocumentArray(MutableSequence[D]):
    """A list of documents of one type, which can be stacked into one column for each field.

    `DocumentArray[Image](documents)` names the type; `DocumentArray(documents)` takes it from
    them. `batch.field`, or `batch["field"]`, reads and writes a field of all rows at once.
    """

    __module__ = "bridgecore.documents"
    __slots__ = ("__weakref__", "_storage")

    _document_type: ClassVar[type[Document] | None] = None
    _storage: Unstacked | Stacked

    if not TYPE_CHECKING:

        def __class_getitem__(cls, item):
            # Python 3.10 resolves a name in these brackets only as a ForwardRef.
            item = ForwardRef(item) if isinstance(item, str) else item
            is_document = isinstance(item, type) and issubclass(item, Document)
            return _typed(cls, item) if is_document else super().__class_getitem__(item)

    def __init__(self, documents: Iterable[D] = ()) -> None:
        cls = self._document_type
        if cls is None and isinstance(documents, DocumentArray):
            cls = documents._storage.spec.cls
        if cls is None or cls is Document:
            _set_storage(self, Unstacked(_UNTYPED, []))
            self.extend(documents)
        else:
            _set_storage(self, Unstacked(cls._spec, checked(documents, cls)))

    @classmethod
    def collate(
        cls, documents: Iterable[D], *, pad: object = None, layout: object = None
    ) -> DocumentArray[D]:
        """Return the documents as a stacked batch. It suits a `DataLoader`'s `collate_fn`."""
        items: list[Any] = list(documents)
        # Stacking makes the copy that a live row would otherwise get on entering a batch.
        if any(map(is_live, {*map(type, items)})):
            items = [plain(item, item._spec.cls) if is_live(type(item)) else item for item in items]
        return cls(items).stack(pad=pad, layout=layout)

    @staticmethod
    def _over(storage: Unstacked | Stacked, cls: Any = None) -> DocumentArray[Any]:
        batch: DocumentArray[Any] = object.__new__(cls or _typed(DocumentArray, storage.spec.cls))
        _set_storage(batch, storage)
        return batch

    def is_stacked(self) -> bool:
        """Return whether the batch is held as columns."""
        return isinstance(self._storage, Stacked)

    def stack(self, *, pad: object = None, layout: object = None) -> DocumentArray[D]:
        """Copy each tensor field into one column, in place, and return the batch.

        A field whose rows differ in length needs `pad=` or `layout="ragged"`. Both go by name.
        """
        if (pad is None and not layout) or not len(self):
            storage = self._storage.stacked()
        elif isinstance(pad, Uneven):  # The documents are a part of samples that are being joined.
            storage = self._storage.stacked(pad)
        else:
            storage = self._storage.stacked(uneven := Uneven(pad, layout))
            uneven.check_used()
        _set_storage(self, storage)
        return self

    def unstack(self) -> DocumentArray[D]:
        """Become a list of new documents over the columns' rows, in place, and return the batch."""
        _set_storage(self, self._storage.unstacked())
        return self

    def stacked_mode(self) -> AbstractContextManager[DocumentArray[D]]:
        """Stack for the length of a `with` block, then return to the earlier mode."""
        return self._mode(self.stack)

    def unstacked_mode(self) -> AbstractContextManager[DocumentArray[D]]:
        """Unstack for the length of a `with` block, then return to the earlier mode."""
        return self._mode(self.unstack)

    @contextmanager
    def _mode(self, enter: Callable[[], DocumentArray[D]]) -> Iterator[DocumentArray[D]]:
        before = self._storage if isinstance(self._storage, Stacked) else None
        restore: Callable[[], object] = self.unstack
        if before is not None:
            restore = partial(self.stack, layout=before.ragged_fields())
        batch = enter()
        try:
            yield batch
        except BaseException:
            try:
                restore()
            except BridgeError:  # The block stopped with rows that do not stack.
                _set_storage(self, before)
            raise
        restore()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        field = self._storage.spec.field(name)
        if "_base" in vars(type(self)):  # Python takes a microsecond to fall back to this method.
            setattr(type(self), name, _field_reader(name))
        return self._storage.get(field)

    def __setattr__(self, name: str, values: Any) -> None:
        self._storage.set(self._storage.spec.field(name), values)

    def __len__(self) -> int:
        return len(self._storage)

    def __iter__(self) -> Iterator[D]:
        return iter(self._storage)

    @overload
    def __getitem__(self, key: int) -> D: ...
    @overload
    def __getitem__(self, key: slice | list[int] | list[bool]) -> DocumentArray[D]: ...
    @overload
    def __getitem__(self, key: object) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        storage = self._storage
        if type(key) is not int and type(key) is not slice:
            if isinstance(key, str):
                return storage.get(self._field(key))
            key = _positions(key, len(storage))
        return (
            storage.row(key) if isinstance(key, int) else self._over(storage.take(key), type(self))
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, str):
            self._storage.set(self._field(key), value)
        elif isinstance(key, slice):
            documents = self._storage.as_list("assign a slice of")
            documents[key] = self._accepted(value, range(len(documents))[key].start)
        else:
            self._storage.put(operator.index(key), value)

    def __delitem__(self, key: int | slice) -> None:
        del self._storage.as_list("delete from")[key]

    def insert(self, index: int, value: D) -> None:
        """Insert a document before the index."""
        self._storage.as_list("insert into").insert(index, *self._accepted([value], index))

    def append(self, value: D) -> None:
        """Add a document at the end."""
        self._storage.as_list("append to").extend(self._accepted([value], len(self)))

    def extend(self, values: Iterable[D]) -> None:
        """Add documents at the end, all of them or none."""
        self._storage.as_list("extend").extend(self._accepted(values, len(self)))

    def pop(self, index: int = -1) -> D:
        """Remove and return a document."""
        return self._storage.as_list("pop from").pop(index)  # type: ignore[no-any-return]

    def remove(self, value: D) -> None:
        """Remove the first equal document."""
        self._storage.as_list("remove from").remove(value)

    def clear(self) -> None:
        """Remove every document."""
        self._storage.as_list("clear").clear()

    def reverse(self) -> None:
        """Reverse the documents in place."""
        self._storage.as_list("reverse").reverse()

    def sort(self, *, key: Callable[[D], Any] | None = None, reverse: bool = False) -> None:
        """Sort the documents in place. If the key fails, they stay as they were."""
        documents = self._storage.as_list("sort")
        documents[:] = sorted(documents, key=key, reverse=reverse)

    def copy(self) -> DocumentArray[D]:
        """Return a new batch in the same mode, over the same documents or tensors."""
        return self._over(self._storage.copy(), type(self))

    __copy__ = copy

    def __add__(self, other: Iterable[D]) -> DocumentArray[D]:
        self._storage.as_list("add to")
        result = self.copy()
        result.extend(other)
        return result

    def __mul__(self, count: int) -> DocumentArray[D]:
        return self._over(
            Unstacked(self._storage.spec, self._storage.as_list("repeat") * count), type(self)
        )

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (DocumentArray, list)):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        mode = ", stacked" if self.is_stacked() else ""
        return f"<DocumentArray[{self._storage.spec.cls.__name__}] of {len(self)}{mode}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._storage, Stacked):
            return reduced("stacked batch", self._storage, type(self))
        cls = (
            _typed(DocumentArray, self._storage.spec.cls)
            if type(self) is DocumentArray
            else type(self)
        )
        return reduced(cls, self._storage.documents)

    def _field(self, name: str) -> Any:
        try:
            return self._storage.spec.field(name)
        except AttributeError as error:
            raise KeyError(str(error)) from None

    def _accepted(self, documents: Iterable[Any], start: int) -> list[Any]:
        """Return the documents once they are checked. The first ever gives the batch its type."""
        items, spec = list(documents), self._storage.spec
        if spec is _UNTYPED and items:
            if not isinstance(items[0], Document):
                raise NoRouteError(f"Row 0 is a {type_name(type(items[0]))}. Pass documents.")
            spec = items[0]._spec
        items = checked(items, spec.cls, start)
        self._storage.spec = spec
        return items


_set_storage = vars(DocumentArray)["_storage"].__set__


def _field_reader(name: str) -> property:
    return property(lambda batch: (storage := batch._storage).get(storage.spec.field(name)))


@cache
def _typed(base: Any, document_type: type[Document]) -> Any:
    members = {
        "__slots__": (),
        "_document_type": document_type,
        "_base": base,
        "__module__": base.__module__,
    }
    return _Typed(f"{base.__name__}[{document_type.__name__}]", (base,), members)


def _reduce_class(cls: Any) -> Any:
    if "_base" not in vars(cls):  # A user's subclass has a name of its own.
        return cls.__qualname__
    return reduced("batch class", cls._base, cls._document_type)


copyreg.pickle(_Typed, _reduce_class)


def _positions(key: object, length: int) -> int | list[int]:
    """Return the row or rows that an index, an index list or a mask of any framework names."""
    if type(key) is list and operator.countOf(map(type, key), int) == len(key):
        return _in_range(key, length)
    try:
        array = convert(key, HOST, copy=True)
        sort, rank = array.dtype.kind if array.size else "i", array.ndim
    except (AttributeError, TypeError, ValueError):
        sort, rank = "", 0
    if sort == "b" and rank == 1:
        if len(array) != length:
            raise LossError(
                f"A mask of {len(array)} does not fit {length} documents. Pass one for each."
            )
        return array.nonzero()[0].tolist()  # type: ignore[no-any-return]
    if sort not in ("i", "u") or rank > 1:
        raise NoRouteError(
            f"A {type_name(type(key))} like this selects no rows. Pass an int, a slice, a field's "
            "name, or a flat list of ints or of booleans."
        )
    positions = _in_range(array.reshape(-1).tolist(), length)
    return positions if rank else positions[0]


def _in_range(positions: list[int], length: int) -> list[int]:
    """Return the positions counted from the start, or raise."""
    low, high = min(positions, default=0), max(positions, default=-1)
    if low < -length or high >= length:
        raise IndexError(
            f"There is no row {low if low < -length else high} in a batch of {length}."
        )
    return [position % length for position in positions] if low < 0 else positions
