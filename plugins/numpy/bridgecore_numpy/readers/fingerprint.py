"""A number that is the same in two processes if they hold the same batch."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from bridgecore import BridgeError, convert
from bridgecore.plugin import is_sparse

_ITEMS = 64


def fingerprint(value: Any) -> int:
    """Return a checksum of the values in a batch, of any framework and nested in any way."""
    return zlib.crc32(_contents(value))


def _contents(value: Any) -> bytes:
    if value is None or isinstance(value, (str, bytes, int, float)):
        return repr(value).encode()
    if isinstance(value, Mapping):
        return _contents([value[key] for key in sorted(value, key=str)])
    if isinstance(value, (list, tuple)):
        return repr([len(value), *map(fingerprint, value[:_ITEMS])]).encode()
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OT" or value.dtype.names:
            return _contents(value.ravel()[:_ITEMS].tolist())
        return np.asarray(value)[~np.ma.getmaskarray(value)].tobytes()
    if is_sparse(value):
        return _contents(convert(value, "tensor", readonly=True).data)
    if dataclasses.is_dataclass(value):
        return _contents([getattr(value, field.name) for field in dataclasses.fields(value)])
    for to in ("numpy", "example"):
        with suppress(BridgeError):
            if (plain := convert(value, to, readonly=True)) is not value:
                return _contents(plain)
    return b""  # Its repr may hold an address.
