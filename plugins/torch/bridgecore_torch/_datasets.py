"""Any stream as an IterableDataset, of which each rank and each worker reads its own part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, repeat
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from bridgecore import ArgumentError, BridgeError, LossError
from bridgecore.streams import Divided, Place, Selection, Stream, TableReader
from bridgecore_torch import _accelerate, _checkpoints, _lightning, _ranks, _store, _workers
from bridgecore_torch._accelerate import Dispatcher, Picker
from bridgecore_torch._epochs import SharedEpochs, shared
from bridgecore_torch._passes import Pass
from bridgecore_torch._times import shielded

_ALONE = (0, 1)
_ONLY_ON = "only_on_ranks"
_SAMPLE = 32
"""How many rows of a table are compared in each epoch, in case it was shuffled in place."""


class Batches(IterableDataset[Any]):
    """Whole batches of tensors. Give it to a DataLoader with `batch_size=None`, or iterate it."""

    def __init__(self, source: object, selection: Selection, options: dict[str, Any]) -> None:
        self._divided = Divided(source, shared)
        self._selection, self._options = selection, options
        self._member: _ranks.Member | None = None
        self._failure: Exception | None = None
        # What a spawned worker cannot find out for itself.
        self._parent_rank = _ALONE
        self._parent_loader: Dispatcher | Picker | None = None
        self._parent_progress: _lightning.Progress | None = None
        # A state that this worker has loaded, and the progress of the trainer that gave it.
        self._loaded: dict[str, Any] | None = None
        self._progress: _lightning.Progress | None = None
        self._misfit: ArgumentError | None = None  # Why its checkpoint's state was not loaded.
        # If Accelerate has prepared its loader, how many batches make one of the loop's.
        self._prepared = 0
        self._skipped = 0  # The fewest that this pass must have, if that loader skips some.
        self._has_joined = False  # A persistent worker keeps the call stack of its first pass.
        _ranks.enlist(self)
        self._check_ranks()

    def compare_rows(self) -> None:
        """Compare the source with the other ranks'. A failure is raised where this is used."""
        if self._member and _store.is_current(self._member.group):
            return  # It is a copy of one that was compared.
        self._member = self._failure = None
        rank, shard = self._rank(), self._divided.shard
        try:
            if self._divided.divides(rank) or (shard and 1 < shard[1] == rank[1]):
                transforms = shard is not None and not self._divided.is_split
                self._member = member = _ranks.admit(transforms=transforms)
                member.compare(member.group.board(), "", self._divided.contents())
                member.offer_seed(self._divided.seed)
        except Exception as error:
            self._failure = error

    def set_epoch(self, epoch: int) -> None:
        """Make that epoch the next, in the workers too. Later ones count on from it.

        If a state of that epoch has just been loaded, its place stays.
        """
        if _accelerate.is_iterating():
            loader = self._loader()
            self._prepared = loader.run if loader else 1
            self._skipped = _accelerate.skipped(loader)
            if self._epochs.was_loaded:  # Accelerate counts from 0 again after a resume.
                return
        self._divided.set_epoch(epoch)

    def state_dict(self, *, batches_taken: int | None = None) -> dict[str, Any]:
        """Return the place after the batches that the loop has taken. See docs/resuming.md.

        Args:
            batches_taken: How many it has taken in this iteration, if workers read for it.
        """
        if self._loaded:  # A dataset that wraps this one has not begun to read it.
            return dict(self._loaded)
        if self._prepared and batches_taken is not None:
            batches_taken *= self._prepared
        elif self._prepared and not (_workers.current() or _accelerate.is_calling()):
            raise BridgeError(
                "A loader that Accelerate has prepared reads ahead of the loop. Pass "
                "state_dict(batches_taken=n), or use a StatefulDataLoader."
            )
        state = self._divided.state(batches_taken, in_worker=_workers.current() is not None)
        if self._member and any(state["legs"][2::3]) and self._member.seeds_differ:
            state[_ONLY_ON] = self._member.group.size
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration give the rest of the state's epoch.

        Raises:
            ArgumentError: If the state is from other data, other options or a newer release.
        """
        place = self._place_in(state)
        self._progress = _lightning.find() or self._parent_progress
        if _workers.current() is None:
            self._divided.go_to(self._as_trained(place))
        else:
            self._loaded = dict(state)

    def begin_fit(self, epoch: int) -> None:
        """Begin that epoch under Lightning, unless a later one or a state has been chosen."""
        if not self._epochs.resumed and epoch > self._epochs.upcoming:
            self._divided.set_epoch(epoch)
        self._epochs.hold()

    def resume_fit(self, state: Mapping[str, Any], ranks: int, workers: int) -> int | None:
        """Go to the place in a checkpoint of Lightning, which rank 0 of that many has written.

        If the ranks have changed, return how many of this one's batches count as done.
        """
        index, count = _store.rank() or _ALONE
        if index and count == ranks:  # It may have a seed or a source of its own.
            place = Place.of([state["epoch"], 1, -1, *state["legs"]])
        else:
            try:
                place = self._place_in(state)
            except ArgumentError as error:
                # With set_epoch, the user begins anew. Lightning would hide an error of `len`.
                self._misfit = error
                return None
        self._divided.go_to(place)
        self._epochs.hold()
        with suppress(TypeError):  # The source has no len.
            if count != ranks:
                return len(self) - self._divided.left(self._rank(), max(1, workers), place)
        return None

    def release_epoch(self) -> None:
        """Let passes count as epochs again, once Lightning has trained on one."""
        self._epochs.release()

    def __len__(self) -> int:
        _checkpoints.follow()
        loader = self._loader()
        if isinstance(loader, Picker):
            return self._divided.length(loader.rank) * loader.rank[1]
        return self._divided.length(_ALONE if loader else self._rank())

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        _checkpoints.follow()
        if error := self._lost_place():
            return _raising(error)  # Lightning hides an error that `iter` raises.
        self._check_ranks()
        loader, info = self._loader(), _workers.current()
        if isinstance(loader, Picker):
            batches = self._epoch(loader.rank)
        else:
            batches = self._dispatched(loader) if loader else self._epoch(self._rank())
        if self._skipped and not (self._divided.is_shared or (info and info.id)):
            batches = _accelerate.at_least(self._skipped, batches)
        return loader.spread(batches) if isinstance(loader, Picker) else batches

    def __getstate__(self) -> dict[str, Any]:
        if not get_spawning_popen():
            return vars(self)
        _checkpoints.follow()
        self._check_ranks()
        parent = {"_parent_rank": self._rank(), "_parent_loader": self._loader()}
        return vars(self) | parent | {"_parent_progress": _lightning.find()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _ranks.enlist(self)

    @property
    def _epochs(self) -> SharedEpochs:
        assert isinstance(self._divided.epochs, SharedEpochs)
        return self._divided.epochs

    def _place_in(self, state: Mapping[str, Any]) -> Place:
        place, ranks = self._divided.place_in(state), (self._divided.shard or self._rank())[1]
        if state.get(_ONLY_ON, ranks) != ranks:
            raise ArgumentError(
                f"The {state[_ONLY_ON]} ranks that saved this state had different seeds, so it "
                f"does not tell which rows are left for {ranks}. Resume on as many, each from its "
                "own state, or give all ranks one seed."
            )
        return place

    def _epoch(self, rank: tuple[int, int]) -> Iterator[Any]:
        divided, info = self._divided, _workers.current()
        member = self._member if self._member and self._member.group.size == rank[1] else None
        if info is None and (restored := self._restored(self._epochs.upcoming)):
            divided.go_to(restored)
        if info is None and member is None and not divided.divides(rank):
            return self._converted(divided.whole())
        if info is None:  # An iterator that is never used takes no epoch, and no loaded place.
            passes = (self._part(rank, None, divided.start(), member) for _ in range(1))
            return divided.counted(chain.from_iterable(passes))
        # No generator: every worker must join the epoch, even one that is asked for nothing.
        self._check_workers()
        place, index = self._joined(info.id, info.num_workers)
        batches = self._part(rank, (index, info.num_workers), place, member)
        if not isinstance(divided.sources[-1], (TableReader, list, tuple)):
            batches = _workers.alone(batches)
        if index:
            return batches
        self._epochs.publish(divided.begun._replace(workers=1).numbers())
        return self._published(batches)

    def _joined(self, index: int, workers: int) -> tuple[Place, int]:
        """Return where this worker's pass begins, and how many workers give a batch before it.

        A StatefulDataLoader gives each worker its own state, and goes on with the one that is due.
        """
        place, state, self._loaded = self._divided.start(), self._loaded, None
        loaded = self._divided.place_in(state) if state else self._restored(place.epoch)
        self._has_joined = True
        if loaded is None:
            return place, index
        if loaded.workers == workers > 1:
            steps, turn = self._epochs.exchange(loaded.steps, index, workers), self._divided.turn
            first = min(steps)
            if sorted(steps) == [*range(first, first + workers * turn, turn)]:
                index = (loaded.steps - first) // turn
                loaded = loaded.after(first - loaded.steps)._replace(workers=1)
        place = self._as_trained(loaded)
        self._epochs.renumber(place.epoch)
        return place, index

    def _restored(self, epoch: int) -> Place | None:
        """Return where Lightning resumes, if nothing else has chosen an epoch or a place."""
        progress = _lightning.find() or self._parent_progress
        if progress is None or self._epochs.was_set or self._has_joined:
            return None
        return Place(progress.epoch) if progress.epoch >= max(1, epoch) else None

    def _as_trained(self, place: Place) -> Place:
        """Return the place at which Lightning is, if its loader has loaded this one."""
        progress = self._progress
        return place if progress is None or progress.is_within else Place(progress.epoch)

    def _lost_place(self) -> BridgeError | None:
        """Return the error for a resume of Lightning within an epoch, at an unknown place."""
        progress = _lightning.find() or self._parent_progress
        if not (progress and progress.is_within) or self._has_joined:
            return None
        is_known = progress.is_sized if self._progress else self._epochs.was_set
        return None if is_known else self._misfit or progress.no_place()

    def _published(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield the first worker's batches, and keep the parent's record of the pass up to date."""
        first = [*islice(batches, 1)]  # A stream's checksum is known only after it.
        numbers = self._divided.begun._replace(workers=1).numbers()
        self._epochs.publish(numbers)
        while first:
            yield first.pop()
        yield from batches
        self._epochs.publish(numbers, is_done=True)

    def _part(
        self,
        rank: tuple[int, int],
        worker: tuple[int, int] | None,
        place: Place,
        member: _ranks.Member | None,
    ) -> Iterator[Any]:
        """Return one process's batches. A rank's first worker answers for it to the other ranks."""
        divided, (index, workers) = self._divided, worker or _ALONE
        progress, self._progress = self._progress, None
        if member is None or (index and not (divided.reader and divided.is_shuffled)):
            return self._converted(divided.part(rank, worker, place))
        check = Pass(member, self._epochs.turn, workers if worker else 0)
        if divided.is_shuffled:
            reader = divided.reader
            fewest = divided.rows // (reader.batch_size * rank[1]) if reader else None
            deal = check.deal(fewest, is_resumed=bool(place.legs))
            place = place._replace(epoch=deal)
            turn = self._epochs.turn
            divided.bookmark.looks = looks = turn.epoch - deal
            if looks == turn.number - turn.first:  # Others may be made within a pass that is open.
                divided.bookmark.check_looks(looks + 1)
        part = divided.part(rank, worker, place, None if index else check.report)
        if index:
            return self._converted(part)
        start, length = divided.begun, None
        with suppress(TypeError):  # The source has no len.
            length = divided.length(rank, start)
        if progress and length and len(start.legs) > 1:
            progress.check(divided.length(rank), length)
        check.resume(start)
        is_even = divided.is_even(rank[1]) and len(start.legs) == 1
        batches = self._compared(check, self._converted(part))
        return check.checked(batches, length, workers if divided.is_shared else 1, is_even)

    def _compared(self, check: Pass, batches: Iterator[Any]) -> Iterator[Any]:
        if self._divided.reader or self._divided.is_split:
            check.report(1, self._divided.contents(_SAMPLE))
        yield from batches

    def _dispatched(self, loader: Dispatcher) -> Iterator[Any]:
        """Return all batches, as only rank 0's are used."""
        divided, info = self._divided, _workers.current()
        if not divided.divides((0, 2)) or _knows_ranks(divided.sources[-1]):
            raise LossError(
                "Accelerate reads this dataset on rank 0 alone, and its source holds only that "
                "rank's rows. Give all ranks the whole source, with no shard or sampler, or do not "
                "prepare this DataLoader."
            )
        batches = self._epoch(_ALONE)
        if (reader := divided.reader) and divided.is_bare:
            # Every rank finds this out at once, so none is left waiting for rank 0.
            full, rest = divmod(divided.rows, reader.batch_size)
            last = {"short": rest, "pad": rest and reader.batch_size, "drop": 0}[reader.last_batch]
            loader.check(chain(repeat(reader.batch_size, full), [last] * bool(last)))
            if last in (0, reader.batch_size) and loader.collated == 1:
                return batches
        in_order = info is None or info.num_workers == 1 or not divided.is_shared
        return loader.checked(batches, in_order=in_order)

    def _converted(self, part: TableReader | Stream) -> Iterator[Any]:
        if isinstance(part, TableReader):
            batches = part.converted("torch", columns=self._selection.features, **self._options)
        elif self._options.get("copy") is False and get_worker_info() is None:
            batches = iter(part.map(self._selection.pick).convert("torch", **self._options))
        else:
            batches = iter(self._selection.stream(part, "torch", **self._options))
        return shielded(batches)

    def _loader(self) -> Dispatcher | Picker | None:
        """Return the loader that divides this dataset, unless its reader leaves all to that."""
        if self._divided.shard == _ALONE or isinstance(self._divided.sources[-1], Batches):
            return None
        return self._parent_loader or _accelerate.find(self)

    def _rank(self) -> tuple[int, int]:
        if _knows_ranks(self._divided.sources[-1]):
            return _ALONE
        return _store.rank() or self._parent_rank

    def _check_ranks(self) -> None:
        _ranks.compare_waiting()
        if self._failure is not None:
            raise self._failure

    def _check_workers(self) -> None:
        engine = self._divided.engine
        if engine is not None and not isinstance(engine, (DataLoader, IterableDataset)):
            raise BridgeError(
                f"This {type(engine).__name__} runs on threads and connections that a DataLoader's "
                "worker does not have. Pass num_workers=0."
            )


def _raising(error: Exception) -> Iterator[Any]:
    raise error
    yield


def _knows_ranks(source: object) -> bool:
    if not isinstance(source, DataLoader):
        return isinstance(source, Batches)
    return _ranks.is_sampled(source) or _knows_ranks(source.dataset)


def make(source: object, features: Iterable[str] | None, dtypes: object) -> Batches:
    selection = Selection(source, features, dtypes)
    return Batches(source, selection, {"dtype": selection.dtype})


def from_stream(source: object, **options: Any) -> Batches:
    return Batches(source, Selection(source, None, None), options)
