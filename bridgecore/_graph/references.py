"""References of the form "module:name", which let a plugin declare without importing."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

from bridgecore._errors import NoRouteError, PluginError
from bridgecore._known import EXTRAS, install_hint

Function = Callable[..., Any] | str
"""A function, or a "module:name" reference to one."""

TypeRef = type | str
"""A class, or a "module:name" reference to one."""

DECLARERS: dict[str, str] = {}
"""By reference, how an error names the plugin and the line that declared it."""


class deferred:  # noqa: N801
    """A module that is imported when a route first needs one of its functions.

    `deferred("acme").wrap` is the reference `"acme:wrap"`. Routes hold the function itself, so
    it costs nothing per call.
    """

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> str:
        return f"{self._module}:{name}"


def resolve(function: Function) -> Callable[..., Any]:
    """Return the function, importing its module if it is a reference."""
    return _load(function) if isinstance(function, str) else function


@cache
def _load(function: str) -> Callable[..., Any]:
    module, _, path = function.partition(":")
    try:
        found: Any = reduce(getattr, path.split("."), importlib.import_module(module))
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if missing in EXTRAS:
            message = f"{missing} is not installed. {install_hint(EXTRAS[missing])}"
            raise NoRouteError(message) from error
        fix = (
            f"Install {missing}" if missing else "Reinstall its plugin and that plugin's framework"
        )
        raise PluginError(
            f"{DECLARERS.get(function, '')}{function} failed to load "
            f"({type(error).__name__}: {error}). {fix}, or correct the reference."
        ) from error
    return found  # type: ignore[no-any-return]


def loaded_type(reference: TypeRef) -> type | None:
    """Return the class if its module is already imported. Without that, no value can have it."""
    if not isinstance(reference, str):
        return reference
    module, _, path = reference.partition(":")
    found: object = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found if isinstance(found, type) else None
