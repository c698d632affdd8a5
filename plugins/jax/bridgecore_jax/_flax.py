"""Takes a Flax NNX module apart, for `bridge_module`."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from bridgecore import ArgumentError, LossError, NoRouteError
from bridgecore.plugin import Parts, Weights

_EVAL_FLAGS = ("deterministic", "use_running_average")


def take_apart(module: Any) -> Parts:
    if not callable(module):
        raise NoRouteError(
            f"{type(module).__name__} has no __call__. Bridge a module that has one."
        )
    graph, streams, state = nnx.split(module, nnx.RngState, ...)
    leaves, structure = jax.tree.flatten(state)
    names, parameters = _names(state)
    weights = {name: _array(x) for name, x in zip(names, leaves, strict=True)}
    blank = nnx.merge(graph, streams, jax.tree.map(_blank, state, is_leaf=_is_variable), copy=True)
    flags = _flags(blank)
    is_training = not (flags and all(flags.values()))
    signature = inspect.signature(module.__call__)

    def assign(values: Weights) -> None:
        nnx.update(module, jax.tree.unflatten(structure, [values[name] for name in names]))

    run = _Runner(blank, signature, is_training)
    modes = [mode for mode in (False, True) if _draws(blank, signature, mode)]
    _name_functions(blank)
    return Parts(
        "jax", weights, parameters, run, signature, blank, assign, is_training, modes, jax.jit
    )


def _array(x: Any) -> Any:
    return x if isinstance(x, (jax.Array, jax.ShapeDtypeStruct)) else jnp.asarray(x)


def _is_variable(x: object) -> bool:
    return isinstance(x, nnx.Variable)


def _blank(node: Any) -> Any:
    """Return a variable without its values. A bare array stays, or Flax could take it as static."""
    if not _is_variable(node):
        return node
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(jnp.shape(x), _array(x).dtype), node)


def _names(state: Any) -> tuple[list[str], dict[str, bool]]:
    """Return the name of each of the state's leaves, and which of them are parameters."""
    names, parameters = [], {}
    for path, node in jax.tree.leaves_with_path(state, _is_variable):
        for inner, x in jax.tree.leaves_with_path(node):
            # A variable's first key only leads to its value.
            names.append(jax.tree_util.keystr((*path, *inner[1:]), simple=True, separator="."))
            if isinstance(node, nnx.Param):
                parameters[names[-1]] = bool(jnp.issubdtype(jnp.result_type(x), jnp.inexact))
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise NoRouteError(f"Two variables would both be named {twice!r}. Rename one.")
    return names, parameters


def _flags(module: Any) -> dict[tuple[Any, str], bool | None]:
    """Return the attributes that `train()` and `eval()` set, by their module's path."""
    layers = nnx.iter_modules(module)
    return {(p, f): getattr(m, f) for p, m in layers for f in _EVAL_FLAGS if hasattr(m, f)}


def _draws(module: Any, signature: inspect.Signature, training: bool) -> bool:
    """Return whether the module needs random numbers in this mode."""
    dropouts = [path for path, flag in _flags(module) if flag == "deterministic"]
    rngs = signature.parameters.get("rngs")
    if rngs and (rngs.default is rngs.empty or (training and dropouts)):
        return True
    off = [] if training else dropouts
    paths = (path for path, node in nnx.iter_graph(module) if isinstance(node, nnx.RngStream))
    return any(path[:-1] not in off and path[:-2] not in off for path in paths)


def _protect_parameters(module: Any) -> None:
    """Refuse writes to parameters, except by Flax's layers that only normalize them for a call."""
    nodes = list(nnx.iter_graph(module))
    exempt = [path for path, node in nodes if isinstance(node, (nnx.SpectralNorm, nnx.WeightNorm))]
    for path, node in nodes:
        if isinstance(node, nnx.Param) and not any(path[: len(each)] == each for each in exempt):
            node.set_metadata(on_set_value=_refuse_write)


def _refuse_write(_parameter: Any, _value: Any) -> None:
    raise LossError(
        "The module writes to an nnx.Param when it is called, and the caller's copy would not "
        "change. Keep that value in another kind of nnx.Variable."
    )


