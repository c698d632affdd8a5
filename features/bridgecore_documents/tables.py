"""A batch as the columns of a table. A nested field's column is named like "image.tensor"."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime, timezone
from importlib import import_module
from itertools import chain, islice
from operator import attrgetter
from typing import Any, cast
from zoneinfo import ZoneInfo

import numpy as np

from bridgecore import BridgeError, LossError, NoRouteError, convert
from bridgecore.extend import HOST, Walk, current_graph, type_name
from bridgecore_documents.array import DocumentArray
from bridgecore_documents.batches.rows import row_ops
from bridgecore_documents.batches.views import lengths_of
from bridgecore_documents.checks import checked
from bridgecore_documents.document import from_columns, plain
from bridgecore_documents.fields import Field, WholeField, in_field
from bridgecore_documents.nested import NestedField
from bridgecore_documents.nulls import null_rows, on_host
from bridgecore_documents.ragged import RaggedColumn
from bridgecore_documents.spec import DocumentSpec
from bridgecore_documents.storage import Stacked, Unstacked
from bridgecore_documents.tensor_field import TensorField
from bridgecore_tables.example import Example


def to_columns(batch: DocumentArray[Any]) -> dict[str, Any]:
    """Return the batch's columns by name. A field that is None everywhere has none."""
    storage = batch._storage
    if storage.spec.is_recursive:
        Walk(current_graph(), batch).check_repeats("Store the shared documents once.")
        convert(batch)  # It refuses a cycle.
    if isinstance(storage, Stacked):
        return _checked(_flatten(storage, ""), len(batch))
    return _checked(_gather(storage.spec, storage.documents, ""), len(batch))


def _checked(columns: dict[str, Any], length: int) -> dict[str, Any]:
    if length and not columns:
        raise LossError("Every field is None, so a table would have no rows. Give one a value.")
    return columns


