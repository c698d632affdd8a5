"""`bridge_module` and `write_back`: train a module of one framework in another.

A plugin takes its modules apart into `Parts`, and wraps a `ModuleCall` as a module of its own.
Between the two there is only `bridge`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from bridgecore import ArgumentError, BridgeError, NoRouteError, ShapeError, convert
from bridgecore.extend import current_graph, dtype_name, install_hint, located, type_name
from bridgecore.plugin import NUMERIC, resolve
from bridgecore.stored import reduced
from bridgecore_bridge import bridge
from bridgecore_bridge.engine import Spec

Weights = dict[str, Any]
"""Arrays by the names that they have in their module, with dots between the levels."""

_SEED = ("seed", "")


class Parts(NamedTuple):
    """A module, taken apart.

    Attributes:
        framework: The framework of its arrays.
        weights: Its parameters and buffers, not copied. One that is tied appears once.
        parameters: For each parameter's name, whether it is trainable. The rest are buffers.
        run: `run(parameters, state, seed, training, args, kwargs)` returns the module's result and
            the buffers that may have changed. It writes to none of its arguments, and stops the
            gradient of `state`. `seed` is an int32 scalar or None.
        signature: That of a call of the module.
        blank: A copy of the module without its weights' values, which is what pickles hold.
        assign: Writes weights of the right kind, shape and dtype to the module.
        training: Whether the module is in training mode.
        random_modes: The values of `training` for which it may draw random numbers.
        compile: Compiles a function of arrays, where that makes its gradient faster.
    """

    framework: str
    weights: Weights
    parameters: Mapping[str, bool]
    run: Callable[..., tuple[Any, Weights]]
    signature: inspect.Signature
    blank: object
    assign: Callable[[Weights], None]
    training: bool = True
    random_modes: Collection[bool] = (False, True)
    compile: Callable[[Callable[..., Any]], Callable[..., Any]] | None = None


class ModuleCall:
    """A module's computation, for callers from any framework. It holds no weights.

    Attributes:
        name: The name of the module's class.
        framework: The framework that computes.
        specs: The shape and dtype of each weight in that framework.
        parameters: As in `Parts`.
        training: As in `Parts`.
        random_modes: As in `Parts`.
    """

    def __init__(self, parts: Parts, options: Mapping[str, Any]) -> None:
        self.name, self.framework = type(parts.blank).__name__, parts.framework
        self.specs = {name: _spec(array) for name, array in parts.weights.items()}
        self.parameters, self.training = parts.parameters, parts.training
        self.random_modes = parts.random_modes
        self._run, self._signature, self._blank = parts.run, parts.signature, parts.blank
        self._options = options
        self._plain = [self._bridge(training, None) for training in (False, True)]
        self._compiled = [self._bridge(training, parts.compile) for training in (False, True)]

    def __call__(
        self,
        parameters: Weights,
        state: Weights,
        seed: Any,
        training: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> tuple[Any, Weights]:
        """Do what `Parts.run` does, with the caller's arrays."""
        _check_weights(self.name, self.specs, [parameters, state])
        # These keys cannot be mistaken for a name in `dtype=`.
        weights = {("parameter", name): x for name, x in parameters.items()}
        weights |= {("state", name): x for name, x in state.items()} | {_SEED: seed}
        are_arrays = all(hasattr(x, "shape") for x in (*args, *kwargs.values()))
        bridged = (self._compiled if are_arrays else self._plain)[bool(training)]
        return bridged(weights, *args, **kwargs)  # type: ignore[no-any-return]

    def __deepcopy__(self, _memo: object) -> ModuleCall:
        return self

    def __reduce__(self) -> Any:
        return reduced("module call", self._blank, dict(self._options))

    def _bridge(self, training: bool, compile: Any) -> Callable[..., Any]:
        buffers = {n: spec for n, spec in self.specs.items() if n not in self.parameters}
        options = _adapted(self._options, self._signature, buffers)

        def function(weights: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Weights]:
            parameters, state = _group(weights, "parameter"), _group(weights, "state")
            if _lacks(self._signature, "training", args, kwargs):
                kwargs["training"] = training
            result, changed = self._run(parameters, state, weights[_SEED], training, args, kwargs)
            for name, array in changed.items():
                if name not in buffers or tuple(array.shape) != buffers[name].shape:
                    raise ShapeError(
                        f"{self.name} gave its buffer {name!r} the new shape {tuple(array.shape)}. "
                        "Call the module once before you bridge it, so that its buffers are final."
                    )
            if options.get("result_shapes") is not None:  # It declares all of the buffers.
                changed = {name: state[name] for name in buffers} | changed
            return result, changed

        function.__name__ = self.name
        vars(function)["__signature__"] = _with_weights(self._signature)
        return bridge(self.framework, **options)(compile(function) if compile else function)


def bridge_module(module: object, to: str | ModuleType, **options: Any) -> Any:
    """Return a module of one framework as one that another framework trains, saves and loads.

    The weights start as copies, under the module's names. The module itself is never changed.

    Args:
        module: A `torch.nn.Module` or a `flax.nnx.Module`.
        to: "torch" gives an `nn.Module`, and "keras" a `keras.Layer`. "jax" gives
            `params, state, apply`, where `apply(params, state, *args, key=None, training=False,
            **kwargs)` returns `result, state`.
        **options: Those of `bridge`, for the module's own arguments and result.
    """
    parts, hosts = _take_apart(module), current_graph().hosts
    to = to.__name__ if isinstance(to, ModuleType) else to
    if not isinstance(to, str) or to not in hosts:
        hint = f" {install_hint(to)}" if to in ("jax", "keras", "torch") else ""
        raise ArgumentError(
            f"bridge_module cannot make a module for {to!r}. The installed targets are: "
            f"{', '.join(sorted(hosts))}.{hint}"
        )
    return resolve(hosts[to])(ModuleCall(parts, options), parts.weights)


