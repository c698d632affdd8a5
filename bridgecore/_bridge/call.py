"""One call of a bridged function. Every array crosses by `convert`, under its sharing rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from bridgecore._bridge import results
from bridgecore._bridge.arguments import Arguments
from bridgecore._bridge.arrays import Facts, engine_of, facts_of
from bridgecore._bridge.engine import Engine, Flat, Pullback, Spec
from bridgecore._bridge.shields import Shielded
from bridgecore._bridge.trees import spell
from bridgecore._convert import convert
from bridgecore._dtypes import NUMERIC
from bridgecore._errors import BridgeError, GradientError, ShapeError
from bridgecore._graph.discovery import current_graph
from bridgecore._planning.request import parse

Function = Callable[..., Any]

# The engines of the recording callers whose bridged calls are running.
_recording: ContextVar[tuple[Engine, ...]] = ContextVar("recording", default=())


class Target(NamedTuple):
    """The arguments of `bridge`, checked.

    Attributes:
        writable: Whether the framework can write to an array that it is given.
    """

    to: str | type
    framework: str
    writable: bool
    result_shapes: object

    @classmethod
    def of(cls, to: str | type, result_shapes: object) -> Target:
        """Return the target, without importing its framework."""
        kinds = parse(current_graph(), to, {}).kinds
        assert kinds
        writable = any(kind.writable for kind in kinds if kind.family == "dense")
        return cls(to, kinds[0].framework, writable, result_shapes)


def _dispatch(
    target: Target, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Function, tuple[Any, ...], dict[str, Any]]:
    """Make the call, or leave it to the wrapper if it comes from the function's own framework.

    It returns what the wrapper is to call, so that a caller's tracer still sees such a function.
    """
    arguments = Arguments(current_graph(), target.to, target.framework, args, kwargs)
    if not arguments.inputs:
        return function, *arguments.build(())
    return _same, (Crossing(target, function, arguments).make(),), {}


DISPATCH = Shielded(_dispatch)


def _same(value: object) -> object:
    return value


class Crossing:
    """A call from another framework. It is the `Call` that the caller's engine gets."""

    def __init__(self, target: Target, function: Function, arguments: Arguments) -> None:
        self._target, self._function, self._arguments = target, function, arguments
        self._graph, self._caller = arguments.graph, arguments.caller
        self._callee = engine_of(self._graph, target.framework)
        self._recorders = (arguments.engine,) * arguments.engine.is_recording()
        self._name = getattr(function, "__name__", type(function).__name__)
        self._layout: results.Layout | None = None
        self._expected: results.Layout | None = None

    def make(self) -> Any:
        """Return the function's results, in the caller's framework."""
        # A compiled graph keeps this object, which must not keep the caller's arrays.
        inputs, self._arguments.inputs = self._arguments.inputs, []
        if self._arguments.tracked:
            outputs = self._arguments.engine.attach(self, inputs)
        else:
            outputs = self.run(inputs)
        assert self._layout
        return self._layout.build(outputs)

    def run(self, inputs: Sequence[Any], *, copy: bool | None = None) -> list[Any]:
        """Return the outputs."""
        if self._callee in _recording.get():  # Only a recorded run shows what it closes over.
            return self.vjp(inputs, [False] * len(inputs), copy=copy)[0]
        (model,) = self._facts(inputs[:1])
        found = self._split(self._within(self._call, self._arguments.enter(inputs, copy)))
        return self._leave(found, [array for array, _ in found.values()], model)

    def vjp(
        self, inputs: Sequence[Any], wanted: Sequence[bool], *, copy: bool | None = None
    ) -> tuple[list[Any], Pullback]:
        """Return the outputs and their pullback."""
        self.require_gradients()
        facts, arrays = self._facts(inputs), self._arguments.enter(inputs, copy)
        sources = {index: facts[index] for index, want in enumerate(wanted) if want}
        sinks: dict[int, Facts] = {}
        cuts: dict[int, str] = {}
        found: results.Found = {}

        def arguments(differentiated: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
            given = dict(zip(sources, differentiated, strict=True))
            return self._arguments.build([given.get(*pair) for pair in enumerate(arrays)])

        def split(returned: object) -> tuple[list[Any], list[Any]]:
            found.update(self._split(returned))
            floats, rest = [], []
            for index, (path, (array, own)) in enumerate(found.items()):
                if own is None or not own.is_float:
                    rest.append(array)
                elif own.is_dense and own.framework == self._target.framework:
                    sinks[index] = own
                    floats.append(array)
                else:
                    cuts[index] = spell(path)
                    rest.append(array)
            return floats, rest

        flat = Flat(self._function, arguments, split)
        floats, rest, pullback = self._within(self._callee.vjp, flat, [arrays[i] for i in sources])
        if self._callee in _recording.get() and self._callee.closes_over(floats):
            raise GradientError(
                f"{self._target.framework} is recording a gradient for a value that {self._name} "
                "closes over, but only arguments are differentiated. Pass it as an argument "
                "through each bridged call, or freeze it."
            )
        if sources and self._layout and isinstance(self._layout.whole, (float, complex)):
            raise GradientError(
                f"A gradient is being recorded, but {self._name} returns a Python number, which "
                "has none. Return an array, or stop the gradient at this call."
            )
        for index, array in zip(sinks, floats, strict=True):
            sinks[index] = facts_of(self._graph, array) or sinks[index]  # A tracer had no device.
        streams = iter(rest), iter(floats)
        made = [next(streams[index in sinks]) for index in range(len(found))]
        backward = _Backward(self._name, self._target, pullback, len(inputs), sources, sinks, cuts)
        return self._leave(found, made, facts[0]), partial(backward.run, copy)

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """Return what the outputs will be."""
        if self._expected is None:
            self._layout = self._expected = self._foresee(inputs)
        return list(self._expected.specs.values())

    def require_gradients(self) -> None:
        """Raise if the function's framework cannot differentiate it."""
        if type(self._callee).vjp is Engine.vjp:
            raise GradientError(
                f"A gradient is being recorded, but {self._name} is written for "
                f"{self._target.framework}, from which bridge gets none. Write it in a framework "
                "that has gradients, or stop the gradient at this call."
            )

    def bookmark(self) -> Callable[[], AbstractContextManager[Any]]:
        """Return a maker of contexts that repeat the function's next random numbers."""
        return self._callee.bookmark()

    def refuse(self, what: str) -> GradientError:
        """Return the error for a kind of differentiation that is not supported."""
        return GradientError(
            f"{what} cannot pass through {self._name}: bridge carries first derivatives, in "
            "reverse mode. Take the derivative inside the function, and return it as a result."
        )

    def _facts(self, inputs: Sequence[Any]) -> list[Any]:
        return [facts_of(self._graph, array) for array in inputs]

    def _within(self, function: Function, *arguments: Any) -> Any:
        """Call it so that the bridged calls inside know that this one's caller is recording."""
        token = _recording.set(_recording.get() + self._recorders)
        try:
            return function(*arguments)
        finally:
            _recording.reset(token)

    def _call(self, arrays: Sequence[Any]) -> Any:
        args, kwargs = self._arguments.build(arrays)
        return self._function(*args, **kwargs)

    def _split(self, returned: object) -> results.Found:
        self._layout, found = results.split(self._graph, self._caller, returned, self._expected)
        return found

    def _leave(self, found: results.Found, arrays: Sequence[Any], model: Facts) -> list[Any]:
        other_home = model.home.partition(".")[0] if model.is_dense else model.framework
        outputs = []
        for (path, (_, own)), array in zip(found.items(), arrays, strict=True):
            to = model.home if own is None or own.is_dense else other_home
            try:
                outputs.append(convert(array, to, device=model.device))
            except BridgeError as error:
                raise type(error)(f"At the result{spell(path)}: {error}") from error.__cause__
        return outputs

    def _foresee(self, inputs: Sequence[Spec]) -> results.Layout:
        if (declaration := self._target.result_shapes) is not None:
            if callable(declaration):
                args, kwargs = self._arguments.build(inputs)
                declaration = declaration(*args, **kwargs)
            floats = (d for _, d in inputs if d in NUMERIC and NUMERIC[d].is_float)
            return results.declared(self._graph, declaration, next(floats, "float32"))
        try:
            return results.traced(self._graph, self._caller, self._callee, self._call, inputs)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise ShapeError(
                f"The caller is tracing, and the result shapes of {self._name} could not be "
                f"traced ({cause}). Pass result_shapes= to bridge."
            ) from error


class _Backward(NamedTuple):
    """A pullback between frameworks. Of the forward run, only `pullback` holds arrays.

    Attributes:
        inputs: The number of inputs.
        sources: The inputs that are differentiated, by position.
        sinks: The outputs that can be, by position.
        cuts: The paths of float outputs that cannot be, by position.
    """

    name: str
    target: Target
    pullback: Callable[..., Any]
    inputs: int
    sources: dict[int, Facts]
    sinks: dict[int, Facts]
    cuts: dict[int, str]

    def run(self, copy: bool | None, cotangents: Sequence[Any]) -> list[Any]:
        for index, path in self.cuts.items():
            if cotangents[index] is not None:
                raise GradientError(
                    f"The result{path} of {self.name} is not a dense {self.target.framework} "
                    "array, so it has no gradient. Return one, or stop the gradient at that result."
                )
        # Nothing writes to a cotangent before the gradients are back, unless the callee does.
        to, readonly = self.target.to, not self.target.writable
        seeds = [
            None
            if (seed := cotangents[index]) is None
            else convert(seed, to, dtype=own.dtype, device=own.device, copy=copy, readonly=readonly)
            for index, own in self.sinks.items()
        ]
        gradients: list[Any] = [None] * self.inputs
        if all(seed is None for seed in seeds):
            return gradients
        found = self.pullback(seeds)
        if found is None:
            raise GradientError(
                f"No result of {self.name} depends on the arguments that need a gradient, as far "
                f"as {self.target.framework} recorded. Keep the computation in that framework, "
                "or stop the gradient at this call."
            )
        for (index, own), gradient in zip(self.sources.items(), found, strict=True):
            if gradient is not None:
                gradients[index] = convert(gradient, own.home, dtype=own.dtype, device=own.device)
        return gradients
