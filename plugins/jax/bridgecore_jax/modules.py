"""What `bridge_module(module, "jax")` returns. Importing this imports JAX."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cache, partial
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
        changed = {name: x.astype(state[name].dtype) for name, x in changed.items()}
        return jax.tree.map(_as_pytree, result), {**state, **jax.lax.stop_gradient(changed)}


def _as_pytree(leaf: Any) -> Any:
    """Return a record of outputs, such as transformers', as one that `jit` can return."""
    cls: type = type(leaf)
    if not (issubclass(cls, Mapping) and dataclasses.is_dataclass(cls)):
        return leaf
    return _pytree_class(cls)(**jax.tree.map(_as_pytree, _fields(leaf)))


@cache
def _pytree_class(cls: type) -> type:
    """Return a subclass that JAX knows. Registering the class itself is its owner's choice."""
    members = {"__module__": __name__, "__reduce__": lambda x: (partial(cls, **_fields(x)), ())}
    return jax.tree_util.register_dataclass(type(cls.__name__, (cls,), members))


def _fields(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


def wrap(call: ModuleCall, weights: Weights) -> tuple[Weights, Weights, Apply]:
    """Return the trainable parameters, the other weights, and the function of both."""
    state = convert(weights, "jax", copy=True)
    params = {name: state.pop(name) for name, trains in call.parameters.items() if trains}
    return params, state, Apply(call)


def take_apart(module: object) -> Parts:
    """Return the parts of a Flax module. The rest of this plugin works without Flax."""
    from bridgecore_jax import _flax

    return _flax.take_apart(module)
