"""A bridged call and its derivatives as operations, with the rules by which JAX transforms them.

A call that is differentiated also returns a ticket for its run. A derivative's operands are the
call's inputs, the seeds of its steps and that ticket. It does not read the inputs, which only tell
JAX what it depends on. JAX's complex gradients are the conjugates of those that cross.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.core import ShapedArray, Tracer
from jax.interpreters import ad

from bridgecore import ShapeError
from bridgecore.plugin import Call, Spec, State, Step
from bridgecore_jax import _runs
from bridgecore_jax._callback import CALL, as_array


class Level(NamedTuple):
    """One `vmap` by rows. An operand's first axes are those of the levels that map it."""

    length: int
    mapped: tuple[bool, ...]


@dataclass(eq=False)
class _Record:
    """Holds the states of eager runs, so that they go when JAX drops their derivatives."""

    states: dict[int, State] = field(default_factory=dict)
    is_open: bool = True


@dataclass(frozen=True, eq=False)
class Operation:
    """A call, or with `steps` one of its derivatives.

    Attributes:
        specs: The call's inputs, in one run.
        site: Tells this call's tickets from those of others.
        batch: The lengths of the `vmap`s that one run covers.
        levels: The `vmap`s that make a run for each row, from the outermost.
        wanted: The inputs that are differentiated.
        record: None unless the call has been differentiated, and so returns a ticket.
        results: A derivative's results, in one run.
        is_last: No derivative of this derivative is taken, so the run's state may go after it.
    """

    call: Call
    specs: tuple[Spec, ...]
    site: int = field(default_factory=_runs.new_number)
    batch: tuple[int, ...] = ()
    levels: tuple[Level, ...] = ()
    wanted: frozenset[int] = frozenset()
    record: _Record | None = None
    steps: tuple[Step, ...] = ()
    results: tuple[Any, ...] = ()
    is_last: bool = True

    def __call__(self, *operands: Any) -> list[Any]:
        """Return the outputs. JAX's caches hold a callable weakly, which lets its states go."""
        return CALL.bind(*operands, operation=self)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return "python"

    @property
    def unread(self) -> int:
        """The number of first operands that `run` does not get."""
        return len(self.specs) if self.steps else 0

    def avals(self) -> list[Any]:
        """Return the shapes and dtypes of the outputs. Eager calls never ask."""
        avals = list(self.results)
        if not self.steps:
            specs = self.call.specs(self.specs)
            if any(None in spec.shape for spec in specs):
                raise ShapeError("JAX needs every length of a result. Pass them in result_shapes=.")
            avals = [aval_of(spec) for spec in specs]
            if self.record:
                avals.append(ShapedArray((*self.batch, _runs.TICKET_LENGTH), _runs.TICKET_DTYPE))
        rows = tuple(level.length for level in self.levels)
        return [ShapedArray((*rows, *aval.shape), aval.dtype) for aval in avals]

    def run(self, values: Sequence[Any], xp: Any, depth: int = 0) -> Sequence[Any]:
        """Return the outputs. `xp` is the values' namespace. NumPy's are lent by compiled code."""
        if depth == len(self.levels):
            return self._derive(values, xp) if self.steps else self._call(values, xp)
        length, mapped = self.levels[depth]
        if not length:
            return [xp.zeros(aval.shape[depth:], aval.dtype) for aval in self.avals()]
        pairs = zip(values, mapped[self.unread :], strict=True)
        columns = [_unstack(x, xp) if is_mapped else [x] * length for x, is_mapped in pairs]
        rows = [self.run(row, xp, depth + 1) for row in zip(*columns, strict=True)]
        return [xp.stack(column) for column in zip(*rows, strict=True)]

    def _call(self, values: Sequence[Any], xp: Any) -> Sequence[Any]:
        copy = None if xp is jnp else True
        if self.record is None:
            return self.call.run(values, copy=copy)
        number, ticket = _runs.new_ticket(self.site, self.batch, xp is jnp)
        if not self.wanted:
            return [*self.call.run(values, copy=copy), ticket]
        _runs.retire()
        wanted = [index in self.wanted for index in range(len(values))]
        outputs, state = self.call.vjp(values, wanted, copy=copy)
        if self.record.is_open:
            self.record.states[number] = state
        else:
            _runs.keep(number, state, sum(x.nbytes for x in [*values, *outputs]))
        return [*outputs, ticket]

    def _derive(self, values: Sequence[Any], xp: Any) -> Sequence[Any]:
        assert self.record
        found = [None] * len(self.results)
        # Under vmap, `cond` also runs the backward pass of a branch that it discards.
        if number := _runs.read_ticket(values[-1], self.site):
            state = self.record.states.get(number) or _runs.use(number, self.is_last)
            found = state.derive(self.steps, values[:-1])
        pairs = zip(found, self.results, strict=True)
        return [xp.zeros(aval.shape, aval.dtype) if x is None else x for x, aval in pairs]

    def pruned(self, used: Sequence[bool]) -> Operation | None:
        """Return what will do if only these outputs are used. A call runs even if none is."""
        if self.steps:
            return self if any(used) else None
        return replace(self, wanted=frozenset()) if self.wanted and not used[-1] else self

    def jvp(self, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Return the outputs and their tangents."""
        given = {i: t for i, t in enumerate(tangents) if _is_given(t) and _is_float(primals[i])}
        if not given:
            outputs = self(*primals)
            return outputs, list(map(_no_tangent, outputs))
        wanted = self.wanted | {index for index in given if index < len(self.specs)}
        primal = replace(self, wanted=wanted, record=self.record or _Record(), is_last=False)
        outputs = primal(*primals)
        if self.steps:
            *operands, ticket = primals
        else:
            self.call.require_gradients()
            operands, ticket = list(primals), outputs[-1]
        if self.record is None and primal.record:
            primal.record.is_open = False
            outputs = outputs[:-1]
        floats = {index: y for index, y in enumerate(outputs) if _is_float(y)}
        found = {}
        if floats:
            levels = [
                Level(n, (*m[: len(operands)], *(m[i] for i in given), m[-1] or not self.steps))
                for n, m in self.levels
            ]
            derivative = replace(
                primal,
                levels=tuple(levels),
                steps=(*self.steps, Step(True, tuple(given), tuple(floats))),
                results=tuple(_row(jax.typeof(y), len(levels)) for y in floats.values()),
                is_last=self.is_last or not self.steps,
            )
            pushed = derivative(*operands, *given.values(), ticket)
            found = dict(zip(floats, pushed, strict=True))
        return outputs, [found[i] if i in found else _no_tangent(y) for i, y in enumerate(outputs)]

    def transpose(self, cotangents: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
        """Return the cotangents of the last step's seeds, in which a derivative is linear."""
        linear = {i: x.aval for i, x in enumerate(operands) if ad.is_undefined_primal(x)}
        start = len(operands) - 1 - len(self.steps[-1].seeded) if self.steps else len(operands)
        if min(linear, default=start) < start:
            raise self.call.refuse("jax.linear_transpose")
        given = {index: seed for index, seed in enumerate(cotangents) if _is_given(seed)}
        if not (given and linear):
            return [None] * len(operands)
        *earlier, (is_forward, seeded, wanted) = self.steps
        places = tuple(wanted[i] for i in given), tuple(seeded[i - start] for i in linear)
        transposed = replace(
            self,
            levels=tuple(
                Level(n, (*m[:start], *[True] * len(given), m[-1])) for n, m in self.levels
            ),
            steps=(*earlier, Step(not is_forward, *places)),
            results=tuple(_row(aval, self._depth(index)) for index, aval in linear.items()),
        )
        seeds = [conjugate(as_array(seed)) for seed in given.values()]
        pulled = transposed(*operands[:start], *seeds, operands[-1])
        found = {}
        for (index, aval), gradient in zip(linear.items(), pulled, strict=True):
            shared = tuple(
                axis for axis, level in enumerate(self.levels) if not level.mapped[index]
            )
            found[index] = _laid_out(conjugate(gradient.sum(shared) if shared else gradient), aval)
        return [found.get(index) for index in range(len(operands))]

    def vmap(self, operands: Sequence[Any], axes: Sequence[int | None]) -> tuple[list[Any], int]:
        """Return the outputs for all rows, and their axis of rows."""
        pairs = list(zip(operands, axes, strict=True))
        length = next(x.shape[axis] for x, axis in pairs if axis is not None)
        mapped = [axis is not None for axis in axes]
        # Without a mapped ticket, a derivative belongs to one run that this vmap did not see.
        if not (self.call.is_batched and length and (mapped[-1] or not self.steps)):
            arrays = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs]
            levels = (Level(length, tuple(mapped)), *self.levels)
            return replace(self, levels=levels)(*arrays), 0
        arrays = []
        for index, (x, axis) in enumerate(pairs):
            # A shared operand is repeated if each row needs a gradient of its own for it.
            if axis is None and (index in self.wanted or index >= len(self.specs)):
                x, axis, mapped[index] = jax.lax.broadcast(x, (length,)), 0, True
            arrays.append(x if axis is None else jnp.moveaxis(x, axis, self._depth(index)))
        inputs = mapped[: len(self.specs)]
        specs = zip(self.specs, inputs, strict=True)
        whole = replace(
            self,
            call=self.call if self.steps else self.call.batched(length, inputs),
            specs=tuple(Spec((length,) * more + shape, dtype) for (shape, dtype), more in specs),
            batch=(length, *self.batch),
            results=tuple(ShapedArray((length, *y.shape), y.dtype) for y in self.results),
        )
        return whole(*arrays), len(self.levels)

    def _depth(self, operand: int) -> int:
        return sum(level.mapped[operand] for level in self.levels)


def aval_of(spec: Spec) -> Any:
    return ShapedArray(spec.shape, jax.dtypes.canonicalize_dtype(jnp.dtype(spec.dtype)))


def conjugate(x: Any) -> Any:
    return x.conj() if x is not None and x.dtype.kind == "c" else x


def _row(aval: Any, depth: int) -> Any:
    return ShapedArray(aval.shape[depth:], aval.dtype)


def _unstack(x: Any, xp: Any) -> Sequence[Any]:
    return jnp.unstack(x) if xp is jnp else [x[index, ...] for index in range(len(x))]


def _laid_out(gradient: Any, aval: Any) -> Any:
    """JAX lays out an array over explicit axes only in a trace, or while their mesh is set."""
    if any(aval.sharding.spec) and (
        isinstance(gradient, Tracer) or not jax.sharding.get_abstract_mesh().empty
    ):
        return jax.sharding.reshard(gradient, aval.sharding)
    return gradient


def _is_given(tangent: Any) -> bool:
    return not isinstance(tangent, ad.Zero)


def _no_tangent(y: Any) -> Any:
    return ad.Zero(jax.typeof(y).to_tangent_aval())


def _is_float(x: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(x).dtype, jnp.inexact))
