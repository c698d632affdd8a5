"""What `bridge_module(module, "jax")` returns. Importing this imports JAX."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from bridgecore import NoRouteError, convert
from bridgecore.plugin import ModuleCall, Parts, Weights

__all__ = ["Apply"]


class Apply:
    """Another framework's module, as a function of its weights."""

    def __init__(self, call: ModuleCall) -> None:
        self._call, self.__name__ = call, call.name

    def __call__(
        self,
        params: Weights,
        state: Weights,
        /,
        *args: Any,
        key: jax.Array | None = None,
        training: bool = False,
        **kwargs: Any,
    ) -> tuple[Any, Weights]:
        """Return the module's result and the new state. The same key gives the same dropout."""
        if isinstance(training, jax.core.Tracer):
            raise NoRouteError(
                "training= chooses the code that runs, so it cannot be traced. "
                'Pass static_argnames="training" to jax.jit.'
            )
        seed = None if key is None else jax.random.randint(key, (), 0, 2**31 - 1, jnp.int32)
        constants = jax.lax.stop_gradient(state)
        result, changed = self._call(params, constants, seed, training, args, kwargs)
        for cls in {type(leaf) for leaf in jax.tree.leaves(result)}:
            # Otherwise `jit` could not return a record of outputs, such as transformers'.
            if issubclass(cls, Mapping) and dataclasses.is_dataclass(cls):
                jax.tree_util.register_dataclass(cls)
        changed = {name: x.astype(state[name].dtype) for name, x in changed.items()}
        return result, {**state, **jax.lax.stop_gradient(changed)}


def wrap(call: ModuleCall, weights: Weights) -> tuple[Weights, Weights, Apply]:
    """Return the trainable parameters, the other weights, and the function of both."""
    state = convert(weights, "jax", copy=True)
    params = {name: state.pop(name) for name, trains in call.parameters.items() if trains}
    return params, state, Apply(call)


def take_apart(module: object) -> Parts:
    """Return the parts of a Flax module. The rest of this plugin works without Flax."""
    from bridgecore_jax import _flax

    return _flax.take_apart(module)
