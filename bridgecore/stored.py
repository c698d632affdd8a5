"""The one function that our pickles name, so that all other code is free to move.

A change to what a pickle holds gets the next version. See docs/documents.md.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from bridgecore._errors import NoRouteError

__all__ = ["VERSION", "reduced", "restore"]

VERSION = 3

_BUILDERS = {
    "array": "bridgecore_numpy.hub.pickling:_from_bytes",
    "dense tensor": "bridgecore_numpy.tensors.dense:_restore",
    "bridged": "bridgecore_bridge.wrappers:restore_bridged",
    "module call": "bridgecore_bridge.modules:restore_module_call",
    "converted": "bridgecore:convert",
    "pad": "bridgecore_ragged.padding:_restore",
    "document": "bridgecore_documents.document:trusted",
    "columns": "bridgecore_documents.storage:restore_columns",
    "stacked batch": "bridgecore_documents.array:DocumentArray._over",
    "batch class": "bridgecore_documents.array:_typed",
}


def reduced(what: str | type, *state: object) -> tuple[Any, ...]:
    """Return the result of a `__reduce__` method, for the current version."""
    return restore, (VERSION, what, *state)


def restore(version: int, what: str | type, *state: object) -> Any:
    """Rebuild a pickled value from its state. `what` is a public class, or a format's name."""
    if version > VERSION:
        raise NoRouteError(
            f"This pickle has format version {version}, and this bridgecore reads versions up to "
            f"{VERSION}. Upgrade bridgecore."
        )
    return (_builder(what) if isinstance(what, str) else what)(*state)


@cache
def _builder(what: str) -> Any:
    from pkgutil import resolve_name  # Writing a pickle does not need it.

    if what not in _BUILDERS:
        raise NoRouteError(f"This pickle names the unknown format {what!r}. Write it again.")
    return resolve_name(_BUILDERS[what])