def _flatten(storage: Stacked, prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, column in storage.finished().items():
        field, key = storage.spec.fields[name], prefix + name
        if isinstance(column, Stacked):
            inner = _flatten(column, f"{key}.")
            flat |= inner | _presence(field, key, inner, [True] * len(storage))
        elif isinstance(column, RaggedColumn):
            flat[key] = column.tensor
        elif column is not None:
            column = list(column) if type(column) is tuple else column
            flat[key] = _column(field, column, key) if field.batch_of else column
    return flat


def _gather(spec: DocumentSpec, documents: list[Any], prefix: str) -> dict[str, Any]:
    """Return the columns of documents, of which some may be None."""
    flat: dict[str, Any] = {}
    has_gaps = type(None) in map(type, documents)
    for name, field in spec.fields.items():
        read, key = attrgetter(name), prefix + name
        values = (
            [d if d is None else read(d) for d in documents]
            if has_gaps
            else field.values_in(documents)
        )
        if isinstance(field, WholeField) and all(value is None for value in values):
            continue
        if isinstance(field, NestedField):
            inner = _gather(field.cls._spec, values, f"{key}.")
            flat |= inner | _presence(field, key, inner, [value is not None for value in values])
        else:
            flat[key] = _column(field, values, key)
    return flat


def _presence(field: Field, key: str, columns: dict[str, Any], is_there: list[bool]) -> Any:
    """Return a column of flags if a nested document of only Nones would be read as None itself."""
    if not field.optional:
        return {}
    unclear = is_there
    for column in columns.values():
        nulls = column.is_null().to_pylist() if hasattr(column, "null_count") else null_rows(column)
        unclear = [a and b for a, b in zip(unclear, nulls or (), strict=False)]
    return {key: [flag or None for flag in is_there]} if any(unclear) else {}


def _column(field: Field, values: list[Any], key: str) -> Any:
    try:
        if isinstance(field, TensorField):
            return _of_tensors(field, values)
        return _of_batches(field.batch_of, values) if field.batch_of and _lists() else values
    except BridgeError as error:
        raise in_field(error, key) from error.__cause__


def _of_tensors(field: TensorField, rows: list[Any]) -> Any:
    """Return one tensor, or lists if the field has an open axis or its rows do not stack."""
    axes = () if ... in (field.axes or ()) else field.axes or ()
    open_axes = max((at + 1 for at, axis in enumerate(axes) if type(axis) is not int), default=0)
    if not (open_axes and _lists()):
        with suppress(LossError):  # If lists do not mend the cause, they raise it again.
            return field.stack(rows)
    present = [row for row in rows if row is not None]
    if not any(map(lengths_of, present)):
        numbers = convert(field.stack(present), HOST)
        masked = np.ma.MaskedArray(np.zeros(len(rows), numbers.dtype), True)
        masked[[row is not None for row in rows]] = numbers
        return masked
    if lists := _lists():
        return lists.of_tensors(rows, open_axes)
    return [None if row is None else convert(row, HOST, copy=True) for row in rows]


def _of_batches(cls: Any, batches: list[Any]) -> Any:
    for row, batch in enumerate(batches):
        if not isinstance(batch, (DocumentArray, list, type(None))):
            raise NoRouteError(f"Row {row} is a {type_name(type(batch))}. Pass a DocumentArray.")
    documents = checked(chain(*filter(None, batches)), cls, make=plain)
    columns = _checked(_gather(cls._spec, documents, ""), len(documents)) if documents else None
    lengths = [None if batch is None else len(batch) for batch in batches]
    return _lists().of_tables(columns and convert(columns, "arrow"), lengths)


def _lists() -> Any:
    """Return the module for list columns, or None without Arrow. pandas then holds objects."""
    return (
        import_module("bridgecore_documents.lists")
        if "arrow" in current_graph().frameworks
        else None
    )


def from_example(cls: type[DocumentArray[Any]], example: Example) -> DocumentArray[Any]:
    """Return a batch of the example's rows, without those that are only padding."""
    if cls._document_type is None:
        raise NoRouteError(
            "A table does not say what documents it holds. Name them: DocumentArray[Image]."
        )
    unused = dict.fromkeys(example)
    storage = _nest(cls._document_type._spec, example, "", unused, None, example.num_rows)
    for name in unused:
        raise NoRouteError(
            f"Column {name!r} is no field of {cls._document_type.__name__}. "
            "Add the field, or drop the column."
        )
    if example.padding:
        storage = storage.take(slice(len(storage) - example.padding))
    return DocumentArray._over(storage, cls)


def _nest(
    spec: DocumentSpec,
    example: Example,
    prefix: str,
    unused: dict[str, None],
    rows: list[int] | None,
    length: int,
) -> Unstacked | Stacked:
    """Return the documents of those rows, or of all. All are stacked if they can be."""
    given = {
        name: _values(field, example, prefix + name, unused, rows, length)
        for name, field in spec.fields.items()
    }
    stacks = rows is None and not any(map(_has_gaps, spec.fields.values(), given.values()))
    for name, field in spec.fields.items():
        try:
            if stacks and _is_batch(field, given[name]):
                given[name] = given[name]._storage
            elif type(field) is not Field:  # Any other has a list of its own by now.
                given[name] = (field.column if stacks else field.check_each)(given[name], length)
        except BridgeError as error:
            raise in_field(error, prefix + name) from error.__cause__
    if stacks:
        spec.check_axes(given, skip=1)
        return Stacked(spec, length, given)
    documents: list[Any] = from_columns(spec.cls, given, length)
    for row, document in enumerate(documents if spec.named else ()):
        spec.check_axes(vars(document), row=row)
    return Unstacked(spec, documents)


def _has_gaps(field: Field, values: Any) -> bool:
    """Return whether the field is None in only some rows, or differs in shape."""
    if isinstance(values, (list, tuple)):
        return isinstance(field, WholeField) and len(set(map(_size, values))) > 1
    return _is_batch(field, values) and not values.is_stacked()


def _is_batch(field: Field, values: Any) -> bool:
    return type(field) is NestedField and isinstance(values, DocumentArray)


def _size(value: Any) -> object:
    if isinstance(value, (list, tuple)):
        return (len(value),)
    return None if value is None else tuple(getattr(value, "shape", ()))


def _values(
    field: Field,
    example: Example,
    key: str,
    unused: dict[str, None],
    rows: list[int] | None,
    length: int,
) -> Any:
    """Return a field's values in those rows, as a tensor, a list or a batch."""
    if isinstance(field, NestedField) and (
        any(other.startswith(f"{key}.") for other in example) or _is_presence(example, key)
    ):
        return _nested(field, example, key, unused, rows, length)
    if key in example:
        del unused[key]
        is_array = rows is None and length and type(values := example[key]) is np.ndarray
        if is_array and type(field) is TensorField and not values.dtype.hasobject:
            return values
    elif field.default is None and example.num_rows:
        raise NoRouteError(f"The table has no column {key!r}. Add it, or give the field a default.")
    if key not in example or (not length and _lost_its_shape(field, example, key)):
        return [field.default and field.default() for _ in range(length)]
    try:
        values = _read(field, example, key)
        if rows is not None and isinstance(values, (list, tuple)):
            values = [values[row] for row in rows]
        elif rows is not None:
            values = row_ops(values := on_host(values)).take(values, rows)
            values = list(values) if values.dtype == object else values
        return field.with_nulls(values) if isinstance(field, TensorField) else values
    except BridgeError as error:
        raise in_field(error, key) from error.__cause__


def _read(field: Field, example: Example, key: str) -> Any:
    """Return a field's whole column. Lists become a tensor or a batch for each row."""
    values, attribute = example[key], example.schema[key]
    is_objects = attribute.dtype == "object" and not attribute.shape
    if field.batch_of:
        return _as_batches(field.batch_of, example, key)
    if not (is_objects and isinstance(field, TensorField)):
        return _as_list(example, key) if type(field) is Field else values
    rows = [row for row in values if row is not None]
    if not all(isinstance(row, (list, tuple, np.ndarray)) for row in rows):
        return values
    is_nested = any(getattr(row, "dtype", None) == "O" for row in rows)
    if (attribute.arrow_type or is_nested) and (column := _lists().column_of(example, key)):
        return _lists().tensors_in(column)
    return list(values)


def _as_batches(cls: Any, example: Example, key: str) -> list[Any]:
    batch, values = cast(Any, DocumentArray)[cls], _as_list(example, key)
    is_whole = all(row is None or isinstance(row, DocumentArray) or not len(row) for row in values)
    if is_whole or (column := _lists().column_of(example, key)) is None:
        return [row if row is None or type(row) is batch else batch(row) for row in values]
    table, lengths = _lists().tables_in(column)
    documents = iter(convert(table, batch).unstack())
    return [None if length is None else batch(islice(documents, length)) for length in lengths]


def _is_presence(example: Example, key: str) -> bool:
    return key in example and example.schema[key].dtype == "bool"


def _nested(
    field: NestedField,
    example: Example,
    key: str,
    unused: dict[str, None],
    rows: list[int] | None,
    length: int,
) -> Any:
    """Return a nested field's documents. An Optional one is None where all its columns are null."""
    spec, prefix = field.cls._spec, f"{key}."
    keys = [name for name in example if name.startswith(prefix)] if field.optional else []
    if field.optional and _is_presence(example, key):
        del unused[key]
        nulls = [not is_there for is_there in _as_list(example, key)]
    else:
        nulls = [*map(all, zip(*(null_rows(example[name]) or () for name in keys), strict=False))]
    if not any(nulls):
        return DocumentArray._over(_nest(spec, example, prefix, unused, rows, length))
    rows = list(range(len(nulls))) if rows is None else rows
    present = [row for row in rows if not nulls[row]]
    if not present:
        for name in keys:
            del unused[name]
        return [None] * len(rows)
    documents = iter(_nest(spec, example, prefix, unused, present, len(present)).unstacked())
    return [None if nulls[row] else next(documents) for row in rows]


def _lost_its_shape(field: Field, example: Example, name: str) -> bool:
    """Return whether the column has no rows to show their shape, as in an empty pandas frame."""
    shape = field.shape if isinstance(field, TensorField) else None
    flat = not example.num_rows and not example.schema[name].shape
    return flat and shape is not None and shape.match(()) is None


def _as_list(example: Example, name: str) -> list[Any]:
    """Return a column as Python values: None for a null, and a category for its code."""
    column, attribute = example[name], example.schema[name]
    if not isinstance(column, (list, tuple)):
        array = on_host(column)
        column = _times(array, attribute.zone) if array.dtype.kind in "mM" else array.tolist()
        if array.ndim > 1 and (nulls := null_rows(array)):
            column = [None if null else row for null, row in zip(nulls, column, strict=True)]
    if attribute.categories is None:
        return list(column) if column is example[name] else column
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
