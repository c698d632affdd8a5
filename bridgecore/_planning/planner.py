"""Turns a value's traits into a route, without looking at the value.

The search assumes the best of what it cannot know. The planner commits only to the part that is
certain, and says how to learn the rest: by a `Branch`, which tests the value first, or by a route
that stops early, so that planning resumes with the intermediate result.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from bridgecore._errors import BridgeError, NoRouteError, cannot_share
from bridgecore._graph.claims import claim_of
from bridgecore._graph.model import Action, Edge, Kind, Traits
from bridgecore._graph.requirements import Requirement, no_nulls
from bridgecore._planning.cast import Cast
from bridgecore._planning.request import Request
from bridgecore._planning.search import Move, Search, State, UnconnectedError
from bridgecore._planning.sharing import Origin, origin_of

Tiers = tuple[tuple[Kind, ...], ...]


class Question(NamedTuple):
    """All that a route depends on.

    Attributes:
        earlier: The facts so far, if the value is an intermediate result.
    """

    request: Request
    kind: Kind
    traits: Traits
    earlier: Origin | None = None

    def answered(self, need: Requirement, outcome: bool) -> Question:
        """Return the same question with one more fact."""
        return self._replace(traits=self.traits.meeting({need: outcome}))


class Branch(NamedTuple):
    """The route depends on a requirement, which is tested on the view that `lead` gives."""

    lead: list[Move]
    kind: Kind
    need: Requirement


class Route(NamedTuple):
    """A path, of which the first `certain` moves can run now.

    Attributes:
        reasons: For each move, why it copies.
        resume: The facts to go on planning with after those moves, or None at the end.
        owes_copy: Whether the sharing rules ask for a copy, whatever is learnt later.
    """

    question: Question
    moves: list[Move]
    reasons: list[str | None]
    certain: int
    resume: Origin | None
    owes_copy: bool
    cast: Cast


def plan(question: Question) -> Route | Branch:
    """Return the route, or the next thing to find out. Refusals are raised."""
    source = question.earlier.kind if question.earlier else question.kind
    tiers = question.request.goals(source)
    current = question.request.current_device(tiers[0][0])
    return _plan(question, tiers, (tiers[0][0].current_dtypes(), current and current()))


@lru_cache(maxsize=4096)
def _plan(question: Question, tiers: Tiers, _settings: object) -> Route | Branch:
    request, kind, traits, earlier = question
    origin = origin_of(kind, traits, earlier)
    origin = origin._replace(met=origin.met | traits.met)
    start = State(kind, traits.dtype, traits.device, True, traits.unmet, origin)

    if traits.opaque and (tiers[0][0].framework != kind.framework or kind.role == "source"):
        raise NoRouteError(traits.opaque)
    search, moves = _first_reachable(request, start, tiers)
    if traits.opaque and any(move.after.origin.crossed for move in moves):
        raise NoRouteError(traits.opaque)
    used: list[Kind | Edge] = [kind, search.goal, *(move.edge for move in moves)]
    request.graph.claims.check_all(map(claim_of, used))

    stop = _first_doubt(moves, moves[-1].after if moves else start)
    if isinstance(stop, Branch):
        return stop
    crossed = moves[-1].after.origin.crossed if moves else origin.crossed
    reasons = [_why(search, moves[index:], crossed=crossed) for index in range(len(moves))]
    certain = len(moves) if stop is None else stop
    if request.copy is False and any(move.edge.action.copies for move in moves[:certain]):
        raise cannot_share(
            f"{origin.kind.name} cannot share this value with {search.goal.name}: "
            f"{'; '.join(filter(None, reasons[:certain]))}"
        )
    resume = None if stop is None else moves[stop - 1].after.origin
    owes_copy = search.owed_copy(start, crossed=crossed) is not None
    return Route(question, moves, reasons, certain, resume, owes_copy, search.cast)


def _first_reachable(request: Request, start: State, tiers: Tiers) -> tuple[Search, list[Move]]:
    refusals = []
    for goals in tiers:
        try:
            return _cheapest(request, start, goals)
        except NoRouteError as error:
            refusals.append((isinstance(error, UnconnectedError), type(error), str(error)))
    is_unconnected, cls, text = min(refusals, key=lambda refusal: refusal[0])
    raise (NoRouteError if is_unconnected else cls)(text)


def _cheapest(request: Request, start: State, goals: tuple[Kind, ...]) -> tuple[Search, list[Move]]:
    found, refusals = [], []
    for goal in goals:
        try:
            search = Search(request, start, goal)
            found.append((*search.run(), search))
        except BridgeError as error:
            refusals.append(error.with_traceback(None))  # Its frames would keep the value alive.
    if not found:
        raise refusals.pop(0)
    # A copy alone is no reason to become another of the framework's kinds.
    own = [entry for entry in found if entry[2].goal is start.kind and start.kind.family.is_dense]
    _, moves, search = min(own or found, key=lambda entry: entry[0])
    return search, moves


def _first_doubt(moves: list[Move], end: State) -> Branch | int | None:
    """Return a branch to take first, or the number of moves after which to look again."""
    checkpoints = [(move.before, move.before.needs(move.edge)) for move in moves]
    checkpoints.append((end, end.kind.results_require if moves or end.origin.crossed else ()))
    for index, (state, needs) in enumerate(checkpoints):
        is_loaded = index and state.kind.hub and moves[index - 1].edge.action is Action.LOAD
        unknown = index and (state.dtype is None or is_loaded) and state.kind.traits is not None
        if unknown and moves[index - 1].edge.action is not Action.BUILD:
            return index
        for need in needs:
            if state.meets(need) is not None:
                continue
            at = index
            # A copy would not change the answer, so ask before making it.
            while at and _keeps_answer(moves[at - 1], need, state.kind):
                at -= 1
            if need.is_guard and all(move.edge.action is Action.SHARE for move in moves[:at]):
                return Branch(moves[:at], state.kind, need)
            if index:
                return index
    return None


def _keeps_answer(move: Move, need: Requirement, kind: Kind) -> bool:
    """Return whether the value before the move can answer for the one after it."""
    if need.of_shape and move.after.kind.family.is_structured:
        return True
    same_dtype = need.dtypes is None or move.before.dtype == move.after.dtype
    return not need.mendable and move.before.kind is kind and same_dtype


def _why(search: Search, moves: list[Move], *, crossed: bool) -> str | None:
    """Return why the first of the moves copies."""
    before, edge, after = moves[0]
    if not edge.action.copies:
        return None
    reasons = [edge.reason, search.owed_copy(before, crossed=crossed)]
    if before.dtype != after.dtype:
        changed = search.cast.choose(before.dtype).reason if before.dtype else None
        reasons.append(changed or f"dtype= asks for {after.dtype}")
    if edge.action is Action.NATIVE_MOVE and before.device != after.device:
        reasons.append(f"it moves from {before.device} to {after.device}")
    if no_nulls in before.unmet and search.request.fill:
        reasons.append(no_nulls.failure)
    onward = next((move.edge.target for move in moves if move.after.kind is not before.kind), None)
    blocked = [
        [need.failure for need in before.needs(other) if before.meets(need) is False]
        for other in search.request.graph.edges[before.kind.name]
        if other.target == onward and other.action is Action.SHARE and other.takes(after.dtype)
    ]
    reasons += [need.failure for need in after.kind.results_require if need in before.unmet]
    if before.kind.family.by_column:
        reasons += [need.failure for need in before.unmet if not need.mendable]
    elif before.kind.layout != after.kind.layout:
        reasons.append(f"it changes from {before.kind.layout} to {after.kind.layout}")
    if blocked:
        fewest = min(blocked, key=len)
        reasons += fewest
    if not any(reasons):  # The copy is made to meet a later edge's requirement.
        needs = (need for move in moves[1:] for need in move.edge.requires)
        reasons = [need.failure for need in needs if need in before.unmet]
    fallback = f"no edge from {edge.source} to {onward or edge.target} shares {after.dtype or 'it'}"
    return "; ".join(dict.fromkeys(filter(None, reasons))) or fallback
