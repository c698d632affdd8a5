"""Objects that are containers of their attributes, and Keras's variables."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from bridgecore import ArgumentError, register
from bridgecore.extend import (
    attributes_of,
    current_graph,
    is_plain,
    loaded_type,
    native_base,
    store_attribute,
    type_name,
)
from bridgecore.extend import structure_of as declared_structure
from bridgecore.plugin import Registry, Structure, hookimpl, traits_of


def structure_of(cls: type) -> Structure | None:
    """Return the structure of a namespace or a Keras variable. Any class may be asked."""
    if issubclass(cls, loaded_type("keras.src.backend:Variable") or ()):
        return _KERAS_VARIABLE
    is_namespace = issubclass(cls, (SimpleNamespace, loaded_type("argparse:Namespace") or ()))
    return _BY_ATTRIBUTES if is_namespace and is_plain(cls) else None


def declare(cls: object) -> None:
    """Serve `bridgecore.container`."""
    if not isinstance(cls, type) or cls is object:
        raise ArgumentError(f"container takes a class of your choice, not {cls!r:.80}. Pass one.")
    graph = current_graph()
    if graph.container(cls) or any(object not in kind.types for kind in graph.candidates(cls)):
        raise ArgumentError(f"A plugin already converts a {type_name(cls)}. Drop this call.")
    if not is_plain(cls):
        raise ArgumentError(
            f"A {type_name(cls)} is a {type_name(native_base(cls))}, whose data is not in "
            "attributes. Drop this call if that is a container, or else declare it in a plugin."
        )
    if declared_structure(graph, cls) is not _BY_ATTRIBUTES:
        register(_Declared(cls))


class _Declared:
    """A plugin for one class. A new plugin makes every cache forget what it knew of the class."""

    def __init__(self, cls: type) -> None:
        self._cls, self.__name__ = cls, f"container({type_name(cls)})"

    @hookimpl
    def bridgecore_register(self, registry: Registry) -> None:
        registry.structures(self._find)

    def _find(self, cls: type) -> Structure | None:
        fits = issubclass(cls, self._cls) and is_plain(cls)
        return _BY_ATTRIBUTES if fits else None


def _split(value: object) -> tuple[Sequence[Any], list[Any]]:
    attributes = attributes_of(value)
    return list(attributes), list(attributes.values())


def _join(value: object, names: Sequence[Any], children: list[Any]) -> Any:
    built: object = native_base(type(value)).__new__(type(value))  # type: ignore[call-overload]
    for name, child in zip(names, children, strict=True):
        store_attribute(built, name, child)
    return built


def _unboxed(variable: Any, _keys: Sequence[Any], children: list[Any]) -> Any:
    """A new variable would be a new weight, and cut off from the gradient of this one."""
    return variable if children[0] is variable.value else children[0]


def _boxed(model: Any, array: Any) -> Any:
    """Return a variable like the model, unless Keras would change the array's dtype or device."""
    wanted = traits_of(array)[:2]
    built = type(model)(array, dtype=wanted[0], trainable=model.trainable, name=model.name)
    return built if traits_of(built.value)[:2] == wanted else array


_BY_ATTRIBUTES = Structure(_split, _join, ".{}", parts=_split)
_KERAS_VARIABLE = Structure(
    lambda variable: ([...], [variable.value]), _unboxed, ".value", box=_boxed
)