def write_back(source: object, trained: Any) -> None:
    """Copy trained weights into the module that was bridged, in its own dtypes and devices.

    Nothing is written unless every name and shape matches.

    Args:
        source: The module that `bridge_module` got, or another of the same architecture.
        trained: The module or layer that it returned, or JAX's `(params, state)`, or any mapping
            of all the weights by name, such as a `state_dict`.
    """
    parts = _take_apart(source)
    if hasattr(trained, "bridged_weights"):
        trained = trained.bridged_weights()
    groups = list(trained) if isinstance(trained, (tuple, list)) else [trained]
    specs = {name: _spec(array) for name, array in parts.weights.items()}
    _check_weights(type(source).__name__, specs, groups)
    weights = {}
    for name, array in (item for group in groups for item in group.items()):
        like = parts.weights[name]
        try:
            weights[name] = convert(array, like=like, dtype=specs[name].dtype, copy=True)
        except BridgeError as error:
            raise located(error, f"At the weight {name!r}") from error.__cause__
    parts.assign(weights)


def restore_module_call(blank: object, options: Mapping[str, Any]) -> ModuleCall:
    """Return the `ModuleCall` that a pickle holds."""
    return ModuleCall(_take_apart(blank), options)


def _take_apart(module: object) -> Parts:
    graph = current_graph()
    declared = (claim for registry in graph.registries for claim in registry.module_classes)
    if (take_apart := graph.declared(type(module), declared)) is None:
        given = f"the class {module.__name__}" if isinstance(module, type) else None
        raise NoRouteError(
            f"No installed plugin takes apart {given or f'a {type_name(type(module))}'}. Pass a "
            "torch.nn.Module or a flax.nnx.Module, with its framework's plugin installed, or use "
            "bridge for a function."
        )
    return resolve(take_apart)(module)  # type: ignore[no-any-return]


def _spec(array: Any) -> Spec:
    return Spec(tuple(array.shape), str(array.dtype).rpartition(".")[2])


def _check_weights(module: str, specs: Mapping[str, Spec], groups: list[Any]) -> None:
    """Raise unless the mappings hold each of the module's weights once, in its shape."""
    missing = dict(specs)
    for group in groups:
        if not isinstance(group, Mapping):
            raise NoRouteError(
                f"The weights of {module} must be mappings by name, not a {type_name(type(group))}."
                " Pass the module or layer that bridge_module returned, or JAX's params and state."
            )
        for name, array in group.items():
            if (spec := missing.pop(name, None)) is None:
                fault = "is given twice" if name in specs else f"is no weight of {module}"
                raise ArgumentError(f"{name!r} {fault}. Remove it.")
            if (shape := getattr(array, "shape", None)) is None or tuple(shape) != spec.shape:
                found = f"a {type_name(type(array))}" if shape is None else tuple(shape)
                raise ShapeError(
                    f"The weight {name!r} of {module} has shape {spec.shape}, but got {found}. "
                    "Pass weights of the same architecture."
                )
    if missing:
        raise ArgumentError(
            f"{len(missing)} of the weights of {module} are missing, such as {min(missing)!r}. "
            "Pass all parameters and buffers; in JAX, both params and state."
        )


def _group(weights: Mapping[tuple[str, str], Any], group: str) -> Weights:
    return {name: x for (own, name), x in weights.items() if own == group}


def _adapted(
    options: Mapping[str, Any], signature: inspect.Signature, buffers: Collection[str]
) -> dict[str, Any]:
    """Return the options for a function that also takes the weights, and returns the buffers."""
    shapes, dtype, vjp = map(options.get, ("result_shapes", "dtype", "vjp"))

    def with_buffers(weights: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Weights]:
        declared = shapes(*args, **kwargs) if callable(shapes) else shapes
        return declared, {name: weights["state", name] for name in buffers}

    def rule(arguments: Any, result: Any, cotangent: Any, /, **kwargs: Any) -> tuple[Any, ...]:
        weights, *args = arguments
        parameters = _group(weights, "parameter")
        found, *rest = vjp((parameters, *args), result[0], cotangent[0], **kwargs)  # type: ignore[misc]
        found = dict.fromkeys(parameters) if found is None else found
        constants = dict.fromkeys(key for key in weights if key[0] != "parameter")
        return constants | {("parameter", name): x for name, x in found.items()}, *rest

    adapted = dict(options)
    if shapes is not None:
        adapted["result_shapes"] = with_buffers
    if callable(vjp):
        adapted["vjp"] = rule
    if isinstance(dtype, Mapping):
        if any(isinstance(name, int) for name in dtype):
            raise ArgumentError("bridge_module's dtype= takes no positions. Name the arguments.")
    elif dtype is not None and not NUMERIC[dtype_name(current_graph(), dtype)].is_float:
        adapted["dtype"] = dict.fromkeys(signature.parameters, dtype)  # It is not for the weights.
    return adapted


def _lacks(
    signature: inspect.Signature, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> bool:
    """Return whether the module has an argument of this name, and the call does not pass it."""
    if name not in signature.parameters:
        return False
    return name not in signature.bind_partial(*args, **kwargs).arguments


def _with_weights(signature: inspect.Signature) -> inspect.Signature:
    """Return the module's signature with the weights first, so that options find its names."""
    weights = inspect.Parameter("module_weights", inspect.Parameter.POSITIONAL_ONLY)
    return signature.replace(parameters=[weights, *signature.parameters.values()])
