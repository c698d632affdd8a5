"""One record."""

from __future__ import annotations

import reprlib
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from bridgecore import NoRouteError, convert
from bridgecore.extend import HOST, borrower, current_graph, structure_of, type_name
from bridgecore.stored import reduced
from bridgecore_documents.batches.kernel import equal as equal_arrays
from bridgecore_documents.batches.views import lengths_of
from bridgecore_documents.constructor import constructor, has_own_init
from bridgecore_documents.spec import DocumentSpec, hints_of

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_options):
        """Do nothing: only type checkers read the real decorator."""
        return lambda cls: cls


D = TypeVar("D", bound="Document")
Pairs = dict[tuple[int, int], tuple[Any, Any]]
"""The containers that one comparison has met, by their ids."""

_set = object.__setattr__


class LazySpec:
    """Reads the annotations on first use, when the names in them exist, then replaces itself."""

    def __init__(self, scope: Mapping[str, Any], hints: Mapping[str, Any] | None = None) -> None:
        self.scope, self.hints = scope, hints

    def __get__(self, _instance: object, cls: type[Document]) -> DocumentSpec:
        spec = DocumentSpec(cls, self.hints or hints_of(cls, self.scope))
        spec.initialise, spec.set_values = constructor(spec), _set_values
        cls._spec = spec
        if not any(map(has_own_init, cls.__mro__[: cls.__mro__.index(Document)])):
            cls.__init__ = spec.initialise  # type: ignore[method-assign]
        return spec


@dataclass_transform(kw_only_default=True)
class Document:
    """A record with annotated fields, built by keyword.

    A tensor field converts what it is given to its own framework, and checks its shape.
    `Optional` fields default to None.
    """

    __module__ = "bridgecore.documents"

    if TYPE_CHECKING:
        _spec: ClassVar[DocumentSpec]
        _as_field: ClassVar[Any]  # Set in nested.py, whose fields are built on batches of these.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_spec" not in vars(cls):
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_name in ("__init_subclass__", "__new__"):
                frame = frame.f_back
            # Postponed annotations may name things that are local to the defining function.
            local = {} if frame.f_locals is frame.f_globals else frame.f_locals
            inherited = [getattr(base, "_scope", {}) for base in cls.__mro__[:0:-1]]
            text = " ".join(map(str, getattr(cls, "__annotations__", {}).values()))
            scope = {name: item for base in inherited for name, item in base.items()}
            scope |= {name: item for name, item in local.items() if name in text}
            cls._scope, cls._spec = scope, LazySpec(scope)  # type: ignore[assignment, attr-defined]

    def __init__(self, /, **values: Any) -> None:
        self._spec.initialise(self, **values)

    def __setattr__(self, name: str, value: Any) -> None:
        spec = self._spec
        if name not in spec.fields and isinstance(getattr(type(self), name, None), property):
            return _set(self, name, value)
        value = spec.check(spec.field(name), value)
        if spec.named:
            spec.check_axes({**self.__dict__, name: value})
        self.__dict__[name] = value

    def __delattr__(self, name: str) -> None:
        raise AttributeError(
            f"The field {name!r} cannot be deleted. Assign None if it is Optional."
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Document) or other._spec is not self._spec:
            return NotImplemented
        return _equal_fields(self, other, {})

    __hash__ = None  # type: ignore[assignment]

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={_brief(getattr(self, name))}" for name in self._spec.fields)
        return f"{type(self).__name__}({fields})"

    def __copy__(self) -> Document:
        return trusted(self._spec.cls, values_of(self))

    def __reduce__(self) -> tuple[Any, ...]:
        values = values_of(self)
        for name, field in self._spec.fields.items():
            if values[name] is not None:
                values[name] = field.trimmed(values[name])
        return reduced("document", self._spec.cls, values)


_set_values = vars(Document)["__dict__"].__set__


