"""Reads a document class's annotations, once."""

from __future__ import annotations

import copy
import dataclasses
import types
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Union

from bridgecore import BridgeError, LossError, NoRouteError
from bridgecore.extend import current_graph, loaded_type
from bridgecore.plugin import resolve
from bridgecore_documents.batches.views import PLAIN, lengths_of
from bridgecore_documents.fields import Field, in_field
from bridgecore_documents.shape import FieldType, Shape
from bridgecore_documents.tensor_field import TensorField

_MISSING = dataclasses.MISSING


class DocumentSpec:
    """A document class's fields.

    Attributes:
        initialise: The class's `__init__`, which checks the values and sets them.
        set_values: Makes a dict a document's attributes, unchecked.
        constants: The defaults that need no copy for each document.
        nested: The class of each field that holds another document.
        named: The tensor fields that have named axes.
    """

    initialise: Callable[..., None]
    set_values: Callable[[Any, dict[str, Any]], None]

    def __init__(self, cls: type, hints: Mapping[str, Any]) -> None:
        self.cls, self._hints = cls, hints
        self.fields = {
            name: _field(name, hint, _default(cls, name))
            for name, hint in hints.items()
            if not name.startswith("_") and (typing.get_origin(hint) or hint) is not ClassVar
        }
        self.constants = {
            name: field.default()
            for name, field in self.fields.items()
            if field.default and type(getattr(cls, name, None)) in PLAIN
        }
        classes: dict[str, Any] = {n: getattr(f, "cls", None) for n, f in self.fields.items()}
        self.nested = {name: cls for name, cls in classes.items() if hasattr(cls, "_as_field")}
        self.named = [
            field
            for field in self.fields.values()
            if isinstance(field, TensorField) and field.shape and field.shape.names
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """Cloudpickle copies a script's classes. The copy makes its fields anew."""
        return resolve("bridgecore_documents.document:LazySpec"), ({}, self._hints)

    @cached_property
    def is_recursive(self) -> bool:
        """Whether documents of this class can nest to any depth."""

        def reaches_itself(spec: DocumentSpec, above: tuple[DocumentSpec, ...]) -> bool:
            batches = (field.batch_of for field in spec.fields.values() if field.batch_of)
            nested = {cls._spec for cls in (*spec.nested.values(), *batches)}
            return spec in above or any(reaches_itself(inner, (*above, spec)) for inner in nested)

        return reaches_itself(self, ())

    def field(self, name: str) -> Field:
        """Return the field, or raise `AttributeError`."""
        if name not in self.fields:
            raise AttributeError(
                f"{self.cls.__name__} has no field {name!r}. Use: {', '.join(self.fields)}."
            )
        return self.fields[name]

    def complete(self, values: dict[str, Any]) -> None:
        """Add the defaults of the values that are missing, in place, or raise."""
        for name, field in self.fields.items():
            if field.default and name not in values:
                values[name] = field.default()
        if len(values) != len(self.fields):
            self.check_names(values)

    def check_names(self, values: Mapping[str, Any]) -> None:
        """Raise unless the values have just the fields' names."""
        if unknown := values.keys() - self.fields.keys():
            raise NoRouteError(
                f"{self.cls.__name__} has no field {min(unknown)!r}. Use: {', '.join(self.fields)}."
            ) from None
        for name in self.fields:
            if name not in values:
                raise NoRouteError(f"{self.cls.__name__} needs the field {name!r}. Pass it.")

    def check(self, field: Field, value: Any, row: int | None = None) -> Any:
        """Return the value as the field holds it, or raise with the field's name."""
        try:
            return field.check(value)
        except BridgeError as error:
            raise in_field(error, field.name, row) from error.__cause__

    def check_axes(self, values: Mapping[str, Any], skip: int = 0, row: int | None = None) -> None:
        """Raise unless each named axis has one length. `skip` leaves out a column's first axis."""
        lengths: dict[str, tuple[int | None, str]] = {}
        for field in self.named:
            if field.shape is None or values[field.name] is None:
                continue
            for axis, length in field.shape.match(lengths_of(values[field.name])[skip:]) or ():
                first, where = lengths.setdefault(axis, (length, field.name))
                if length != first and None not in (length, first):
                    error = LossError(
                        f"Axis {axis!r} is {length} here, and {first} in {where!r}. Match them."
                    )
                    raise in_field(error, field.name, row)


def hints_of(cls: type, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Return the class's annotations. `scope` has the local names that they may use."""
    try:
        return typing.get_type_hints(cls, localns={**scope, cls.__name__: cls}, include_extras=True)
    except NameError as error:
        raise NoRouteError(
            f"An annotation of {cls.__name__} cannot be resolved ({error}). "
            "Import or define that name at run time."
        ) from None


def _default(cls: type, name: str) -> Callable[[], Any] | None:
    value = getattr(cls, name, _MISSING)
    if isinstance(value, dataclasses.Field):
        if value.default_factory is not _MISSING:
            return value.default_factory
        value = value.default
    return None if value is _MISSING else lambda: copy.deepcopy(value)


def _field(name: str, hint: Any, default: Callable[[], Any] | None) -> Field:
    optional, shape = False, None
    while True:
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if origin is Annotated:
            hint, shape = parts[0], next((part for part in parts if isinstance(part, Shape)), shape)
        elif origin in (Union, types.UnionType) and type(None) in parts:
            optional, others = True, [part for part in parts if part is not type(None)]
            hint = others[0] if len(others) == 1 else object
        else:
            break
    if optional:
        default = default or type(None)
    common = (name, optional or (default is not None and default() is None), default)
    cls = origin or hint
    if isinstance(cls, type) and issubclass(cls, FieldType):
        cls = resolve(cls.reference)
    if isinstance(cls, type) and hasattr(cls, "_as_field"):
        return cls._as_field(*common)  # type: ignore[no-any-return]
    if isinstance(cls, type) and _is_tensor(cls):
        return TensorField(cls, shape, *common)
    if shape is not None:
        raise NoRouteError(f"Field {name!r} has a shape, but {hint} is no tensor class. Use one.")
    field = Field(*common)
    if hasattr(cls, "_document_type"):  # `DocumentArray["Node"]` has its class as an argument.
        item = cls._document_type or next(iter(parts), None)
        field.batch_of = item if hasattr(item, "_as_field") else None
    return field


def _is_tensor(cls: type) -> bool:
    return any(
        kind.family.is_dense and kind.role != "source" and cls in map(loaded_type, kind.types)
        for kind in current_graph().candidates(cls)
    )
