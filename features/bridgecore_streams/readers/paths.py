"""Paths as a plugin gets them: listed in one order, and each with its filesystem."""

from __future__ import annotations

import os
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

from bridgecore import ArgumentError, BridgeError
from bridgecore.extend import type_name


@dataclass(frozen=True)
class PathOn:
    """A path on the filesystem that the reader was given. A table source gets it for a path."""

    filesystem: object
    path: str

    def __fspath__(self) -> str:
        return self.path


# `dataclass` would look this module up, and it may not be imported yet.
PathOn.__module__ = "bridgecore.streams"


def as_paths(source: Any, filesystem: object = None) -> object:
    """Return a glob as a sorted list, and paths with their filesystem. Any other source stays."""
    if _is_glob(source):
        # The order of a listing differs from machine to machine, and so would the shards.
        source = sorted(source, key=os.fspath)
        if not source:
            raise BridgeError("This glob gives no paths. Check its pattern, and use it only once.")
    if filesystem is None:
        return source
    paths = source if isinstance(source, (list, tuple)) else [source]
    for path in paths:
        if not isinstance(path, (str, os.PathLike)):
            raise ArgumentError(
                f"filesystem= is for paths, and this source has a {type_name(type(path))}. "
                "Pass its path, or leave filesystem= out."
            )
    return [PathOn(filesystem, os.fsdecode(path)) for path in paths]


def _is_glob(source: Any) -> bool:
    """Tell an iterator of `pathlib` or `glob` by its code, as a look at an item would use it up."""
    if type(source) is GeneratorType:
        module = source.gi_frame and source.gi_frame.f_globals.get("__name__")
    elif type(source) is map:  # From Python 3.13 on.
        module = getattr(source.__reduce__()[1][0], "__module__", None)
    else:
        return False
    return str(module).partition(".")[0] in ("pathlib", "glob")
