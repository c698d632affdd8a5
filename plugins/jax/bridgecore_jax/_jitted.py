"""The vector-Jacobian product of a jitted function, as two compiled programs.

An eager `jax.vjp` spends hundreds of microseconds in Python on each call. A function that is
jitted already is pure, so that work can be done once.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from bridgecore.plugin import Flat, Run
from bridgecore_jax._seeds import gated, pull_back

_JITTED = type(jax.jit(abs))
_forwards: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def jitted_vjp(function: Flat, inputs: Sequence[Any]) -> Run | None:
    """Return the outputs, the rest and the pullback, or None if this way does not apply."""
    if not isinstance(function.original, _JITTED):
        return None
    leaves, tree = jax.tree.flatten(function.arguments(inputs))
    if not all(isinstance(leaf, jax.Array) for leaf in leaves):
        return None  # Only the function's own jit knows which of these are static.
    if (forward := _forwards.get(function.original)) is None:
        forward = jax.jit(partial(_forward, weakref.ref(function.original)), static_argnums=(0, 1))
        _forwards[function.original] = forward
    results, residuals, backward = forward(tree, _positions(leaves, inputs), leaves)
    outputs, rest = function.split(results)
    places = defaultdict(list)
    for place, leaf in enumerate(jax.tree.leaves(results)):
        places[id(leaf)].append(place)
    order = [places[id(output)].pop() for output in outputs]
    held = [leaves[index] for index in backward.reused]

    def pullback(cotangents: Sequence[Any]) -> Any:
        return backward.run(residuals, held, dict(zip(order, cotangents, strict=True)))

    return outputs, rest, pullback


@jax.tree_util.register_static
class _Backward:
    """The program that goes with one trace of the forward one.

    Attributes:
        reused: The arguments that are residuals. As outputs, XLA would copy them.
    """

    def __init__(self, pullback: Any, sources: Sequence[int | None], outputs: list[Any]) -> None:
        self.reused = [source for source in sources if source is not None]
        types = list(map(jax.typeof, outputs))

        def run(residuals: list[Any], held: list[Any], cotangents: dict[int, Any]) -> Any:
            streams = iter(held), iter(residuals)
            pull = pullback.unflatten([next(streams[source is None]) for source in sources])
            return pull_back(pull, list(map(cotangents.get, range(len(types)))), types)

        self.run = jax.jit(run)


def _forward(
    function: Callable[[], Any], tree: Any, wanted: Sequence[int | None], leaves: list[Any]
) -> tuple[Any, list[Any], _Backward]:
    shapes = []

    def run(*inputs: Any) -> Any:
        pairs = zip(leaves, wanted, strict=True)
        args, kwargs = tree.unflatten([x if index is None else inputs[index] for x, index in pairs])
        outputs, shape = jax.tree.flatten(function()(*args, **kwargs))
        shapes.append(shape)
        return gated(outputs)

    inputs = [leaves[wanted.index(index)] for index in sorted({*wanted} - {None})]  # type: ignore[type-var]
    outputs, pullback = jax.vjp(run, *inputs)
    residuals, structure = jax.tree.flatten(pullback)
    sources = _positions(residuals, leaves)
    computed = [x for x, source in zip(residuals, sources, strict=True) if source is None]
    return jax.tree.unflatten(shapes[0], outputs), computed, _Backward(structure, sources, outputs)


def _positions(items: Sequence[Any], among: Sequence[Any]) -> tuple[int | None, ...]:
    positions = {id(item): position for position, item in enumerate(among)}
    return tuple(positions.get(id(item)) for item in items)