def trusted(cls: type[D], values: dict[str, Any]) -> D:
    """Return a document of values that need no check. It keeps the dict."""
    document = object.__new__(cls)
    _set_values(document, values)
    return document


def from_columns(cls: type[D], columns: Mapping[str, Iterable[Any]], count: int) -> list[D]:
    """Return `trusted` of each row of the columns. An empty column gives None in every row."""
    records: list[dict[str, Any]] = [*map(dict.copy, repeat(dict.fromkeys(columns), count))]
    for name, column in columns.items():
        for record, value in zip(records, column, strict=False):
            record[name] = value
    documents: list[D] = [*map(object.__new__, repeat(cls, count))]
    deque(map(_set_values, documents, records), maxlen=0)
    return documents


def values_of(document: Document) -> dict[str, Any]:
    """Return the fields' values in a new dict. A nested live row becomes a plain document."""
    values = {}
    for name in document._spec.fields:
        values[name] = value = getattr(document, name)
        if isinstance(value, Document) and type(value) is not value._spec.cls:
            values[name] = plain(value, value._spec.cls)
    return values


def plain(document: object, cls: type[D]) -> D:
    """Return the document, or for a live row a plain one with its values. Refuse other types."""
    if type(document) is cls:
        return document
    if isinstance(document, Document) and document._spec.cls is cls:
        return trusted(cls, values_of(document))
    found = type(document).__name__ if isinstance(document, Document) else type_name(type(document))
    raise NoRouteError(f"It is a {found}, not a {cls.__name__}. Pass documents of that one type.")


def kept(document: object, cls: type[D]) -> D:
    """Return the document, or for a live row a plain copy that its batch cannot change."""
    result = plain(document, cls)
    return result if result is document else unshare(result)


def unshare(document: D) -> D:
    """Give a document that was just made from a live row tensors of its own."""
    values = vars(document)
    for name, field in document._spec.fields.items():
        if values[name] is not None:
            values[name] = field.unshared(values[name])
    return document


def equal(first: Any, second: Any, seen: Pairs) -> bool:
    """Compare as `==` does, but tensors by shape and values, wherever in a container they are."""
    graph = current_graph()
    if first is second or (id(first), id(second)) in seen:
        return True
    if isinstance(first, Document) and type(first).__eq__ is Document.__eq__:
        same_class = isinstance(second, Document) and second._spec is first._spec
        return same_class and _equal_fields(first, second, seen)
    if isinstance(first, (str, int, float, Document)) or first is None:
        return graph.leaf_kind(second) is None and bool(first == second)
    if graph.leaf_kind(first) or graph.leaf_kind(second):
        both = graph.leaf_kind(first) and graph.leaf_kind(second)
        return bool(both and equal_arrays(*map(_comparable, (first, second))))
    shape = structure_of(graph, type(first))
    if shape is None or type(first) is not type(second):
        return bool(first == second)
    seen[id(first), id(second)] = first, second
    ours, theirs = (dict(zip(*shape.split(value), strict=True)) for value in (first, second))
    return ours.keys() == theirs.keys() and all(equal(ours[key], theirs[key], seen) for key in ours)


def _equal_fields(first: Document, second: Document, seen: Pairs) -> bool:
    seen[id(first), id(second)] = first, second
    return all(equal(getattr(first, n), getattr(second, n), seen) for n in first._spec.fields)


def _comparable(tensor: object) -> Any:
    graph = current_graph()
    if (kind := graph.kind_of(tensor)).framework == HOST:
        return tensor
    is_text = kind.describe(tensor).dtype == "string"
    return convert(tensor, HOST) if is_text else borrower(graph)(tensor)


def _brief(value: Any) -> str:
    if isinstance(value, Document):
        return repr(value)
    kind = current_graph().leaf_kind(value)
    if kind is None or kind.role == "source" or kind.family.by_column:
        return reprlib.repr(value)
    return f"<{kind.name} {kind.describe(value).dtype or 'tensor'} {lengths_of(value)}>"
