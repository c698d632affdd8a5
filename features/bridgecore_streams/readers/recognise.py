"""Tells what kind of source a value is. Plugins add to them with `Registry.table_source`."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any, Literal

import numpy as np

from bridgecore import BridgeError, NoRouteError, PluginError
from bridgecore.extend import Graph, current_graph, type_name
from bridgecore.plugin import resolve
from bridgecore_streams import epoch_of
from bridgecore_streams.readers.items import checked, has_columns
from bridgecore_streams.readers.opening import NUMBERS, OwnArrays
from bridgecore_streams.readers.paths import as_paths
from bridgecore_streams.readers.rows import allocate
from bridgecore_tables.example import Example
from bridgecore_tables.records import is_records

Names = tuple[str, ...] | None
SourceKind = Literal["table", "indexed", "pieces", "stream", "function"]

PROBE_ROWS = 256
"""How many rows of an indexed source are fetched while their size is unknown."""
_FEWEST_BYTES, _JOINED_BYTES = 2 << 10, 4 << 20


def recognised(source: object, columns: Names) -> tuple[SourceKind, Any]:
    """Return the source's kind, and the source or what a plugin reads in its place."""
    if type(source) is dict or is_records(source):
        return "table", source
    adapted = _adapted(as_paths(source), columns)
    cls: type = type(adapted)
    if _is_table_class(current_graph(), cls):
        return "table", adapted
    return _kind(adapted), adapted


@lru_cache(maxsize=256)
def _is_table_class(graph: Graph, cls: type) -> bool:
    kinds = graph.candidates(cls)
    is_table = any(kind.layout == "table" and kind.role == "target" for kind in kinds)
    return is_table and not epoch_of(graph, cls)


def _adapted(source: object, columns: Names) -> object:
    """Ask every plugin, so that their order decides nothing."""
    answers, refusals = {}, []
    for registry in current_graph().registries:
        for adapt in registry.table_sources:
            try:
                if (adapted := resolve(adapt)(source, columns)) is not None:
                    answers[registry.plugin] = adapted
            except BridgeError as error:
                refusals.append(error)
    if len(answers) > 1:
        raise PluginError(
            f"The plugins {' and '.join(sorted(answers))} both read this "
            f"{type_name(type(source))}. Uninstall one, or open the source yourself."
        )
    if refusals and not answers:
        raise refusals[0]
    return answers.popitem()[1] if answers else source


def _kind(source: Any) -> SourceKind:
    graph, cls = current_graph(), type(source)
    is_list = isinstance(source, (list, tuple))
    if epoch_of(graph, cls) or (cls is list and source and type(source[0]) in (dict, Example)):
        return "stream"
    if isinstance(source[0] if is_list and source else source, (str, os.PathLike, io.IOBase)):
        graph.named("arrow")  # Raises with its extra, if it is missing.
        raise NoRouteError("Some of these sources are files, and some are not. Pass only files.")
    if hasattr(cls, "read") and hasattr(cls, "label") and hasattr(source, "sizes"):
        return "pieces"
    if isinstance(source, Mapping) or has_columns(source) or graph.leaf_kind(source):
        return "table"
    if is_list:
        return "stream" if source and _is_batch(source[0]) else "table"
    if hasattr(cls, "__len__") and hasattr(cls, "__getitem__"):
        return "indexed"
    # A set's order differs from process to process, and so would the shards.
    if isinstance(source, Iterable) and not isinstance(source, (set, frozenset)):
        return "stream"
    if callable(source):
        return "function"
    raise NoRouteError(
        f"A {type_name(cls)} is no source of rows. Pass a table, a mapping of columns, Parquet "
        "files, a stream of tables, or a function that opens one."
    )


def _is_batch(value: object) -> bool:
    graph = current_graph()
    if isinstance(value, Mapping) or (
        isinstance(value, tuple) and any(map(graph.leaf_kind, value))
    ):
        return True
    kind = graph.leaf_kind(value)
    return has_columns(value) or bool(kind and kind.family.by_column)


def has_one_pass(given: object, adapted: object) -> bool:
    """Return whether reading the source uses it up."""
    is_iterator = isinstance(given, Iterator) or isinstance(adapted, Iterator)
    return is_iterator and not epoch_of(current_graph(), type(given))


def tables_of(given: object, kind: SourceKind, source: Any) -> Iterable[object]:
    """Return one pass over any source, in order. `kind` and `source` are from `recognised`."""
    if kind == "table":
        return [source]
    if kind == "pieces":
        return (table for piece in range(len(source.sizes)) for table in source.read(piece))
    if kind == "indexed":
        rows = range(len(source))
        return (fetch(source, [*rows[at : at + PROBE_ROWS]]) for at in rows[::PROBE_ROWS])
    if kind == "function":
        raise NoRouteError("The function returned a function. Return a stream of tables.")
    if type(source) in (list, tuple):
        tables = _joined_dicts(source)
    else:
        tables = iter(resolve(epoch_of(current_graph(), type(source)) or iter)(source))
    return checked(given, tables) if source is given else tables


def _joined_dicts(tables: Sequence[object]) -> Iterator[object]:
    """Yield a list's tables, with small dicts of arrays joined: each table has a fixed cost."""
    start = 0
    while start < len(tables):
        first = tables[start]
        columns = first.values() if type(first) is dict else ()
        nbytes = sum([column.nbytes for column in columns if type(column) is np.ndarray])
        group = tables[start : start + 1 + _JOINED_BYTES // 2 // max(_FEWEST_BYTES, nbytes)]
        arrays = _joined(group) if len(group) > 1 and set(map(type, group)) == {dict} else None
        yield from [arrays] if arrays else group
        start += len(group)


def _joined(group: Sequence[Any]) -> OwnArrays | None:
    """Return one table, if the dicts have the same columns of numbers and are small together."""
    arrays, lengths, nbytes = OwnArrays(), None, 0
    with suppress(KeyError, TypeError, ValueError):  # A column's name, dtype or shape differs.
        for name in group[0] if len(set(map(len, group))) == 1 else ():
            parts = list(map(itemgetter(name), group))
            if set(map(type, parts)) != {np.ndarray} or parts[0].dtype not in NUMBERS:
                return None
            own = list(map(len, parts))
            lengths = lengths or own
            nbytes += sum(own) * parts[0].itemsize * math.prod(parts[0].shape[1:])
            if own != lengths or nbytes > _JOINED_BYTES:
                return None
            out = allocate((sum(own), *parts[0].shape[1:]), parts[0].dtype)
            arrays[name] = np.concatenate(parts, out=out, casting="no")
        return arrays
    return None


def fetch(source: Any, positions: list[int]) -> object:
    """Return the table that an indexed source has for these positions."""
    try:
        return source[positions]
    except (TypeError, KeyError) as error:
        raise BridgeError(
            f"This {type_name(type(source))} did not take a list of positions ({error}). Make "
            "source[[i, j]] return columns, or pass something that iterates over its batches."
        ) from error
