"""JAX's part in `bridge`. JAX's complex gradients are the conjugates of those that cross."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray, Tracer
from jax.custom_derivatives import SymbolicZero
from jax.interpreters.ad import Zero

from bridgecore import GradientError, ShapeError, convert
from bridgecore.plugin import Call, Engine, Flat, Pullback, Run, Spec
from bridgecore_jax._callback import Callback
from bridgecore_jax._jitted import jitted_vjp
from bridgecore_jax._runs import RUNS

_NUMBER = ShapedArray((), np.dtype(np.int32))


class JaxEngine(Engine):
    def tracks(self, x: Any) -> bool:
        return isinstance(x if isinstance(x, jax.Array) else x.data, Tracer)

    def attach(self, call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
        site = _Site(call, [Spec(x.shape, str(x.dtype)) for x in inputs])
        function = jax.custom_vjp(site.run)
        function.defvjp(site.forward, site.backward, symbolic_zeros=True)
        return function(*inputs)

    def vjp(self, function: Flat, inputs: Sequence[Any]) -> Run:
        outputs, rest, pullback = jitted_vjp(function, inputs) or _eager_vjp(function, inputs)
        return outputs, rest, lambda seeds: _conjugates(pullback(_conjugates(seeds)))

    def trace(self, function: Callable[..., None], inputs: Sequence[Spec]) -> None:
        # JAX would not run a function again that it has traced before.
        jax.eval_shape(lambda *arrays: function(*arrays), *map(_aval, inputs))


def _eager_vjp(function: Flat, inputs: Sequence[Any]) -> Run:
    outputs, pullback, rest = jax.vjp(function.__call__, *inputs, has_aux=True)
    # Real zeros times an infinite slope would be NaN.
    zeros = [Zero(jax.typeof(output)) for output in outputs]

    def pull_back(seeds: Sequence[Any]) -> Any:
        return pullback([z if s is None else s for s, z in zip(seeds, zeros, strict=True)])

    return outputs, rest, pull_back


@jax.tree_util.register_static
class _Record:
    """A residual that holds the state of eager runs, so that it goes when JAX drops the rest."""

    def __init__(self, wanted: Sequence[bool]) -> None:
        self.wanted = wanted
        self.pullbacks: dict[int, Pullback] = {}
        self.is_open = True


class _Site:
    """The rules for one call. They may run at once, or be traced and then run many times."""

    def __init__(self, call: Call, specs: Sequence[Spec]) -> None:
        self._call, self._specs = call, specs
        self._refusal = partial(call.refuse, "A second or forward-mode derivative")

    def run(self, *inputs: Any) -> list[Any]:
        def run(values: Sequence[Any], copy: bool | None) -> list[Any]:
            return self._call.run(values, copy=copy)

        return Callback(run, self._avals, self._refusal)(*inputs)

    def forward(self, *primals: Any) -> tuple[list[Any], Any]:
        inputs = [primal.value for primal in primals]
        record = _Record([p.perturbed and _is_float(p.value) for p in primals])
        if any(record.wanted):
            self._call.require_gradients()

        def run_only(values: Sequence[Any], copy: bool | None) -> list[Any]:
            return [*self._call.run(values, copy=copy), _scalar(-1)]

        def run_and_keep(values: Sequence[Any], copy: bool | None) -> list[Any]:
            RUNS.retire()
            number, bookmark = RUNS.number(), self._call.bookmark()
            outputs, pullback = self._call.vjp(values, record.wanted, copy=copy)
            if record.is_open:
                record.pullbacks[number] = pullback
            else:
                RUNS.keep(number, pullback, sum(x.nbytes for x in [*values, *outputs]), bookmark)
            return [*outputs, _scalar(number)]

        function = run_and_keep if any(record.wanted) else run_only
        callback = Callback(function, lambda: [*self._avals(), _NUMBER], self._refusal, run_only)
        *outputs, number = callback(*inputs)
        record.is_open = False
        return outputs, (record, number, inputs, outputs)

    def backward(self, residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        record, number, inputs, outputs = residuals
        given = {
            index: seed
            for index, seed in enumerate(cotangents)
            if not isinstance(seed, SymbolicZero) and _is_float(seed)
        }
        wanted = {i: _aval(spec) for i, spec in enumerate(self._specs) if record.wanted[i]}
        if not (given and wanted):
            return (None,) * len(inputs)
        seeded, count = list(given), len(outputs)

        def pull(values: Sequence[Any], copy: bool | None) -> list[Any]:
            seeds = dict(zip(seeded, values[1:], strict=False))
            pullback = self._pullback(record, int(values[0]), values[1 + len(seeded) :], copy)
            found = pullback([seeds.get(index) for index in range(count)])
            return [
                jnp.zeros(aval.shape, aval.dtype) if found[index] is None else found[index]
                for index, aval in wanted.items()
            ]

        callback = Callback(pull, lambda: list(wanted.values()), self._refusal)
        seeds = _conjugates(given.values())
        found = dict(zip(wanted, callback(number, *seeds, *inputs, *outputs), strict=True))
        return tuple(_conjugates(map(found.get, range(len(inputs)))))

    def _pullback(
        self, record: _Record, number: int, values: Sequence[Any], copy: bool | None
    ) -> Pullback:
        """Return the run's own pullback, or that of a new run with the very same outputs."""
        if number in record.pullbacks:
            return record.pullbacks[number]
        pullback, bookmark = RUNS.use(number)
        if pullback:
            return pullback
        inputs, outputs = values[: len(self._specs)], values[len(self._specs) :]
        with bookmark():
            again, pullback = self._call.vjp(inputs, record.wanted, copy=copy)
        for old, new in zip(outputs, again, strict=True):
            if not jnp.array_equal(old, convert(new, dtype=old.dtype), equal_nan=True):
                raise GradientError(
                    "This bridged call's state was dropped before the backward pass, and a second "
                    "run gave other results. Pass its random numbers as an argument, or take the "
                    "gradient outside jit."
                )
        return pullback

    def _avals(self) -> list[Any]:
        specs = self._call.specs(self._specs)
        if any(None in spec.shape for spec in specs):
            raise ShapeError("JAX needs every length of a result. Pass them in result_shapes=.")
        return [_aval(spec) for spec in specs]


def _aval(spec: Spec) -> Any:
    return ShapedArray(spec.shape, jax.dtypes.canonicalize_dtype(jnp.dtype(spec.dtype)))


def _scalar(number: int) -> Any:
    return convert(np.array(number, np.int32), "jax")


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _conjugates(arrays: Any) -> list[Any]:
    return [x.conj() if x is not None and x.dtype.kind == "c" else x for x in arrays]


ENGINE = JaxEngine()
