"""One call of a bridged function. Every array crosses by `convert`, under its sharing rules."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from bridgecore import ArgumentError, BridgeError, GradientError, ShapeError, convert
from bridgecore.extend import HOST, Shielded, current_graph, located, remember
from bridgecore.plugin import NUMERIC
from bridgecore_bridge import results, writes
from bridgecore_bridge.arguments import Arguments, Given
from bridgecore_bridge.arrays import Facts, engine_of, facts_of
from bridgecore_bridge.derivatives import Recorded
from bridgecore_bridge.engine import Engine, Flat, Spec, Tape
from bridgecore_bridge.repeats import Repeat, signature
from bridgecore_bridge.rules import ruled_vjp, with_array_results
from bridgecore_bridge.target import Target
from bridgecore_bridge.trees import Path, spell

Function = Callable[..., Any]

# The engines of the enclosing bridged calls' callers, for those that record gradients.
_recording: ContextVar[tuple[Engine, ...]] = ContextVar("recording", default=())


def _dispatch(
    target: Target, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Function, tuple[Any, ...], dict[str, Any]]:
    """Return a function and arguments for the wrapper to call.

    A call from the function's own framework is left to the wrapper, so that a tracer still sees
    into it. Any other call is made here, and the returned function only hands over its result.
    """
    if target.repeated:
        inputs: list[Any] = []
        key = signature(current_graph(), args, kwargs, inputs)
        if (known := target.repeated.get(key)) and known.is_tracking(inputs):
            return _same, (known.attach(inputs),), {}
    loans: list[Callable[[], None]] | None = [] if target.writable else None
    try:
        return _prepare(target, function, args, kwargs, loans)
    except BaseException as error:
        if loans:
            _clear_frames(error)
        raise
    finally:
        while loans:
            loans.pop()()


def _clear_frames(error: BaseException) -> None:
    """Drop the local variables that the error's tracebacks hold, as lent views are among them."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        if (each := pending.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            traceback.clear_frames(each.__traceback__)
            pending += [each.__cause__, each.__context__]


def _prepare(
    target: Target,
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    loans: list[Callable[[], None]] | None,
) -> tuple[Function, tuple[Any, ...], dict[str, Any]]:
    arguments = Arguments(current_graph(), target, args, kwargs, loans)
    if target.vjp and type(engine_of(arguments.graph, target.framework)).vjp is not Engine.vjp:
        raise ArgumentError(
            f"vjp= is for a framework that has no gradients, and {target.framework}'s own calls "
            "would ignore it. Use that framework's custom gradient inside the function."
        )
    if not arguments.inputs:
        given = arguments.build(())
        return function, given.args, given.kwargs
    crossing, inputs = Crossing(target, function, arguments), arguments.inputs
    result = crossing.make()
    if crossing.repeat and target.repeated is not None:
        arrays: list[Any] = []
        key = signature(arguments.graph, args, kwargs, arrays)
        if key and [*map(id, arrays)] == [*map(id, inputs)]:
            remember(target.repeated, key, crossing)
    return _same, (result,), {}


DISPATCH = Shielded(_dispatch)


def _same(value: object) -> object:
    return value


def _is_float(dtype: str) -> bool:
    return dtype in NUMERIC and NUMERIC[dtype].is_float


def _may_be_float(facts: Facts) -> bool:
    return facts.is_float or facts.dtype is None


