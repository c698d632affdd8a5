"""Reads any table as batches of one schema."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Literal

from bridgecore import ArgumentError, NoRouteError
from bridgecore_streams import arguments
from bridgecore_streams.bookmark import (
    Bookmark,
    EpochCounter,
    LocalEpochs,
    Tally,
    check_trainer,
    skip_epochs,
)
from bridgecore_streams.data_reader import DataReader
from bridgecore_streams.place import SHARD, Identity, Place, place_in
from bridgecore_streams.readers.batches import batches_of
from bridgecore_streams.readers.conform import Conformer
from bridgecore_streams.readers.converted import converted
from bridgecore_streams.readers.cursor import Cursor
from bridgecore_streams.readers.groups import chosen
from bridgecore_streams.readers.identity import identity_of
from bridgecore_streams.readers.in_order import JoinedByBlock
from bridgecore_streams.readers.on_disk import on_disk
from bridgecore_streams.readers.paths import as_paths
from bridgecore_streams.readers.pieces import InPieces
from bridgecore_streams.readers.plan import ALONE, EpochPlan, Share
from bridgecore_streams.readers.recognise import recognised
from bridgecore_streams.readers.sources import Indexed, InMemory, RowSource
from bridgecore_streams.readers.streamed import Streamed
from bridgecore_streams.stream_items import BlockReader, check_repeats
from bridgecore_tables.example import Example, Schema


class TableReader(BlockReader, DataReader):
    """Reads any table as batches of one schema, an epoch each time it is iterated.

    A batch is an `Example` of host arrays that share no memory with the source or another batch.
    A pickled reader loads only in the same release. See docs/readers.md.

    Args:
        source: A table, a mapping of columns, Parquet or Arrow files, an Arrow dataset, a stream
            of tables, a function that opens one, or anything with `len` and batched indexing.
        batch_size: The rows in a batch.
        columns: The columns to read, in this order. Default: all. A mapping renames them, and
            makes one matrix of each list, as in `{"x": ["age", "height"], "y": "label"}`.
        shuffle: Whether to shuffle: all rows if they can be read by position, or else a window.
        seed: With the epoch, it decides the order.
        last_batch: "short" leaves the last batch short, and "drop" omits it. "pad" fills it, sets
            its `padding`, and gives every batch a boolean column `valid`.
        shard: `(index, count)`, to read one of `count` parts that have no row in common.
        dtype: One dtype, or a mapping by name, as in `convert`.
        fill: What replaces nulls, as in `convert`.
        schema: Fixes the columns, their order, dtypes and codes. See `Schema.of`.
        categories: For each column that is to become codes, its values in their order.
        pad_values: For each column of lists, a `Pad`, or the value that pads them to the batch's
            longest. The column `<name>_mask` is added, and is True for the lists' own items.
        layout: "ragged" for each column of lists whose batches are to be `RaggedTensor`s.
        window: How many rows of a stream or of files are shuffled together. Default: about
            64 MiB of them, and 131,072 at most.
        filesystem: The pyarrow or fsspec filesystem on which the source's paths lie.

    Attributes:
        shard: `(index, count)`, or None if no shard was chosen.
    """

    __module__ = "bridgecore.streams"

    def __init__(
        self,
        source: object,
        batch_size: int,
        *,
        columns: Iterable[object] | None = None,
        shuffle: bool = False,
        seed: int = 0,
        last_batch: Literal["short", "drop", "pad"] = "short",
        shard: tuple[int, int] | None = None,
        dtype: object = None,
        fill: object = None,
        schema: Schema | None = None,
        categories: Mapping[Any, Iterable[Any]] | None = None,
        pad_values: Mapping[Any, object] | None = None,
        layout: Mapping[Any, str] | None = None,
        window: int | None = None,
        filesystem: object = None,
    ) -> None:
        arguments.choice("last_batch", last_batch, arguments.LAST_BATCHES)
        arguments.choice("shuffle", shuffle, (True, False))
        self._plan = EpochPlan(
            arguments.integer("batch_size", batch_size, 1),
            last_batch,
            arguments.integer("seed", seed, 0) if shuffle else None,
            None if window is None else arguments.integer("window", window, 2),
            ALONE if shard is None else Share(*arguments.share("shard", shard)),
        )
        pads = arguments.by_name("pad_values", pad_values, "{'input_ids': 0}")
        dtype, fill = arguments.values(dtype, fill)
        names, dtype, groups = chosen(columns, dtype)
        conformer = Conformer(
            names,
            dtype,
            fill,
            arguments.vocabularies(categories),
            pads,
            () if layout is None else arguments.ragged(layout, pads),
            last_batch == "pad",
            required=schema,
            groups=groups,
        )
        self._source = _row_source(as_paths(source, filesystem), conformer, shuffles=shuffle)
        if last_batch == "pad" and self._source.sample is not None:
            self._source.sample.check_batch(self.batch_size)
        self.shard = None if shard is None else self._plan.rank[:2]
        self._cursor: Cursor | None = None
        self._bookmark = Bookmark()
        self._given: Place | None = None  # Where a dataset has begun this reader's one pass.

    @property
    def epochs(self) -> EpochCounter:
        """What counts the epochs. A dataset replaces it with one that its workers share."""
        return self._bookmark.epochs

    @property
    def batch_size(self) -> int:
        """The rows in a batch."""
        return self._plan.batch_size

    @property
    def last_batch(self) -> str:
        """What becomes of the rows that do not fill a batch."""
        return self._plan.last_batch

    @property
    def stream(self) -> object:
        """The source, if it is a stream or a function that opens one."""
        return self._source.stream

    @property
    def ragged(self) -> tuple[str, ...]:
        """The columns whose batches are `RaggedTensor`s. Like `read_schema`, it may read rows."""
        self.read_schema()
        readers = self._source.conformer.outputs
        return tuple(name for name, each in readers.items() if each.form and not each.form.pads)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch, or stay at a state of it that has just been loaded.

        Later epochs count on from it.
        """
        self._bookmark.set_epoch(epoch)
        self.reset()

    def state_dict(self, *, batches_taken: int | None = None) -> dict[str, Any]:
        """Return the place after the batches that the loop has taken. See docs/resuming.md.

        Args:
            batches_taken: How many it has taken in this iteration, if that goes through tf.data
                or a DataLoader's workers.
        """
        return self._bookmark.state(self._identity, batches_taken)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of the state's epoch, on any number of shards.

        Raises:
            ArgumentError: If the state is from other data, other options or a newer release.
        """
        self._go_to(place_in(state, self._identity))

    def read_schema(self) -> Schema:
        """Return what every batch holds, without using a batch up."""
        return self._source.schema(self._bookmark.place_of(self.epochs.upcoming).epoch)

    def read_example(self) -> Example | None:
        """Return the next batch, or None at the end of the epoch."""
        if self._cursor is None or not self._cursor.is_started:
            self._cursor = self._begin(large=False)
            self._cursor.is_started = True
        return self._cursor.read()

    def peek_example(self) -> Example | None:
        """Return the batch that `read_example` gives next, without moving on."""
        if self._cursor is None or not self._cursor.is_started:
            self._cursor = self._at(self._bookmark.place_of(self.epochs.upcoming), large=False)
        return self._cursor.peek()

    def reset(self) -> None:
        """Go to the start of the next epoch, unless nothing has been read of this one."""
        if self._cursor is not None and self._cursor.is_started:
            self._cursor = self._bookmark.tally = None

    def __iter__(self) -> Iterator[Example]:
        check_trainer()
        blocks = self._blocks(large=False)
        return self._counted(chain.from_iterable(map(batches_of, blocks, repeat(self.batch_size))))

    def blocks(self) -> Iterator[Example]:
        """Iterate over an epoch in large Examples, whose slices of `batch_size` are the batches."""
        return self._blocks(large=True, is_hidden=True)

    def converted(
        self, to: str | type | None = None, *, columns: Iterable[str] | None = None, **options: Any
    ) -> Iterator[Any]:
        """Iterate over an epoch as `convert(batch, to, **options)` would, a block at a time.

        `columns` keeps only those, in that order.
        """
        blocks = self._blocks(large=any(option is not None for option in options.values()))
        if names := arguments.names("columns", columns):
            arguments.check_known("columns", names, self.read_schema())
            schema = Schema(map(self.read_schema().__getitem__, names))
            blocks = (
                Example.unchecked({n: b[n] for n in names}, schema, b.padding) for b in blocks
            )
        return self._counted(converted(blocks, self.batch_size, to, options))

    def split(
        self, rank: tuple[int, int], worker: tuple[int, int] = ALONE, epoch: int | None = None
    ) -> TableReader:
        """Return the reader for one loader worker of one rank. Each is `(index, count)`.

        This reader's own `shard` takes the place of `rank`. The two count epochs together, unless
        `epoch` says where the new one starts.
        """
        own = Share(*arguments.share("rank", self.shard or rank))
        plan = self._plan._replace(rank=own, worker=Share(*arguments.share("worker", worker)))
        if plan == self._plan and epoch is None:
            return self
        reader = copy.copy(self)
        reader._plan, reader.shard = plan, own[:2]
        vars(reader).pop("_identity", None)
        reader._bookmark = Bookmark(self.epochs if epoch is None else None)
        if epoch is not None:
            reader.set_epoch(epoch)
        return reader

    def __len__(self) -> int:
        if self._source.total is None:
            raise NoRouteError("A reader of a stream has no len(). Count its batches as they come.")
        return self._plan.batches(self._source.total)

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cursor": None}

    def __repr__(self) -> str:
        rows = "a stream" if self._source.total is None else f"{self._source.total:,} rows"
        return f"<TableReader of {rows}, in batches of {self.batch_size:,}>"

    @cached_property
    def _identity(self) -> Identity:
        identity, rank = identity_of(self._source, self._plan), self._plan.rank
        return identity | {SHARD: [*rank]} if rank.position and self._plan.seed else identity

    def _go_to(self, place: Place) -> None:
        # A dataset knows its ranks only when it is read.
        if self.shard or isinstance(self.epochs, LocalEpochs):
            self._own(place)
        skip_epochs(self.stream, self.epochs.upcoming, place.epoch)
        self.reset()
        self._bookmark.go_to(place)

    def _own(self, place: Place) -> Place:
        """Return the place under this reader's division of the rows, or raise."""
        ranks, worker = self._plan.rank.among, self._plan.worker
        if self._source.stream is not None:  # One worker reads all of it.
            if place.steps and place.legs[-1].ranks != ranks:
                raise ArgumentError(
                    f"This state was saved on {place.legs[-1].ranks} ranks or shards, and a reader "
                    f"of a stream cannot resume on {ranks}. Resume on as many, start an epoch "
                    "with set_epoch, or read a table or Parquet files."
                )
            check_repeats(self.stream, place)
            worker = ALONE
        return place.of_worker(ranks, self._source.runs(worker.among), *worker)

    def _counted(self, batches: Iterator[Any]) -> Iterator[Any]:
        if (shards := self._plan.rank.among) > 1 and self._given is None:
            total = self._source.total
            # A pass that stops at its first batch is a look, if every shard has more than one.
            if total is None or total >= 2 * self.batch_size * shards:
                batches = self._bookmark.looked_at(batches, is_shuffled=self._plan.seed is not None)
        return self._bookmark.counted(batches)

    def _at(self, place: Place, *, large: bool) -> Cursor:
        """Return a cursor at that place. One that has only peeked is still there."""
        cursor, start = self._cursor, self._own(place)
        # A fork has none of the threads that read files ahead.
        if (
            cursor
            and cursor.start == start
            and (cursor.process == os.getpid() or self._source.total is None)
        ):
            return cursor
        tally = Tally(start)
        plan = self._plan.at(start, tally.saw)
        return Cursor(self._source.blocks(plan, large=large), plan.batch_size, tally)

    def _begin(self, *, large: bool) -> Cursor:
        cursor = self._at(self._given or self._bookmark.place_of(self.epochs.take()), large=large)
        self._bookmark.tally = cursor.tally
        return cursor

    def _blocks(self, *, large: bool, is_hidden: bool = False) -> Iterator[Example]:
        self.reset()
        cursor, self._cursor = self._begin(large=large), None
        cursor.tally.is_hidden = is_hidden
        try:
            yield from cursor.blocks()
        finally:
            cursor.tally.is_over = is_hidden  # A framework that knows the len may not ask for more.
        self._cursor, cursor.is_started = cursor, True


def _row_source(source: object, conformer: Conformer, *, shuffles: bool) -> RowSource:
    if disk := on_disk(source, conformer, shuffles=shuffles):
        return disk if isinstance(disk, RowSource) else InPieces(conformer, disk)
    kind, adapted = recognised(source, conformer.columns)
    if kind in ("table", "indexed"):
        conformer.require_all()
    if kind == "table" and conformer.groups and conformer.groups.joined and not shuffles:
        return JoinedByBlock(conformer, conformer.groups, adapted)
    if kind == "table":
        return InMemory(conformer, adapted, shuffles=shuffles)
    if kind == "indexed":
        return Indexed(conformer, adapted)
    if kind == "pieces":
        return InPieces(conformer, adapted)
    return Streamed(conformer, source, adapted, is_function=kind == "function")