def _name_functions(blank: Any) -> None:
    """Let a module that holds one of JAX's functions, such as `relu`, be pickled. They cannot."""
    for _, layer in list(nnx.iter_modules(blank)):
        for name, value in vars(layer).items():
            if callable(value) and not isinstance(value, (type, nnx.Module, nnx.Variable)):
                vars(layer)[name] = _ByName.of(value)


class _ByName:
    """Loads from a pickle as the function that has this name."""

    def __init__(self, name: str) -> None:
        self._name = name

    @classmethod
    def of(cls, function: Any) -> Any:
        name = getattr(function, "__name__", "")
        homes = [home for home in (jax.nn, jnp) if vars(home).get(name) is function]
        return cls(f"{homes[0].__name__}:{name}") if homes else function

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (self._name,)


class _Runner:
    """Runs a module as a compiled function of its weights."""

    def __init__(self, blank: Any, signature: inspect.Signature, is_training: bool) -> None:
        self._graph, self._streams, state = nnx.split(blank, nnx.RngState, ...)
        specs, self._structure = jax.tree.flatten(state)
        self._specs = dict(zip(_names(state)[0], specs, strict=True))
        self._signature = signature
        # Layers that are in eval mode within a module in training mode stay so.
        self._frozen = [place for place, flag in _flags(blank).items() if flag and is_training]
        self._compiled = jax.jit(self._run, static_argnums=(0, 1, 2))

    def __call__(
        self,
        parameters: Weights,
        state: Weights,
        seed: Any,
        training: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> tuple[Any, Weights]:
        leaves, tree = jax.tree.flatten((args, kwargs))
        arrays = [x if isinstance(x, (jax.Array, np.ndarray)) else None for x in leaves]
        pairs = zip(leaves, arrays, strict=True)
        static = tuple((type(x), x) if array is None else None for x, array in pairs)
        return self._compiled(training, tree, static, arrays, parameters, state, seed)  # type: ignore[no-any-return]

    def _run(
        self,
        training: bool,
        tree: Any,
        static: Sequence[Any],
        arrays: Sequence[Any],
        parameters: Weights,
        state: Weights,
        seed: Any,
    ) -> tuple[Any, Weights]:
        pairs = zip(static, arrays, strict=True)
        args, kwargs = tree.unflatten([x if other is None else other[1] for other, x in pairs])
        # Flax keeps statistics in their own precision, also beside narrower parameters.
        weights = parameters | {
            name: jax.lax.stop_gradient(x).astype(jnp.result_type(x, self._specs[name]))
            for name, x in state.items()
        }
        variables = jax.tree.unflatten(self._structure, [weights[name] for name in self._specs])
        module = nnx.merge(self._graph, self._streams, variables, copy=True)
        module.train() if training else module.eval()
        layers = dict(nnx.iter_modules(module))
        for path, flag in self._frozen:
            setattr(layers[path], flag, True)
        if seed is not None:
            self._seed(module, jax.random.key(seed), args, kwargs)
        elif training and _draws(module, self._signature, training):
            raise ArgumentError("Without a key, every step would have the same dropout. Pass key=.")
        _protect_parameters(module)
        before = nnx.graphdef(module)
        result = module(*args, **kwargs)
        if nnx.graphdef(module) != before:
            raise NoRouteError(
                f"{type(module).__name__} changes its own attributes when it is called, but only "
                "its variables last from one call to the next. Keep that state in an nnx.Variable, "
                "made before the module is bridged."
            )
        after = nnx.state(module, nnx.Not(nnx.Any(nnx.RngState, nnx.Param)))
        found = zip(_names(after)[0], jax.tree.leaves(after), strict=True)
        return result, {name: x for name, x in found if x is not weights.get(name)}

    def _seed(self, module: Any, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        rngs = nnx.Rngs(key)
        for _, node in nnx.iter_graph(module):
            if isinstance(node, nnx.RngStream):
                keys = jax.random.split(rngs(), node.key.shape)
                node.key.set_value(keys)
        passed = self._signature.bind_partial(*args, **kwargs).arguments
        if "rngs" in self._signature.parameters.keys() - passed.keys():
            kwargs["rngs"] = rngs
