"""Sorts a call's arguments: the caller's arrays, other frameworks' arrays, and the rest."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from copy import copy as shallow_copy
from functools import partial
from typing import Any, NamedTuple

from bridgecore import BridgeError, GradientError, convert
from bridgecore.extend import HOST, Graph, located
from bridgecore_bridge import writes
from bridgecore_bridge.arrays import Facts, engine_of, facts_of, is_unsupported_text, unwrap
from bridgecore_bridge.engine import Spec
from bridgecore_bridge.leftovers import Leftovers
from bridgecore_bridge.target import Target
from bridgecore_bridge.trees import Filled, Path, carve, fill, spell


class Given(NamedTuple):
    """The arguments that one run of the function gets, and the copies that are in them."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arrays: list[Any]
    containers: dict[int, Filled]


class _Place(NamedTuple):
    """Where an array goes among the arguments, and the dtype that `dtype=` gives it."""

    slot: int
    path: Path
    dtype: str | None


class Arguments:
    """The arguments of one call.

    The callee is the function's framework. The caller is the framework of the first array that
    is from neither the callee nor NumPy. Failing that it is the callee, if any array is the
    callee's, and otherwise NumPy.

    Attributes:
        caller: The caller's framework.
        engine: Its engine.
        inputs: The caller's arrays, each once. Empty if the caller is the callee.
        levels: The levels of the ragged values among them.
        leftovers: Checks the results for arrays that cannot return.
        tracked: Whether the caller records or traces one of them.

    `loans` collects the release function of each `Loan`. It is None if the callee cannot write.
    """

    def __init__(
        self,
        graph: Graph,
        target: Target,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        loans: list[Callable[[], None]] | None,
    ) -> None:
        self.graph, self._to, self._loans, callee = graph, target.to, loans, target.framework
        found: list[tuple[Any, Facts, _Place]] = []
        slots: dict[tuple[int, str | None], int] = {}
        keys: dict[Any, None] = {}
        own: list[tuple[Any, Facts, Path]] = []

        self._self = args[: target.takes_self]
        args = (None, *args[1:]) if self._self else args
        self.leftovers = Leftovers(graph, target.keep, self._self)

        def pick(value: Any, path: Path) -> int | None:
            array = unwrap(graph, value)
            facts = facts_of(graph, array)
            if target.dtype and path:
                keys[path[-1]] = None
            if facts is None or is_unsupported_text(graph, facts, callee):
                self.leftovers.passed[id(value)] = type(value)
                return None
            dtype = target.dtype_at(path, facts) if target.dtype else None
            if facts.framework == callee:
                own.append((array, facts, path))
                if dtype in (None, facts.dtype):
                    return None
            if (slot := slots.setdefault((id(array), dtype), len(found))) == len(found):
                found.append((array, facts, _Place(slot, path, dtype)))
            return slot

        levels: list[Any] = []
        walk = partial(carve, graph, plain=True, stays=callee, levels=levels, keep=target.keep)
        self._args = walk(args, pick)
        self._kwargs = None
        if kwargs:
            self._kwargs = walk(kwargs, pick)
        self._whole = (args if self._args is None else (), kwargs if self._kwargs is None else {})
        if target.dtype:
            target.check_names(keys)

        # Frameworks without dense arrays of their own count as the host.
        foreign = next((f for _, f, _ in found if f.home != HOST and f.framework != callee), None)
        caller = foreign.framework if foreign else callee if own and callee != HOST else None
        self.caller = caller or HOST
        self.engine = engine_of(graph, self.caller)
        self.inputs: list[Any] = []
        self.levels = [each for each in levels if graph.framework_of(each.flat_values) == caller]
        self.tracked = is_tracing = bool(foreign) and self.engine.is_tracing()
        self._places: list[_Place] = []
        self._constants: list[Any] = [None] * len(found)
        self._constant_sources: list[tuple[_Place, Any]] = []
        for array, facts, place in found:
            if caller in (None, facts.framework) and facts.framework != callee:
                array = self.engine.read(array)
                if is_tracing or self.engine.tracks(array):
                    self.tracked = True
                    if not facts.is_dense:
                        raise _untrackable(place.path, "it is not dense", "Make it dense")
                self.inputs.append(array)
                self._places.append(place)
            else:
                if facts.framework != callee:
                    self._refuse_tracked(array, facts, place.path, caller)
                    array = self._lend(array)
                self._constants[place.slot] = self._enter(array, place, None)
                self._constant_sources.append((place, array))
        if foreign:
            for array, facts, path in own:
                self._refuse_tracked(array, facts, path, caller)

    def lend(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """Return views of these inputs that are safe to share until the call returns."""
        return inputs if self._loans is None else [self._lend(array) for array in inputs]

    def enter(self, inputs: Sequence[Any], copy: bool | None) -> list[Any]:
        """Convert the inputs to the function's framework."""
        places = zip(inputs, self._places, strict=True)
        return [self._enter(array, place, copy) for array, place in places]

    def entered_specs(self, inputs: Sequence[Spec]) -> list[Spec]:
        """Return the inputs' specs in the dtypes that the function gets."""
        pairs = zip(inputs, self._places, strict=True)
        return [Spec(spec.shape, place.dtype or spec.dtype) for spec, place in pairs]

    def build(self, inputs: Sequence[Any]) -> Given:
        """Return the arguments, with these values in the places of `inputs`."""
        arrays = self._constants.copy()
        for place, array in zip(self._places, inputs, strict=True):
            arrays[place.slot] = array
        args, kwargs = self._whole
        made: dict[int, Filled] = {}
        if self._args is not None:
            args = fill(self._args, arrays, made)
            del made[id(self._args)]
        if self._kwargs is not None:
            kwargs = fill(self._kwargs, arrays, made)
            del made[id(self._kwargs)]
        return Given((*self._self, *args[1:]) if self._self else args, kwargs, arrays, made)

    def flat(self) -> Arguments:
        """Return the same inputs and constants, for a function that takes the inputs in a row."""
        flat, slots = shallow_copy(self), tuple(place.slot for place in self._places)
        flat._args = carve(self.graph, slots, lambda slot, path: slot if path else None)
        flat._kwargs, flat._whole, flat._self = None, ((), {}), ()
        return flat

    def written_array(
        self, inputs: Sequence[Any], given: Given, returned: Container[int], *, is_traced: bool
    ) -> Path | None:
        """Return the path of a copied argument that the function wrote to and did not return."""
        # A traced call's constants were read long ago, and their sources may have changed since.
        constants = [] if is_traced else self._constant_sources
        for (slot, path, dtype), source in [*zip(self._places, inputs, strict=True), *constants]:
            array = given.arrays[slot]
            if id(array) not in returned and writes.differs(
                self.graph, self._to, source, array, dtype
            ):
                return path
        return None

    def _lend(self, array: Any) -> Any:
        if self._loans is None or (facts := facts_of(self.graph, array)) is None:
            return array
        if (loan := engine_of(self.graph, facts.framework).lend(array)) is None:
            return array
        self._loans.append(loan[1])
        return loan[0]

    def _enter(self, array: Any, place: _Place, copy: bool | None) -> Any:
        try:
            if place.dtype:
                return convert(array, self._to, copy=copy, dtype=place.dtype)
            return convert(array, self._to, copy=copy) if copy else convert(array, self._to)
        except BridgeError as error:
            raise located(error, f"At {_name(place.path)}") from error.__cause__

    def _refuse_tracked(self, array: Any, facts: Facts, path: Path, caller: str | None) -> None:
        engine = engine_of(self.graph, facts.framework)
        if engine.tracks(engine.read(array)):
            cause = f"it is from {facts.framework} and the results go to {caller}"
            raise _untrackable(path, cause, "Pass arrays of one framework")


def _name(path: Path) -> str:
    return f"argument {path[0]!r}{spell(path[1:])}"


def _untrackable(path: Path, cause: str, fix: str) -> GradientError:
    return GradientError(
        f"The {_name(path)} is recorded for a gradient or traced, but {cause}. "
        f"{fix}, or pass its plain value."
    )
