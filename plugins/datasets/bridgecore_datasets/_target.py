"""A `Dataset` as a result: an Arrow table, wrapped."""

from __future__ import annotations

import secrets
from typing import Any

from bridgecore.plugin import Cast, Sharing
from bridgecore_arrow.hugging_face import TABLE_WRITER
from bridgecore_numpy.tables import Table
from datasets import Dataset


class _Writer:
    preview = staticmethod(TABLE_WRITER.preview)

    def build(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        return _dataset(TABLE_WRITER.build(table, cast, sharing))


WRITER = _Writer()


def _dataset(table: Any) -> Any:
    # Without a fingerprint, `datasets` would hash every value.
    return Dataset(table, fingerprint=secrets.token_hex(8))


def label(result: Any, like: Any, _source: object, named: bool) -> Any:
    """Return the result with the names of `like=`, if it has none and the same shape."""
    shown = like.format["columns"]
    names = [name for name in like.column_names if name in shown]
    if named or result.shape != (len(like), len(names)):
        return result
    return _dataset(result.data.table.rename_columns(names))
