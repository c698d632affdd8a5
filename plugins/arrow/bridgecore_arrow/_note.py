"""The note: the "pandas" metadata in which pyarrow keeps a frame's index, names and dtypes."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types

from bridgecore_numpy.tables import Column, Table
from bridgecore_tables.arrow import by_type, fixed_dtype

UNNAMED = "__index_level_"
_USUAL = frozenset({None, "str"})
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BARE = '{"index_columns": [], "column_indexes": [], "columns": [%s]}'
_SORTS = {
    "unicode": (types.is_string, types.is_large_string, types.is_string_view),
    "bytes": (types.is_binary, types.is_large_binary, types.is_fixed_size_binary),
    "date": (types.is_date,),
    "time": (types.is_time,),
    "empty": (types.is_null,),
}


class Note(NamedTuple):
    """What a note says.

    Attributes:
        whole: The parsed JSON. It is shared, and must not be changed.
        levels: The name of each level of the index, by the column that holds it.
        span: An index that is a range other than the positions, and its name.
        dtypes: The name of each column's dtype in pandas.
    """

    whole: dict[str, Any] | None
    levels: dict[str, Any]
    span: tuple[range, Any] | None
    dtypes: dict[str, str]


_NO_NOTE = Note(None, {}, None, {})


def read(schema: Any) -> Note:
    """Return the schema's note. A note that cannot be parsed counts as none."""
    text = (schema.metadata or {}).get(b"pandas")
    return _parsed(text) if text else _NO_NOTE


@lru_cache(maxsize=8)
def _parsed(text: bytes) -> Note:
    try:
        note = json.loads(text)
        described = {each.get("field_name"): each for each in note.get("columns", ())}
        levels, span = {}, None
        for level in note["index_columns"]:
            if isinstance(level, str):
                name = described.get(level, {"name": level}).get("name")
                levels[level] = None if str(name).startswith(UNNAMED) else name
            elif level["kind"] == "range":
                rows = range(level["start"], level["stop"], level["step"])
                span = (rows, level["name"]) if level["name"] or rows != range(len(rows)) else None
        dtypes = {field: str(each.get("numpy_type")) for field, each in described.items()}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        return _NO_NOTE
    return Note(note, levels, span, dtypes)


def written(
    table: Table, names: Sequence[str], arrays: Sequence[Any], columns: Mapping[int, Column]
) -> dict[str, str] | None:
    """Return the metadata from which pyarrow, too, restores a frame, if it needs any.

    `columns` has those that were described, by position.
    """
    given = table.pandas_note()
    note = dict(given or {})
    stored: list[Any] = [column.name for column in columns.values() if column.is_index]
    if span := table.span():
        rows, label = span
        bounds = {"start": rows.start, "stop": rows.stop, "step": rows.step}
        stored = [{"kind": "range", "name": as_name(label), **bounds}]
    owns: list[str | None] = [None] * len(arrays)
    if len(columns) < len(arrays):
        for at, dtype in table.pandas_dtypes().items():
            owns[at] = _dtype_name(dtype)
    for at, column in columns.items():
        owns[at] = _own_dtype(column)
    is_needed = note or stored or not _USUAL.issuperset(owns)
    if not (is_needed or (given is not None and any(map(_is_read_as_floats, arrays)))):
        return None
    spelled = [*note.pop("names", ())]
    entries = []
    for at, (field, array, own) in enumerate(zip(names, arrays, owns, strict=True)):
        name: str | None = field
        categories = None
        if (found := columns.get(at)) is not None:
            name = as_name(found.index_name if found.is_index else found.name)
            categories = _categories(found)
        elif type(array) is pa.DictionaryArray:
            categories = len(array.dictionary), array.type.ordered
        name = spelled[at] if at < len(spelled) else name
        entries.append(_entry_text(array.type, name, field, own, array.null_count > 0, categories))
    if not (note or stored):
        return {"pandas": _BARE % ", ".join(entries)}
    described = json.loads(f"[{', '.join(entries)}]")
    whole = {"index_columns": stored, "column_indexes": [], "columns": described, **note}
    return {"pandas": json.dumps(whole)}


def _is_read_as_floats(array: Any) -> bool:
    """Return whether it is integers with nulls, which pandas rounds where there is no note."""
    return bool(array.null_count and types.is_integer(array.type))


def updated(schema: Any, columns: Sequence[Column], arrays: Sequence[Any]) -> Any:
    """Return the schema's metadata, in which a column that has changed its type has a new entry."""
    note, triples = read(schema).whole, zip(schema, columns, arrays, strict=True)
    changed = {
        old.name: _entry(new.type, _own_dtype(c), new.null_count > 0, _categories(c))
        for old, c, new in triples
        if old.type != new.type
    }
    if note is None or not changed:
        return schema.metadata
    described = [each | changed.get(each.get("field_name"), {}) for each in note.get("columns", ())]
    return schema.metadata | {b"pandas": json.dumps(note | {"columns": described})}


def as_name(label: object) -> str | None:
    """Return a label as the note spells it."""
    return None if label is None else str(label)


def _own_dtype(column: Column) -> str | None:
    """Return the name of a pandas dtype that pyarrow does not find from the Arrow type alone."""
    dtype = getattr(column.native, "dtype", None)
    return _dtype_name(dtype) or column.pandas_dtype


def _dtype_name(dtype: Any) -> str | None:
    if not hasattr(dtype, "__from_arrow__") or hasattr(dtype, "tz"):
        return None
    datatype = getattr(dtype, "pyarrow_dtype", None)
    # pandas cannot parse the name of any other Arrow dtype, so pyarrow could not read the table.
    return str(dtype) if datatype is None or fixed_dtype(datatype) or datatype in _TEXT else None


def _categories(column: Column) -> tuple[int, bool]:
    return 0 if column.vocabulary is None else column.vocabulary.length, column.ordered


@by_type
def _entry_text(datatype: Any, name: str | None, field: str, *facts: Any) -> str:
    return json.dumps({"name": name, "field_name": field, **_entry(datatype, *facts)})


def _entry(
    datatype: Any, own: str | None, has_nulls: bool, categories: tuple[int, bool]
) -> dict[str, Any]:
    sort, stored, extra = _typed(datatype)
    if sort == "categorical":
        extra = {"num_categories": categories[0], "ordered": categories[1]}
    elif has_nulls and stored.startswith(("int", "uint", "bool")):
        stored = "boolean" if stored == "bool" else stored.capitalize().replace("Ui", "UI")
    return {"pandas_type": sort, "numpy_type": own or stored, "metadata": extra}


def _typed(datatype: Any) -> tuple[str, str, dict[str, Any] | None]:
    """Return the note's name for a type, the NumPy dtype that holds it, and its parameters."""
    if types.is_dictionary(datatype):
        return "categorical", str(datatype.index_type), None
    if types.is_decimal(datatype):
        return "decimal", "object", {"precision": datatype.precision, "scale": datatype.scale}
    if types.is_timestamp(datatype):
        sort, zone = (
            ("datetimetz", {"timezone": datatype.tz}) if datatype.tz else ("datetime", None)
        )
        return sort, f"datetime64[{datatype.unit}]", zone
    if isinstance(datatype, pa.ListType):
        return f"list[{_typed(datatype.value_type)[0]}]", "object", None
    if (
        types.is_primitive(datatype)
        and not types.is_date(datatype)
        and (dtype := fixed_dtype(datatype))
    ):
        return "object" if types.is_duration(datatype) else dtype, dtype, None
    sorts = (sort for sort, tests in _SORTS.items() if any(test(datatype) for test in tests))
    return next(sorts, "object"), "object", None
