"""Which epoch of a source comes next, and how far the loop has read this one."""

from __future__ import annotations

import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from types import GeneratorType
from typing import Any, Protocol, TypeVar

from bridgecore import BridgeError, LossError
from bridgecore_streams.arguments import integer
from bridgecore_streams.checksums import checksum_of
from bridgecore_streams.data_reader import DataReader
from bridgecore_streams.place import TAKES, Identity, Place

T = TypeVar("T")
_UNKNOWN = Place(0)
_MOST_LOOKS = 100
_LIGHTNING = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


class EpochCounter(Protocol):
    """Says which epoch comes next. Processes that read one epoch together share one.

    Attributes:
        resumed: The numbers of a loaded place, which holds for the pass that takes its epoch.
    """

    upcoming: int
    resumed: tuple[int, ...]

    def elsewhere(self, *, before_set: bool = False) -> tuple[Sequence[int], bool] | None:
        """If workers read the latest pass, return where it began, and whether they are done.

        A pass that began before the epoch was set counts only with `before_set`.
        """

    def take(self) -> int:
        """Return the epoch that starts now, and move on."""


class LocalEpochs:
    """The counter of a source that is used in one process."""

    upcoming = 0
    resumed: tuple[int, ...] = ()

    def elsewhere(self, *, before_set: bool = False) -> None:
        """No other process reads."""

    def take(self) -> int:
        """Return the epoch that starts now, and move on."""
        self.upcoming += 1
        return self.upcoming - 1


@dataclass(slots=True)
class Tally:
    """Counts the batches that a loop has taken in one pass.

    Attributes:
        takes: How many of the source's batches make one of the loop's.
        first: A list's first item. Its checksum waits until a state needs it.
        is_hidden: The loop is out of sight, behind a framework's queue.
        is_over: The loop has asked for more and there was none.
    """

    start: Place
    taken: int = 0
    takes: int = 1
    is_open: bool = True
    is_hidden: bool = False
    is_over: bool = False
    first: Sequence[object] = ()

    def saw(self, checksum: int) -> None:
        """Note how the pass's stream begins, and raise if it began otherwise before a resume."""
        if self.start.checksum not in (-1, checksum):
            raise LossError(
                "This stream begins with other data than when its state was saved, so rows would "
                "be lost or repeated. Give it the same rows in the same order: seed it, and take "
                "it to the same epoch. Apply random transforms afterwards, with Stream.map."
            )
        self.start = Place(*self.start[:3], checksum)

    def state(self, identity: Identity, taken: int) -> dict[str, Any]:
        """Return the state after that many of the loop's batches."""
        start = self.checked_start()
        return start.state(identity, taken * self.takes * start.workers)

    def checked_start(self) -> Place:
        """Return the start, with the checksum of the first item if that has been read."""
        if self.first:
            first, self.first = self.first, ()
            self.saw(checksum_of(first[0]))
        return self.start


