"""Repeats a recorded call of a compiled function, without sorting its arguments and results again.

Such a function is pure, so the types and shapes of its arguments settle all that `bridge` checks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from bridgecore import convert
from bridgecore.extend import HOST, Graph
from bridgecore.plugin import STANDARD
from bridgecore_bridge.arrays import Facts, facts_of
from bridgecore_bridge.derivatives import Recorded
from bridgecore_bridge.engine import Run

_MAX_DEPTH = 8
# A compiled function takes a small NumPy array sooner than its own array can be made.
_FEW_ITEMS = 1 << 14


def signature(graph: Graph, args: Any, kwargs: dict[str, Any], arrays: list[Any]) -> Hashable:
    """Return a key for plain containers of dense arrays, and collect those. Else return None."""
    key = [graph, len(args), *kwargs]
    is_plain = _extend(key, graph, (*args, *kwargs.values()) if kwargs else args, arrays, 0)
    return tuple(key) if is_plain else None


def _extend(key: list[Any], graph: Graph, values: Any, arrays: list[Any], depth: int) -> bool:
    for value in values:
        cls = type(value)
        if cls is tuple or cls is list or cls is dict:
            key += cls, tuple(value) if cls is dict else len(value)
            children = value.values() if cls is dict else value
            if depth > _MAX_DEPTH or not _extend(key, graph, children, arrays, depth + 1):
                return False
        elif (facts := facts_of(graph, value)) and facts.is_dense and not facts.is_source:
            key += cls, facts, *value.shape
            arrays.append(value)
        else:
            return False
    return True


class Repeat:
    """Does for other inputs what one `Call.vjp` did."""

    def __init__(
        self,
        run: Callable[[Sequence[Any]], Run | None],
        state: Recorded,
        model: Facts,
        crossed: Sequence[tuple[Any, Facts, Facts]],
    ) -> None:
        """`crossed` has each input and output of that call, with its facts on both sides."""
        is_small = all(
            ours.device == theirs.device == "cpu"
            and ours.dtype == theirs.dtype in STANDARD
            and math.prod(array.shape) <= _FEW_ITEMS
            for array, ours, theirs in crossed
        )
        target = state.target._replace(to=HOST) if is_small else state.target
        self._run, self._model, self._is_small = run, model, is_small
        self._before, self._after = (state.name, target), (is_small or None, *state[4:])
        self._wanted = tuple(index in state.sources for index in range(state.inputs))
        places = [*state.sinks, *(i for i in range(len(state.results)) if i not in state.sinks)]
        self._order = sorted(range(len(places)), key=places.__getitem__)

    def __call__(
        self, inputs: Sequence[Any], wanted: Sequence[bool], enter: Callable[..., list[Any]]
    ) -> tuple[list[Any], Recorded] | None:
        """Return the outputs and the state, or None if the function now compiles differently."""
        if tuple(wanted) != self._wanted:
            return None
        arrays = (
            [convert(x, HOST, copy=True) for x in inputs] if self._is_small else enter(inputs, None)
        )
        if (run := self._run(arrays)) is None:
            return None
        made, home, device = [*run[0], *run[1]], self._model.home, self._model.device
        outputs = [convert(made[index], home, device=device) for index in self._order]
        return outputs, Recorded._make((*self._before, run[2], *self._after))
