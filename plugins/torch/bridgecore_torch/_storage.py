"""Keeps a storage's host memory alive for the arrays that view it.

A view that holds a tensor does not hold its memory. `share_memory_()`, which every queue and
spawned `DataLoader` calls, copies the storage to shared memory and frees the old block. So a
storage that has been viewed hands its block over just before that move. The views then keep
their values, and merely stop sharing. Before torch 2.12 no block can be handed over, so results
are copies, and a move waits for the calls that are reading the block.
"""

from __future__ import annotations

import sys
import threading
import traceback
import weakref
from typing import Any

import numpy as np
import torch
from torch import UntypedStorage

from bridgecore_numpy import hub

_ATTRIBUTE = "_bridgecore_keeper"
# Each of torch's two sharing strategies moves a storage through one of these methods.
_BY_DESCRIPTOR, _BY_NAME = "_share_fd_cpu_", "_share_filename_cpu_"
_MOVES_IN_PROGRESS: dict[int, Any] = getattr(torch.storage, "_share_memory_map", {})


class Keeper:
    """Owns a storage's block once the storage has moved out of it. Every view holds this."""

    __slots__ = ("_blocks", "_storage")

    def __init__(self, storage: UntypedStorage) -> None:
        self._storage = weakref.ref(storage)  # A cycle would keep the memory until a collection.
        self._blocks: list[UntypedStorage] = []

    def reader(self) -> object:
        """Return what a call must hold while it reads the block."""
        return self

    def share_by_descriptor(self, *arguments: Any) -> Any:
        return self._share(_BY_DESCRIPTOR, arguments)

    def share_by_name(self, *arguments: Any) -> Any:
        return self._share(_BY_NAME, arguments)

    def _share(self, method: str, arguments: tuple[Any, ...]) -> Any:
        storage = self._storage()
        assert storage is not None  # The method was looked up on it.
        if _shared_by(storage) == method or not storage.nbytes():
            return getattr(UntypedStorage, method)(storage, *arguments)
        self._blocks.append(_take_block(storage))
        # If the move fails, the storage goes on using the block, and so must keep its keeper.
        handle = getattr(UntypedStorage, method)(storage, *arguments)
        for name in (_ATTRIBUTE, _BY_DESCRIPTOR, _BY_NAME):
            vars(storage).pop(name, None)
        return handle


class _Reader:
    """Stands for one call that reads a block."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def is_reading(self) -> bool:
        """Return False once the call has ended, though a traceback may still hold its view."""
        frame = sys._current_frames().get(self._thread)
        if frame is None or self._thread == threading.get_ident():
            return False
        modules = (each.f_globals.get("__name__", "") for each, _ in traceback.walk_stack(frame))
        return any(name.startswith("bridgecore") for name in modules)


class _WaitingKeeper(Keeper):
    """Holds a move back until no call reads the block."""

    __slots__ = ("_readers", "_turn")

    def __init__(self, storage: UntypedStorage) -> None:
        super().__init__(storage)
        self._turn = threading.Condition()
        self._readers: weakref.WeakSet[_Reader] = weakref.WeakSet()

    def reader(self) -> object:
        with self._turn:
            self._readers.add(reader := _Reader())
        return reader

    def _share(self, method: str, arguments: tuple[Any, ...]) -> Any:
        with self._turn:
            while any(map(_Reader.is_reading, self._readers)):
                self._turn.wait(0.001)
            return getattr(UntypedStorage, method)(self._storage(), *arguments)


def reader_of(x: torch.Tensor) -> object:
    """Return what keeps a host tensor's block while one of torch's own calls reads it."""
    try:
        return x.is_cpu and keeper_of(x.untyped_storage()).reader()
    except RuntimeError:  # It has no storage of its own.
        return None


def keeper_of(storage: UntypedStorage) -> Keeper:
    """Return what a view of the storage must hold. Call this before reading the address."""
    attributes = storage.__dict__
    keeper: Keeper | None = attributes.get(_ATTRIBUTE)
    if keeper is None:
        # A queue's feeder thread may be moving it already.
        if _MOVES_IN_PROGRESS and (move := _MOVES_IN_PROGRESS.get(storage._cdata)):
            with move:
                pass
        keeper = attributes.setdefault(_ATTRIBUTE, _KEEPER(storage))
        attributes[_BY_DESCRIPTOR] = keeper.share_by_descriptor
        attributes[_BY_NAME] = keeper.share_by_name
    return keeper


def _shared_by(storage: Any) -> str | None:
    """Return the method that would leave the storage where it is, if it is already shared."""
    if not storage.is_shared():
        return None
    try:
        storage._get_shared_fd()
    except RuntimeError:
        return _BY_NAME
    return _BY_DESCRIPTOR


def _take_block(storage: Any) -> UntypedStorage:
    """Return a new owner of the storage's block. The storage keeps its address."""
    unowned = hub.view_memory(storage.data_ptr(), (storage.nbytes(),), np.dtype(np.uint8), None)
    owner = torch.from_numpy(unowned).untyped_storage()
    storage._swap_data_ptr_(owner)
    return owner


def _trial() -> bool:
    """Return whether this torch has the non-public calls, and they work as expected."""
    storage, calls = UntypedStorage(8, device="cpu"), []
    vars(storage).update(dict.fromkeys((_BY_DESCRIPTOR, _BY_NAME), lambda: calls.append(True)))
    try:
        address, owner = storage.data_ptr(), _take_block(storage)
        storage.share_memory_()
        has_calls = all(hasattr(UntypedStorage, name) for name in ("_get_shared_fd", "_cdata"))
        return has_calls and bool(calls) and storage.data_ptr() == owner.data_ptr() == address
    except Exception:
        return False


CAN_KEEP = _trial()
"""Whether views outlive a move. torch has the calls from 2.12 on; before, results are copies."""
_KEEPER = Keeper if CAN_KEEP else _WaitingKeeper
