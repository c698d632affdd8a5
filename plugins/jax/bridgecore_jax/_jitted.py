"""The vector-Jacobian product of a jitted function, as two compiled programs.

An eager `jax.vjp` spends hundreds of microseconds in Python on each call. A function that is
jitted already is pure, so that work can be done once.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax

from bridgecore.extend import remember
from bridgecore.plugin import Flat, Run
from bridgecore_jax._seeds import gated, pull_back
from bridgecore_jax._tapes import Linearized, conjugated

_JITTED = type(jax.jit(abs))
_forwards: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def jitted_vjp(function: Flat, inputs: Sequence[Any]) -> Run | None:
    """Return the outputs, the rest and the pullback, or None if this way does not apply."""
    if not isinstance(original := function.original, _JITTED):
        return None
    leaves, tree = jax.tree.flatten(function.arguments(inputs))
    if not all(isinstance(leaf, jax.Array) for leaf in leaves):
        return None  # Only the function's own jit knows which of these are static.
    known, key = _forwards.setdefault(original, {}), (tree, _positions(leaves, inputs))
    if (forward := known.get(key)) is None:
        forward = remember(known, key, jax.jit(partial(_forward, weakref.ref(original), *key)))
    results, residuals, backward = forward(*leaves)
    outputs, rest = function.split(backward.shape.unflatten(results))
    places = defaultdict(list)
    for place, leaf in enumerate(results):
        places[id(leaf)].append(place)
    floats = [places[id(output)].pop() for output in outputs]
    program = _Program(original, *key, forward, backward, floats, _positions(rest, results))
    return outputs, rest, _Jitted(program, leaves, outputs, residuals)


class _Program(NamedTuple):
    """One trace of a jitted function.

    Attributes:
        tree: The structure of its `args` and `kwargs`.
        wanted: For each of their leaves, its position among the differentiated inputs, or None.
        floats: The leaves of its results that are differentiated.
        rest: Its other results' leaves.
    """

    function: Callable[..., Any]
    tree: Any
    wanted: Sequence[Any]
    forward: Any
    backward: _Backward
    floats: Sequence[int]
    rest: Sequence[Any]

    def repeat(self, order: Sequence[Any], arrays: Sequence[Any]) -> Run | None:
        leaves = [arrays[index] for index in order]
        results, residuals, backward = self.forward(*leaves)
        if backward is not self.backward:
            return None
        outputs = [results[index] for index in self.floats]
        return outputs, [results[i] for i in self.rest], _Jitted(self, leaves, outputs, residuals)


class _Jitted(Linearized):
    def __init__(
        self, program: _Program, leaves: list[Any], outputs: Sequence[Any], residuals: list[Any]
    ) -> None:
        self._program, self._leaves, self._residuals = program, leaves, residuals
        self.outputs = outputs

    @property
    def inputs(self) -> list[Any]:  # type: ignore[override]
        return _inputs(self._leaves, self._program.wanted)

    def __call__(self, cotangents: Sequence[Any]) -> Sequence[Any]:
        backward = self._program.backward
        seeds = [None] * backward.shape.num_leaves
        for index, seed in zip(self._program.floats, cotangents, strict=True):
            seeds[index] = seed
        held = [self._leaves[index] for index in backward.reused]
        return backward.run(*self._residuals, *held, *seeds)  # type: ignore[no-any-return]

    def again(self, *inputs: Any) -> list[Any]:
        function, tree, wanted = self._program[:3]
        results = jax.tree.leaves(_call(function, tree, wanted, self._leaves, inputs))
        return [results[index] for index in self._program.floats]

    def repeater(self, arrays: Sequence[Any]) -> Callable[[Sequence[Any]], Run | None] | None:
        program, order = self._program, _positions(self._leaves, arrays)
        is_whole = len(program.floats) + len(program.rest) == program.backward.shape.num_leaves
        is_plain = program.backward.is_pure and is_whole and None not in (*order, *program.rest)
        return partial(program.repeat, order) if is_plain else None


@jax.tree_util.register_static
class _Backward:
    """The program that goes with one trace of the forward one.

    Attributes:
        shape: The structure of the results.
        is_pure: The function has no side effects.
        reused: The arguments that are residuals. As outputs, XLA would copy them.
    """

    def __init__(
        self, pullback: Any, sources: Sequence[int | None], results: Any, is_pure: bool
    ) -> None:
        self.shape: Any = jax.tree.structure(results)
        self.is_pure, self.reused = is_pure, [source for source in sources if source is not None]
        types, computed = list(map(jax.typeof, jax.tree.leaves(results))), sources.count(None)

        def run(*arrays: Any) -> Any:
            streams = iter(arrays[computed:]), iter(arrays)
            pull = pullback.unflatten([next(streams[source is None]) for source in sources])
            return conjugated(partial(pull_back, pull, types=types), arrays[len(sources) :])

        self.run = jax.jit(run)


def _inputs(leaves: Sequence[Any], wanted: Sequence[Any]) -> list[Any]:
    return [leaves[wanted.index(index)] for index in range(len({*wanted} - {None}))]


def _call(
    function: Any, tree: Any, wanted: Sequence[Any], leaves: Sequence[Any], inputs: Sequence[Any]
) -> Any:
    pairs = zip(leaves, wanted, strict=True)
    args, kwargs = tree.unflatten([x if index is None else inputs[index] for x, index in pairs])
    return function(*args, **kwargs)


def _forward(
    function: Callable[[], Any], tree: Any, wanted: Sequence[Any], *leaves: Any
) -> tuple[list[Any], list[Any], _Backward]:
    shapes: list[Any] = []

    def run(*inputs: Any) -> Any:
        outputs, shape = jax.tree.flatten(_call(function(), tree, wanted, leaves, inputs))
        shapes.append(shape)
        return gated(outputs)

    outputs, pullback = jax.vjp(run, *_inputs(leaves, wanted))
    residuals, structure = jax.tree.flatten(pullback)
    sources = _positions(residuals, leaves)
    computed = [x for x, source in zip(residuals, sources, strict=True) if source is None]
    is_pure = not _call(function().trace, tree, [None] * len(leaves), leaves, ()).jaxpr.effects
    return outputs, computed, _Backward(structure, sources, shapes[0].unflatten(outputs), is_pure)


def _positions(items: Sequence[Any], among: Sequence[Any]) -> tuple[int | None, ...]:
    positions = {id(item): position for position, item in enumerate(among)}
    return tuple(positions.get(id(item)) for item in items)
