"""Serves `schema=`, and a `dtype=` that is categorical or a unit of time. See docs/schemas.md."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bridgecore import ArgumentError, LossError, NoRouteError, Plan, Step, convert, explain
from bridgecore.extend import (
    HOST,
    Structure,
    current_graph,
    labeller,
    parse,
    structure_of,
    type_name,
)
from bridgecore.plugin import NUMERIC, Placement
from bridgecore_numpy.hub.tiling import in_parallel
from bridgecore_tables import builds
from bridgecore_tables.adjust import filled
from bridgecore_tables.column import TEXT, Column
from bridgecore_tables.example import Example
from bridgecore_tables.holding import blank
from bridgecore_tables.labels import indexes_of
from bridgecore_tables.records import PlainRecords, plain_blocks, table_of
from bridgecore_tables.schema import Schema
from bridgecore_tables.sources import UNREAD, Widened, any_column, array_column, is_lazy
from bridgecore_tables.table import Held, Table, Vector
from bridgecore_tables.times import check_unit, counts_of
from bridgecore_tables.wanted import Wanted
from bridgecore_tables.writer import text_names
from bridgecore_trees import has_template

_UNNAMED = "__index_level_"


def convert_held(value: Any, to: Any, options: dict[str, Any]) -> Any:
    """Return the table in the target, with its columns as the schema and `dtype=` describe them."""
    if structure := _splits(value):
        keys, tables = structure.split(value)
        return structure.join(value, keys, [convert(each, to, **options) for each in tables])
    call = _Call(value, to, options)
    source = call.source() if (plain := call.plain_records()) is None else plain
    result = convert(source, call.to, **call.rest)
    if not (call.makes_table and isinstance(source, Held)) or isinstance(value, (Mapping, list)):
        return result
    # The value's own index is not among its columns.
    if (like := call.rest.get("like")) is None and not indexes_of(value):
        return result
    like = result if like is None else like
    label = labeller(parse(call.graph, None, {"like": like}), like)
    return label(value, source if call.wanted.schema else value, result) if label else result


def explain_held(value: Any, to: Any, options: dict[str, Any]) -> Plan:
    """Return the plan for `convert_held`."""
    if structure := _splits(value):
        steps = [
            replace(step, path=structure.step.format(key) + step.path)
            for key, each in zip(*structure.split(value), strict=True)
            for step in explain(each, to, **options).steps
        ]
        return Plan(type_name(type(value)), tuple(steps))
    call = _Call(value, to, options)
    name = call.kind.name if call.kind else type_name(type(value))
    if any(map(is_lazy, dict(value).values() if isinstance(value, Mapping) else [value])):
        return Plan(name, (Step(name, "numpy.table", None, UNREAD, None),))
    before: list[Step] = []
    source = call.source(before)
    steps = [*before, *explain(source, call.to, **call.rest).steps]
    return Plan(name, tuple(replace(s, source=name) if s.source == "mapping" else s for s in steps))


def _splits(value: object) -> Structure | None:
    """Return how to take a mapping, list or tuple of tables apart. Any other value is one table."""
    if not (isinstance(value, (dict, list, tuple)) and value) or _starts_with_dict(value):
        return None
    graph = current_graph()
    kinds = map(graph.leaf_kind, value.values() if isinstance(value, dict) else value)
    are_tables = all(kind and kind.layout == "table" for kind in kinds)
    return structure_of(graph, type(value)) if are_tables else None


def _starts_with_dict(value: object) -> bool:
    return type(value) is list and bool(value) and type(value[0]) is dict


class _Call:
    """One call's arguments.

    Attributes:
        to: The target for `source()`.
        rest: The other options for it.
        makes_table: Whether the result is a table or a column, which has labels and times.
    """

    def __init__(self, value: Any, to: Any, options: dict[str, Any]) -> None:
        self.value, self.to, self.rest = value, to, dict(options)
        self.wanted = Wanted(self.rest.pop("schema", None), options.get("dtype"))
        self.rest["dtype"] = self.wanted.dtype
        self.graph = graph = current_graph()
        self.kind = None if _starts_with_dict(value) else graph.leaf_kind(value)
        if to is None and options.get("like") is None:
            device = options.get("device")
            if device is not None and isinstance(place := graph.spell(device), Placement):
                self.to = place.framework
            elif builds(graph, type(value)) or (self.kind and self.kind.role != "source"):
                self.rest["like"] = value
            elif not isinstance(value, Mapping):
                self.to = HOST
        like = self.rest.get("like")
        self._is_built = builds(graph, self.to, like)
        is_split = self._is_built or has_template(options)
        kinds = None if is_split else parse(graph, self.to, {"like": like}).kinds
        self.makes_table = self._is_built or bool(kinds and kinds[0].family.by_column)
        self._has_times = kinds is None or kinds[0].name == HOST
        self._copy = False if options.get("copy") is False else None  # The last step copies.
        layout = options.get("layout")
        self._has_rows = options.get("pad") is not None or isinstance(layout, Mapping)
        self._has_rows |= isinstance(layout, str) and layout == "ragged"

    def plain_records(self) -> Held | None:
        """Return records on their way to one tensor, if no column needs more than a look-up."""
        value, schema, rest = self.value, self.wanted.schema, self.rest
        if schema is None or not _starts_with_dict(value) or self.makes_table or self._has_rows:
            return None
        dtype = rest["dtype"]
        if self.wanted.bare or self.wanted.named or isinstance(dtype, Mapping):
            return None
        if isinstance(rest.get("fill"), Mapping) or has_template(rest) or self._copy is False:
            return None
        name = dtype if dtype is None or type(dtype) is str else self.graph.spell(dtype)
        holds_codes = dtype is None or name in ("float32", "float64")
        blocks = plain_blocks(value, schema) if holds_codes else None
        return blocks and Held(PlainRecords(blocks, lambda: self.source().table), False)

    def source(self, steps: list[Step] | None = None) -> Any:
        """Return what to convert in the value's place. `steps` gets those that have been taken."""
        value, schema = self.value, self.wanted.schema
        by_column = isinstance(value, Mapping) and not (self.makes_table or hasattr(value, "nnz"))
        structure = structure_of(self.graph, type(value)) if by_column and not schema else None
        if structure and not isinstance(value, Example):
            return self._with_leaves(value, structure)
        if schema is not None and type(value) is list and not value:  # There are no records.
            table = Table(value, [blank(attribute, 0) for attribute in schema.values()])
        else:
            table = table_of(value, schema, copy=self._copy)
        given = self._given(table)
        columns = self._held(given, table)
        is_vector = isinstance(table, Widened)
        by_column |= self._is_built or has_template(self.rest) or (self._has_rows and not is_vector)
        if schema is not None:
            columns = [c.replaced(name=name) for name, c in zip(given, columns, strict=True)]
            self._name_as_text()
            self._cast_lists(schema)
        joined = 0 if by_column else len({c.dtype for c in columns if not c.is_index})
        columns = [self._timed(column, joined=joined) for column in columns]
        if by_column:
            return self._example(given, columns, steps)
        if is_vector:
            return self._guarded(Vector(None, columns))
        return self._guarded(_Picked(table, columns, picks=schema is not None))

    def _given(self, table: Table) -> dict[str, Column]:
        """Return the columns to hold, by name: all, or the schema's in its order."""
        schema, columns = self.wanted.schema, table.columns
        name = table.vector.columns[0].name if isinstance(table, Widened) else None
        if isinstance(table, Widened):
            columns = table.vector.columns
        if schema is None:
            found = dict(zip(text_names(columns), columns, strict=True))
        elif table.is_tensor and name is None:
            like: Any = getattr(self.rest.get("like"), "name", None)
            is_named = isinstance(table, Widened) and isinstance(like, str) and like in schema
            found = _by_position(table, columns, schema[[like]] if is_named else schema)
        elif table.is_tensor:
            found = _by_name(columns, schema[[str(name)]] if str(name) in schema else schema)
        else:
            found = _by_name(columns, schema)
        _check_names(self.wanted, found)
        return found

    def _held(self, given: dict[str, Column], table: Table) -> list[Column]:
        """Return the columns as they are wanted. Arrow hashes text without the GIL."""
        found = dict(given)

        def hold(names: Sequence[str]) -> None:
            for name in names:
                found[name] = self.wanted.column(
                    name, given[name], decodes=self.makes_table, is_alone=table.is_tensor
                )

        text = [name for name, c in given.items() if c.arrow is not None and c.dtype in TEXT]
        in_parallel(hold, text, sum(given[name].nbytes for name in text))
        hold([name for name, c in given.items() if c.arrow is None or c.dtype not in TEXT])
        return list(found.values())

    def _timed(self, column: Column, *, joined: int = 0) -> Column:
        """Return times as the target holds them, which may be as counts.

        `joined` is how many dtypes meet in the one tensor that the column goes into, if any.
        """
        if not (column.is_time and column.exact):
            return column
        numbers, fill = self.wanted.dtype, self.rest.get("fill")
        if isinstance(numbers, Mapping):
            is_cast = numbers.get(column.name) is not None
        else:
            is_cast = joined > 0 and numbers is not None
        if not self.makes_table and (joined > 1 or is_cast or not self._has_times):
            fill = fill.get(column.name) if isinstance(fill, Mapping) else fill
            return counts_of(filled(column, fill) if isinstance(fill, str) else column)
        if self.makes_table or not joined:
            check_unit(column)
        is_kept = self.makes_table or column.zone is None
        return column if is_kept else column.derive(column.read, "its zone is dropped", zone=None)

    def _cast_lists(self, schema: Schema) -> None:
        """Ask for the schema's dtype by name, for the lists that become tensors."""
        dtype, pad, layout = map(self.rest.get, ("dtype", "pad", "layout"))
        if not self._has_rows or self.makes_table:
            return
        given = [option for option in (pad, layout) if option is not None]
        chosen = [{*map(str, each)} if isinstance(each, Mapping) else schema for each in given]
        lists = {
            name: own.dtype
            for name, own in schema.items()
            if None in own.shape and own.dtype in NUMERIC and any(name in n for n in chosen)
        }
        if lists and (dtype is None or isinstance(dtype, Mapping)):
            self.rest["dtype"] = lists | dict(dtype or {})

    def _name_as_text(self) -> None:
        for option in ("dtype", "fill"):
            if isinstance(named := self.rest.get(option), Mapping):
                self.rest[option] = {str(name): each for name, each in named.items()}

    def _guarded(self, table: Table) -> Held:
        kind = self.kind
        is_table = kind is not None and kind.family.by_column and kind.role == "target"
        return Held(table, bool(is_table and kind and _is_constant(kind, self.value)))

    def _with_leaves(self, value: Any, structure: Structure) -> Any:
        """Return the mapping with only the named entries changed. The others need be no columns."""
        if self.wanted.bare is not None:
            raise ArgumentError(
                "In a mapping, a categorical dtype= or a unit of time goes by name. "
                "Pass dtype={name: dtype}."
            )
        keys, children = structure.split(value)
        _check_names(self.wanted, dict.fromkeys(map(str, keys)))

        def leaf(key: Any, child: Any) -> Any:
            if str(key) not in self.wanted.named:
                return child
            column = self.wanted.column(str(key), any_column(key, child))
            return Held(Vector(None, [self._timed(column, joined=1)]), False)

        return structure.join(value, keys, list(map(leaf, keys, children)))

    def _example(
        self, given: dict[str, Column], columns: list[Column], steps: list[Step] | None
    ) -> Example:
        """Return the columns as an Example, with those that have not changed as they were given."""
        value, kept = self.value, {}
        for (name, old), new in zip(given.items(), columns, strict=True):
            if new.read is old.read and not (new.vocabulary or new.is_time):
                own = value[old.name] if isinstance(value, Mapping) else None
                kept[name] = new.arrow if own is None and new.dtype == "object" else own
        changed = [c for name, c in zip(given, columns, strict=True) if kept.get(name) is None]
        source = Held(Table(range(columns[0].length), changed), False)
        if steps is not None:
            steps += explain(source, Example, readonly=True, copy=self._copy).steps
        made = convert(source, Example, readonly=True, copy=self._copy)
        padding = value.padding if isinstance(value, Example) else 0
        if self.to is None and self.rest.get("like") is None and not isinstance(value, Example):
            self.to = HOST
        arrays = {name: made[name] if name in made else kept[name] for name in given}
        return Example(arrays, made.schema, padding)


