"""The order of an epoch, and how ranks and their workers divide it.

An epoch's first division cuts the rows into *lanes*: one for each rank, or for each of its workers
where they read apart. A lane's order follows from the seed and the epoch, and each process takes
its batches from the front. So a count of steps says what is left of every lane. After a resume
under another division, those ends are laid in a row and divided in the same way.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from bridgecore_streams.place import Leg, Place
from bridgecore_streams.readers.order import permutation
from bridgecore_streams.readers.rows import Positions, Rows

T = TypeVar("T")

BLOCK_BYTES = 16 << 20
"""The size of a block for a consumer whose cost for each block is high, such as `tf.data`."""

Part = tuple[int, range]
"""A piece of a source, and some of its rows."""


class Share(NamedTuple):
    """One of several readers of the same source."""

    position: int
    among: int

    def of(self, total: int) -> range:
        """Return its part of that many things. Parts differ in size by one at most."""
        return range(total * self.position // self.among, total * (self.position + 1) // self.among)


ALONE = Share(0, 1)
_UNREAD = (Leg(1, 1, 0),)


class Lane(NamedTuple):
    """A run of the rows that a rank has in an epoch's first division."""

    rank: Share
    run: range


class EpochPlan(NamedTuple):
    """All that decides which rows one process gets in an epoch, and in what order.

    Attributes:
        seed: None if the rows stay in order.
        window: How many rows of a stream are shuffled together, if the caller chose.
        legs: What has been read. The last one's steps are the first that this process gives.
        witness: Sees all rows of a stream before they are divided, and yields them again.
        saw: Gets the checksum of a stream's first rows.
    """

    batch_size: int
    last_batch: str
    seed: int | None
    window: int | None
    rank: Share = ALONE
    worker: Share = ALONE
    epoch: int = 0
    legs: tuple[Leg, ...] = _UNREAD
    witness: Callable[[Iterator[Rows]], Iterator[Rows]] | None = None
    saw: Callable[[int], None] | None = None

    def at(self, start: Place, saw: Callable[[int], None]) -> EpochPlan:
        """Return the plan of a pass that begins there."""
        return EpochPlan(*self[:6], start.epoch, start.legs, self.witness, saw)

    def batches(self, total: int, rank: Share | None = None) -> int:
        """Return how many batches the rank gets out of that many rows."""
        rank = rank or self.rank
        per_round = self.batch_size * rank.among
        if self.last_batch == "drop":
            return total // per_round
        if self.last_batch == "pad":
            return -(-total // per_round)
        return -(-(total if rank.among == 1 else len(rank.of(total))) // self.batch_size)

    def left(self, total: int) -> tuple[list[tuple[Lane, range]], range]:
        """Return what this process's run has left of each lane, and the rank's steps to come."""
        *earlier, last = self.legs
        if not earlier and last.runs == 1:  # As most passes are.
            own, steps = self.rank.of(total), range(last.steps, self.batches(total))
            rows = range(len(own))[steps.start * self.batch_size : steps.stop * self.batch_size]
            return [(Lane(self.rank, own), rows)] if rows else [], steps
        parts = None
        for leg in earlier:
            ranks = (Share(position, leg.ranks) for position in range(leg.ranks))
            runs = [self._run(total, rank, leg, run) for rank in ranks for run in range(leg.runs)]
            parts = _of_runs(parts, runs)
            total = sum(len(rows) for _, rows in parts)
        lane, rows = self._run(total, self.rank, last, last.steps % last.runs)
        steps = range(last.steps, self.batches(total))
        return _of_runs(parts, [(lane, rows[: len(steps[:: last.runs]) * self.batch_size])]), steps

    def _run(self, total: int, rank: Share, leg: Leg, index: int) -> tuple[Lane, range]:
        """Return one of the rank's runs, and which of its rows the leg has left.

        A loader takes step `s` from run `s % runs`. The run of the last step has the odd rows too.
        """
        own, count, size = rank.of(total), self.batches(total, rank), self.batch_size
        start, stop = (
            size * (count // leg.runs * run + min(run, count % leg.runs))
            + (len(own) - count * size) * (run > (count - 1) % leg.runs)
            for run in (index, index + 1)
        )
        taken = len(range(index, min(leg.steps, count), leg.runs))
        return Lane(rank, own[start:stop]), range(stop - start)[taken * size :]

    def positions(self, total: int) -> tuple[list[Positions], int]:
        """Return the positions in a table of the rank's rows, and this process's batches."""
        dealt, found = self._dealt(total), []
        if self.legs == _UNREAD and self.worker == ALONE and self.last_batch == "short":
            return [dealt], -(-total // self.batch_size)
        parts, steps = self.left(total)
        for lane, rows in parts:
            own, cut = dealt[lane.run.start : lane.run.stop], slice(rows.start, rows.stop)
            found.append(
                np.take(own, self._order(len(own), lane)[cut]) if self._reorders else own[cut]
            )
        return found, len(steps[:: self.worker.among])

    def pieces(self, sizes: Sequence[int], lanes: Iterable[Lane]) -> Iterator[list[Part]]:
        """Yield the parts of pieces that make up each lane."""
        pieces = [(piece, range(sizes[piece])) for piece in map(int, self._dealt(len(sizes)))]
        total, cut = sum(sizes), cutter(pieces)
        for lane in lanes:
            own = lane.rank.of(total)
            parts = cut(own)
            if self._reorders:
                parts = [parts[index] for index in self._order(len(parts), lane)]
            yield cutter(parts)(range(lane.run.start - own.start, lane.run.stop - own.start))

    @property
    def _dealing(self) -> int | None:
        """The seed that divides rows between ranks. It is not theirs, which may differ."""
        return self.seed if self.legs[0].ranks == 1 else 0

    @property
    def _reorders(self) -> bool:
        return self.seed is not None and self.seed != self._dealing

    def _dealt(self, count: int) -> Positions:
        return range(count) if self.seed is None else permutation(count, self._dealing, self.epoch)

    def _order(self, count: int, lane: Lane) -> Positions:
        return permutation(count, self.seed, self.epoch, *lane.rank)


def _of_runs(
    parts: list[tuple[Lane, range]] | None, runs: list[tuple[Lane, range]]
) -> list[tuple[Lane, range]]:
    """Return the runs' rows as parts of lanes. Without earlier `parts`, the runs are the lanes."""
    if parts is None:
        return [run for run in runs if run[1]]
    cut = cutter(parts)
    return [part for lane, rows in runs for part in cut(lane.run[rows.start : rows.stop])]


def cutter(parts: Sequence[tuple[T, range]]) -> Callable[[range], list[tuple[T, range]]]:
    """Return a function that gives some of the parts' rows, counting as if they lay end to end."""
    starts = [0, *accumulate(len(rows) for _, rows in parts)]

    def cut(wanted: range) -> list[tuple[T, range]]:
        found = []
        for index in range(bisect_right(starts, wanted.start) - 1, len(parts)):
            (key, rows), start = parts[index], starts[index]
            if start >= wanted.stop:
                break
            if own := rows[max(0, wanted.start - start) : wanted.stop - start]:
                found.append(parts[index] if own == rows else (key, own))
        return found

    return cut


@dataclass
class Quota:
    """How many batches a process must give. On a stream, that is known only at the end.

    Attributes:
        skipped: How many of them a resumed stream has given before.
    """

    batches: int | None = None
    skipped: int = 0
