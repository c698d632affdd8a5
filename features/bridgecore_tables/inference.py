"""`Schema.of`: what a table holds, or all the batches of a stream."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from bridgecore import LossError, NoRouteError, convert
from bridgecore.extend import current_graph
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.lists import joined
from bridgecore_tables.codes import words_in
from bridgecore_tables.column import TEXT, Column
from bridgecore_tables.example import Example
from bridgecore_tables.holding import parsed_times, without_nan
from bridgecore_tables.objects import from_list
from bridgecore_tables.records import table_of
from bridgecore_tables.schema import Attribute, Unknown, described
from bridgecore_tables.sources import attribute_of
from bridgecore_tables.table import Table, common_dtype
from bridgecore_tables.times import zone_name
from bridgecore_tables.writer import text_names


def attributes_of(source: Any, unknown: Unknown) -> list[Attribute]:
    """Return the attributes of one table, or of all the tables that an iterable gives."""
    undeclared = Attribute("", "int64", categories=(), unknown=unknown)
    guessed: dict[str, Attribute] = {}  # A column of nulls shows no type.
    shown: dict[str, Attribute] = {}
    words: dict[str, set[Any]] = {}
    for batch in _tables_in(source):
        table = table_of(batch)
        rows = len(table) - (batch.padding if isinstance(batch, Example) else 0)
        columns = [_typed(column) for column in table.columns if not column.is_index]
        for name, column in zip(text_names(columns), columns, strict=True):
            if (column.vocabulary or column).dtype in TEXT and not column.declared:
                found = _of_text(replace(undeclared, name=name), column)
                words.setdefault(name, set()).update(() if found.shape else words_in(column, rows))
            else:
                found = _attribute(name, column, unknown)
            guessed.setdefault(name, found)
            if found.categories is not None or column.first_row(null=False) is not None:
                shown[name] = _merged(shown.get(name, found), found)
    if not guessed:
        raise NoRouteError("This source has no columns, and so no schema. Pass a table.")
    for name, own in words.items():
        if name in shown and shown[name].categories == ():
            shown[name] = replace(shown[name], categories=tuple(sorted(own)))
    return list((guessed | shown).values())


def _tables_in(source: Any) -> Iterable[Any]:
    graph, cls = current_graph(), type(source)
    if isinstance(source, (list, tuple)) and all(map(_is_table, source[:1])):
        return source
    if isinstance(source, (str, Mapping, list, tuple)) or graph.container(cls):
        return [source]
    if not isinstance(source, Iterable) or graph.leaf_kind(source):
        return [source]
    # A stream of single rows is one table to `convert`, which leaves any other stream unread.
    whole = convert(source, "numpy.table", readonly=True) if graph.handler(cls, {}, None) else None
    return [whole] if isinstance(whole, Table) else source


def _is_table(value: object) -> bool:
    kind = current_graph().leaf_kind(value)
    return isinstance(value, Example) or bool(kind and kind.layout == "table")


def _typed(column: Column) -> Column:
    """Return Python objects as the text or times that they are, as a frame's records have them."""
    if column.dtype != "object" or column.arrow is not None:
        return column
    column = without_nan(column)
    if (row := column.first_row(null=False)) is not None and not column.shape:
        with suppress(LossError):  # Times of mixed kinds stay objects.
            if isinstance(column.whole().values[row], (datetime, timedelta)):
                return parsed_times(column)
    return column


def _of_text(undeclared: Attribute, column: Column) -> Attribute:
    """Return the attribute of text whose categories are still to be found, unless it has some."""
    if column.shape:
        return Attribute(undeclared.name, column.dtype, column.shape)
    if column.vocabulary is None or not column.ordered:
        return undeclared
    # Sorting would lose the order that an Arrow dictionary declares.
    words = tuple(column.vocabulary.whole().values.tolist())
    return replace(undeclared, categories=words, ordered=True)


def _attribute(name: str, column: Column, unknown: Unknown) -> Attribute:
    found = attribute_of(name, column)
    if found.categories is not None:
        return replace(found, unknown=unknown)
    items, levels = column, 0
    while items.dtype == "object" and (items.flaw or "").startswith("is ragged"):
        items, levels = _items_of(items), levels + 1
    if levels and items.dtype in NUMERIC:
        return Attribute(name, items.dtype, (None,) * levels + items.shape)
    return replace(found, zone=zone_name(found.zone), counted=False)


def _items_of(lists: Column) -> Column:
    if lists.arrow is not None:
        from bridgecore_tables.arrow import list_items

        if found := list_items(lists.name, lists.arrow):
            return found[1]
    rows = [row for row in lists.whole().with_nones().tolist() if row is not None]
    return from_list(lists.name, joined(rows))


def _merged(first: Attribute, other: Attribute) -> Attribute:
    """Return what holds the values of both batches."""
    if first == other:
        return first
    if None not in (first.categories, other.categories):
        raise LossError(
            f"Column {first.name!r} changes its declared categories, and a schema has one list. "
            "Declare the same in every table, or pass the column as text."
        )
    is_numbers = all(each.dtype in NUMERIC and each.categories is None for each in (first, other))
    if not is_numbers or len(first.shape) != len(other.shape):
        raise LossError(
            f"Column {first.name!r} changes from {described(first)} to {described(other)}, and a "
            "schema has one of them. Give it one type in the source."
        )
    shape = tuple(a if a == b else None for a, b in zip(first.shape, other.shape, strict=True))
    return replace(first, dtype=common_dtype(frozenset({first.dtype, other.dtype})), shape=shape)
