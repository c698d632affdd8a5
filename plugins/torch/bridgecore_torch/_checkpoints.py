"""Keeps the datasets' states in Lightning's checkpoints, and resumes from them.

A dataset gives its trainer this callback, so other programs have none. It serves loaders that pass
on the dataset's batches one by one. Behind any other, the dataset has only `_lightning.Progress`.
"""

from __future__ import annotations

import importlib
import os
from contextlib import suppress
from functools import cache
from typing import Any

from torch.utils.data import DataLoader

from bridgecore import BridgeError
from bridgecore_torch import _lightning

_KEY, _VERSION = "bridgecore", 1


def follow() -> None:
    """If Lightning is setting up its data, take each dataset to its place."""
    loop = _lightning.loop()
    with suppress(AttributeError):
        loaders, trainer = loop._combined_loader.flattened, loop.trainer
        if not any(isinstance(each, Places) for each in trainer.callbacks):
            trainer.callbacks.append(_callback_like(type(trainer)))
        next(each for each in trainer.callbacks if isinstance(each, Places)).set_up(loop, loaders)


class Places:
    """The callback.

    Attributes:
        saved: What a checkpoint gets: a version, the ranks, and a state or None for each loader.
        taken: How many batches the loaders' latest iteration has given.
    """

    def __init__(self) -> None:
        self.saved: dict[str, Any] | None = None
        self.taken = 0
        self._loaders: list[Any] = []
        self._trained = 0  # Lightning's count of all batches, as far as `taken` has it.

    def set_up(self, loop: Any, loaders: list[Any]) -> None:
        """Prepare the datasets for the loaders' first iteration."""
        if loaders is self._loaders:
            return
        self._loaders, self.taken, self._trained = loaders, 0, _trained(loop)
        _forget_broken_batch(loop.epoch_loop.batch_progress)
        progress = _lightning.progress_of(loop)
        self.saved = vars(loop.epoch_progress.total).pop(_KEY, self.saved)
        saved = self.saved or {}
        fits = saved.get("version") == _VERSION and len(saved["states"]) == len(loaders)
        states = saved["states"] if fits else [None] * len(loaders)
        for loader, state in zip(loaders, states, strict=True):
            if (dataset := _dataset_of(loader)) is None or (progress.is_within and not state):
                continue
            _drop_own_state(loop, loaders, loader)
            if not (progress.is_within and state):
                dataset.begin_fit(state["epoch"] + 1 if state else progress.epoch)
                continue
            done = dataset.resume_fit(state, saved["ranks"], getattr(loader, "num_workers", 0))
            # Lightning ends an epoch by its count, and other ranks have another count left.
            if done is not None and len(loaders) == 1:
                loop.epoch_loop.batch_progress.current.increment_by(done - progress.batches)

    def setup(self, trainer: Any, module: object, stage: str) -> None:
        if stage == "fit":
            self.saved = None

    def on_train_start(self, trainer: Any, module: object) -> None:
        self._trained = _trained(trainer.fit_loop)
        with suppress(AttributeError):
            _close_epoch(trainer.fit_loop)

    def on_train_batch_end(self, trainer: Any, *_: object) -> None:
        if (trained := _trained(trainer.fit_loop)) <= self._trained:
            return
        self.taken, self._trained = self.taken + trained - self._trained, trained
        count = trainer.fit_loop.batch_idx + 1 if len(self._loaders) > 1 else 0
        states = [_state_of(loader, self.taken, count) for loader in self._loaders]
        self.saved = {"version": _VERSION, "ranks": trainer.world_size, "states": states}
        self._release()

    def on_train_epoch_end(self, trainer: Any, module: object) -> None:
        self.on_train_batch_end(trainer)  # A module may end an epoch in the midst of a batch.
        self.taken = 0

    def on_save_checkpoint(self, trainer: Any, module: object, checkpoint: dict[str, Any]) -> None:
        self.on_train_batch_end(trainer)  # A callback before this one may be saving.
        # Of a checkpoint, only the loop's counters are still at hand when the data is set up.
        with suppress(KeyError):
            checkpoint["loops"]["fit_loop"]["epoch_progress"]["total"][_KEY] = self.saved

    def on_exception(self, *_: object) -> None:
        self._release()

    def teardown(self, *_: object, **__: object) -> None:
        self._release()

    def _release(self) -> None:
        for dataset in filter(None, map(_dataset_of, self._loaders)):
            dataset.release_epoch()

    def __reduce__(self) -> tuple[Any, ...]:
        return _callback_like, (type(self).__bases__[-1],)


def _trained(loop: Any) -> int:
    return int(loop.epoch_loop.batch_progress.total.processed)


def _dataset_of(loader: Any) -> Any:
    """Return our dataset, if the loader is one or passes on its batches. Else return None."""
    if isinstance(loader, DataLoader) and loader.batch_size in (None, 1) and loader.in_order:
        loader = loader.dataset
    return loader if hasattr(type(loader), "resume_fit") else None


def _state_of(loader: Any, taken: int, count: int) -> dict[str, Any] | None:
    """Beside other loaders, one that is shorter than the epoch's `count` may have begun again."""
    dataset = _dataset_of(loader)
    with suppress(BridgeError, TypeError):  # The run goes on, and a resume from here raises.
        if dataset and (not count or count <= len(dataset)):
            return dict(dataset.state_dict(batches_taken=taken))
    return None


def _drop_own_state(loop: Any, loaders: list[Any], loader: Any) -> None:
    """A stateful loader's own state may be a batch ahead, and needs the same workers."""
    stateful = [each for each in loaders if hasattr(each, "load_state_dict")]
    states = loop._combined_loader_states_to_load
    if stateful == [loader]:
        states.clear()
    elif isinstance(loader, DataLoader) and loader in stateful and len(states) == len(stateful):
        states[stateful.index(loader)] = {}


def _forget_broken_batch(batches: Any) -> None:
    """A checkpoint from within a step counts its batch as begun, and perhaps as the last."""
    if batches.current.ready > batches.current.processed:
        batches.is_last_batch = False
        for counts in (batches.total, batches.current):
            counts.ready = counts.started = counts.processed


def _close_epoch(loop: Any) -> None:
    """After a resume at an epoch's last batch, make Lightning's counts those of the next one.

    Left alone, it adds that epoch's batches to the old count, or does not count it as started.
    """
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    is_open = epochs.current.started > epochs.current.processed
    if not (loop.restarting and batches.is_last_batch):
        return
    if is_open and loop.epoch_loop._should_check_val_epoch():
        return  # It ends the epoch itself, after its validation.
    for counts in (epochs.total, epochs.current):
        counts.ready = counts.processed = counts.completed = counts.started
    batches.total.completed = batches.total.processed
    batches.reset_on_run()
    loop.epoch_loop.val_loop.batch_progress.total.reset()
    loop.reset_restart_stage()
    loop.epoch_loop.reset_restart_stage()


def _callback_like(cls: type) -> Any:
    """Return the callback for the one of Lightning's two packages that the class comes from."""
    is_new = any(base.__module__.startswith("lightning.") for base in cls.__mro__)
    return _callback_class("lightning.pytorch" if is_new else "pytorch_lightning")()


@cache
def _callback_class(package: str) -> type:
    return type("BridgecorePlaces", (Places, importlib.import_module(package).Callback), {})


# A dataset inside another one may first be asked for anything in a worker.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=follow)
