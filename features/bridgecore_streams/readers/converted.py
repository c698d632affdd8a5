"""Converts an epoch a block at a time: the rules run once, and each batch costs one native call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from bridgecore import BridgeError, convert
from bridgecore.extend import Graph, Request, Router, current_graph, diagnose, parse, router_for
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import Array, name_of
from bridgecore_ragged import asks_for_rows
from bridgecore_streams.readers.batches import batches_of, dicts_of, slices
from bridgecore_tables import asks_for_columns, builds
from bridgecore_tables.column import TEXT
from bridgecore_tables.example import Attribute, Example
from bridgecore_trace import is_recording
from bridgecore_trees import goes_by_leaf

Options = dict[str, Any]


def converted(blocks: Iterable[Example], size: int, to: Any, options: Options) -> Iterator[Any]:
    """Yield what `convert(batch, to, **options)` gives for each batch of the blocks."""
    graph = current_graph()
    options = {name: option for name, option in options.items() if option is not None}
    is_cached = not options and isinstance(to, (str, type))
    target = _plain_target(graph, to) if is_cached else _target(graph, to, options)
    has_names = any(isinstance(options.get(name), Mapping) for name in ("dtype", "fill"))
    for block in blocks:
        is_direct = not is_recording()  # A trace sees only what goes through `convert`.
        if target and is_direct and has_names:  # This raises for a name that is no column.
            convert(next(iter(batches_of(block, size))), to, **options)
            has_names = False
        try:
            batches = target.batches(block, size, to, options) if target and is_direct else None
            if batches is None:
                batches = (convert(batch, to, **options) for batch in batches_of(block, size))
            yield from batches
        except BridgeError:
            raise
        except Exception as error:
            raise diagnose(error, block) from error


def _target(graph: Graph, to: object, options: Options) -> _DenseTarget | None:
    """Return the target, if each batch becomes a dict of its tensors."""
    if (
        asks_for_rows(options)
        or asks_for_columns(options)
        or builds(graph, to, options.get("like"))
        or goes_by_leaf(options)
    ):
        return None
    request = parse(graph, to, options)
    if not request.kinds or request.layout or request.copy is False:
        return None
    is_dense = request.kinds[0].family.is_dense and request.kinds[0].role == "target"
    return _DenseTarget(request) if is_dense else None


@lru_cache(maxsize=64)
def _plain_target(graph: Graph, to: object) -> _DenseTarget | None:
    return _target(graph, to, {})


class _DenseTarget:
    """Cuts each column of a block into a framework's tensors."""

    def __init__(self, request: Request) -> None:
        assert request.kinds is not None
        graph, self._kind = request.graph, request.kinds[0]
        self._host, self._holds_text = graph.host(), graph.holds_text(self._kind)
        # Nothing else has a block's memory, so any target may keep it, and it counts as a copy.
        shares = self._kind is not self._host
        self._router = router_for(
            Request(graph, request.kinds, readonly=shares, device=request.device)
        )

    def batches(self, block: Example, size: int, to: Any, options: Options) -> Iterator[Any] | None:
        """Return the batches. None leaves a bad value to be reported when its own batch is due."""
        held, columns = self._kind.current_dtypes(), list[Iterable[Any]]()
        for name in block:
            column, own = block[name], _options_for(name, options)
            rules = {
                option: own[option] for option in ("dtype", "fill") if own.get(option) is not None
            }
            is_array = isinstance(column, np.ndarray)
            if is_array and name_of(column.dtype) in NUMERIC:
                if "dtype" in rules or type(column) is not np.ndarray:
                    try:
                        column = convert(_only(block, name), self._host.name, **rules)[name]
                    except BridgeError:
                        return None
                if held is None or name_of(column.dtype) in held:
                    columns.append(_routed(slices(column, size), self._router))
                    continue
            elif not (rules or is_array or block.schema[name].dtype in TEXT):  # Sparse or ragged.
                own = own if "copy" in own else own | {"readonly": True}
                columns.append(map(partial(_leaf, name, to, own), slices(column, size)))
                continue
            elif is_array and _rides_along(block.schema[name]) and _only_for_numbers(rules):
                columns.append(slices(column, size))
                continue
            elif is_array and block.schema[name].dtype in TEXT and _only_for_numbers(rules):
                if self._kind is self._host:
                    columns.append(slices(column, size))
                    continue
                if not self._holds_text:
                    columns.append(map(np.ndarray.tolist, slices(column, size)))
                    continue
            columns.append(_one_by_one(_only(block, name), size, to, own))
        return dicts_of(tuple(block), columns)


def _rides_along(attribute: Attribute) -> bool:
    return attribute.dtype.endswith("]") and not attribute.counted


def _only_for_numbers(rules: Options) -> bool:
    return "fill" not in rules and not isinstance(rules.get("dtype"), Mapping)


def _routed(arrays: Iterable[Array], router: Router) -> Iterator[Any]:
    """Slices of one array have one signature, so the first one's route serves them all."""
    rest = iter(arrays)
    first = next(rest)
    result = router.run(first)
    signature, routes = router.entry(np.ndarray)
    return chain([result], map(routes.get(signature(first), router.run), rest))


def _leaf(name: str, to: Any, options: Options, column: object) -> object:
    return convert({name: column}, to, **options)[name]  # An error then names the column.


def _one_by_one(block: Example, size: int, to: Any, options: Options) -> Iterator[Any]:
    for batch in batches_of(block, size):
        yield from convert(batch, to, **options).values()


def _only(block: Example, name: str) -> Example:
    return Example({name: block[name]}, [block.schema[name]], block.padding)


def _options_for(name: str, options: Options) -> Options:
    """Return the options without the other columns' entries."""
    own = dict(options)
    for option in ("dtype", "fill") if options else ():
        if isinstance(named := own.get(option), Mapping):
            own[option] = {name: named[name]} if name in named else None
    return own
