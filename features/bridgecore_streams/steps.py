"""The steps of a stream. Each pulls an epoch from the one before it.

A source may write its next batch over its last. So a step that holds batches asks for *lasting*
ones, which keep their values, and the step before it copies them unless they already do.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple

from bridgecore import DeviceError, convert
from bridgecore.extend import Arrival, Graph, arrivals, current_graph, parse, type_name
from bridgecore_ragged import asks_for_rows
from bridgecore_streams.snapshot import converted_copy, snapshot
from bridgecore_streams.stream_items import BlockReader, Items
from bridgecore_tables import asks_for_columns, builds
from bridgecore_tables.wanted import Wanted
from bridgecore_trace import Attributed, is_recording
from bridgecore_trees import goes_by_leaf

Epoch = Generator[Any, None, None]

_END = object()
_TEXT = frozenset({str})


class InFlight(NamedTuple):
    """A batch whose transfers must be waited for by the thread that uses it."""

    batch: object
    waits: list[Arrival]

    def arrived(self) -> object:
        """Return the batch, ready for use in this thread."""
        for wait in self.waits:
            wait()
        return self.batch


class StreamStep:
    """One step of a stream, with those before it."""

    @property
    def first(self) -> Source:
        """The step that reads the source."""
        raise NotImplementedError

    @property
    def lasts(self) -> bool:
        """Whether its batches keep their values even without being asked to."""
        return False

    @property
    def takes(self) -> int:
        """How many of the source's items make one result."""
        return 1

    def length(self, items: int) -> int:
        """Return how many results that many items of the source make."""
        return items

    def over(self, first: Source) -> StreamStep:
        """Return the same steps over another source."""
        return first

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        """Iterate once. With `lasting`, batches last. With `defers`, they may be `InFlight`."""
        raise NotImplementedError


class Source(StreamStep):
    """The first step."""

    def __init__(self, items: Items) -> None:
        self.items, self.source = items, items.source

    def __str__(self) -> str:
        return f"Stream({type_name(type(self.source))})"

    @property
    def first(self) -> Source:
        return self

    @property
    def lasts(self) -> bool:
        return isinstance(self.source, BlockReader)

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        batches = self.items.epoch()
        return _mapped(snapshot, batches) if lasting and not self.lasts else batches


@dataclass(eq=False)
class Later(StreamStep):
    """A step that has another before it."""

    before: StreamStep

    @property
    def first(self) -> Source:
        return self.before.first

    @property
    def takes(self) -> int:
        return self.before.takes

    def length(self, items: int) -> int:
        return self.before.length(items)

    def over(self, first: Source) -> StreamStep:
        return replace(self, before=self.before.over(first))


def _mapped(function: Callable[[Any], Any], batches: Epoch) -> Epoch:
    try:
        for batch in batches:
            yield function(batch)
    finally:
        batches.close()


@dataclass(eq=False)
class Map(Later):
    """Calls a function, which may reuse a buffer of its own."""

    function: Callable[[Any], Any]

    def __str__(self) -> str:
        return f"{self.before}.map({getattr(self.function, '__name__', '...')})"

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        results = _mapped(self.function, self.before.epoch())
        return _mapped(snapshot, results) if lasting else results


@dataclass(eq=False)
class Pick(Later):
    """Chooses a dataset's columns, if there is a function for that. A list's batches last here."""

    function: Callable[[Any], Any] | None

    @property
    def lasts(self) -> bool:
        is_listed = isinstance(self.before, Source) and type(self.before.source) in (list, tuple)
        return is_listed or self.before.lasts

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        batches = self.before.epoch(lasting=lasting and not self.lasts)
        return batches if self.function is None else _mapped(self.function, batches)


@dataclass(eq=False)
class Keep(Later):
    """Stands for a consumer that holds batches, such as a DataLoader's queue."""

    lasts = True

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        return self.before.epoch(lasting=True, defers=defers)


