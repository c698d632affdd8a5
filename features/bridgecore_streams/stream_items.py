"""What a stream reads: it opens an epoch of any source, and finds a place in it again."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from inspect import isfunction
from itertools import chain, compress, cycle, islice
from typing import Any, NamedTuple

from bridgecore import ArgumentError, NoRouteError
from bridgecore.extend import Graph, current_graph, type_name
from bridgecore.plugin import resolve
from bridgecore_streams import epoch_of, is_shard
from bridgecore_streams.bookmark import Bookmark, Tally, skip_epochs
from bridgecore_streams.checksums import checksum_of
from bridgecore_streams.place import TAKES, Identity, Place, ended_early
from bridgecore_trace import is_recording


class BlockReader:
    """A source whose batches last, which converts many at once, and which keeps its own place."""

    _bookmark: Bookmark

    @property
    def _identity(self) -> Identity:
        raise NotImplementedError

    def _go_to(self, place: Place) -> None:
        raise NotImplementedError

    def converted(self, to: str | type | None = None, **options: Any) -> Iterator[Any]:
        """Iterate over an epoch as `convert(batch, to, **options)` would."""
        raise NotImplementedError


class Items:
    """A stream's source, with its bookmark."""

    def __init__(self, source: object) -> None:
        cls: type = type(source)
        self.facts = _facts_of(current_graph(), cls)
        if not self.facts.is_stream:
            raise NoRouteError(
                f"A {type_name(cls)} is not a stream of batches. Pass an iterable of "
                "them, or cut a table or file into batches with TableReader."
            )
        self.source: Any = source
        self.bookmark = source._bookmark if isinstance(source, BlockReader) else Bookmark()
        self._was_read = False
        self._takes = 1  # That of the stream which has loaded a state.

    def identity(self, takes: int) -> Identity:
        """Return what a state belongs to, if each batch takes that many items."""
        source = self.source
        if isinstance(source, BlockReader):
            return source._identity if takes == 1 else source._identity | {TAKES: takes}
        return {"source": "batches", "items": length_of(source), TAKES: takes}

    def go_to(self, place: Place, takes: int) -> None:
        """Make the next epoch begin there."""
        self._takes = takes
        if isinstance(self.source, BlockReader):
            return self.source._go_to(place)
        check_repeats(self.source, place)
        skip_epochs(self.source, self.bookmark.epochs.upcoming, place.epoch)
        return self.bookmark.go_to(place)

    def epoch(self) -> Generator[Any, None, None]:
        """Yield the next epoch's items, or those that a loaded state has left."""
        if isinstance(self.source, BlockReader):
            yield from self.source  # type: ignore[misc]
            return
        place = self.bookmark.place_of(self.bookmark.epochs.take())
        self.bookmark.tally = tally = Tally(place.of_worker(1, 1, 0, 1))
        is_plain = not (place.legs or self.facts.is_indexed)
        yield from self._opened(tally) if is_plain else self.dealt(tally, 0, self._takes)

    def dealt(
        self,
        tally: Tally,
        rank: int = 0,
        takes: int = 1,
        witness: Callable[[Iterator[Any]], Iterator[Any]] | None = None,
    ) -> Iterator[Any]:
        """Return one process's items. Ranks, and then workers, take `takes` of them in turn.

        `witness` sees all items before they are divided, and yields them again.
        """
        place = tally.start
        start, stride = first_item(place, rank, takes), place.legs[-1].ranks * place.workers
        if self.facts.is_indexed and not witness:  # It may load each item that it is asked for.
            length = len(self.source)
            groups = range(start, length, stride * takes)
            own = chain.from_iterable(range(at, min(at + takes, length)) for at in groups)
            return map(self.source.__getitem__, own)
        items = self._opened(tally)
        items = witness(items) if witness else items
        if start:
            # Ranks differ by a batch at the end, so a state may be that much past it.
            slack = 2 * takes * max(leg.ranks for leg in place.legs) * place.workers - 2
            items = _after(items, start, slack)
        if stride == 1:
            return items
        return compress(items, cycle([True] * takes + [False] * (takes * (stride - 1))))

    def _opened(self, tally: Tally) -> Iterator[Any]:
        return chain.from_iterable(self._first_and_rest(tally))

    def _first_and_rest(self, tally: Tally) -> Iterator[Iterable[Any]]:
        read_before = self._was_read
        items: Iterator[Any] = iter(())
        if not (read_before and self.facts.has_one_pass):
            source = self.source() if self.facts.is_function else self.source
            check_repeats(source, tally.start)
            items = iter(resolve(epoch_of(current_graph(), type(source)) or iter)(source))
        for item in islice(items, 1):
            self._was_read, read_before = True, False
            if self.facts.is_listed and tally.start.checksum < 0:
                tally.first = (item,)
            # A trace would show the checksum's conversions as the user's.
            elif not (self.facts.is_indexed or is_recording()):
                tally.saw(checksum_of(item))
            yield (item,)
            yield items
        if read_before:
            raise NoRouteError(
                f"This stream's {type_name(type(self.source))} can be read only once. "
                "For more epochs, pass a function that returns a new iterator each time."
            )


