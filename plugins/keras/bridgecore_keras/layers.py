"""What `bridge_module(module, "keras")` returns. Import this to load a model that holds one."""

from __future__ import annotations

import base64
import pickle
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np

from bridgecore import ArgumentError, NoRouteError, convert
from bridgecore.plugin import ModuleCall, Weights

__all__ = ["BridgedLayer"]

# An open axis is tried at two lengths: the first for the batch axis, the second for any other.
_TRIAL_LENGTHS = ((2, 32), (3, 224))


@keras.saving.register_keras_serializable("bridgecore")
class BridgedLayer(keras.layers.Layer):  # type: ignore[misc]
    """Another framework's module, with its weights as variables whose paths end in their names."""

    def __init__(self, call: ModuleCall, weights: Weights, **kwargs: Any) -> None:
        weights = convert(weights, keras.backend.backend(), copy=True)
        dtypes = (keras.backend.standardize_dtype(x.dtype) for x in weights.values())
        # The module computes in its own precision, whatever the global policy.
        kwargs.setdefault("dtype", next(filter(keras.backend.is_float_dtype, dtypes), None))
        super().__init__(**kwargs)
        self._module_call = call
        self.supports_jit = keras.backend.backend() != "tensorflow"  # Its XLA cannot call Python.
        self._variables_by_name = {name: self._variable(name, x) for name, x in weights.items()}
        self._seeds = keras.random.SeedGenerator() if call.random_modes else None
        self.build(None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Keras refuses `**kwargs` that mix tensors with other values, so those go apart."""
        others = {
            name: kwargs.pop(name)
            for name in kwargs.keys() - {"training", "other_keywords"}
            if not any(hasattr(leaf, "shape") for leaf in keras.tree.flatten(kwargs[name]))
        }
        return super().__call__(*args, **kwargs, **{"other_keywords": others} if others else {})

    def call(
        self, *args: Any, training: bool | None = None, other_keywords: Any = None, **kwargs: Any
    ) -> Any:
        """Run the module, and update the buffers. A frozen layer runs in inference mode."""
        call, variables = self._module_call, self._variables_by_name
        training = bool(training and self.trainable)
        state = {name: keras.ops.convert_to_tensor(x) for name, x in variables.items()}
        trained = [name for name in call.parameters if variables[name].trainable and self.trainable]
        parameters, seed = {name: state.pop(name) for name in trained}, None
        if training in call.random_modes:
            seed = keras.random.randint((), 0, 2**31 - 1, seed=self._seeds)
        kwargs |= other_keywords or {}
        result, changed = call(parameters, state, seed, training, args, kwargs)
        for name, x in changed.items():
            variables[name].assign(keras.ops.stop_gradient(x))
        return _plain(result)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        """Return the symbolic result. A length that follows an open axis is open too."""
        operation, trials = keras.Operation(), []
        # JAX would trace the numbers among the other keywords.
        operation.call = partial(self.call, other_keywords=kwargs.pop("other_keywords", None))
        for lengths in _TRIAL_LENGTHS:
            closed = keras.tree.map_structure(partial(_closed, lengths), (args, kwargs))
            trials.append(operation.compute_output_spec(*closed[0], **closed[1]))
        return keras.tree.map_structure(_opened, *trials)

    def compute_output_shape(self, input_shape: Any) -> Any:
        """Return the result's shape for one float input, which `TimeDistributed` asks for."""
        result = self.compute_output_spec(keras.KerasTensor(input_shape, self.compute_dtype))
        return keras.tree.map_structure(lambda x: x.shape, result)

    def bridged_weights(self) -> Weights:
        """Return the variables' values, by the source's names."""
        return {name: x.value for name, x in self._variables_by_name.items()}

    def get_config(self) -> dict[str, Any]:
        """Return the layer's config, which holds a pickle of the module without its weights."""
        try:
            pickled = pickle.dumps(self._module_call)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise NoRouteError(
                f"Saving a model pickles {self._module_call.name}, which failed ({error}). "
                "Define its classes and functions at the top of a file, or use save_weights."
            ) from error
        return {**super().get_config(), "module": base64.b64encode(pickled).decode("ascii")}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> BridgedLayer:
        """Return the layer, with NaN in its float weights until they are loaded or set."""
        from keras.src.saving.serialization_lib import in_safe_mode

        if in_safe_mode() is not False:
            raise ArgumentError(
                "This model holds a pickled module, and loading a pickle can run any code. If you "
                "trust the file, pass safe_mode=False. Otherwise build the model, and call "
                "load_weights. In place of clone_model, use copy.deepcopy."
            )
        config = dict(config)
        call = pickle.loads(base64.b64decode(config.pop("module")))
        weights = {
            name: np.full(shape, np.nan if "float" in dtype else 0, dtype)
            for name, (shape, dtype) in call.specs.items()
        }
        return cls(call, weights, **config)

    def _variable(self, name: str, value: Any) -> Any:
        # A variable's name may hold neither a slash nor, on torch, a dot.
        *path, last = name.replace("/", ".").split(".")
        with ExitStack() as scopes:
            for step in [self.name, *path]:
                scopes.enter_context(keras.name_scope(step))
            return keras.Variable(
                shape=tuple(value.shape),
                initializer=lambda *_args, **_kwargs: value,
                dtype=value.dtype,
                trainable=self._module_call.parameters.get(name, False),
                autocast=False,
                aggregation="only_first_replica",
                name=last,
            )


def _plain(result: Any) -> Any:
    """Return the result with dicts for other mappings, which Keras does not look into."""
    if isinstance(result, Mapping):
        return {key: _plain(item) for key, item in result.items()}
    return type(result)(map(_plain, result)) if type(result) in (list, tuple) else result


def _closed(lengths: tuple[int, int], x: Any) -> Any:
    if not isinstance(x, keras.KerasTensor):
        return x
    shape = [lengths[axis > 0] if n is None else n for axis, n in enumerate(x.shape)]
    return keras.KerasTensor(shape, x.dtype)


def _opened(x: Any, other: Any) -> Any:
    if not isinstance(x, keras.KerasTensor):
        return x
    pairs = zip(x.shape, other.shape, strict=True)
    return keras.KerasTensor([n if n == m else None for n, m in pairs], x.dtype)
