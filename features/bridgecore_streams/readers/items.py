"""Checks that a stream gives batches. A row of lists would pass for a table, and be flattened."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping
from types import GeneratorType
from typing import Any

from bridgecore import NoRouteError
from bridgecore.extend import current_graph, type_name
from bridgecore.plugin import resolve
from bridgecore_streams.data_reader import DataReader
from bridgecore_streams.stream import Stream
from bridgecore_tables.example import Example

_ROWS = (
    "gives single rows, and a reader takes batches. Batch them first, as with the dataset's "
    "batch(). If a step has done so, wrap each batch in bridgecore.Example."
)
_LISTS = (
    "gives records of flat lists, which may be single rows or batches. If they are rows, batch "
    "them first. If they are batches, wrap each in bridgecore.Example."
)
_VECTORS = (
    "gives vectors, which may be single rows or columns. If they are rows, batch them first. If "
    'they are columns, pass each as bridgecore.Example({"name": vector}).'
)
_DEEPEST = 8


def has_columns(value: object) -> bool:
    """Return whether the value is a table of any library, or a container that makes one."""
    graph = current_graph()
    if container := graph.container(type(value)):
        return container.to_columns is not None
    kind = graph.leaf_kind(value)
    return kind is not None and kind.layout == "table"


def checked(source: object, items: Iterator[Any]) -> Iterator[Any]:
    """Yield the source's items, unless the first that holds anything could be a single row."""
    try:
        for item in items:
            if flaw := _flaw(source, item):
                raise NoRouteError(f"This {type_name(type(source))} {flaw}")
            is_empty = _is_empty(item)
            yield item
            if not is_empty:
                break
        yield from items
    finally:
        if isinstance(items, Generator):
            items.close()


def _flaw(source: object, item: Any) -> str | None:
    if isinstance(item, (str, bytes, bytearray, os.PathLike)):
        return (
            f"gives a {type_name(type(item))}, which is not a table. Pass Parquet paths as a list. "
            "Parse text first, as with lambda: pyarrow.csv.open_csv(path)."
        )
    is_table = not isinstance(item, Mapping) and has_columns(item)
    if is_table or isinstance(item, Example) or _is_empty(item):
        return None
    if (known := gives_batches(source, item)) is not None:
        return None if known else _ROWS
    if isinstance(item, Mapping):
        return _LISTS if all(map(_is_flat, dict(item).values())) else None
    is_vector = len(getattr(item, "shape", ())) == 1 and not _has_fields(item)
    if isinstance(item, tuple) and all(map(_is_flat, item)):
        return _LISTS
    return _VECTORS if is_vector or _is_flat(item) else None


def _is_empty(item: object) -> bool:
    values = dict(item).values() if isinstance(item, Mapping) else [item]
    return all(isinstance(value, (list, tuple)) and not value for value in values)


def _is_flat(value: object) -> bool:
    if not isinstance(value, (list, tuple)):
        return False
    return not any(isinstance(v, (list, tuple, range)) or getattr(v, "shape", ()) for v in value)


def _has_fields(array: Any) -> bool:
    return bool(getattr(getattr(array, "dtype", None), "names", None))


def gives_batches(source: Any, item: object) -> bool | None:
    """Ask the plugins about the source, and then about the one that it reads."""
    if type(source) in (list, tuple, GeneratorType):
        return None
    graph = current_graph()
    judges = [resolve(test) for registry in graph.registries for test in registry.batch_tests]
    for _ in range(_DEEPEST):
        if isinstance(source, DataReader) or (isinstance(source, Stream) and source.collated):
            return True
        for judge in judges:
            if (known := judge(source, item)) is not None:
                return bool(known)
        source = source.source if isinstance(source, Stream) else getattr(source, "dataset", None)
        item = None
    return None
