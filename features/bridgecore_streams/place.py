"""A place in an epoch, and the state that stores it. See docs/resuming.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import mul
from typing import Any, NamedTuple

from bridgecore import ArgumentError, LossError
from bridgecore.extend import type_name

VERSION = 1
MOST_LEGS = 160
"""With more, a state could outgrow 4 KiB."""

_MOST_PROCESSES = 1 << 22

TAKES = "items_per_batch"
"""The key for how many of the source's items make one batch, as under `Stream.batch`."""

SHARD = "shard"
"""The key for `[index, count]` of a shard whose seed the first shard may not have had."""

Identity = dict[str, Any]
"""The data and the options that a state belongs to, as numbers and short texts."""


class Leg(NamedTuple):
    """A part of an epoch that was read under one division of the rows that were left.

    Attributes:
        ranks: How many ranks divided them.
        runs: Into how many runs each rank cut its rows, one for each worker that reads apart.
        steps: How many batches each rank has taken.
    """

    ranks: int
    runs: int
    steps: int


class Place(NamedTuple):
    """How far an epoch has been read. The rows that are left follow from it by arithmetic.

    Attributes:
        workers: If more than 1, this is the place of one of that many workers. It gives the last
            leg's next step, and then every `workers`-th.
        checksum: That of a stream's first rows in this epoch, or -1.
    """

    epoch: int
    legs: tuple[Leg, ...] = ()
    workers: int = 1
    checksum: int = -1

    @property
    def steps(self) -> int:
        """The steps of the last leg."""
        return self.legs[-1].steps if self.legs else 0

    def after(self, steps: int) -> Place:
        """Return the place that many steps further."""
        *earlier, last = self.legs
        return self._replace(legs=(*earlier, last._replace(steps=last.steps + steps)))

    def under(self, ranks: int, runs: int) -> Place:
        """Return the place with a last leg of that division."""
        legs = self.legs if self.workers > 1 else tuple(leg for leg in self.legs if leg.steps)
        if not legs or legs[-1][:2] != (ranks, runs):
            legs = (*legs, Leg(ranks, runs, 0))
        if len(legs) > MOST_LEGS:
            raise ArgumentError(
                f"The ranks or workers have changed {MOST_LEGS} times in this epoch, which is all "
                "that a state holds. Finish the epoch with those that saved it."
            )
        return Place(self.epoch, legs, self.workers, self.checksum)

    def of_worker(self, ranks: int, runs: int, first: int, workers: int) -> Place:
        """Return the place of the one of `workers` whose first batch is `first` steps further."""
        if not self.legs:
            return _unread(self.epoch, ranks, runs, first, workers)
        place = self.under(ranks, runs)
        if self.workers == 1:
            return (place.after(first) if first else place)._replace(workers=workers)
        if (place, workers) != (self, self.workers):
            raise ArgumentError(
                f"This state is that of one of {self.workers} workers on {self.legs[-1].ranks} "
                "ranks, and does not tell how far the others were. Resume with as many of both, "
                "or save state_dict(batches_taken=n) in the main process."
            )
        return self

    def numbers(self) -> tuple[int, ...]:
        """Return the place for shared memory."""
        return (self.epoch, self.workers, self.checksum, *chain.from_iterable(self.legs))

    @classmethod
    def of(cls, numbers: Sequence[int]) -> Place:
        """Return the place that gave these `numbers`."""
        epoch, workers, checksum, *legs = numbers
        return cls(epoch, tuple(map(Leg, legs[::3], legs[1::3], legs[2::3])), workers, checksum)

    def state(self, identity: Identity, steps: int = 0) -> dict[str, Any]:
        """Return the state that many steps further."""
        state, legs = identity.copy(), [*sum(self.legs, ())]
        if steps:
            legs[-1] += steps
        state["version"], state["epoch"], state["legs"] = VERSION, self.epoch, legs
        state["workers"], state["checksum"] = self.workers, self.checksum
        return state


@lru_cache(maxsize=64)
def _unread(epoch: int, ranks: int, runs: int, first: int, workers: int) -> Place:
    return Place(epoch, (Leg(ranks, runs, first),), workers)


def place_in(state: Any, identity: Identity) -> Place:
    """Return the state's place, or raise if it is not a state of that data and those options."""
    if not isinstance(state, Mapping) or type(version := state.get("version")) is not int:
        raise _no_state(f"This {type_name(type(state))} has no version")
    if version > VERSION:
        raise ArgumentError(
            f"This state has format version {version}, and this release of bridgecore reads "
            f"version {VERSION}. Upgrade bridgecore."
        )
    legs = state.get("legs")
    if not isinstance(legs, (list, tuple)) or len(legs) % 3 or len(legs) > 3 * MOST_LEGS:
        raise _no_state("This state's legs are damaged")
    numbers: list[Any] = [*map(state.get, ("epoch", "workers", "checksum")), *legs]
    least = [0, 1, -1, *[1, 1, 0] * (len(legs) // 3)]
    if not all(type(n) is int and low <= n < 2**62 for n, low in zip(numbers, least, strict=True)):
        raise _no_state("This state's epoch, workers, checksum or legs are damaged")
    if max(map(mul, legs[::3], legs[1::3]), default=0) > _MOST_PROCESSES:
        raise _no_state("This state's legs are damaged")
    names = ["source"] if state.get("source") != identity["source"] else identity
    if differences := [
        f"{name} is {state.get(name)!r} in the state and {identity[name]!r} here"
        for name in names
        if state.get(name) != identity[name] and name != SHARD
    ]:
        raise ArgumentError(
            f"This state is from other data or options: {'; '.join(differences)}. Use those that "
            "saved it, or start an epoch anew with set_epoch."
        )
    place = Place.of(numbers)
    if not (any(leg.steps for leg in place.legs) or (place.legs and place.workers > 1)):
        return Place(place.epoch)
    saved, own = state.get(SHARD), identity.get(SHARD)
    if isinstance(saved, list) and own and saved[:1] == own[:1] and saved != own:
        raise ArgumentError(
            f"This is shard {own[0]}'s own state, and the count of shards has changed to {own[1]}. "
            "The rows that are left are known only if all shards had one seed. Load shard 0's "
            "state on every shard, which checks that."
        )
    return place


def ended_early(count: int, steps: int) -> LossError:
    """Return the error for a stream that is shorter than its state says."""
    return LossError(
        f"This stream ended after {count:,} items, and its state has taken {steps:,}. Give it the "
        "data that it had when the state was saved."
    )


def _no_state(cause: str) -> ArgumentError:
    return ArgumentError(
        f"{cause}. Pass what state_dict() returned. A loader's state goes to the loader's own "
        "load_state_dict."
    )
