"""What a plugin supplies so that gradients cross to and from its framework.

An engine never meets another framework's values. For complex numbers, the gradient that crosses
is dL/dx + i dL/dy. A gradient of `None` means zero.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from bridgecore import ArgumentError, GradientError, ShapeError

Pullback = Callable[[Sequence[Any]], Sequence[Any]]
"""Maps a gradient for each output to a gradient for each input. It can be called many times."""

Run = tuple[Sequence[Any], Any, Callable[[Sequence[Any]], Sequence[Any] | None]]
"""What `Engine.vjp` returns: the float outputs, the other results, and the pullback."""

Loan = tuple[Any, Callable[[], None]]
"""A view of an argument's memory, and the function to call once `bridge` has dropped the view."""


class Spec(NamedTuple):
    """An array without its values. A length that is not known yet is None."""

    shape: tuple[int | None, ...]
    dtype: str


class Flat(NamedTuple):
    """A bridged function, as its own engine sees it. Most engines only call it.

    Attributes:
        original: The function as the user wrote it.
        arguments: Returns the `args` and `kwargs` that hold these inputs.
        split: Returns the float arrays among the results, and the rest.
        again: Calls the function once more on these inputs, and returns those float arrays.
    """

    original: Callable[..., Any]
    arguments: Callable[[Sequence[Any]], tuple[tuple[Any, ...], dict[str, Any]]]
    split: Callable[[Any], tuple[list[Any], Any]]
    again: Callable[..., list[Any]]

    def __call__(self, *inputs: Any) -> tuple[list[Any], Any]:
        """Return the outputs to differentiate, and the rest."""
        args, kwargs = self.arguments(inputs)
        return self.split(self.original(*args, **kwargs))


class Tape(ABC):
    """A pullback that can be differentiated. Second and forward-mode derivatives need one.

    Attributes:
        inputs: The inputs of the run.
    """

    inputs: Sequence[Any]

    @abstractmethod
    def __call__(self, cotangents: Sequence[Any]) -> Sequence[Any] | None:
        """Return a gradient for each input, or None if no output depends on one."""

    @abstractmethod
    def replay(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Callable[..., Any]]:
        """Return the run's outputs and pullback. The inputs are its own, as `vjp` hands them on."""

    @abstractmethod
    def vjp(
        self, function: Callable[..., list[Any]], inputs: Sequence[Any]
    ) -> tuple[Sequence[Any], Callable[..., Any]]:
        """Return the outputs and the pullback of a function that calls `replay` and pullbacks."""

    @abstractmethod
    def ones_like(self, x: Any) -> Any:
        """Return ones in the shape and dtype of `x`, on its device."""

    def repeater(self, arrays: Sequence[Any]) -> Callable[[Sequence[Any]], Run | None] | None:
        """Return what does this run's `Engine.vjp` for other arrays, if the function is pure.

        `arrays` are all that the function got, and the others are like them, or NumPy's. The
        function that is returned gives None if the results would differ in more than values.
        """
        return None

    def context(self) -> AbstractContextManager[Any]:
        """Return the context that the other methods are called in."""
        return nullcontext()


class Step(NamedTuple):
    """One differentiation, of a call or of the step before it.

    A step's operands are those of what it differentiates, and then its own seeds.

    Attributes:
        is_forward: It maps tangents of operands to those of results. Otherwise it maps cotangents
            of results to gradients of operands.
        seeded: The positions that its seeds belong to.
        wanted: The positions that its results belong to.
    """

    is_forward: bool
    seeded: tuple[int, ...]
    wanted: tuple[int, ...]


class State(Protocol):
    """What one run leaves for its derivatives. It is a `Pullback`, and is freed when dropped."""

    @property
    def copy(self) -> bool | None:
        """True if it copies each seed. Otherwise it may share them until it returns."""

    def __call__(self, cotangents: Sequence[Any]) -> Sequence[Any]:
        """Return a gradient for each input."""

    def derive(self, steps: Sequence[Step], seeds: Sequence[Any]) -> list[Any]:
        """Return the results of the last step, given the seeds of all steps in order."""


class Call(Protocol):
    """One call of a bridged function, as the caller's engine sees it: flat lists of its arrays."""

    @property
    def is_batched(self) -> bool:
        """Whether `vmap` is to use `batched`, in place of a run for each row."""

    def batched(self, length: int, mapped: Sequence[bool]) -> Call:
        """Return one call for many rows, on the first axis of its outputs and mapped inputs."""

    def run(self, inputs: Sequence[Any], *, copy: bool | None = None) -> list[Any]:
        """Return the outputs. Pass `copy=True` if the inputs are valid only during this call."""

    def vjp(
        self, inputs: Sequence[Any], wanted: Sequence[bool], *, copy: bool | None = None
    ) -> tuple[list[Any], State]:
        """Return the outputs, and the state for derivatives by the inputs that are wanted."""

    def specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """Return what the outputs will be, without a run. Later runs are checked against it."""

    def require_gradients(self) -> None:
        """Raise if `specs` found a float output, and the function's framework has no gradients."""

    def refuse(self, what: str) -> GradientError:
        """Return the error for a kind of differentiation that is not supported."""


class Engine:
    """A framework's part in `bridge`. The defaults describe one that has no gradients."""

    def tracks(self, x: Any) -> bool:
        """Return whether a gradient is being recorded for `x`, or `x` is being traced."""
        return False

    def is_tracing(self) -> bool:
        """Return whether code is being traced, so that a call on constants must be attached too."""
        return False

    def is_recording(self) -> bool:
        """Return whether the framework may now record gradients for a function's closure."""
        return False

    def closes_over(self, outputs: Sequence[Any]) -> bool:
        """Return whether these outputs of `vjp` depend on a tracked value besides its inputs.

        `bridge` asks only for a nested call, if `is_recording` was true for the outer one.
        """
        return any(map(self.tracks, outputs))

    def read(self, x: Any) -> Any:
        """Return a variable's current value, so that its gradient reaches the variable."""
        return x

    def attach(self, call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
        """Return the call's outputs, with its pullback as their backward function.

        It is used only if `tracks` is true of one of the inputs, or `is_tracing` is true.
        """
        raise GradientError(
            "A gradient is being recorded in a framework from which bridge carries none. "
            "Pause the recording for this call."
        )

    def vjp(self, function: Flat, inputs: Sequence[Any]) -> Run:
        """Run `outputs, rest = function(*inputs)`, and return those two and a `Pullback`.

        The pullback may return None in place of a list: no output at all depends on an input.
        """
        raise NotImplementedError

    def vmap(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Sequence[Any]:
        """Call the function once for all rows of the inputs, each with its own random numbers."""
        raise ArgumentError(
            'vmap="batched" needs a vmap in the function\'s framework, which has none. '
            'Pass vmap="rows".'
        )

    def trace(self, function: Callable[..., None], inputs: Sequence[Spec]) -> None:
        """Call the function with arrays that have these shapes and dtypes, and no values."""
        raise ShapeError("its framework cannot trace")

    def shield(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return the function wrapped so that the framework's compiler does not trace into it."""
        return function

    def equal(self, x: Any, y: Any) -> bool:
        """Return whether two arrays are equal, NaNs included. Unless overridden, NumPy compares."""
        return True

    def lend(self, x: Any) -> Loan | None:
        """Return a temporary view of `x`, if sharing `x` itself has a lasting side effect."""
        return None
