"""A frame's index and names: those of `like=`, and those in the note that pyarrow keeps of it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pandas as pd

from bridgecore import LossError
from bridgecore_numpy.tables import has_labels, indexes_of


def label(result: Any, model: Any, source: Any, named: bool) -> Any:
    """Return the result with the labels of `like=` that fit it, where the source has none."""
    result = result.copy(deep=False) if result is source else result
    index = model if isinstance(model, pd.Index) else getattr(model, "index", None)
    if own := indexes_of(source):
        if not all(own[0].equals(other) for other in own[1:]):
            raise LossError(
                "These columns have different indexes, so their rows have no one label. Align "
                "them first, as pd.DataFrame(columns) does, or pass their values alone."
            )
        result.index = own[0].view()
    elif index is not None and len(index) == len(result) and not has_labels(result.index):
        result.index = index.view()
    if result.shape != model.shape:
        return result
    if isinstance(model, pd.DataFrame) and not named:
        result.columns = model.columns.view()
    elif isinstance(model, pd.Series) and result.name is None:
        result.name = model.name
    return result


def note_of(frame: Any) -> dict[str, Any]:
    """Return the parts of pyarrow's note that describe the whole frame, and each column's name.

    A frame with plain text for names, and no attributes, has none.
    """
    names = frame.columns
    if names.inferred_type in ("string", "empty") and names.name is None and not frame.attrs:
        return {}
    levels = names.levels if isinstance(names, pd.MultiIndex) else [names]
    described = [_level(level, name) for level, name in zip(levels, names.names, strict=True)]
    note = {"column_indexes": described, "pandas_version": pd.__version__}
    note["names"] = [_spelled(name, len(levels)) for name in names.tolist()]
    with suppress(TypeError, ValueError):  # pyarrow, too, leaves out what JSON cannot hold.
        note["attributes"] = json.loads(json.dumps(frame.attrs)) if frame.attrs else {}
    if isinstance(names, pd.MultiIndex) and any((codes < 0).any() for codes in names.codes):
        note["column_indexes"] = []  # pyarrow cannot read a missing name back.
    return note


def _level(level: Any, name: object) -> dict[str, Any]:
    dtype = getattr(level, "categories", level).dtype
    sort, stored, extra = "unicode", "object", {"encoding": "UTF-8"}
    if isinstance(dtype, pd.DatetimeTZDtype):
        import pyarrow as pa

        sort, stored = "datetimetz", f"datetime64[{dtype.unit}]"
        extra = {"timezone": pa.timestamp(dtype.unit, dtype.tz).tz}
    elif dtype.kind in "iufM" and not isinstance(dtype, pd.api.extensions.ExtensionDtype):
        sort, stored, extra = dtype.name, dtype.name, {}
    elif dtype.name == "str":
        stored = "str"
    name = name if isinstance(name, (str, int, type(None))) else str(name)
    facts = {"pandas_type": sort, "numpy_type": stored, "metadata": extra or None}
    return {"name": name, "field_name": name, **facts}


def _spelled(name: Any, levels: int) -> str:
    return str(tuple(map(str, name)) if levels > 1 else name)


def column_index(names: Sequence[Any], note: dict[str, Any] | None) -> Any:
    """Return the names as an Index. If they are a frame's, in pyarrow's note, it is that one's."""
    if note and (restored := _restored(names, note)) is not None:
        return restored
    if not names or type(names[0]) is not str:
        is_by_position = list(names) == list(range(len(names)))
        return pd.RangeIndex(len(names)) if is_by_position else pd.Index(names)
    return _text_index(names, None) if {*map(type, names)} == {str} else pd.Index(names)


def _text_index(names: Sequence[str], name: object) -> Any:
    """Copy a known Index, which is much faster than making one. A slice of Arrow's will do."""
    known = _known_index(tuple(names), name)
    return known[:] if getattr(known.dtype, "storage", "") == "pyarrow" else known.copy(deep=True)


@lru_cache(maxsize=16)
def _known_index(names: tuple[str, ...], name: object) -> Any:
    return pd.Index(list(names), name=name)


def _restored(names: Sequence[str], note: dict[str, Any]) -> Any:
    import pyarrow as pa

    # The note outlives changes to the table, and any writer may have made it.
    with suppress(Exception):
        levels = note["column_indexes"]
        if len(levels) == 1 and levels[0]["pandas_type"] in ("unicode", "string"):
            return _text_index(names, levels[0]["name"])
        known = {each["field_name"]: each["name"] for each in note["columns"]}
        spelled = [known[name] for name in names] if levels else []
        bare = {"index_columns": [], "columns": [], "column_indexes": levels}
        empty = pa.table([pa.nulls(0)] * len(names), spelled, metadata={"pandas": json.dumps(bare)})
        index = empty.to_pandas().columns
        if [_spelled(name, len(levels)) for name in index.tolist()] == spelled:
            return index
    return None