@dataclass(eq=False)
class Convert(Later):
    """Converts, and leaves the end of a transfer to whoever takes the batch."""

    to: Any
    options: dict[str, Any]
    # A prefetching thread runs none of the user's code, so a trace needs this step's own line.
    _attributed: Attributed = field(default_factory=lambda: Attributed(_call))

    def __post_init__(self) -> None:
        to, options = self.to, self.options
        # A device may be there now and not later.
        is_named = type(to) is str and "device" not in options
        if is_named and _TEXT.issuperset(map(type, options.values())):
            _check_named(current_graph(), to, *options.items())
        else:
            _check(current_graph(), to, options)

    @classmethod
    def onto(cls, before: StreamStep, device: object) -> Convert:
        """Return the step that moves batches. It joins a conversion, which saves a copy."""
        if device is None:
            raise DeviceError("None is not a device. Pass 'cpu', 'cuda:0' or a device object.")
        if isinstance(before, Convert) and before.options.get("copy") is not False:
            return cls(before.before, before.to, before.options | {"device": device})
        return cls(before, None, {"device": device})

    @property
    def lasts(self) -> bool:
        return self.before.lasts

    def __str__(self) -> str:
        shown = {name: item for name, item in self.options.items() if name != "like"}
        arguments = [repr(self.to), *(f"{name}={item!r}" for name, item in shown.items())]
        return f"{self.before}.convert({', '.join(arguments)})"

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        before, to, options = self.before, self.to, self.options
        if isinstance(before, Source) and isinstance(before.source, BlockReader):
            batches = before.source.converted(to, **options)
            return self._results(next, (batches for _ in repeat(None)), _END, {}, defers)
        # One copy serves both to convert a batch and to make it last.
        copies = lasting and not self.lasts
        if copies and options.get("copy") is not False and options.get("keep") is None:
            return self._results(converted_copy, before.epoch(), to, options, defers)
        return self._results(convert, before.epoch(lasting=copies), to, options, defers)

    def _results(
        self,
        call: Callable[..., Any],
        items: Epoch,
        to: object,
        named: dict[str, Any],
        defers: bool,
    ) -> Epoch:
        """Yield `call(item, to, **named)` for each item, and collect the waits of its transfers."""
        call = partial(call, **named) if named else call
        # A transfer whose wait is not collected finishes at once, so this guess is only for speed.
        transfers, collects = "device" in self.options or "like" in self.options, True
        try:
            for item in items:
                if collects or is_recording():
                    batch = self._collected(call, item, to)
                    collects = transfers = transfers or type(batch) is InFlight
                    if type(batch) is InFlight and not defers:
                        batch = batch.arrived()
                else:
                    batch = call(item, to)
                if batch is _END:
                    return
                yield batch
        finally:
            items.close()

    def _collected(self, call: Callable[..., Any], item: object, to: object) -> Any:
        waits: list[Arrival] = []
        outer = arrivals.set(waits)
        try:
            batch = self._attributed(call, item, to) if is_recording() else call(item, to)
        finally:
            arrivals.reset(outer)
        return InFlight(batch, waits) if waits and batch is not _END else batch


def _check(graph: Graph, to: object, options: dict[str, Any]) -> None:
    """Raise for the arguments that no batch could fit."""
    if asks_for_rows(options):  # Only a batch can tell whether these two fit it.
        options = {name: item for name, item in options.items() if name not in ("pad", "layout")}
    if asks_for_columns(options):
        dtype = Wanted(options.get("schema"), options.get("dtype")).dtype
        options = options | {"schema": None, "dtype": dtype}
    if not (builds(graph, to, options.get("like")) or goes_by_leaf(options)):
        request = parse(graph, to, options)
        if request.kinds and request.device:
            request.find_device(request.kinds[0])


@lru_cache(maxsize=64)
def _check_named(graph: Graph, to: str, *options: tuple[str, str]) -> None:
    _check(graph, to, dict(options))


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    return function(*arguments)
