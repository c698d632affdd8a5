"""Sorts a call's arguments: the caller's arrays, other frameworks' arrays, and the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bridgecore._bridge.arrays import Facts, engine_of, facts_of, is_stray_text, unwrap
from bridgecore._bridge.trees import Path, carve, fill, spell
from bridgecore._convert import convert
from bridgecore._errors import BridgeError, GradientError
from bridgecore._graph.graph import Graph
from bridgecore._known import HOST


class Arguments:
    """The arguments of one call.

    The caller is the framework of the first array that is neither the function's nor the host's.
    Without one it is the function's own, and the host only if there is nothing else.

    Attributes:
        caller: The caller's framework.
        engine: Its engine.
        inputs: The caller's arrays, each once. There is none if the caller is the callee.
        tracked: Whether the caller records or traces one of them.
    """

    def __init__(
        self,
        graph: Graph,
        to: str | type,
        callee: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self.graph, self._to = graph, to
        found: list[tuple[Any, Facts, Path]] = []
        slots: dict[int, int] = {}
        own: list[tuple[Any, Facts, Path]] = []

        def pick(value: Any, path: Path) -> int | None:
            array = unwrap(graph, value)
            if (facts := facts_of(graph, array)) is None or is_stray_text(graph, facts, callee):
                return None
            if facts.framework == callee:
                own.append((array, facts, path))
                return None
            if id(array) not in slots:
                slots[id(array)] = len(found)
                found.append((array, facts, path))
            return slots[id(array)]

        self._args = carve(graph, args, pick, plain=True)
        self._kwargs = carve(graph, kwargs, pick, plain=True) if kwargs else None
        self._whole = (args if self._args is None else (), kwargs if self._kwargs is None else {})

        # Frameworks without dense arrays of their own count as the host.
        foreign = next((facts for _, facts, _ in found if facts.home != HOST), None)
        caller = foreign.framework if foreign else callee if own and callee != HOST else None
        self.caller = caller or HOST
        self.engine = engine_of(graph, self.caller)
        self.inputs: list[Any] = []
        self.tracked = False
        self._places: list[tuple[int, Path]] = []
        self._constants: list[Any] = [None] * len(found)
        for slot, (array, facts, path) in enumerate(found):
            if caller in (None, facts.framework):
                array = self.engine.read(array)
                if self.engine.tracks(array):
                    self.tracked = True
                    if not facts.is_dense:
                        raise _untrackable(path, "it is not dense", "Make it dense")
                self.inputs.append(array)
                self._places.append((slot, path))
            else:
                self._refuse_tracked(array, facts, path, caller)
                self._constants[slot] = self._enter(array, path, None)
        if foreign:
            for array, facts, path in own:
                self._refuse_tracked(array, facts, path, caller)

    def enter(self, inputs: Sequence[Any], copy: bool | None) -> list[Any]:
        """Return these stand-ins for `inputs` in the function's framework."""
        places = zip(inputs, self._places, strict=True)
        return [self._enter(array, path, copy) for array, (_, path) in places]

    def build(self, inputs: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments, with these values in the places of `inputs`."""
        arrays = self._constants.copy()
        for (slot, _), array in zip(self._places, inputs, strict=True):
            arrays[slot] = array
        args, kwargs = self._whole
        return (
            args if self._args is None else fill(self._args, arrays),
            kwargs if self._kwargs is None else fill(self._kwargs, arrays),
        )

    def _enter(self, array: Any, path: Path, copy: bool | None) -> Any:
        try:
            return convert(array, self._to, copy=copy) if copy else convert(array, self._to)
        except BridgeError as error:
            raise type(error)(f"At {_name(path)}: {error}") from error.__cause__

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
