"""A batch as the columns of a table. A nested field's column is named like "image.tensor"."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any
from zoneinfo import ZoneInfo

from bridgecore._convert import convert, framework_of
from bridgecore._errors import BridgeError, LossError, NoRouteError
from bridgecore._known import HOST
from bridgecore._types.example import Example
from bridgecore.documents._array import DocumentArray
from bridgecore.documents._fields import Field, TensorField, located
from bridgecore.documents._nested import NestedField
from bridgecore.documents._spec import Spec
from bridgecore.documents._storage import Columns


def to_columns(batch: DocumentArray[Any]) -> dict[str, Any]:
    """Return the batch's columns by name. A field that is None everywhere has none."""
    columns = _flatten(batch._storage.stacked(), "")
    if len(batch) and not columns:
        raise LossError("Every field is None, so a table would have no rows. Give one a value.")
    return columns


def _flatten(storage: Columns, prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, column in storage.columns.items():
        if isinstance(column, Columns):
            flat |= _flatten(column, f"{prefix}{name}.")
        elif column is not None:
            flat[prefix + name] = column
    return flat


def from_example(cls: type[DocumentArray[Any]], example: Example) -> DocumentArray[Any]:
    """Return a stacked batch of the example's rows, without those that are only padding."""
    if cls._document_type is None:
        raise NoRouteError(
            "A table does not say what documents it holds. Name them: DocumentArray[Image]."
        )
    unused = dict.fromkeys(example)
    storage = _nest(cls._document_type._spec, example, "", unused)
    for name in unused:
        raise NoRouteError(
            f"Column {name!r} is no field of {cls._document_type.__name__}. "
            "Add the field, or drop the column."
        )
    if example.padding:
        storage = storage.take(slice(len(storage) - example.padding))
    return DocumentArray._over(storage, cls)


def _nest(spec: Spec, example: Example, prefix: str, unused: dict[str, None]) -> Columns:
    length, columns = example.num_rows, {}
    for name, field in spec.fields.items():
        key = prefix + name
        if isinstance(field, NestedField) and any(other.startswith(f"{key}.") for other in example):
            columns[name] = _nest(field.cls._spec, example, f"{key}.", unused)
            continue
        if key in example:
            del unused[key]
        elif field.default is None and length:
            raise NoRouteError(
                f"The table has no column {key!r}. Add it, or give the field a default."
            )
        try:
            if key in example and not _lost_its_shape(field, example, key):
                values = _as_list(example, key) if type(field) is Field else example[key]
            else:
                values = [field.default and field.default() for _ in range(length)]
            columns[name] = field.column(values, length)
        except BridgeError as error:
            raise located(error, key) from error.__cause__
    spec.check_axes(columns, skip=1)
    return Columns(spec, length, columns)


def _lost_its_shape(field: Field, example: Example, name: str) -> bool:
    """Return whether the column has no rows to show their shape, as in an empty pandas frame."""
    shape = field.shape if isinstance(field, TensorField) else None
    flat = not example.num_rows and not example.schema[name].shape
    return flat and shape is not None and shape.match(()) is None


def _as_list(example: Example, name: str) -> list[Any]:
    """Return a column as Python values: None for a null, and a category for its code."""
    column, attribute = example[name], example.schema[name]
    if not isinstance(column, (list, tuple)):
        array = column if framework_of(column) == HOST else convert(column, HOST)
        column = _times(array, attribute.zone) if array.dtype.kind in "mM" else array.tolist()
    if attribute.categories is None:
        return list(column)
    return [None if code is None else attribute.categories[code] for code in column]


def _times(array: Any, zone: Any) -> list[Any]:
    if array.dtype.str.endswith("[ns]"):
        coarse = array.astype(f"{array.dtype.kind}8[us]")
        if coarse.astype(array.dtype).tolist() != array.tolist():
            raise LossError("Python's times have no nanoseconds. Round the column first.")
        array = coarse
    values = array.tolist()
    if zone is None:
        return values  # type: ignore[no-any-return]
    if isinstance(zone, str):
        zone = datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
    return [time and time.replace(tzinfo=timezone.utc).astimezone(zone) for time in values]
