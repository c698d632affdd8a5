"""Finds the cheapest legal path. What cannot be known yet is assumed to be fine."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from bridgecore._devices import is_at, is_host
from bridgecore._dtypes import holds
from bridgecore._errors import ArgumentError, NoRouteError
from bridgecore._graph.model import Action, Edge, Kind
from bridgecore._graph.requirements import Requirement, no_nulls, not_numbers
from bridgecore._known import HOST
from bridgecore._planning.cast import Cast
from bridgecore._planning.request import Request
from bridgecore._planning.sharing import Origin, reason_to_copy


class UnconnectedError(NoRouteError):
    """No edges lead to the goal, whatever the value. A more specific refusal is preferred."""


class State(NamedTuple):
    """What is known of the value at one point of a path. It is `examined` only at the start."""

    kind: Kind
    dtype: str | None
    device: str
    examined: bool
    unmet: frozenset[Requirement]
    origin: Origin

    def meets(self, need: Requirement) -> bool | None:
        """Return whether the requirement holds, or None if only the value can tell."""
        if need.dtypes is not None and self.dtype is not None and self.dtype not in need.dtypes:
            return True
        if need in self.unmet:
            return False
        if need in self.origin.met or (need.mendable and self.origin.mended):
            return True
        return False if self.examined and not need.is_guard else None

    def needs(self, edge: Edge) -> tuple[Requirement, ...]:
        """Return everything that the edge requires of this value."""
        leaves = edge.target.partition(".")[0] != self.kind.framework
        return (self.kind.exports_require if leaves else ()) + edge.requires


class Move(NamedTuple):
    """One edge of a path."""

    before: State
    edge: Edge
    after: State


class Cost(NamedTuple):
    """An order, not a number: each field counts only when those before it are equal."""

    # A third plugin's edges, so that installing it changes no existing route; a framework's own
    # host cast on a route that keeps no gradient, as the hub's is exact where some are not; and
    # leaving a framework only to come back, which drops the gradient.
    last_resorts: int = 0
    transfers: int = 0
    copies: int = 0
    hops: int = 0
    # The hub's kernel checks and copies in one pass, so it wins a tie.
    other_copies: int = 0
    names: tuple[str, ...] = ()


class Search:
    """The search from one value to one goal."""

    def __init__(self, request: Request, start: State, goal: Kind) -> None:
        self.request = request
        # Traits that do not mention a requirement do not meet it, then or after a copy.
        needs = [
            need for edge in request.graph.edges.get(start.kind.name, ()) for need in edge.requires
        ]
        failed = {need for need in needs if not need.mendable and start.meets(need) is False}
        self.start = start._replace(unmet=start.unmet | failed)
        self.goal = goal
        self.device = self._choose_device()
        narrowed = goal.narrowed(self.device)
        self.cast = Cast(request, start.origin.kind, narrowed)
        requested = self.cast.requested_for(start.dtype)
        self.dtype = requested or start.dtype
        # Only an edge that visits each column can tell whether these options change anything.
        gathered = start.origin.copied and not (
            start.kind.family.by_column or goal.family.by_column
        )
        self._visits_columns = not gathered and (
            request.by_name
            or (goal.family.by_column and bool(request.dtype or request.fill or request.layout))
        )
        if request.by_name and not (start.origin.kind.family.by_column or goal.family.by_column):
            raise ArgumentError(
                "dtype= and fill= take a mapping only for a table or a container. Pass one value."
            )
        if goal.family.by_column:
            self.dtype = None
        # A value that is already there keeps its dtype, even one that the graph does not know.
        elif start.dtype and (
            requested or start.origin.kind is not goal or start.dtype in goal.lacking(self.device)
        ):
            self.dtype = self.cast.choose(start.dtype).dtype
        # A float dtype= for a container spares other leaves, so an unknown dtype must be seen.
        kind, origin = start.kind, start.origin
        holds_numbers = kind.family.is_dense and kind.dtypes and kind.framework != HOST
        self._must_look = (
            request.floats_only
            and start.dtype is None
            and not_numbers not in origin.met
            and not (
                origin.crossed or origin.copied or kind.family.by_column or goal.family.by_column
            )
            and bool(kind.traits is None or holds_numbers)
        )
        self._ends = (start.origin.kind, goal)
        hubs = [request.graph.kinds.get(HOST)] + [
            request.graph.kinds.get(kind.family.hubs[kind.layout]) for kind in self._ends
        ]
        self._hub_plugins = [hub.plugin for hub in hubs if hub]
        self._obstacles: dict[str, None] = {}

    def run(self) -> tuple[Cost, list[Move]]:
        """Return the cheapest path, or raise `NoRouteError`."""
        order = itertools.count()
        queue: list[tuple[Cost, int, State, list[Move]]] = [(Cost(), next(order), self.start, [])]
        seen = set()
        while queue:
            cost, _, state, path = heapq.heappop(queue)
            if state in seen:
                continue
            seen.add(state)
            if self._arrived(state) and not self._spoilt(state, path):
                return cost, path
            for move in self._moves(state):
                entry = (self._add(cost, move), next(order), move.after, [*path, move])
                heapq.heappush(queue, entry)
        raise self._dead_end()

    def owed_copy(self, state: State, *, crossed: bool) -> str | None:
        """Return why the value must still be copied, or None."""
        if state.origin.copied:
            return None
        return reason_to_copy(self.request, state.origin, self.goal, crossed=crossed)

    def _choose_device(self) -> str:
        asked, origin, goal = self.request.device, self.start.origin, self.goal
        if origin.kind.framework == goal.framework and (not asked or is_at(origin.device, asked)):
            return origin.device
        if asked is None:
            if origin.device != "cpu" and origin.device in goal.current_devices():
                return origin.device
            if goal.lives_on_host:
                return "cpu"
        return self.request.find_device(goal)

    def _arrived(self, state: State) -> bool:
        return (
            state.kind is self.goal
            and not (self._must_look and state is self.start)
            and self.dtype in (None, state.dtype)
            and (state.origin.mended or not self._visits_columns)
            and state.device == self.device
            and not (self.request.fill and no_nulls in state.unmet)
            and not self.owed_copy(state, crossed=state.origin.crossed)
        )

    def _spoilt(self, state: State, path: list[Move]) -> bool:
        needs = self.goal.results_require if path or self.start.origin.crossed else ()
        return any(state.meets(need) is False for need in needs)

    def _moves(self, state: State) -> Iterator[Move]:
        graph = self.request.graph
        frameworks = [kind.framework for kind in self._ends]
        for edge in graph.edges.get(state.kind.name, ()):
            target = graph.kinds.get(edge.target)
            if target is None or not (target.hub or target.framework in frameworks):
                continue
            if self._must_look and state is self.start and target.traits is None:
                continue
            if edge.action is Action.BUILD and target is not self.goal:
                continue
            if not (self._may_enter(state.kind, target) and edge.takes(state.dtype)):
                continue
            # Skip dtype-specific copy edges until the dtype is known.
            if (
                state.dtype is None
                and not state.examined
                and edge.dtypes
                and edge.action is Action.COPY
            ):
                continue
            failed = [need.failure for need in state.needs(edge) if state.meets(need) is False]
            self._obstacles.update(dict.fromkeys(failed))
            for device in () if failed else self._landings(state, edge, target):
                if after := self._follow(state, edge, target, device):
                    yield Move(state, edge, after)

    def _may_enter(self, kind: Kind, target: Kind) -> bool:
        """Return whether the route may pass through the target's family."""
        source, goal = (end.family for end in self._ends)
        if target.family.is_dense:
            return not (source is goal and goal.is_structured)  # A dense copy may be huge.
        if target.family is goal:
            return True
        # A sparse tensor must not reach a dense frame by way of a frame of sparse columns.
        enters_goal = kind.framework != target.framework == self.goal.framework
        return target.family is kind.family and not (enters_goal and goal.by_column)

    def _landings(self, state: State, edge: Edge, target: Kind) -> list[str]:
        """Return the devices on which the edge can leave the value."""
        here, source = state.device, state.kind
        if edge.action is Action.NATIVE_MOVE:
            places = [self.device] if target.framework == self.goal.framework else ["cpu"]
            if target is not source:
                places = [place for place in places if is_host(place) != is_host(here)]
            elif not is_host(here):
                places.append(here)  # A copy on the same device may meet a requirement.
            return [
                place
                for place in places
                if (target.lives_on_host or not is_host(place))
                and (place != here or not state.origin.copied)
            ]
        if not (source.lives_on_host and target.lives_on_host):
            shared = not is_host(here) and all(
                here in k.current_devices() for k in (source, target)
            )
            return [here] if shared else []
        if target.framework == source.framework:
            return [here]
        if not is_host(here):
            self._obstacles[f"it is on {here}, not in host memory"] = None
            return []
        return ["cpu"]

    def _follow(self, state: State, edge: Edge, target: Kind, device: str) -> State | None:
        """Return the state after the edge, or None if the edge does not apply."""
        dtype, origin = state.dtype, state.origin
        if target.framework != state.kind.framework:
            origin = origin._replace(crossed=True)
        if edge.action is Action.BUILD:
            origin = origin._replace(copied=True, mended=True)
            return State(target, None, device, False, frozenset(), origin)
        if target.family.by_column:
            dtype = None
        elif edge.action is Action.CAST:
            dtype = self.dtype
        elif edge.action is Action.NATIVE_CAST:
            # A stream does not wait for an upload, so that must be the last step.
            uploaded = is_host(origin.device) and not is_host(device)
            if dtype is None or self.dtype is None or self.dtype == dtype or uploaded:
                return None
            if is_host(self.device) and not is_host(device) and holds(self.dtype, dtype):
                return None  # It would only make the download larger.
            dtype = self.dtype
        stays = edge.action is Action.NATIVE_MOVE and target is state.kind
        held = None if stays else target.current_dtypes()
        if dtype is not None and held is not None and dtype not in held:
            return None
        if dtype in target.lacking(device):
            return None
        if not edge.action.copies:
            origin = origin._replace(met=origin.met.union(edge.ensures))
            if (
                origin.copied
                and is_host(device)
                and not (state.kind.writable or self.goal.constant)
            ):
                # A copy inside an immutable framework gives host views that are read-only.
                origin = origin._replace(copied=False, protected=True, volatile=False)
            return State(target, dtype, device, False, state.unmet, origin)
        lasting = frozenset(need for need in origin.met if not need.mendable)
        mended = edge.action is Action.CAST or (target.family.is_dense and not is_host(device))
        origin = origin._replace(copied=True, mended=mended, met=lasting)
        kept = no_nulls if edge.action is Action.NATIVE_MOVE else None
        unmet = frozenset(need for need in state.unmet if not need.mendable or need is kept)
        return State(target, dtype, device, False, unmet, origin)

    def _add(self, cost: Cost, move: Move) -> Cost:
        before, edge, after = move
        # Neither a shortcut between others' kinds, nor a detour through a kind of its own.
        is_own = all(
            edge.plugin in (*self._hub_plugins, *(kind.plugin for kind in kinds))
            for kinds in (self._ends, (before.kind, after.kind))
        )
        if self._ends[0].framework != self.goal.framework:
            needless = edge.action is Action.NATIVE_CAST
        else:
            leaves = after.origin.crossed and not before.origin.crossed
            needless = leaves and all(kind.family.is_dense for kind in self._ends)
        return Cost(
            cost.last_resorts + (not is_own or (needless and is_host(before.device))),
            cost.transfers + (edge.action is Action.NATIVE_MOVE and before.device != after.device),
            cost.copies + bool(edge.action.copies),
            cost.hops + 1,
            cost.other_copies + (bool(edge.action.copies) and edge.action is not Action.CAST),
            (*cost.names, edge.target),
        )

    def _dead_end(self) -> NoRouteError:
        self.request.graph.host()
        ends = f"from {self.start.origin.kind.name} to {self.goal.name}"
        if self._obstacles:
            return NoRouteError(
                f"No route {ends} takes this value: {'; '.join(self._obstacles)}. "
                "Change that, or choose another target."
            )
        return UnconnectedError(
            f"There is no route {ends} for dtype {self.dtype or 'unknown'}. "
            "Choose another dtype or target, or register an edge that connects them."
        )
