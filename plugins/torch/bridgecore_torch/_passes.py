"""Checks, in each epoch, that the ranks' parts add up to every row once.

A pass has an *opening*: what decides which rows a rank gets. Each rank signs in under its opening
as it begins. Before its last batch, it waits until all ranks have signed in under the same one.
Ranks that train in step did that long ago, so they never wait.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import distributed

from bridgecore import LossError
from bridgecore.streams import Contents, Place
from bridgecore_torch import _store
from bridgecore_torch._epochs import Turn
from bridgecore_torch._ranks import OTHER_ROWS, Member

# How long a rank may wait in turn, or give no answer, before it is taken not to come.
_BLOCKED_SECONDS, _SILENT_SECONDS = 5.0, 20.0
# A look at one batch makes a worker read up to four. Twelve are more than a look.
_LOOK, _PASS = 4, 12
_END = -1
_LOOKED, _UNSURE, _READ = range(3)


class Pass:
    """One process's part in one epoch of a dataset that all ranks have."""

    def __init__(self, member: Member, turn: Turn, workers: int) -> None:
        self._member, self._turn, self._workers = member, turn, workers
        self._name = f"{turn.number}.{turn.epoch}"
        self._opening = f"{member.number}/"
        self._marks: dict[int, int] = {}
        self._all: Contents | None = None
        self._is_signed = False
        # The rank that hosts the store may have ended, while this one has batches left.
        self._is_closed = False
        with self._until_closed():
            self._board = member.group.board()

    def deal(self, batches: int | None, *, is_resumed: bool) -> int:
        """Return the epoch whose order to use, given the fewest batches of any rank.

        That is this epoch, less the passes that only looked at the first batches. So a rank that
        looks alone, as to log a sample, stays in step with the others. A stream has no count, and
        its epoch decides only the order of a rank's own rows.
        """
        is_stream, batches = batches is None, sys.maxsize if batches is None else batches
        if is_resumed:  # Few batches may be left.
            self._marks = {0: _READ}
        elif not self._workers:
            self._marks = {min(_LOOK + 1, batches): _READ}
        elif (each := batches // self._workers) >= 2 * _LOOK:
            self._marks = {_LOOK + 1: _UNSURE, min(_PASS, each): _READ}
        else:
            self._marks = {0: _READ}
        if is_stream:
            self._marks[_END] = _READ
        turn, deal = self._turn, self._turn.epoch
        if not self._is_closed:
            with self._until_closed():
                key = f"{turn.counter}/{turn.number}/deal"
                deal = int(self._board.settle(key, self._next_deal()))
        self._mark(0)
        self._opening += "" if is_stream else f"{deal}."
        return deal

    def resume(self, place: Place) -> None:
        """Note what the rank's rows are left over from, which must be the same on all."""
        self._opening += f"{hash((place.legs[:-1], place.steps > 0 and len(place.legs) == 1))}."

    def report(self, count: int | None, contents: Contents) -> None:
        """Compare the first `count` rows or batches, or all, with another rank's in this pass."""
        if count == 1 and not self._member.transforms:
            self._opening += str(contents.key)
        if count is None:
            self._all = contents
        if not self._is_closed:
            with self._until_closed():
                self._member.compare(self._board, f"{self._name}/{count}", contents, self._name)

    def checked(
        self, batches: Iterator[Any], length: int | None, readers: int, is_even: bool
    ) -> Iterator[Any]:
        """Yield this process's batches.

        A loop that trusts `len` never asks for the end, so the check comes before the last batch.

        Args:
            batches: What the first of the rank's `readers` gives.
            length: The rank's count of batches, if that is known.
            readers: How many processes share them.
            is_even: Whether all ranks have that many.
        """
        count, last = 0, None if length is None else length // readers
        for count, batch in enumerate(batches, start=1):
            self._mark(count)
            # A look at the first batch must not pass for a part in the others' epoch.
            if count > 1 or last in (0, 1):
                self._sign_in()
            if count == last and count > 1:
                self._finish(count, None if is_even else length, readers)
            yield batch
        self._mark(_END)
        self._sign_in()
        if count and (last is None or not 1 < last <= count):
            self._finish(count, None if is_even else length or count, readers)

    @contextmanager
    def _until_closed(self) -> Iterator[None]:
        try:
            yield
        except distributed.DistError:
            self._is_closed = True

    def _next_deal(self) -> int:
        board, turn = self._board, self._turn
        for number in reversed(range(turn.first, turn.number)):  # Some were the reader's own.
            if (before := board.read(f"{turn.counter}/{number}/deal")) is not None:
                own = board.count(f"{turn.counter}/{number}/progress")
                # How far workers have read ahead is chance, so ranks that were close must agree.
                key = f"{self._member.number}/progress/{turn.epoch}/{before}"
                first = int(board.settle(key, own))
                return int(before) + ((first if _UNSURE in (own, first) else own) != _LOOKED)
        return turn.epoch - turn.number + turn.first

    def _mark(self, count: int) -> None:
        if count in self._marks and not self._is_closed:
            with self._until_closed():
                key = f"{self._turn.counter}/{self._turn.number}/progress"
                self._board.write(key, self._marks[count])

    def _sign_in(self) -> None:
        if not (self._is_signed or self._is_closed):
            with self._until_closed():
                times = self._board.increment(f"{self._opening}/begun/{self._member.group.rank}")
                self._board.increment(f"{self._opening}/present/{times}")
                self._is_signed = True

    def _finish(self, count: int, uneven: int | None, readers: int) -> None:
        """`uneven` is the rank's count of batches, if another rank may have one more."""
        rank = self._member.group.rank
        if not self._is_signed:  # The store's host cannot have passed its own check.
            raise LossError(_alone(rank, 0, "has ended"))
        if self._is_closed:
            return
        with self._until_closed():
            board, done = self._board, f"{self._opening}/done/{rank}"
            times = board.count(done) + 1
            self._wait(*self._due(times, uneven, readers))
            if count > _LOOK or not self._workers:  # Fewer may have been read ahead for a look.
                board.increment(done)
                if self._all is not None:
                    self._member.compare(board, f"{self._opening}/{times}", self._all, self._name)

    def _due(self, times: int, uneven: int | None, readers: int) -> tuple[str, int]:
        """Return the opening of the pass that the others must have begun by now, and its count.

        In a loop that goes round and round, a rank with a batch less gains one in each epoch.
        """
        if uneven is None:
            return self._opening, times
        history = f"{self._member.number}/{self._turn.counter}/passes"
        passes = self._board.increment(history)
        self._board.write(f"{history}/{passes}", f"{self._opening} {times}")
        due = max(0, passes * uneven - 2 * readers) // (uneven + 1) + 1
        opening, count = (
            self._board.read(f"{history}/{due}") or f"{self._opening} {times}"
        ).split()
        return opening, int(count)

    def _wait(self, opening: str, times: int) -> None:
        """Return once every rank has begun that many passes with that opening."""
        board, group, number = self._board, self._member.group, self._member.number
        pause, start, absent = 0.002, time.monotonic(), None
        while board.count(f"{opening}/present/{times}") < group.size:
            if board.read(f"{number}/failed/") or board.read(f"{number}/failed/{self._name}"):
                raise LossError(OTHER_ROWS)
            if pause == _store.TICK_SECONDS:
                board.write(f"{number}/waiting/{group.rank}", board.increment("question"))
                others = ((group.rank + step) % group.size for step in range(1, group.size))
                rank = next(
                    (r for r in others if board.count(f"{opening}/begun/{r}") < times), None
                )
                if rank is not None:
                    absent = absent if absent and absent.rank == rank else _Absent(rank)
                    if why := absent.excuse(board, self._member):
                        raise LossError(_alone(group.rank, rank, why))
                    if time.monotonic() - start > group.timeout:
                        raise LossError(_alone(group.rank, rank, "has not come in time"))
            time.sleep(pause)
            pause = min(1.5 * pause, _store.TICK_SECONDS)


class _Absent:
    """A rank that has not begun the pass. It is waited for as long as it is busy with its own."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self._since: dict[str, tuple[object, float]] = {}

    def excuse(self, board: _store.Board, member: Member) -> str | None:
        """Return why it will never come, if that is clear by now."""
        answer, own = (board.read(f"answer/{r}") for r in (self.rank, member.group.rank))
        if self._lasted("answer", answer) > _SILENT_SECONDS:
            return "has ended, or has not made this dataset"
        counts = [int(text.split()[1]) for text in (answer, own) if text]
        if self._lasted("counts", counts) > _BLOCKED_SECONDS and counts[:1] > counts[1:] > []:
            return "waits for this one in a collective, such as a barrier"
        asked = board.read(f"{member.number}/waiting/{self.rank}")
        is_waiting = asked is not None and self._lasted("asked", asked) < 3 * _store.TICK_SECONDS
        if self._lasted("waiting", is_waiting) > _BLOCKED_SECONDS and is_waiting:
            return "has read another epoch, or its source in another order"
        return None

    def _lasted(self, name: str, value: object) -> float:
        """Return for how many seconds the value has been the same."""
        if name not in self._since or self._since[name][0] != value:
            self._since[name] = value, time.monotonic()
        return time.monotonic() - self._since[name][1]


def _alone(rank: int, other: int, why: str) -> str:
    return (
        f"Rank {rank} is at the end of its part of an epoch, and rank {other} has not read the "
        f"part that fits it: it {why}. Rows would be lost. If one rank is to read alone, as for "
        "evaluation, give its reader shard=(0, 1). Otherwise make the same passes on all ranks, "
        "over one source in one order, and call dataset.set_epoch(epoch) on all or on none."
    )