def length_of(source: Any) -> int | None:
    """Return the source's `len`, if it has one."""
    try:
        return len(source) if hasattr(source, "__len__") else None
    except (TypeError, AttributeError, NotImplementedError):  # Each framework has its own.
        return None


def first_item(place: Place, rank: int, takes: int) -> int:
    """Return the position of a rank's next item. Together, ranks take items from the front."""
    return sum(leg.ranks * leg.steps for leg in place.legs) + rank * takes


def _after(items: Iterator[Any], start: int, slack: int) -> Iterator[Any]:
    count = sum(1 for _ in islice(items, start))
    if count + slack < start:
        raise ended_early(count, start)
    yield from items


def check_repeats(source: object, place: Place) -> None:
    """Raise if the place is within an epoch of a source that never gives the same rows again."""
    if place.steps and is_shard(current_graph(), type(source)):
        raise ArgumentError(
            f"This {type_name(type(source))} gets other rows each time that it is read, so it "
            "cannot resume within an epoch. Save states between epochs, or give each worker the "
            "whole dataset and TableReader(dataset, batch_size, shard=(rank, world_size))."
        )


class _Facts(NamedTuple):
    """What a source's class says about it.

    Attributes:
        is_listed: It is a list or a tuple.
        is_indexed: It is another sequence or a map-style dataset, which is read by position.
    """

    is_stream: bool
    is_function: bool
    has_one_pass: bool
    is_listed: bool
    is_indexed: bool

    @property
    def is_sized(self) -> bool:
        """Whether its `len` counts its items, and every copy of it has them in one order."""
        return self.is_listed or self.is_indexed


@lru_cache(maxsize=256)
def _facts_of(graph: Graph, cls: type) -> _Facts:
    is_declared, is_iterable = bool(epoch_of(graph, cls)), issubclass(cls, Iterable)
    is_callable = any("__call__" in vars(base) for base in cls.__mro__)
    is_function = is_callable and not (is_declared or is_iterable)
    # Iterating over a table would give its columns or their names. A dataset gives its rows.
    tables = [k for k in graph.candidates(cls) if k.layout == "table" and k.when is None]
    is_dataset = hasattr(cls, "__getitems__")  # torch's mark of a map-style one.
    is_table = not is_dataset and any(kind.role != "source" or not is_iterable for kind in tables)
    is_one_batch = is_table or issubclass(cls, (str, bytes, Mapping))
    can_open = is_iterable or is_callable or hasattr(cls, "__getitem__")
    is_map = hasattr(cls, "__len__") and (is_dataset or not (is_iterable or is_function))
    is_sized = not is_declared and (is_map or issubclass(cls, Sequence))
    return _Facts(
        is_stream=is_declared or (can_open and not is_one_batch),
        is_function=is_function,
        # A class of the user's own may start anew in `__iter__`; a generator cannot.
        has_one_pass=issubclass(cls, Iterator) and not isfunction(cls.__iter__),
        is_listed=is_sized and issubclass(cls, (list, tuple)),
        is_indexed=is_sized and not issubclass(cls, (list, tuple)),
    )