class Bookmark:
    """Keeps the place in one source, for its reader, its streams and its dataset.

    Attributes:
        looks: The passes of a shard that took one batch and no more, as to log a sample. They do
            not count as epochs, so shards still agree if only one makes them.
        tally: That of the latest pass.
    """

    def __init__(self, epochs: EpochCounter | None = None) -> None:
        self.epochs = epochs or LocalEpochs()
        self.looks = self._looks_in_a_row = self._open_passes = 0
        self.tally: Tally | None = None
        self._before_set: Tally | None = None  # The latest pass, which a loop may still be reading.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tally": None, "_before_set": None, "_open_passes": 0}

    def set_epoch(self, epoch: int) -> None:
        """Make that epoch the next. If a state of it has been loaded, its place stays."""
        if integer("epoch", epoch, 0) != self.epochs.upcoming:
            self.epochs.resumed = ()
        self._before_set, self.tally = self.tally or self._before_set, None
        self.epochs.upcoming, self.looks, self._looks_in_a_row = int(epoch), 0, 0

    def go_to(self, place: Place) -> None:
        """Make the next pass begin there."""
        self.set_epoch(place.epoch)
        self.epochs.resumed = place.numbers()

    def place_of(self, epoch: int) -> Place:
        """Return where the pass begins that the counter gives this number."""
        resumed = self.epochs.resumed
        is_resumed = resumed and resumed[0] == epoch
        return Place.of(resumed) if is_resumed else Place(max(0, epoch - self.looks))

    def counted(self, batches: Iterator[T], takes: int = 1) -> Generator[T, None, None]:
        """Return a pass's batches, and count those that are taken.

        Of several counts on one pass, the one nearest the loop holds, as it gets its first last.
        """
        before = self.tally
        if before and (before.taken or before.is_hidden or not before.is_open):
            self.tally = None
        return self._counted(batches, takes, before)

    def _counted(
        self, batches: Iterator[T], takes: int, before: Tally | None
    ) -> Generator[T, None, None]:
        tally = Tally(_UNKNOWN, 0, takes)
        try:
            for batch in islice(batches, 1):
                tally.taken = 1
                self._follow(tally)
                yield batch
            for tally.taken, batch in enumerate(batches, start=2):
                yield batch
            if not tally.taken:
                self._follow(tally)
            tally.is_over = True
        finally:
            tally.is_open = False
            if type(batches) is GeneratorType:
                batches.close()
            is_look = tally.taken == 1 and not tally.is_over and self.tally is tally
            if is_look and before and before.taken and before.is_open:
                self.tally = before  # The look was made from within another loop.

    def _follow(self, tally: Tally) -> None:
        if self.tally is not None:
            tally.start, tally.first, self.tally = self.tally.start, self.tally.first, tally

    def looked_at(self, batches: Iterator[T], *, is_shuffled: bool) -> Iterator[T]:
        """Yield the batches of a shard's pass, which is a look until it goes past the first."""
        # How far a thread or a loader's worker has read ahead is chance, and shards must agree.
        multiprocessing = sys.modules.get("multiprocessing")
        is_worker = multiprocessing is not None and multiprocessing.current_process().daemon
        is_main = threading.current_thread() is threading.main_thread() and not is_worker
        for batch in islice(batches, is_main):
            is_fresh = self.tally is None or not any(leg.steps for leg in self.tally.start.legs)
            self.looks += is_fresh
            self._looks_in_a_row += is_shuffled and not self._open_passes
            self.check_looks(self._looks_in_a_row)
            yield batch
            self.looks = max(0, self.looks - is_fresh)
        self._looks_in_a_row = 0
        self._open_passes += 1
        try:
            yield from batches
        finally:
            self._open_passes -= 1

    @staticmethod
    def check_looks(in_a_row: int) -> None:
        """Raise if a loop seems to take each of its batches by a look, and so trains on one."""
        if in_a_row > _MOST_LOOKS:
            raise LossError(
                f"{_MOST_LOOKS} passes in a row stopped at their first batch. On a shard or a rank "
                "such a pass is no epoch, so all gave the same rows. Keep one iterator for many "
                "steps, or call set_epoch before each pass."
            )

    def state(self, identity: Identity, taken: int | None = None) -> dict[str, Any]:
        """Return the state after the batches that the loop has taken, or after that many."""
        tally = self.tally
        if taken and tally is None and self._before_set and self._before_set.is_open:
            tally = self._before_set
        if begun := self.epochs.elsewhere(before_set=bool(taken)):
            tally = Tally(Place.of(begun[0]), 0, identity[TAKES], is_hidden=True, is_over=begun[1])
        if taken is not None:
            taken = integer("batches_taken", taken, 0)
        elif tally and tally.is_hidden:
            raise BridgeError(
                "This epoch is read by DataLoader workers or by tf.data, which do not tell how far "
                "the loop is. Pass state_dict(batches_taken=n), where n counts the batches of this "
                "iteration, or use torchdata's StatefulDataLoader."
            )
        if tally and (taken or not tally.is_over):
            return tally.state(identity, tally.taken if taken is None else taken)
        if taken:
            raise BridgeError(
                f"batches_taken={taken}, but no iteration has begun. Count from the start of the "
                "latest iteration, also after a resume."
            )
        if begun:  # Only the workers know whether earlier passes were looks.
            return Place(begun[0][0] + 1).state(identity)
        return self.place_of(self.epochs.upcoming).state(identity)


def check_trainer() -> None:
    """Raise if a run of Lightning that resumes is about to iterate over the caller itself.

    It restores its own counts, to which only the torch dataset fits its place.
    """
    has_lightning = _LIGHTNING[0] in sys.modules or _LIGHTNING[1] in sys.modules
    frame = sys._getframe(1).f_back if has_lightning else None
    if frame is None or frame.f_code.co_name != "_check_dataloader_iterable":
        return
    loop = frame.f_back
    is_training = loop and loop.f_globals.get("__name__") in _LIGHTNING
    if loop and is_training and getattr(loop.f_locals.get("self"), "is_resuming", False):
        raise LossError(
            "Lightning tells a bare reader or Stream neither its epoch nor its progress, so this "
            "resume would lose or repeat batches. Give it make_torch_dataset(reader) in its place, "
            "which resumes from the same checkpoint."
        )


def skip_epochs(source: object, done: int, epoch: int) -> None:
    """Take a source that has given `done` epochs to the start of another, if it has a way."""
    if hasattr(type(source), "set_epoch"):
        source.set_epoch(epoch)  # type: ignore[attr-defined]
    elif isinstance(source, DataReader):
        for _ in range(done, epoch):
            source.reset()
