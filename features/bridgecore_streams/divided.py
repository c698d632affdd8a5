"""Divides any stream between the processes that read it together."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from bridgecore import BridgeError
from bridgecore.extend import current_graph
from bridgecore_streams import epoch_of, is_shard
from bridgecore_streams.bookmark import EpochCounter, Tally, skip_epochs
from bridgecore_streams.data_reader import DataReader
from bridgecore_streams.place import Place, place_in
from bridgecore_streams.readers import contents
from bridgecore_streams.readers.contents import Contents, Report
from bridgecore_streams.readers.plan import ALONE, Share
from bridgecore_streams.readers.streamed import cannot_travel
from bridgecore_streams.snapshot import snapshot
from bridgecore_streams.steps import Source
from bridgecore_streams.stream import Stream
from bridgecore_streams.stream_items import Items, first_item
from bridgecore_streams.table_reader import TableReader


class Divided:
    """A stream that ranks and their loader workers read together, for a framework's dataset.

    It is divided where its batches come from, so each process maps only its own.

    Args:
        source: A reader, or anything else that `Stream` takes.
        share: Given a counter of epochs, returns one that the workers share.

    Attributes:
        sources: What the stream reads, then what that reads, and so on.
        epochs: The shared counter.
        bookmark: The source's place, which has that counter.
        is_bare: No step comes after the source.
    """

    __module__ = "bridgecore.streams"

    def __init__(self, source: object, share: Callable[[EpochCounter], EpochCounter]) -> None:
        self._stream = Stream(source)
        self.is_bare = not isinstance(source, Stream)
        self.sources: list[Any] = [self._stream.source]
        while isinstance(last := self.sources[-1], TableReader) and last.stream is not None:
            self.sources.append(
                last.stream.source if isinstance(last.stream, Stream) else last.stream
            )
        self._items, self._takes = self._stream._last.first.items, self._stream._last.takes
        self.bookmark = self._items.bookmark
        self.epochs = self.bookmark.epochs = share(self.bookmark.epochs)
        self._passes = 0

    @property
    def engine(self) -> object:
        """The framework's own stream that the batches come from, or None."""
        last = self.sources[-1]
        is_declared = epoch_of(current_graph(), type(last)) and not isinstance(last, DataReader)
        return last if is_declared else None

    @property
    def shard(self) -> tuple[int, int] | None:
        """The `shard` that a reader among the sources was given."""
        shards = (source.shard for source in self.sources if isinstance(source, TableReader))
        return next(filter(None, shards), None)

    @property
    def reader(self) -> TableReader | None:
        """The reader that the batches come from, if it can go to any row of its source."""
        first = self.sources[0]
        return first if isinstance(first, TableReader) and first.stream is None else None

    @property
    def rows(self) -> int:
        """How many rows the source of `reader` has."""
        return int(self.sources[0]._source.total)

    @property
    def seed(self) -> int | None:
        """The seed of `reader`, if there is one that shuffles."""
        return self.reader._plan.seed if self.reader else None

    @property
    def is_shuffled(self) -> bool:
        """Whether the batches come from a reader that has another order in each epoch."""
        first = self.sources[0]
        return isinstance(first, TableReader) and first._plan.seed is not None and not self.is_split

    @property
    def is_shared(self) -> bool:
        """Whether all of a rank's workers read. Otherwise the first one does."""
        return self.reader is not None or self._items.facts.is_sized

    @property
    def turn(self) -> int:
        """How many steps lie between the places of two workers, one of which follows the other."""
        return 1 if isinstance(self.sources[0], TableReader) else self._takes

    @property
    def is_split(self) -> bool:
        """Whether the first reader reads another reader's shard, which differs between ranks."""
        return self.shard is not None and self.sources[0].shard is None

    @property
    def begun(self) -> Place:
        """Where this process's latest `part` began."""
        assert self.bookmark.tally is not None
        return self.bookmark.tally.checked_start()

    def divides(self, rank: tuple[int, int]) -> bool:
        """Return whether the rank gets only a part of what its source gives."""
        return self._rank(rank) != ALONE

    def is_even(self, ranks: int) -> bool:
        """Return whether that many ranks are sure to get equal counts of batches."""
        first = self.sources[0]
        if isinstance(first, TableReader):
            if first.last_batch != "short" or first.stream is not None:
                return first.last_batch != "short"
            sizes = self.rows // ranks, -(-self.rows // ranks)
            return len({-(-size // first.batch_size) for size in sizes}) == 1
        return self._items.facts.is_sized and len(self._stream) % ranks == 0

    def contents(self, sample: int | None = None) -> Contents:
        """Summarise as much of the source as can be seen without using a batch up.

        With `sample`, only that many rows are read.
        """
        first = self.sources[0]
        if self.is_split:  # Only the epoch, which deals the inner reader's rows, must agree.
            inner = (source for source in self.sources[1:] if isinstance(source, TableReader))
            shuffles = any(reader._plan.seed is not None for reader in inner)
            return contents.of_batches([self.epochs.upcoming if shuffles else None])
        if isinstance(first, TableReader):
            shuffles = first._plan.seed is not None
            return contents.of_source(
                first._source, first.epochs.upcoming, sample, shuffles=shuffles
            )
        if isinstance(first, DataReader):
            return contents.of_batches([first.peek_example()])
        if self._items.facts.is_indexed:  # It may load its items on demand.
            return contents.of_batches([len(first), first[0] if len(first) else None])
        return contents.of_batches(first if isinstance(first, Sequence) else ())

    def set_epoch(self, epoch: int) -> None:
        """Make that epoch the next. If a state of it has just been loaded, its place stays."""
        self.bookmark.set_epoch(epoch)
        for source in self.sources:
            skip_epochs(source, epoch, epoch)

    def state(self, taken: int | None, *, in_worker: bool) -> dict[str, Any]:
        """Return the state after that many batches, or after those that this process has given."""
        identity, tally = self._items.identity(self._takes), self.bookmark.tally
        if in_worker and tally:  # Its loader tells for itself whether the epoch is over.
            return tally.state(identity, tally.taken)
        if taken and self.turn != self._takes and self.epochs.elsewhere():
            raise BridgeError(
                "Each worker joins its own batches of this reader, so no count tells which are "
                "left. Give the reader a larger batch_size, or use StatefulDataLoader."
            )
        return self.bookmark.state(identity, taken)

    def place_in(self, state: Mapping[str, Any]) -> Place:
        """Return the state's place, or raise if it is from other data or options."""
        return place_in(state, self._items.identity(self._takes))

    def left(self, rank: tuple[int, int], workers: int, place: Place) -> int:
        """Return how many batches the rank gets from a loaded place on, or raise TypeError."""
        runs = self.reader._source.runs(workers) if self.reader else 1
        first = self.sources[0]
        among = first.shard if isinstance(first, TableReader) and first.shard else self._rank(rank)
        return self.length(rank, place.under(among[1], runs))

    def go_to(self, place: Place) -> None:
        """Make the next pass begin there."""
        self._items.go_to(place, self._takes)
        self._passes = max(self._passes, place.epoch)

    def length(self, rank: tuple[int, int], place: Place | None = None) -> int:
        """Return how many batches the rank gets, or raise TypeError.

        With the place where a `part` begins, only those from there on count.
        """
        first, own = self.sources[0], self._rank(rank)
        place = place or Place(0)
        if isinstance(first, TableReader):
            reader = first.split(own)
            count = len(reader)
            if place.legs:
                count = len(reader._plan._replace(legs=place.legs).left(self.rows)[1])
            return self._stream._last.length(count)
        start = first_item(place, own.position, self._takes) // self._takes
        return len(range(start, len(self._stream), own.among))

    def start(self) -> Place:
        """Return where the pass begins that this process starts or joins now."""
        return self.bookmark.place_of(self.epochs.take())

    def counted(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Return a pass's batches, and make the bookmark count those that are taken."""
        return self.bookmark.counted(batches, self._takes)

    def whole(self) -> TableReader | Stream:
        """Return what a process reads if it has no other ranks or workers beside it."""
        self._passes += 1
        first = self.sources[0]
        return first if self.is_bare and isinstance(first, TableReader) else self._stream

    def part(
        self,
        rank: tuple[int, int],
        worker: tuple[int, int] | None,
        place: Place,
        report: Report | None = None,
    ) -> TableReader | Stream:
        """Return what one process reads of an epoch, and make the bookmark follow it.

        Args:
            rank: `(index, count)`.
            worker: `(index, count)` in a loader's worker. Index 0 gives the pass's first batch.
            place: What `start` gave.
            report: Called with checksums of what a stream has given, before it is divided.
        """
        if worker is not None:
            self._catch_up(place.epoch)
        self._passes += 1
        first, own, turn = self.sources[0], self._rank(rank), Share(*worker or ALONE)
        if not isinstance(first, TableReader):
            # Copies of a stream may not agree on its order, and each would have to read all of it.
            position, among = turn if self.is_shared else ALONE
            start = place.of_worker(own.among, 1, position * self._takes, among)
            self.bookmark.tally = tally = Tally(start)
            reads = self.is_shared or not turn.position
            return self._over(_Part(self._items, partial(self._dealt, tally, own, report), reads))
        reader = copy.copy(first.split(own, turn))
        reader._bookmark, reader._given = self.bookmark, reader._own(place)
        self.bookmark.tally = Tally(reader._given)
        if report and not self.is_split:
            reader._plan = reader._plan._replace(witness=partial(contents.witnessed_rows, report))
        return reader if self.is_bare else self._over(Items(reader))

    def _over(self, items: Items) -> Stream:
        """Return the stream's steps over another source."""
        return Stream._then(self._stream._last.over(Source(items)))

    def _dealt(self, tally: Tally, rank: Share, report: Report | None) -> Iterator[Any]:
        """Yield this process's items. A report has it read all, unless they load on demand."""
        is_witnessed = report and not self._items.facts.is_indexed
        witness = partial(contents.witnessed_batches, report) if report and is_witnessed else None
        own = self._items.dealt(tally, rank.position, self._takes, witness)
        left = 0
        if witness:
            with suppress(TypeError):  # It has no len.
                left = -(-self.length(rank, tally.start) // tally.start.workers)
        if left:
            yield from islice(own, (left - 1) * self._takes)
            # A loop that trusts `len` never asks for more, so the rest is reported first.
            yield from [snapshot(item) for item in islice(own, self._takes + 1)]
        yield from own

    def _rank(self, rank: tuple[int, int]) -> Share:
        """A source that holds one rank's rows already is not divided again."""
        for source in self.sources:
            if is_shard(current_graph(), type(source)) or (
                isinstance(source, TableReader) and source.shard
            ):
                return ALONE
        return Share(*rank)

    def _catch_up(self, epoch: int) -> None:
        """A worker has a copy of the source, which has not seen the other workers' epochs."""
        last = self.sources[-1]
        if isinstance(last, Iterator) and not epoch_of(current_graph(), type(last)):
            raise cannot_travel(last)
        for source in self.sources[isinstance(self.sources[0], TableReader) :]:
            skip_epochs(source, self._passes, epoch)
        self._passes = max(self._passes, epoch)


class _Part(Items):
    """One process's items of a pass that has begun."""

    def __init__(self, whole: Items, dealt: Callable[[], Iterator[Any]], reads: bool) -> None:
        self.source, self.bookmark, self._reads = dealt, whole.bookmark, reads

    def epoch(self) -> Generator[Any, None, None]:
        if self._reads:
            yield from self.source()
