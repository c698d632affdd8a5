"""Divides any stream between the processes that read it together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from bridgecore._graph.discovery import current_graph
from bridgecore._types.reader import DataReader
from bridgecore.streams._reading.arguments import integer
from bridgecore.streams._reading.cursor import EpochCounter
from bridgecore.streams._reading.shares import ALONE, Share
from bridgecore.streams._reading.streamed import cannot_travel
from bridgecore.streams._steps import Source
from bridgecore.streams._stream import Stream
from bridgecore.streams._table_reader import TableReader


class Divided:
    """A stream that ranks and their loader workers read together, for a framework's dataset.

    It is divided where its batches come from, so each process maps only its own.

    Args:
        source: A reader, or anything else that `Stream` takes.
        share: Given a counter of epochs, returns one that the workers share.

    Attributes:
        sources: What the stream reads, then what that reads, and so on.
    """

    __module__ = "bridgecore.streams"

    def __init__(
        self, source: object, share: Callable[[EpochCounter | None], EpochCounter]
    ) -> None:
        self._stream = Stream(source)
        self._is_bare = not isinstance(source, Stream)
        self.sources: list[Any] = [self._stream.source]
        while isinstance(last := self.sources[-1], TableReader) and last.stream is not None:
            self.sources.append(
                last.stream.source if isinstance(last.stream, Stream) else last.stream
            )
        first = self.sources[0]
        self._epochs = share(first.epochs if isinstance(first, TableReader) else None)
        if isinstance(first, TableReader):
            first.epochs = self._epochs
        self._passes = 0

    @property
    def engine(self) -> Any:
        """The framework's own stream that the batches come from, if they do."""
        last = self.sources[-1]
        is_declared = current_graph().stream(type(last)) and not isinstance(last, DataReader)
        return last if is_declared else None

    def set_epoch(self, epoch: int) -> None:
        """Make that epoch the next."""
        self._epochs.upcoming = integer("epoch", epoch, 0)
        self._tell(epoch, self.sources)

    def length(self, rank: tuple[int, int]) -> int:
        """Return how many batches the rank gets, or raise TypeError."""
        first, (position, among) = self.sources[0], self._rank(rank)
        if isinstance(first, TableReader):
            return len(first.split((position, among)))
        return len(range(position, len(self._stream), among))

    def part(self, rank: tuple[int, int], worker: tuple[int, int] | None) -> TableReader | Stream:
        """Start an epoch, and return what one process reads of it. `worker` is None outside one."""
        first, own = self.sources[0], self._rank(rank)
        if isinstance(first, TableReader) and worker is None:
            part: Any = first.split(own)
        else:
            epoch = self._epochs.take()
            if worker is not None:
                self._catch_up(epoch)
            self._passes += 1
            if isinstance(first, TableReader):
                part = first.split(own, worker or ALONE, epoch)
            elif worker is None and own == ALONE:
                part = first
            else:
                part = _Dealt(_first_step(self._stream._last), own, Share(*worker or ALONE))
        if part is first and not isinstance(first, TableReader):
            return self._stream
        if self._is_bare and isinstance(part, TableReader):
            return part
        return Stream._then(_over(self._stream._last, Source(part)))

    def _rank(self, rank: tuple[int, int]) -> Share:
        """A source that holds one rank's rows already is not divided again."""
        is_shard = current_graph().is_shard
        for source in self.sources:
            if is_shard(type(source)) or (isinstance(source, TableReader) and source.shard):
                return ALONE
        return Share(*rank)

    def _catch_up(self, epoch: int) -> None:
        """A worker has a copy of the source, which has not seen the other workers' epochs."""
        last = self.sources[-1]
        if isinstance(last, Iterator) and not current_graph().stream(type(last)):
            raise cannot_travel(last)
        self._tell(epoch, self.sources[isinstance(self.sources[0], TableReader) :])
        if isinstance(last, DataReader) and not hasattr(last, "set_epoch"):
            for _ in range(self._passes, epoch):
                last.reset()
            self._passes = max(self._passes, epoch)

    @staticmethod
    def _tell(epoch: int, sources: list[Any]) -> None:
        for source in sources:
            if hasattr(type(source), "set_epoch"):
                source.set_epoch(epoch)


class _Dealt:
    """A process's batches of a stream that only gives them all."""

    def __init__(self, first: Source, rank: Share, worker: Share) -> None:
        self._first, self._rank, self._worker = first, rank, worker

    def __iter__(self) -> Iterator[Any]:
        rank, worker = self._rank, self._worker
        # Copies of a stream may not agree on its order, and each would have to read all of it.
        if not isinstance(self._first.source, Sequence):
            if worker.position:
                return
            worker = ALONE
        start, step = rank.position + rank.among * worker.position, rank.among * worker.among
        yield from islice(Stream._then(self._first), start, None, step)


def _first_step(step: Any) -> Source:
    return step if isinstance(step, Source) else _first_step(step.before)


def _over(step: Any, source: Source) -> Any:
    return source if isinstance(step, Source) else replace(step, before=_over(step.before, source))
