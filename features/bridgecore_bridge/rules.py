"""Differentiates a function by the rule that its author gave as `vjp=`."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bridgecore import GradientError, convert
from bridgecore.extend import HOST, Graph
from bridgecore_bridge.arrays import result_facts
from bridgecore_bridge.engine import Flat, Run
from bridgecore_bridge.target import Target
from bridgecore_bridge.trees import OFFSETS, Path, carve, fill, spell


def with_array_results(graph: Graph, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the function with NumPy's scalars for Python's floats, which carry no gradient."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result, arrays = function(*args, **kwargs), []

        def pick(value: Any, _path: Path) -> int | None:
            is_float = type(value) in (float, complex)
            if not (is_float or result_facts(graph, value)):
                return None
            arrays.append(np.asarray(value)[()] if is_float else value)
            return len(arrays) - 1

        template = carve(graph, result, pick)
        return result if template is None else fill(template, arrays, {})

    return call


def ruled_vjp(graph: Graph, target: Target, function: Flat, inputs: Sequence[Any]) -> Run:
    """Do what `Engine.vjp` does. The rule's arrays are its own: no caller can write to them."""
    args, kwargs = function.arguments(inputs)
    result = function.original(*args, **kwargs)
    outputs, rest = function.split(result)
    args, kwargs = _by_position(target.signature, args, kwargs)
    rule, name = target.vjp, getattr(target.vjp, "__name__", "rule")
    assert rule

    def pullback(seeds: Sequence[Any]) -> list[Any]:
        paths = _paths(graph, dict([*enumerate(args), *kwargs.items()]))
        returned = rule(args, result, _cotangent(graph, target, result, outputs, seeds), **kwargs)
        if len(args) == 1 and returned is not None and not _is_one(returned, args[0]):
            returned = (returned,)
        if not (isinstance(returned, (tuple, list)) and len(returned) == len(args)):
            raise GradientError(
                f"vjp={name} must return a tuple of {len(args)}: a gradient or None for each "
                f"argument. It returned {returned!r:.80}."
            )
        found = _leaves(graph, returned)
        return [_gradient(name, x, paths[id(x)], found) for x in inputs]

    return [convert(output, target.to, copy=True) for output in outputs], rest, pullback


def _by_position(
    signature: inspect.Signature | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments by position where possible, however they were passed."""
    if signature:
        with suppress(TypeError):  # A builtin or a decorator may take more than it states.
            bound = signature.bind(*args, **kwargs)
            return bound.args, bound.kwargs
    return args, kwargs


def _is_one(returned: object, argument: object) -> bool:
    """Return whether the rule gave a tuple of one, and not its only argument's bare gradient."""
    if not (isinstance(returned, (tuple, list)) and len(returned) == 1):
        return False
    if isinstance(argument, (tuple, list)) and len(argument) == 1:
        return returned[0] is None or _is_one(returned[0], argument[0])
    return True


def _leaves(graph: Graph, tree: object) -> dict[Path, Any]:
    """Return the arrays, the numbers and the Nones of a nested value."""
    leaves: dict[Path, Any] = {}

    def pick(value: Any, path: Path) -> int | None:
        if value is None or isinstance(value, (int, float, complex)) or result_facts(graph, value):
            leaves[path] = value
            return 0
        return None

    carve(graph, tree, pick, each_path=True)
    return leaves


def _paths(graph: Graph, arguments: object) -> dict[int, list[Path]]:
    paths = defaultdict(list)
    for path, value in _leaves(graph, arguments).items():
        paths[id(value)].append(path)
    return paths


def _cotangent(
    graph: Graph, target: Target, result: Any, outputs: Sequence[Any], seeds: Sequence[Any]
) -> Any:
    """Return the seeds, nested like the result. An unused float gets zeros, other arrays None."""
    waiting = defaultdict(list)
    for output, seed in zip(outputs, seeds, strict=True):
        waiting[id(output)].append(seed)
    arrays: list[Any] = []

    def pick(value: Any, path: Path) -> int | None:
        if (facts := result_facts(graph, value)) is None:
            return None
        if id(value) in waiting:
            seed = waiting[id(value)].pop(0) if waiting[id(value)] else None
            seed = np.zeros(value.shape) if seed is None else seed
            arrays.append(convert(seed, target.to, dtype=facts.dtype, copy=True))
        else:
            arrays.append(value if path and path[-1] is OFFSETS else None)
        return len(arrays) - 1

    return fill(carve(graph, result, pick, each_path=True), arrays, {})


def _gradient(name: str, x: Any, paths: Sequence[Path], found: dict[Path, Any]) -> Any:
    """Return the sum of an input's gradients, as it may be in several places."""
    total = None
    for path in paths:
        where = f"argument {path[0]!r}{spell(path[1:])}"
        if any(found.get(path[:end], x) is None for end in range(1, len(path) + 1)):
            continue
        if path not in found:
            is_keyword = isinstance(path[0], str)
            fix = "Pass it by position" if is_keyword else "Nest them like the arguments"
            raise GradientError(f"vjp={name} returned no gradient for the {where}. {fix}.")
        gradient = convert(found[path], HOST, copy=True)
        if gradient.shape != tuple(x.shape):
            raise GradientError(
                f"vjp={name} returned a gradient of shape {gradient.shape} for the {where}, whose "
                f"shape is {tuple(x.shape)}. Sum it over the axes that were broadcast."
            )
        total = gradient if total is None else total + gradient
    return total
