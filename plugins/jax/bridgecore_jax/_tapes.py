"""The derivatives of a bridged JAX function's run.

JAX's pullback gives first derivatives, in both modes. It does not tell how it depends on the
inputs, so a second derivative traces the function once more, and checks that it is the same one.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import jaxpr_as_fun

from bridgecore import GradientError
from bridgecore.plugin import Flat, Tape
from bridgecore_jax._operations import conjugate
from bridgecore_jax._seeds import gated, pull_back


def eager_vjp(function: Any, inputs: Sequence[Any]) -> tuple[Any, Any, Any]:
    """Return the outputs, the rest, and a pullback that takes None for an output with no seed."""

    def run(*arrays: Any) -> tuple[list[Any], Any]:
        outputs, rest = function(*arrays)
        return gated(outputs), rest

    outputs, pullback, rest = jax.vjp(run, *inputs, has_aux=True)
    return outputs, rest, partial(pull_back, pullback, types=list(map(jax.typeof, outputs)))


class Linearized(Tape):
    """A run of a JAX function."""

    outputs: Sequence[Any]

    @abstractmethod
    def again(self, *inputs: Any) -> list[Any]:
        """Return the function's outputs for these tracers."""

    def replay(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Callable[..., Any]]:
        if all(x is own for x, own in zip(inputs, self.inputs, strict=True)):
            return self.outputs, self
        return self.vjp(self._pure, inputs)

    def vjp(
        self, function: Callable[..., list[Any]], inputs: Sequence[Any]
    ) -> tuple[Sequence[Any], Callable[..., Any]]:
        outputs, _, pullback = eager_vjp(lambda *arrays: (function(*arrays), None), inputs)
        return outputs, partial(conjugated, pullback)

    def ones_like(self, x: Any) -> Any:
        return jnp.ones_like(x)

    @cached_property
    def _pure(self) -> Callable[..., list[Any]]:
        """The function as a program, which can run again without running its Python code."""
        try:
            program = jax.make_jaxpr(self.again)(*self.inputs)
        except jax.errors.JAXTypeError as error:
            raise _refusal(
                "its Python code needs the values", "Use jax.lax.cond or jnp.where"
            ) from error
        if program.effects:
            raise _refusal("it has side effects or bridged calls", "Move them out of the function")
        function = jaxpr_as_fun(program)
        if not all(map(_is_close, self.vjp(function, self.inputs)[0], self.outputs)):
            raise _refusal("its results changed", "Pass its random keys and its state as arguments")
        return function  # type: ignore[no-any-return]


class Eager(Linearized):
    def __init__(
        self, function: Flat, inputs: Sequence[Any], outputs: Sequence[Any], pullback: Any
    ) -> None:
        self._again, self.inputs, self.outputs = function.again, inputs, outputs
        self._pullback = pullback

    def __call__(self, cotangents: Sequence[Any]) -> Sequence[Any]:
        return conjugated(self._pullback, cotangents)

    def again(self, *inputs: Any) -> list[Any]:
        with jax.ensure_compile_time_eval():  # What it keeps of constants must not be traced.
            return self._again(*inputs)


def conjugated(pullback: Callable[..., Any], seeds: Sequence[Any]) -> list[Any]:
    return list(map(conjugate, pullback(list(map(conjugate, seeds)))))


def _is_close(x: Any, y: Any) -> bool:
    """Compiled programs may add in another order, so the largest value sets the rounding."""
    precision = jnp.finfo(y.dtype).eps ** 0.5  # type: ignore[no-untyped-call]
    margin = precision * jnp.max(abs(y), where=jnp.isfinite(y), initial=0)
    return x.shape == y.shape and bool(jnp.allclose(x, y, 0, margin, equal_nan=True))


def _refusal(cause: str, fix: str) -> GradientError:
    return GradientError(
        f"A second derivative traces a bridged JAX function again, but {cause}. {fix}."
    )