class Crossing:
    """A call from another framework. It is the `Call` that the caller's engine gets."""

    def __init__(self, target: Target, function: Function, arguments: Arguments) -> None:
        self._target, self._function, self._arguments = target, function, arguments
        self._graph, self._caller = arguments.graph, arguments.caller
        self._callee = engine_of(self._graph, target.framework)
        self._recorders = (arguments.engine,) * arguments.engine.is_recording()
        self._name = getattr(function, "__name__", type(function).__name__)
        if target.vjp:
            self._function = with_array_results(self._graph, function)
        self._tree: results.ResultTree | None = None
        self._expected: results.ResultTree | None = None
        self.repeat: Repeat | None = None
        self._returned: Collection[int] = ()  # The arguments that `vmap` returned as new objects.

    def make(self) -> Any:
        """Return the function's results, in the caller's framework."""
        # A compiled graph keeps this object, which must not keep the caller's arrays.
        inputs, self._arguments.inputs = self._arguments.inputs, []
        levels, self._arguments.levels = self._arguments.levels, []
        if self._arguments.tracked:
            outputs = self._arguments.engine.attach(self, inputs)
        else:
            outputs = self.run(inputs)
        assert self._tree
        return self._tree.build(outputs, levels)

    def is_tracking(self, inputs: Sequence[Any]) -> bool:
        """Return whether the caller records a call on these inputs, and does not trace it."""
        engine = self._arguments.engine
        return any(map(engine.tracks, inputs)) and not engine.is_tracing()

    def attach(self, inputs: Sequence[Any]) -> Any:
        """Return the function's results for other inputs that have the same signature."""
        outputs = self._arguments.engine.attach(self, inputs)
        assert self._tree
        return self._tree.build(outputs, ())

    def run(self, inputs: Sequence[Any], *, copy: bool | None = None) -> list[Any]:
        """Return the outputs."""
        if self._callee in _recording.get():  # Only a recorded run shows what it closes over.
            return self.vjp(inputs, [False] * len(inputs), copy=copy)[0]
        return self._run(inputs, copy)[0]

    def vjp(
        self, inputs: Sequence[Any], wanted: Sequence[bool], *, copy: bool | None = None
    ) -> tuple[list[Any], Recorded]:
        """Return the outputs, and the state for their derivatives."""
        repeat = None if copy else self.repeat
        done = repeat and repeat(inputs, wanted, self._arguments.enter)
        return done or self._record(inputs, wanted, copy)

    def _record(
        self, inputs: Sequence[Any], wanted: Sequence[bool], copy: bool | None
    ) -> tuple[list[Any], Recorded]:
        graph, target = self._graph, self._target
        if not self._has_gradients():
            outputs, has_floats = self._run(inputs, copy)
            if has_floats and any(wanted):
                raise self._no_gradients()
            return outputs, Recorded(
                self._name, target, list, copy, len(inputs), {}, {}, self._facts(outputs), {}
            )
        facts = self._facts(inputs)
        # A rule reads the arguments later, and the caller may have written to its own by then.
        arrays = self._arguments.enter(inputs, True if target.vjp else copy)
        sources = {index: facts[index] for index, want in enumerate(wanted) if want}
        sinks: dict[int, Facts] = {}
        cuts: dict[int, str] = {}
        found: results.Found = {}
        paths: list[Path] = []
        built: list[Given] = []
        classes: set[type] = set()

        def build(differentiated: Sequence[Any]) -> Given:
            chosen = arrays.copy()
            for index, array in zip(sources, differentiated, strict=True):
                chosen[index] = array
            return self._arguments.build(chosen)

        def arguments(differentiated: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
            built[:] = [build(differentiated)]
            return built[0].args, built[0].kwargs

        def split(returned: object) -> tuple[list[Any], list[Any]]:
            arrays_found, parts = self._split(returned, inputs, built.pop())
            found.update(arrays_found)
            classes.update(map(type, parts.values()))
            floats, rest = [], []
            for index, (path, (array, own)) in enumerate(found.items()):
                if own and own.is_float and own.is_dense and own.framework == target.framework:
                    sinks[index] = own
                    paths.append(path)
                    floats.append(array)
                else:
                    if own.is_float if own else isinstance(array, (float, complex)):
                        cuts[index] = spell(path)
                    rest.append(array)
            return floats, rest

        def again(*differentiated: Any) -> list[Any]:
            given = build(differentiated)
            returned = self._function(*given.args, **given.kwargs)
            repeated = results.split(
                graph, self._caller, returned, self._expected, self._arguments.leftovers
            )[1]
            return [repeated[path][0] for path in paths]

        vjp = partial(ruled_vjp, graph, target) if target.vjp else self._callee.vjp
        flat = Flat(self._function, arguments, split, again)
        floats, rest, pullback = self._within(vjp, flat, [arrays[i] for i in sources])
        if self._callee in _recording.get() and self._callee.closes_over(floats):
            raise GradientError(
                f"{target.framework} is recording a gradient for a value that {self._name} "
                "closes over, but only arguments are differentiated. Pass it as an argument "
                "through each bridged call, or freeze it."
            )
        # Beside a float array, a number is a metric. A traced caller gets it as a cut result.
        if sources and not (sinks or cuts) and classes & {float, complex}:
            raise GradientError(
                f"A gradient is being recorded, but {self._name} returns a Python number, which "
                "has none. Return an array, or stop the gradient at this call."
            )
        for index, array in zip(sinks, floats, strict=True):
            sinks[index] = facts_of(graph, array) or sinks[index]  # A tracer had no device.
        streams = iter(rest), iter(floats)
        made = [next(streams[index in sinks]) for index in range(len(found))]
        outputs = self._leave(found, made, facts[0])
        ends = sources, sinks, self._facts(outputs), cuts
        state = Recorded(self._name, target, pullback, copy, len(inputs), *ends)
        is_eager = self._expected is None and not copy
        if is_eager and isinstance(pullback, Tape) and (repeater := pullback.repeater(arrays)):
            ours, theirs = [*arrays, *made], [*facts, *state.results]
            crossed = list(zip(ours, self._facts(ours), theirs, strict=True))
            self.repeat = Repeat(repeater, state, facts[0], crossed)
        return outputs, state

    @property
    def is_batched(self) -> bool:
        """Whether `vmap` is to use `batched`."""
        return self._target.vmap == "batched"

    def batched(self, length: int, mapped: Sequence[bool]) -> Crossing:
        """Return the call of the function under its own framework's `vmap`."""

        def rows(*inputs: Any) -> list[Any]:
            others: dict[int, Any] = {}  # Results that left the framework stay out of its vmap.

            def row(*parts: Any) -> list[Any]:
                streams = iter(parts)
                arrays = [next(streams) if m else x for x, m in zip(inputs, mapped, strict=True)]
                given = self._arguments.build(arrays)
                found, seen = self._split(self._function(*given.args, **given.kwargs), None, given)
                pairs = zip(inputs, arrays, strict=True)
                whole._returned = {id(x) for x, array in pairs if id(array) in seen}
                made = [array for array, _ in found.values()]
                for index, y in enumerate(made):
                    if type(y) is not type(parts[0]) and self._graph.framework_of(y) != callee:
                        others[index] = np.stack([convert(y, HOST)] * length)
                return [y for index, y in enumerate(made) if index not in others]

            outputs = list(self._callee.vmap(row, list(compress(inputs, mapped))))
            for index, other in others.items():
                outputs.insert(index, other)
            return outputs

        def shapes(*specs: Spec) -> list[Spec]:
            pairs = zip(specs, mapped, strict=True)
            one = [Spec(shape[is_mapped:], dtype) for (shape, dtype), is_mapped in pairs]
            return [Spec((length, *shape), dtype) for shape, dtype in self.specs(one)]

        rows.__name__, callee = self._name, self._target.framework
        whole = Crossing(self._target._replace(result_shapes=shapes), rows, self._arguments.flat())
        return whole

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """Return what the outputs will be."""
        if self._expected is None:
            self._tree = self._expected = self._expected_tree(inputs)
        return list(self._expected.specs.values())

    def require_gradients(self) -> None:
        """Raise if `specs` found a float output, and the function's framework has no gradients."""
        specs = self._expected.specs.values() if self._expected else ()
        if not self._has_gradients() and any(_is_float(spec.dtype) for spec in specs):
            raise self._no_gradients()

    def refuse(self, what: str) -> GradientError:
        """Return the error for a kind of differentiation that is not supported."""
        return GradientError(
            f"{what} cannot pass through {self._name}, which is bridged. Apply it inside the "
            "function, or call the function outside it."
        )

    def _has_gradients(self) -> bool:
        return self._target.vjp is not None or type(self._callee).vjp is not Engine.vjp

    def _no_gradients(self) -> GradientError:
        return GradientError(
            f"A gradient is being recorded, but {self._name} is written for "
            f"{self._target.framework}, from which bridge gets none. Pass its gradient to bridge "
            "as vjp=, or stop the gradient at this call."
        )

    def _run(self, inputs: Sequence[Any], copy: bool | None) -> tuple[list[Any], bool]:
        """Return the outputs, and whether any result is a float."""
        (model,), inputs = self._facts(inputs[:1]), inputs if copy else self._arguments.lend(inputs)
        given = self._arguments.build(self._arguments.enter(inputs, copy))
        returned = self._within(self._function, *given.args, **given.kwargs)
        found, parts = self._split(returned, inputs, given)
        if self._expected:
            has_floats = any(_is_float(spec.dtype) for spec in self._expected.specs.values())
        else:
            has_floats = any(own and _may_be_float(own) for _, own in found.values()) or any(
                isinstance(part, (float, complex)) for part in parts.values()
            )
        return self._leave(found, [array for array, _ in found.values()], model), has_floats

    def _facts(self, inputs: Sequence[Any]) -> list[Any]:
        return [facts_of(self._graph, array) for array in inputs]

    def _within(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function, telling nested bridged calls whether this caller is recording."""
        token = _recording.set(_recording.get() + self._recorders)
        try:
            return function(*args, **kwargs)
        finally:
            _recording.reset(token)

    def _call(self, function: Function, arrays: Sequence[Any]) -> Any:
        given = self._arguments.build(arrays)
        return function(*given.args, **given.kwargs)

    def _split(
        self, returned: object, inputs: Sequence[Any] | None, given: Given
    ) -> tuple[results.Found, dict[int, Any]]:
        """Return the results' arrays and all their parts. Raise if a write would be lost."""
        self._tree, found, parts = results.split(
            self._graph,
            self._caller,
            returned,
            self._expected,
            self._arguments.leftovers,
            describe=inputs is not None,
        )
        path = writes.changed_item(given.containers.values(), parts)
        if path is None and self._target.writable and inputs is not None:
            is_traced = self._expected is not None
            seen = {*parts, *self._returned}
            path = self._arguments.written_array(inputs, given, seen, is_traced=is_traced)
        if path:
            raise writes.lost_write(self._name, path)
        return found, parts

    def _leave(self, found: results.Found, arrays: Sequence[Any], model: Facts) -> list[Any]:
        other_home = model.home.partition(".")[0] if model.is_dense else model.framework
        outputs = []
        for (path, (_, own)), array in zip(found.items(), arrays, strict=True):
            to = model.home if own is None or own.is_dense else other_home
            try:
                outputs.append(convert(array, to, device=model.device))
            except BridgeError as error:
                raise located(error, f"At the result{spell(path)}") from error.__cause__
        return outputs

    def _expected_tree(self, inputs: Sequence[Spec]) -> results.ResultTree:
        inputs = self._arguments.entered_specs(inputs)
        if (declaration := self._target.result_shapes) is not None:
            if callable(declaration):
                declaration = self._call(declaration, inputs)
            floats = (dtype for _, dtype in inputs if _is_float(dtype))
            return results.declared(self._graph, declaration, next(floats, "float32"))
        function = partial(self._call, self._function)
        try:
            return results.traced(
                self._graph, self._caller, self._callee, function, inputs, self._arguments.leftovers
            )
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise ShapeError(
                f"The caller is tracing, and the result shapes of {self._name} could not be "
                f"traced ({cause}). Pass result_shapes= to bridge."
            ) from error