class _Picked(Table):
    """Other columns, with a table's row labels. With `picks`, a stored index is no column."""

    def __init__(self, table: Table, columns: list[Column], *, picks: bool) -> None:
        names = {column.name for column in columns if not column.is_index}
        levels = [c for c in table.columns if c.is_index and c.name not in names]
        self._table = table
        self._hidden = [level for level in levels if picks or level.name.startswith(_UNNAMED)]
        # Under such a name, only pandas takes it, for its index.
        hidden = [c.replaced(name=f"{_UNNAMED}{at}__") for at, c in enumerate(levels) if picks]
        super().__init__(range(len(table)), columns + hidden)

    def index(self) -> list[Column]:
        return self._table.index() or [c.replaced(name=c.index_name) for c in self._hidden]

    def span(self) -> tuple[range, Any] | None:
        return self._table.span()

    def has_entries(self) -> bool:
        return any(column.entries for column in self.columns)


def _is_constant(kind: Any, value: object) -> bool:
    return not kind.writable or bool(kind.describe(value).constant)


def _by_name(columns: Sequence[Column], schema: Schema) -> dict[str, Column]:
    columns = [column for column in columns if str(column.name) in schema]
    found = dict(zip(text_names(columns), columns, strict=True))
    for name in schema:
        if name not in found:
            raise LossError(
                f"The schema has the column {name!r}, and this table does not. Add the column, or "
                "choose some of the schema's, as in schema[['a', 'b']]."
            )
    return {name: found[name].replaced(is_index=False) for name in schema}


def _by_position(table: Table, columns: Sequence[Column], schema: Schema) -> dict[str, Column]:
    """Return a tensor's columns, cut as the schema's columns would have been joined."""
    shapes = [attribute.shape for attribute in schema.values()]
    widths = [math.prod(size or 0 for size in shape) for shape in shapes]
    if isinstance(table, Widened) and len(schema) == 1:
        return dict(zip(schema, columns, strict=True))
    if sum(widths) != len(columns) or not all(widths):
        raise LossError(
            f"This tensor has {len(columns)} columns, and the schema's take {sum(widths)}. Choose "
            "the schema's columns that it holds, as in schema[['label']]. Of scores, take argmax."
        )
    found, start = {}, 0
    for name, shape, width in zip(schema, shapes, widths, strict=True):
        block = (
            table.source[:, start : start + width].reshape(len(table), *shape) if shape else None
        )
        found[name] = (
            columns[start].replaced(name=None) if block is None else array_column(None, block)
        )
        start += width
    return found


def _check_names(wanted: Wanted, known: Mapping[str, object]) -> None:
    for name in wanted.named:
        if name not in known:
            raise NoRouteError(
                f"dtype= names {name!r}, which is no column of this table. Correct or remove it."
            )
