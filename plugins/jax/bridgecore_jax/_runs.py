"""Keeps the state of forward runs in compiled code until their backward runs.

Only an array can travel between the two: a ticket that holds the run's number. A run is never
repeated, as the function may have side effects. Its state is kept while its program executes, and
then while the tickets that the program returned are alive. JAX may have copied those, so the
newest runs that had no backward pass yet are kept a while longer.
"""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridgecore import GradientError, convert
from bridgecore.plugin import State

MAX_RUNS = 1024
MAX_BYTES = 256 << 20

# The type is odd so that tickets can be told from a program's other outputs.
TICKET_LENGTH, TICKET_DTYPE = 7, np.dtype(np.uint16)

new_number = itertools.count(1).__next__


def new_ticket(site: int, batch: tuple[int, ...], is_jax: bool) -> tuple[int, Any]:
    """Return a new run's number, and for each of its rows a ticket with that and its call site."""
    number, count = new_number(), math.prod(batch)
    words = _words(site) + _words(number)
    rows = [[*words, _mark(place, count)] for place in range(count)]
    ticket = np.array(rows, TICKET_DTYPE).reshape(*batch, TICKET_LENGTH)
    return number, convert(ticket, "jax") if is_jax else ticket


def read_ticket(ticket: Any, site: int) -> int | None:
    """Return the number of the run, unless no row has a ticket from this call site."""
    rows, prefix = np.asarray(ticket).reshape(-1, TICKET_LENGTH).tolist(), _words(site)
    if not (ours := {place: row for place, row in enumerate(rows) if row[:3] == prefix}):
        return None
    low, middle, high = words = next(iter(ours.values()))[3:6]
    if any(row[3:] != [*words, _mark(place, len(rows))] for place, row in ours.items()):
        raise GradientError(
            'The rows of a call with vmap="batched" were rearranged before its backward pass, by '
            'the program or by a cond whose branches map differently. Pass vmap="rows".'
        )
    return low | middle << 16 | high << 32  # type: ignore[no-any-return]


def _mark(place: int, count: int) -> int:
    """Return the word that tells a row's place, and the number of rows."""
    return (place + 7919 * count) & 0xFFFF


def _words(number: int) -> list[int]:
    return [number >> shift & 0xFFFF for shift in (0, 16, 32)]


@dataclass(eq=False)
class _Run:
    state: State
    size: int
    is_used: bool = False


_Runs = dict[int, _Run]
_lock = threading.Lock()
_alive: weakref.WeakValueDictionary[int, _Run] = weakref.WeakValueDictionary()


class _Orphans:
    """Runs whose tickets are gone, though JAX may have copied those."""

    def __init__(self) -> None:
        self.arrivals: deque[_Runs] = deque()
        self.spent: list[_Run] = []
        self._runs: OrderedDict[int, _Run] = OrderedDict()
        self._bytes = 0

    def announce(self, runs: _Runs) -> None:
        """Take no lock: the collector may call this at any time."""
        if waiting := {number: run for number, run in runs.items() if not run.is_used}:
            self.arrivals.append(waiting)

    def admit(self) -> None:
        """Drop the oldest runs, down to the limits. Those of the newest execution all stay."""
        while self.arrivals:
            runs = self.arrivals.popleft()
            self._runs.update(runs)
            self._bytes += sum(run.size for run in runs.values())
            while len(self._runs) > len(runs) and (
                len(self._runs) > MAX_RUNS or self._bytes > MAX_BYTES
            ):
                self._bytes -= self._runs.popitem(last=False)[1].size

    def spend(self, number: int) -> None:
        """Keep a run that had its backward pass only until the next forward run."""
        self.admit()
        if run := self._runs.pop(number, None):
            self._bytes -= run.size
            self.spent.append(run)


_orphans = _Orphans()


class Ledger:
    """The runs of one execution of a compiled program."""

    def __init__(self) -> None:
        self.runs: _Runs = {}
        self.last_pass: set[int] = set()
        self.this_pass: set[int] = set()

    def close(self, outputs: Sequence[Any]) -> None:
        """Tie the runs to the tickets among the program's outputs, or drop them."""
        with _lock:
            runs, self.runs = self.runs, {}
            _orphans.admit()
        tickets = [x for x in outputs if _is_ticket(x)] if runs else []
        if tickets:
            owner = Ledger()
            weakref.finalize(owner, _orphans.announce, runs).atexit = False
            for ticket in tickets:
                weakref.finalize(ticket, id, owner).atexit = False


LEDGERS: ContextVar[Sequence[Ledger]] = ContextVar("ledgers", default=())
"""The ledgers of the executions that the running callback may belong to."""


def eagerly(function: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    """Return the outputs of an operation that JAX runs without compiling, as its own execution."""
    ledger, outer = Ledger(), LEDGERS.get()
    LEDGERS.set([ledger])
    try:
        outputs = function()
    finally:
        LEDGERS.set(outer)
    ledger.close(outputs)
    return outputs


def keep(number: int, state: State, size: int) -> None:
    """Keep a run's state. Its size is taken to be that of its inputs and outputs."""
    with _lock:
        _alive[number] = run = _Run(state, size)
        for ledger in LEDGERS.get():
            ledger.runs[number] = run


def retire() -> None:
    """Make room for a new run, as in a training loop. The last backward pass may come again."""
    with _lock:
        _orphans.spent.clear()
        for ledger in LEDGERS.get():
            if ledger.this_pass:
                for number in ledger.last_pass - ledger.this_pass:
                    ledger.runs.pop(number, None)
                ledger.last_pass, ledger.this_pass = ledger.this_pass, set()


def use(number: int, is_last: bool) -> State:
    """Return a run's state. Unless `is_last`, a higher derivative will need it later."""
    with _lock:
        if (run := _alive.get(number)) is None:
            raise GradientError(
                "This bridged call's state was dropped before its backward pass. Call the "
                "function that jax.vjp returned before you take other gradients, in the same "
                "jit as jax.vjp itself."
            )
        if is_last:
            _orphans.spend(number)
            run.is_used = True
            for ledger in LEDGERS.get():
                ledger.this_pass.add(number)
    return run.state


def _is_ticket(x: Any) -> bool:
    return getattr(x, "shape", ())[-1:] == (TICKET_LENGTH,) and x.dtype == TICKET_DTYPE
