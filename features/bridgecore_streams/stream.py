"""A lazy, re-iterable pipeline of batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

from bridgecore import NoRouteError
from bridgecore.extend import current_graph, type_name, without_module
from bridgecore_streams.arguments import choice, integer
from bridgecore_streams.batching import Batch
from bridgecore_streams.bookmark import check_trainer
from bridgecore_streams.place import place_in
from bridgecore_streams.prefetch import Prefetch
from bridgecore_streams.steps import Convert, Later, Map, Source, StreamStep
from bridgecore_streams.stream_items import Items, length_of
from bridgecore_streams.workers import MapInThreads

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from bridgecore.extend import Options


class Stream:
    """Batches, and the steps that each one takes. Nothing is read until it is iterated.

    Each method returns a new stream. Each iteration is a new epoch of the source.

    Args:
        iterable: A reader, a dataset, a list or any other iterable of batches; or a function
            that returns one for each epoch. An iterator has only one epoch.
    """

    __module__ = "bridgecore.streams"

    def __init__(self, iterable: object) -> None:
        self._last: StreamStep = (
            iterable._last if isinstance(iterable, Stream) else Source(Items(iterable))
        )

    def __iter__(self) -> Iterator[Any]:
        check_trainer()
        last = self._last
        return last.first.items.bookmark.counted(last.epoch(), last.takes)

    def __len__(self) -> int:
        if (items := length_of(self.source)) is None:
            what = type_name(type(self.source))
            raise TypeError(
                f"This stream has no len, as its {what} has none. Count batches as they come."
            )
        return self._last.length(items)

    def __bool__(self) -> bool:
        return True  # Otherwise Python would ask for the length.

    def __repr__(self) -> str:
        return str(self._last)

    @property
    def source(self) -> object:
        """What the first step reads."""
        return self._last.first.source

    @property
    def collated(self) -> dict[str, Any] | None:
        """The options of its last `batch` step, or None if it has none."""
        step = self._last
        while isinstance(step, Later) and not isinstance(step, Batch):
            step = step.before
        return step.options if isinstance(step, Batch) else None

    @property
    def is_resuming(self) -> bool:
        """Whether a loaded state makes the next iteration begin within an epoch."""
        bookmark = self._last.first.items.bookmark
        return bool(bookmark.place_of(bookmark.epochs.upcoming).legs)

    @property
    def has_begun(self) -> bool:
        """Whether an iteration has begun since the last `set_epoch` or `load_state_dict`."""
        return self._last.first.items.bookmark.tally is not None

    def state_dict(self, *, batches_taken: int | None = None) -> dict[str, Any]:
        """Return the place after the batches that the loop has taken. See docs/resuming.md.

        Args:
            batches_taken: How many it has taken in this iteration, if something after this stream
                reads ahead.
        """
        items = self._last.first.items
        return items.bookmark.state(items.identity(self._last.takes), batches_taken)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of the state's epoch. No step sees earlier batches.

        Raises:
            ArgumentError: If the state is from other data, other options or a newer release.
        """
        items, takes = self._last.first.items, self._last.takes
        items.go_to(place_in(state, items.identity(takes)), takes)

    def map(self, function: Callable[[Any], Any], workers: int = 0) -> Stream:
        """Replace each batch with `function(batch)`.

        With `workers`, that many threads call it, ahead of the loop. The results keep their order.
        """
        if not callable(function):
            raise NoRouteError(f"map takes a function, not a {type_name(type(function))}.")
        if count := integer("workers", workers, 0):
            return self._then(MapInThreads(self._last, function, count))
        return self._then(Map(self._last, function))

    def batch(
        self,
        size: int,
        to: str | type | None = None,
        *,
        last_batch: Literal["short", "drop"] = "short",
        pad: object = None,
        layout: object = None,
        dtype: object = None,
        device: object = None,
    ) -> Stream:
        """Join each `size` single rows into a batch. The options are those of `bridgecore.collate`.

        `last_batch="drop"` leaves out the last rows, if they are fewer.
        """
        choice("last_batch", last_batch, ("short", "drop"))
        options = {"to": to, "pad": pad, "layout": layout, "dtype": dtype, "device": device}
        return self._then(
            Batch(self._last, integer("size", size, 1), last_batch == "drop", options)
        )

    def convert(
        self, to: str | type | None = None, *, like: object = None, **options: Unpack[Options]
    ) -> Stream:
        """Convert each batch. The arguments are those of `bridgecore.convert`."""
        named = dict(options) if like is None else {**options, "like": like}
        return self._then(Convert(self._last, without_module(current_graph(), to), named))

    def copy_to_device(self, device: object) -> Stream:
        """Move each batch to the device, in the framework that it has.

        Raises:
            DeviceError: If that framework has no such device. After `convert` this is raised
                at once, and otherwise at the first batch.
        """
        return self._then(Convert.onto(self._last, device))

    def prefetch(self, buffer_size: int = 2) -> Stream:
        """Run the steps so far in a thread, up to `buffer_size` batches ahead of the loop."""
        return self._then(Prefetch(self._last, integer("buffer_size", buffer_size, 1)))

    def prefetch_to_device(self, device: object, buffer_size: int = 2) -> Stream:
        """Do `copy_to_device`, then `prefetch`."""
        return self.copy_to_device(device).prefetch(buffer_size)

    @staticmethod
    def _then(step: StreamStep) -> Stream:
        stream = Stream.__new__(Stream)
        stream._last = step
        return stream
