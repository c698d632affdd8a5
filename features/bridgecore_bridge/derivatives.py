"""The derivatives of one run, for a caller from another framework.

Each is a pullback of the run, or of an earlier derivative. A forward-mode derivative is the
pullback of a pullback, which is linear. So an engine needs only reverse mode, on a `Tape`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from bridgecore import GradientError, convert
from bridgecore.extend import current_graph
from bridgecore_bridge.arrays import Facts, facts_of
from bridgecore_bridge.engine import Step, Tape
from bridgecore_bridge.target import Target

Arrays = dict[int, Any]
"""Arrays by position. One that is missing is zero, or is not differentiated."""

_Linear = tuple[Arrays, Callable[[Arrays], Arrays]]


class Recorded(NamedTuple):
    """A run, as the `State` that the caller's engine gets. Only `pullback` holds arrays.

    Attributes:
        inputs: The number of inputs.
        sources: The caller's inputs that are differentiated, by position.
        sinks: The function's outputs that are differentiable, by position.
        results: All outputs, as the caller got them.
        cuts: The paths of the float outputs that are not differentiable, by position.
    """

    name: str
    target: Target
    pullback: Callable[..., Any]
    copy: bool | None
    inputs: int
    sources: dict[int, Facts]
    sinks: dict[int, Facts]
    results: Sequence[Any]
    cuts: dict[int, str]

    def __call__(self, cotangents: Sequence[Any]) -> list[Any]:
        """Return a gradient for each input."""
        if self.cuts:
            self._refuse_cuts([index for index, seed in enumerate(cotangents) if seed is not None])
        seeds = [self._enter(cotangents[index], own) for index, own in self.sinks.items()]
        gradients: list[Any] = [None] * self.inputs
        if [seed for seed in seeds if seed is not None]:
            found = self._checked(self.pullback, seeds)
            for (index, own), gradient in zip(self.sources.items(), found, strict=True):
                gradients[index] = _leave(gradient, own)
        return gradients

    def derive(self, steps: Sequence[Step], seeds: Sequence[Any]) -> list[Any]:
        """Return the results of the last step."""
        first, tape = steps[0], self.pullback
        if len(steps) == 1 and not first.is_forward:
            given = dict(zip(first.seeded, seeds, strict=True))
            gradients = self([given.get(index) for index in range(len(self.results))])
            return [gradients[index] for index in first.wanted]
        self._refuse_cuts(first.wanted if first.is_forward else first.seeded)
        if not (self.sources and self.sinks):
            return [None] * len(steps[-1].wanted)
        if not isinstance(tape, Tape):
            giver = "vjp=" if self.target.vjp else self.target.framework
            raise GradientError(
                f"A second or forward-mode derivative cannot pass through {self.name}: {giver} "
                "gives only first derivatives, in reverse mode. Write the function in a framework "
                "that has the others, such as JAX or torch."
            )
        inputs, graph = dict(zip(self.sources, tape.inputs, strict=True)), current_graph()
        inner = {index: facts_of(graph, array) for index, array in inputs.items()}
        like_seeds = self._follow(steps, inner, self.sinks)[0]
        like_results = self._follow(steps, self.sources, dict(enumerate(self.results)))[1]
        with tape.context():
            entered = [self._enter(*pair) for pair in zip(seeds, like_seeds, strict=True)]
            operands = inputs | _by_position(range(self.inputs, self.inputs + len(seeds)), entered)
            found = self._evaluate(tape, steps, operands)
        return [_leave(found.get(index), own) for index, own in enumerate(like_results)]

    def _follow(
        self, steps: Sequence[Step], inputs: dict[int, Any], outputs: dict[int, Any]
    ) -> tuple[list[Any], list[Any]]:
        """Return the items of the inputs or outputs that each seed and each result is like."""
        operands = [inputs.get(index) for index in range(self.inputs)]
        results = [outputs.get(index) for index in range(len(self.results))]
        for step in steps:
            seeded, wanted = (operands, results) if step.is_forward else (results, operands)
            results = [wanted[index] for index in step.wanted]
            operands += [seeded[index] for index in step.seeded]
        return operands[self.inputs :], results

    def _evaluate(self, tape: Tape, steps: Sequence[Step], operands: Arrays) -> Arrays:
        """Return the results of the last step, in the function's framework."""
        *earlier, step = steps
        start = self.inputs + sum(len(each.seeded) for each in earlier)
        seeds = {key: operands[i] for i, key in enumerate(step.seeded, start) if i in operands}
        if earlier:
            moved = step.seeded if step.is_forward else step.wanted
            outputs, pull = _vjp(
                tape,
                lambda arrays: self._evaluate(tape, earlier, operands | arrays),
                {index: operands[index] for index in moved if index in operands},
            )
        else:
            arrays, pullback = tape.replay([operands[index] for index in self.sources])
            outputs, pull = _linear(
                self.sources, self.sinks, arrays, lambda seeds: self._checked(pullback, seeds)
            )
        if step.is_forward:
            anywhere = {i: tape.ones_like(outputs[i]) for i in step.wanted if i in outputs}
            pull = _vjp(tape, pull, anywhere)[1]
        found = pull(seeds)
        return _by_position(range(len(step.wanted)), [found.get(key) for key in step.wanted])

    def _checked(self, pullback: Callable[..., Any], seeds: Sequence[Any]) -> Sequence[Any]:
        if (found := pullback(seeds)) is None:
            raise GradientError(
                f"No result of {self.name} depends on the arguments that need a gradient, as far "
                f"as {self.target.framework} recorded. Keep the computation in that framework, "
                "or stop the gradient at this call."
            )
        return found  # type: ignore[no-any-return]

    def _enter(self, seed: Any, own: Facts | None) -> Any:
        if seed is None or own is None:
            return None
        # Nothing writes to a seed before the results are back, unless the function's side does.
        to, readonly = self.target.to, not self.target.writable
        return convert(
            seed, to, dtype=own.dtype, device=own.device, copy=self.copy, readonly=readonly
        )

    def _refuse_cuts(self, outputs: Collection[int]) -> None:
        for index, path in self.cuts.items():
            if index in outputs:
                raise GradientError(
                    f"The result{path} of {self.name} is not a dense {self.target.framework} "
                    "array, so it has no gradient. Return one, or stop the gradient at that result."
                )


def _leave(array: Any, own: Facts) -> Any:
    return None if array is None else convert(array, own.home, dtype=own.dtype, device=own.device)


def _by_position(positions: Collection[int], arrays: Sequence[Any]) -> Arrays:
    return {index: x for index, x in zip(positions, arrays, strict=True) if x is not None}


def _vjp(tape: Tape, function: Callable[[Arrays], Arrays], inputs: Arrays) -> _Linear:
    if not inputs:
        return function(inputs), lambda _seeds: {}
    positions: list[int] = []

    def flat(*arrays: Any) -> list[Any]:
        outputs = function(dict(zip(inputs, arrays, strict=True)))
        positions[:] = outputs
        return list(outputs.values())

    return _linear(inputs, positions, *tape.vjp(flat, list(inputs.values())))


def _linear(
    inputs: Collection[int], outputs: Collection[int], arrays: Any, pullback: Callable[..., Any]
) -> _Linear:
    """Return the outputs and their pullback, with arrays by position in place of lists."""

    def pull(seeds: Arrays) -> Arrays:
        is_seeded = any(index in seeds for index in outputs)
        found = pullback([seeds.get(index) for index in outputs]) if is_seeded else None
        return {} if found is None else _by_position(inputs, found)

    return _by_position(outputs, arrays), pull
