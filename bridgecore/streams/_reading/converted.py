"""Converts an epoch a block at a time: the rules run once, and each batch costs one native call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

from bridgecore._convert import TRACES, convert
from bridgecore._errors import BridgeError
from bridgecore._graph.discovery import current_graph
from bridgecore._planning.failures import diagnose
from bridgecore._planning.request import Request, parse
from bridgecore._planning.stage import Stage, stage_for
from bridgecore._planning.tables import builder
from bridgecore._types.dense import service
from bridgecore._types.example import Example
from bridgecore.streams._reading.cursor import batches_of


def converted(
    blocks: Iterable[Example], size: int, to: Any, options: dict[str, Any]
) -> Iterator[Any]:
    """Yield what `convert(batch, to, **options)` gives for each batch of the blocks."""
    stage, is_checked = _stage(to, options), False
    for block in blocks:
        batches = None
        if stage is not None and not TRACES:  # A trace sees only what goes through `convert`.
            if not is_checked:  # The general route refuses wrong names, dtypes and devices.
                convert(next(batches_of(block, size)), to, **options)
                is_checked = True
            batches = _by_column(block, size, stage, to, options)
        if batches is None:
            yield from (convert(batch, to, **options) for batch in batches_of(block, size))
            continue
        try:
            yield from batches
        except BridgeError:
            raise
        except Exception as error:
            raise diagnose(error, block) from error


def _stage(to: object, options: dict[str, Any]) -> Stage | None:
    """Return the stage for columns that are ready, if the result is a dict of dense tensors."""
    graph = current_graph()
    if builder(graph, to, options.get("like")):
        return None
    request = parse(graph, to, options)
    if not request.kinds or request.layout or request.copy is False:
        return None
    if request.kinds[0].family != "dense" or request.kinds[0].role != "target":
        return None
    # Nothing else has a block's memory, so any target may keep it, and it counts as a copy.
    shares = request.kinds[0] is not graph.host()
    return stage_for(Request(graph, request.kinds, readonly=shares, device=request.device))


def _by_column(
    block: Example, size: int, stage: Stage, to: Any, options: dict[str, Any]
) -> Iterator[dict[str, Any]] | None:
    """Return the batches. None leaves a bad value to be reported when its own batch is due."""
    slices, is_plain = service("reader.slices"), service("reader.plain_numbers")
    target = stage.request.kinds[0] if stage.request.kinds else stage.request.graph.host()
    held, columns = target.current_dtypes(), []
    for name, column in block.items():
        own = _options_for(name, options)
        plain = is_plain(column)
        if plain is not None and (not plain or own.get("dtype") is not None):
            values: dict[str, Any] = {option: own.get(option) for option in ("dtype", "fill")}
            try:
                column = convert(_only(block, name), stage.request.graph.host().name, **values)[
                    name
                ]
            except BridgeError:
                return None
        if plain is None or (held is not None and column.dtype.name not in held):
            columns.append(_one_by_one(_only(block, name), size, to, own))
        else:
            columns.append(_wrapped(slices(column, size), stage))
    return map(dict, map(zip, repeat(tuple(block)), zip(*columns, strict=True)))


def _wrapped(slices: Iterable[Any], stage: Stage) -> Iterator[Any]:
    """Slices of one array have one signature, so the first one's route serves them all."""
    rest = iter(slices)
    first = next(rest)
    yield stage.run(first)
    signature, routes = stage.entry(type(first))
    yield from map(routes.get(signature(first), stage.run), rest)


def _one_by_one(block: Example, size: int, to: Any, options: dict[str, Any]) -> Iterator[Any]:
    for batch in batches_of(block, size):
        yield from convert(batch, to, **options).values()


def _only(block: Example, name: str) -> Example:
    return Example({name: block[name]}, [block.schema[name]], block.padding)


def _options_for(name: str, options: dict[str, Any]) -> dict[str, Any]:
    def own(value: object) -> object:
        if not isinstance(value, Mapping):
            return value
        return {name: value[name]} if name in value else None

    return {
        key: own(value) if key in ("dtype", "fill") else value for key, value in options.items()
    }
