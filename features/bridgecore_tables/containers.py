"""Where tables meet containers: a mapping can be one table, and an Example many leaves."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from bridgecore import Plan, Step, convert, explain
from bridgecore.extend import Graph, Request, Structure, current_graph
from bridgecore.plugin import NUMERIC, Choice, Finished, resolve
from bridgecore_tables import records
from bridgecore_tables.casting import ColumnCast, codes_of
from bridgecore_tables.example import ColumnMap, Example, Schema, example_column
from bridgecore_tables.sources import numeric_dtype
from bridgecore_tables.targets import leaf
from bridgecore_trace import is_recording, record_copy

_NO_TABLES = {bool, int, float, str, list}


def as_table(request: Request, value: Any) -> Example | ColumnMap | None:
    """Return a container as one table, or None if the target takes it leaf by leaf."""
    graph = request.graph
    declared = graph.container(type(value))
    if not (declared or isinstance(value, (Mapping, list))):
        return None
    if not any(kind.layout == "table" for kind in request.kinds or ()):
        return None
    if records.is_records(value):
        return ColumnMap(records.columns_of(value))
    if declared and declared.to_columns:
        value = resolve(declared.to_columns)(value)
    if isinstance(value, Example):
        return value
    if not _is_mapping(graph, value) or any(_holds_table(graph, c) for c in dict(value).values()):
        return None
    return ColumnMap(value)


def build(value: object, to: Any, options: dict[str, Any]) -> Any:
    """Return the container that `to=` or `like=` asks for, made from the value as a table."""
    cls, options = to or type(options["like"]), options | {"like": None}
    if type(value) is cls:
        return convert(value, **options)
    declared: Any = current_graph().container(cls)
    return resolve(declared.from_example)(cls, convert(value, Example, **options))


def explain_build(value: object, to: Any, options: dict[str, Any]) -> Plan:
    """Return the plan for `build`."""
    cls, options = to or type(options["like"]), options | {"like": None}
    if type(value) is cls:
        return explain(value, **options)
    plan = explain(value, Example, **options)
    last = Step(plan.target, cls.__name__, None, "each field takes its own framework", None)
    return Plan(plan.source, (*plan.steps, last))


def _is_mapping(graph: Graph, value: object) -> bool:
    return isinstance(value, Mapping) and not _is_tensor(graph, value.__class__)


@lru_cache(maxsize=256)
def _is_tensor(graph: Graph, cls: type) -> bool:
    """A sparse matrix can be a dict of its entries, and is a tensor all the same."""
    return any(kind.family.is_structured for kind in graph.candidates(cls))


def _holds_table(graph: Graph, value: object) -> bool:
    item = value[0] if isinstance(value, (list, tuple)) and value else value
    if type(item) in _NO_TABLES or (type(item) is np.ndarray and not item.dtype.names):
        return False
    if _is_mapping(graph, value):
        return True
    cls: type = type(item)
    kind = graph.leaf_kind(item) if _may_be_table(graph, cls) else None
    return kind is not None and kind.layout == "table"


@lru_cache(maxsize=256)
def _may_be_table(graph: Graph, cls: type) -> bool:
    return any(kind.layout == "table" for kind in graph.candidates(cls))


def columns_of(
    request: Request, fill_for: Callable[[str], object], path: Callable[[], str]
) -> Structure:
    """Return how to walk an Example. It stays one without a target, and is otherwise a dict."""
    stays = request.kinds is None
    as_lists = request.kinds is not None and not request.graph.holds_text(request.kinds[0])

    target = request.kinds[0].framework if request.kinds else None
    cast = {name for name, dtype in request.dtypes if dtype is not None}

    def split(example: Example) -> tuple[Sequence[Any], list[Any]]:
        children = []
        for name in example:
            fill, is_cast = fill_for(name), name in cast
            child, final = leaf(example, name, fill, target, as_lists, request.copy, is_cast)
            if is_recording() and _is_rewritten(request.graph, example[name], child):
                reason = "text, categories, nulls or Python objects are rewritten"
                record_copy("example", child, reason, partial(_path_of, path, name))
            children.append(Finished(child) if final else child)
        return list(example), children

    def join(example: Example, names: Sequence[Any], children: list[Any]) -> Any:
        values = [child.value if isinstance(child, Finished) else child for child in children]
        columns = dict(zip(names, values, strict=True))
        for name in names:
            _check_codes(example, name, columns[name])
        if not stays:
            return columns
        if not request.copy and all(columns[name] is example[name] for name in names):
            return example
        found = Example(columns).schema
        declared = filter(None, map(example.declared, names))
        schema = Schema(replace(old, dtype=found[old.name].dtype) for old in declared)
        return Example(columns, schema, example.padding)

    return Structure(split, join)


def _check_codes(example: Example, name: str, result: object) -> None:
    """Raise if a float `dtype=` by name has rounded codes, which are converted as plain numbers."""
    declared = example.declared(name)
    if declared is None or not declared.categories or result is example[name]:
        return
    dtype = numeric_dtype(result)
    if dtype and NUMERIC[dtype].is_float and len(declared.categories) > 2 ** NUMERIC[dtype].digits:
        codes = codes_of(example_column(example, name))
        ColumnCast(codes, Choice(dtype, True), None, keep_nulls=True).check()


def _is_rewritten(graph: Graph, column: object, ready: object) -> bool:
    """Return whether `leaf` has copied the column, and not only described it for a later copy."""
    if _owner(ready) is _owner(column):
        return False
    kind = graph.leaf_kind(ready)
    return not (kind and kind.layout == "column")


def _path_of(path: Callable[[], str], name: str) -> str:
    return f"{path()}[{name!r}]"


def _owner(value: object) -> object:
    while isinstance(value, np.ndarray) and value.base is not None:
        value = value.base
    return value
