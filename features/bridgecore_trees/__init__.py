"""More containers, and `like=` as a template. Importing this does not import NumPy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from bridgecore.plugin import Registry, deferred, hookimpl, resolve

_Class = TypeVar("_Class", bound=type)

_objects = deferred("bridgecore_trees.objects")
_templates = deferred("bridgecore_trees.templates")


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare namespaces, Keras's variables and templates."""
    registry.api(2)
    registry.structures(_objects.structure_of)
    registry.handler(_templates.convert_like, _templates.explain_like, options=has_template)


def has_template(options: Mapping[str, Any]) -> bool:
    """Return whether `like=` is a container of arrays, a box or a sharding."""
    like = options.get("like")
    return like is not None and bool(resolve(_templates.is_template)(like))


def goes_by_leaf(options: Mapping[str, Any]) -> bool:
    """Return whether the options may give each leaf another target or device."""
    return isinstance(options.get("device"), Mapping) or has_template(options)


def container(cls: _Class) -> _Class:
    """Make a class and its subclasses containers of their attributes. It is also a decorator.

    A result is a new instance with the converted attributes. Its constructor is not called.

    Raises:
        ArgumentError: If the class is an array, or keeps data outside its attributes.
    """
    resolve(_objects.declare)(cls)
    return cls
