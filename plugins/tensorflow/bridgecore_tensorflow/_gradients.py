"""TensorFlow's part in `bridge`.

In a graph, the call and its pullback are two `py_function`s. A token tensor runs from one to the
other, and the run's state lives exactly as long as TensorFlow keeps that token's memory.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import numpy as np
import tensorflow as tf

from bridgecore import BridgeError, GradientError, PluginError, ShapeError, convert
from bridgecore.plugin import Call, Engine, Flat, Run, Spec, State, Step, Tape
from bridgecore_numpy import hub
from bridgecore_tensorflow._background import CALLS

_states: dict[int, State] = {}
_numbers = itertools.count(1)


class TensorFlowEngine(Engine):
    def tracks(self, x: Any) -> bool:
        if not tf.executing_eagerly():
            return True
        values = x if isinstance(x, tf.Tensor) else getattr(x, "flat_values", x.values)
        return _is_float(values) and _tape_test()(values)

    def is_recording(self) -> bool:
        return True  # A tape tells only of a given tensor.

    def read(self, x: Any) -> Any:
        return tf.convert_to_tensor(x) if isinstance(x, tf.Variable) else x

    def attach(self, call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
        attach = _attach_now if tf.executing_eagerly() else _attach_in_graph
        return attach(call, inputs)

    def vjp(self, function: Flat, inputs: Sequence[Any]) -> Run:
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            outputs, rest = function(*inputs)
            outputs = [tf.identity(output) for output in outputs]
        return outputs, rest, _Taped(tape, inputs, outputs)

    def vmap(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Sequence[Any]:
        row = tf.autograph.experimental.do_not_convert(lambda arrays: function(*arrays))
        return tf.vectorized_map(row, list(inputs))  # type: ignore[no-any-return]

    def trace(self, function: Callable[..., None], inputs: Sequence[Spec]) -> None:
        specs = [tf.TensorSpec(*spec) for spec in inputs]
        tf.function(function, autograph=False).get_concrete_function(*specs)

    def shield(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except BridgeError as error:
                vars(error)["ag_pass_through"] = True  # Autograph would change its class.
                raise

        return tf.autograph.experimental.do_not_convert(call)  # type: ignore[no-any-return]


@cache
def _tape_test() -> Callable[[Any], bool]:
    """Return a test of whether a tape records a tensor. The fast one is not public."""
    try:
        from tensorflow.python.ops.gradients_util import PossibleTapeGradientTypes

        PossibleTapeGradientTypes([])
    except Exception:
        return _is_taped
    return lambda x: bool(PossibleTapeGradientTypes([x]))


def _is_taped(x: Any) -> bool:
    """Tell by public calls: a tape keeps a backward function, and forward mode calls it."""
    calls = []

    def backward(cotangent: Any) -> Any:
        calls.append(True)
        return cotangent

    reference, held = weakref.ref(backward), [backward]
    del backward
    output = _with_gradient([x], lambda: (x, held.pop()))
    is_taped = bool(calls) or reference() is not None
    del output  # A tape forgets an operation whose outputs are gone.
    return is_taped


def _pause_tapes() -> Any:
    try:
        from tensorflow.python.eager.record import stop_recording
    except ImportError as error:
        raise PluginError(
            f"bridge cannot put a call in a graph with TensorFlow {tf.__version__} ({error}). "
            "Call the function outside tf.function, or upgrade bridgecore."
        ) from error
    return stop_recording()


class _Taped(Tape):
    """A run on a persistent tape. Entered again, the tape also records its own gradients."""

    def __init__(self, tape: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._tape, self.inputs, self._outputs = tape, inputs, outputs
        self._depth = 0

    def __call__(self, cotangents: Sequence[Any]) -> Sequence[Any] | None:
        found = self._pull_back(self._outputs, self.inputs, cotangents)
        if _all_none(found) and _all_none(self._tape.gradient(self._outputs, self.inputs)):
            return None
        return found

    def replay(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Callable[..., Any]]:
        return self._outputs, self

    def vjp(
        self, function: Callable[..., list[Any]], inputs: Sequence[Any]
    ) -> tuple[Sequence[Any], Callable[..., Any]]:
        with nullcontext() if self._depth else self._recording():
            self._tape.watch(inputs)
            self._depth += 1
            try:
                outputs = [tf.identity(output) for output in function(*inputs)]
            finally:
                self._depth -= 1
        return outputs, partial(self._pull_back, outputs, inputs)

    def ones_like(self, x: Any) -> Any:
        return tf.ones_like(x)

    @contextmanager
    def _recording(self) -> Iterator[None]:
        def is_news(record: Any) -> bool:  # TensorFlow warns unless higher derivatives are meant.
            return "on a persistent tape inside its context" not in record.getMessage()

        tf.get_logger().addFilter(is_news)
        try:
            with self._tape:
                yield
        finally:
            tf.get_logger().removeFilter(is_news)

    def _pull_back(
        self, outputs: Sequence[Any], inputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Any]:
        pairs = zip(outputs, cotangents, strict=True)
        ends, seeds = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
        if not self._depth:
            return [_dense(gradient) for gradient in self._tape.gradient(ends, inputs, seeds)]
        self._tape.watch(seeds)
        found = [_dense(gradient) for gradient in self._tape.gradient(ends, inputs, seeds)]
        self._require_linear([gradient for gradient in found if gradient is not None], seeds)
        return found

    def _require_linear(self, gradients: Sequence[Any], seeds: Sequence[Any]) -> None:
        """Raise if the tape missed a part of the pass. Such a part has no slope in the seeds."""
        if not gradients:
            return
        weights = [
            tf.math.divide_no_nan(g, tf.cast(tf.reduce_max(tf.abs(g)), g.dtype)) for g in gradients
        ]
        slopes = self._tape.gradient(gradients, seeds, weights, unconnected_gradients="zero")
        ours, theirs = _products(gradients, weights), _products(seeds, map(_dense, slopes))
        rounding = 0.1 if any(x.dtype.size < 4 for x in (*gradients, *seeds)) else 1e-3
        if abs(ours.sum() - theirs.sum()) > rounding * (ours.sum() + abs(theirs).sum()):
            raise GradientError(
                "A custom gradient in this bridged function leaves TensorFlow or is not linear, so "
                "it has no second or forward-mode derivative. Write it in TensorFlow's operations."
            )


def _products(firsts: Iterable[Any], seconds: Iterable[Any]) -> Any:
    """Return the terms of the real inner product of two lists of tensors."""
    pairs = zip(firsts, seconds, strict=True)
    wide = [[np.asarray(x).astype(np.complex128).ravel() for x in pair] for pair in pairs]
    with np.errstate(all="ignore"):
        return np.concatenate([(x.conj() * y).real for x, y in wide])


def _attach_now(call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
    wanted = [ENGINE.tracks(x) for x in inputs]
    outputs, state = call.vjp(inputs, wanted)
    token = _token(state)

    def backward(*cotangents: Any) -> Sequence[Any]:
        return _differentiate(token, (), inputs, wanted, cotangents)

    return _with_gradient(inputs, lambda: (outputs, backward))


def _attach_in_graph(call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
    if any(x.shape.rank is None for x in inputs):
        raise ShapeError("An argument's rank is unknown. State it with tf.ensure_shape.")
    specs = call.specs([Spec(tuple(x.shape), x.dtype.name) for x in inputs])
    # A tape outside may ask for any gradient later, but always before the graph runs under it.
    wanted = [False] * len(inputs)

    def forward(*values: Any) -> list[Any]:
        if not any(wanted):
            return [*call.run(values), _token(None)]
        with tf.GradientTape():  # It watches variables, as the one that asked for a gradient does.
            outputs, state = call.vjp(values, wanted)
        return [*outputs, _token(state)]

    def build() -> tuple[Sequence[Any], Callable[..., Any]]:
        *outputs, token = _in_python(forward, inputs, [*specs, Spec((), "int64")])

        def backward(*cotangents: Any) -> Sequence[Any]:
            call.require_gradients()
            wanted[:] = map(_is_float, inputs)
            return _differentiate(token, (), inputs, wanted, cotangents)

        return outputs, backward

    return _with_gradient(inputs, build)


def _differentiate(
    token: Any,
    steps: tuple[Step, ...],
    operands: Sequence[Any],
    wanted: Sequence[bool],
    cotangents: Sequence[Any],
) -> Sequence[Any]:
    """Return the gradients of a call's or a derivative's operands, with a gradient of their own."""
    given = {i: _dense(seed) for i, seed in enumerate(cotangents) if _is_float(seed)}
    moved = {i: x for i, x in enumerate(operands) if wanted[i]}
    if not (given and moved):
        return [None] * len(operands)
    steps = (*steps, Step(False, tuple(given), tuple(moved)))
    sources = [*operands, *given.values()]
    if not tf.executing_eagerly():  # The next derivative's graph can capture only from this one.
        token, *sources = map(tf.identity, [token, *sources])
    first = len(sources) - sum(len(step.seeded) for step in steps)
    tracked = [_is_float(x) and ENGINE.tracks(x) for x in sources]
    # An unused output's seed comes as zeros, and zero times an infinite slope is NaN.
    needed = {index for step in steps[:-1] for index in step.wanted}
    if tf.executing_eagerly():
        needed.update(index for index, is_tracked in enumerate(tracked) if is_tracked)

    def pull(token: Any, *values: Any) -> list[Any]:
        seeds, start = list(values), first
        for step in steps:
            own = range(start, start := start + len(step.seeded))
            unused = [i for i in own if len(own) > 1 and not tf.reduce_any(seeds[i] != 0)]
            for index in set(unused) - needed if len(unused) < len(own) else ():
                seeds[index] = None
        found = _redeem(token).derive(steps, seeds[first:])
        if dropped := [place for place, index in enumerate(moved) if seeds[index] is None]:
            whole = _redeem(token).derive(steps, values[first:])  # A zero may have a gradient.
            found = [whole[place] if place in dropped else x for place, x in enumerate(found)]
        return found

    def pull_in_graph(token: Any, *values: Any) -> list[Any]:
        pairs = zip(pull(token, *values), moved, strict=True)
        return [tf.zeros_like(values[i]) if gradient is None else gradient for gradient, i in pairs]

    if tf.executing_eagerly():
        results = pull(token, *sources)
    else:
        specs = [Spec(tuple(x.shape), x.dtype.name) for x in moved.values()]
        results = _in_python(pull_in_graph, [token, *sources], specs)
    present = {place: result for place, result in enumerate(results) if result is not None}
    count = len(results)

    def backward(*later: Any) -> Sequence[Any]:
        seeds = dict(zip(present, later, strict=True))
        return _differentiate(token, steps, sources, tracked, list(map(seeds.get, range(count))))

    if present and any(tracked):
        attached = iter(_with_gradient(sources, lambda: (list(present.values()), backward)))
        results = [None if result is None else next(attached) for result in results]
    found = dict(zip(moved, results, strict=True))
    return [found.get(index) for index in range(len(operands))]


def _with_gradient(inputs: Sequence[Any], build: Callable[[], Any]) -> Sequence[Any]:
    """Return the outputs that `build` gives, with the backward function that it gives."""
    is_attaching = not tf.executing_eagerly()

    def forward(*_inputs: Any) -> tuple[Any, Callable[..., Any]]:
        outputs, backward = build()

        def checked(*cotangents: Any) -> Any:
            if is_attaching:  # Only forward mode asks so early. In a graph it then gives zeros.
                raise GradientError(
                    "A forward-mode derivative cannot pass a bridged call inside tf.function. "
                    "Open the ForwardAccumulator outside the function."
                )
            return backward(*cotangents)

        return outputs, checked

    outputs = tf.custom_gradient(forward)(*inputs)
    is_attaching = False
    return outputs  # type: ignore[no-any-return]


def _in_python(
    function: Callable[..., list[Any]], inputs: Sequence[Any], specs: Sequence[Spec]
) -> list[Any]:
    """Return the outputs of a graph node that calls the function with eager tensors."""

    def call(*values: Any) -> list[Any]:
        pairs = zip(function(*values), specs, strict=True)
        return [x if x.dtype == dtype else convert(x, dtype=dtype) for x, (_, dtype) in pairs]

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def run(*values: Any) -> Any:
        return CALLS.run(call, values)

    # Under a tape, py_function would keep each run's tensors for a gradient of its own.
    # On another device it would copy the token, and so let the state go.
    with _pause_tapes(), tf.device("cpu:0"):
        outputs = tf.py_function(run, inputs, [tf.as_dtype(spec.dtype) for spec in specs])
    for output, spec in zip(outputs, specs, strict=True):
        output.set_shape(spec.shape)
    return outputs  # type: ignore[no-any-return]


def _token(state: State | None) -> Any:
    """Return a tensor that stands for the state, and keeps it for as long as it lives."""
    memory = hub.allocate((), np.dtype(np.int64))
    memory[()] = number = next(_numbers)
    if state:
        _states[number] = state
        weakref.finalize(memory, _states.pop, number)
    return convert(memory, "tensorflow", copy=False)


def _redeem(token: Any) -> State:
    if (state := _states.get(int(token))) is None:
        raise GradientError(
            "TensorFlow did not keep this bridged call's state until the backward pass. "
            "Take the gradient in the process and on the device where the call ran."
        )
    return state


def _is_float(x: Any) -> bool:
    return x is not None and bool(x.dtype.is_floating or x.dtype.is_complex)


def _dense(x: Any) -> Any:
    return tf.convert_to_tensor(x) if isinstance(x, tf.IndexedSlices) else x


def _all_none(gradients: Sequence[Any]) -> bool:
    return all(gradient is None for gradient in gradients)


ENGINE = TensorFlowEngine()
