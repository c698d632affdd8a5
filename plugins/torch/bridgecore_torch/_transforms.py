"""A bridged call and its derivatives as one operation, which torch can transform to any order.

Under `vmap` a call may stand for many runs. So it also returns a ticket, the number of its run,
which its derivatives take as an operand. Plain calls do without all this, as it is slower.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from bridgecore import ShapeError
from bridgecore.plugin import Call, State, Step
from bridgecore_torch._graphs import Tensors, dense


@dataclass(frozen=True)
class _Operation:
    """A call, or one of its derivatives.

    Its operands are a ticket, the call's inputs, and the seeds of the steps. A derivative does not
    read the inputs. They only tell torch what it depends on.

    Attributes:
        wanted: Whether any transform differentiates each input.
        per_row: For each `vmap` from the innermost, the inputs that are differentiated inside it.
        states: The states of the call's runs, by ticket.
    """

    call: Call
    wanted: Sequence[bool]
    per_row: Sequence[frozenset[int]] = ()
    states: list[State] = field(default_factory=list)
    steps: tuple[Step, ...] = ()

    def __call__(self, ticket: Tensor | None, *operands: Tensor | None) -> tuple[Any, ...]:
        return _Transformable.apply(self, ticket, *operands)  # type: ignore[no-any-return, no-untyped-call]

    def derive(
        self, saved: Tensors, is_forward: bool, seeds: Tensors, wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """Return the gradients of the operands, or the tangents of the results."""
        given = {index: dense(seed) for index, seed in enumerate(seeds) if seed is not None}
        step = Step(is_forward, tuple(given), tuple(i for i, want in enumerate(wanted) if want))
        if not (step.seeded and step.wanted):
            return [None] * len(wanted)
        found = iter(replace(self, steps=(*self.steps, step))(*saved, *given.values()))
        return [next(found) if want else None for want in wanted]


class _Transformable(torch.autograd.Function):
    @staticmethod
    def forward(operation: _Operation, ticket: Tensor | None, *operands: Any) -> tuple[Any, ...]:
        if operation.steps:
            state = operation.states[0 if ticket is None else int(ticket.flatten()[0])]
            # A seed may be the user's own tensor, which sharing would make unresizable.
            seeds = [seed.clone() for seed in operands[len(operation.wanted) :]]
            return tuple(state.derive(operation.steps, seeds))
        if not any(operation.wanted):
            return *operation.call.run(operands), torch.tensor(0)
        outputs, state = operation.call.vjp(operands, operation.wanted)
        operation.states.append(state)
        return *outputs, torch.tensor(len(operation.states) - 1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
        ctx.operation, ticket, *operands = inputs
        if not ctx.operation.steps:
            pairs = zip(operands, ctx.operation.wanted, strict=True)
            ticket, operands = output[-1], [x if want else None for x, want in pairs]
        ctx.floats = [y is not None and (y.is_floating_point() or y.is_complex()) for y in output]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(ticket, *operands)
        ctx.save_for_forward(ticket, *operands, *output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Any, ...]:
        wanted = ctx.needs_input_grad[2:]
        return None, None, *ctx.operation.derive(ctx.saved_tensors, False, cotangents, wanted)

    @staticmethod
    def jvp(ctx: Any, _operation: None, _ticket: None, *tangents: Tensor | None) -> tuple[Any, ...]:
        saved, outputs = (
            ctx.saved_tensors[: len(tangents) + 1],
            ctx.saved_tensors[len(tangents) + 1 :],
        )
        found = ctx.operation.derive(saved, True, tangents, ctx.floats)
        return tuple(
            torch.zeros_like(y) if is_float and tangent is None else tangent
            for y, is_float, tangent in zip(outputs, ctx.floats, found, strict=True)
        )

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], operation: _Operation, *operands: Any) -> Any:
        length, mapped = info.batch_size, [axis is not None for axis in axes[1:]]
        if not length:
            raise ShapeError("vmap maps a bridged function over no rows. Pass at least one.")
        pairs = zip(operands, axes[1:], strict=True)
        arrays = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        # Without a mapped ticket, a derivative belongs to one run that this vmap did not see.
        is_whole = mapped[0] or not operation.steps
        inner = operation.per_row[0] if is_whole and operation.per_row else frozenset()
        operation = replace(operation, per_row=operation.per_row[is_whole:])
        if is_whole and operation.call.is_batched:
            found = _as_batch(operation, length, arrays, mapped, inner)
        else:
            found = _by_rows(operation, length, arrays, mapped)
        return found, tuple(None if y is None else 0 for y in found)


def _as_batch(
    operation: _Operation, length: int, arrays: list[Any], mapped: list[bool], inner: frozenset[int]
) -> tuple[Any, ...]:
    # A shared operand is repeated if each row needs a gradient of its own for it.
    for index, x in enumerate(arrays[1:]):
        if not mapped[index + 1] and (index in inner or index >= len(operation.wanted)):
            arrays[index + 1], mapped[index + 1] = x.expand(length, *x.shape), True
    if operation.steps:
        return operation(*arrays)
    *outputs, ticket = replace(operation, call=operation.call.batched(length, mapped[1:]))(*arrays)
    return *outputs, ticket.expand(length, *ticket.shape)


def _by_rows(
    operation: _Operation, length: int, arrays: list[Any], mapped: list[bool]
) -> tuple[Any, ...]:
    pairs = zip(arrays, mapped, strict=True)
    columns = [x.unbind() if is_mapped else [x] * length for x, is_mapped in pairs]
    rows = [operation(*row) for row in zip(*columns, strict=True)]
    return tuple(map(_stack, zip(*rows, strict=True)))


def _stack(column: Tensors) -> Tensor | None:
    if (model := next((y for y in column if y is not None), None)) is None:
        return None
    return torch.stack([torch.zeros_like(model) if y is None else y for y in column])


class _Survey:
    """The inputs that each transform differentiates, from the outermost. None is a `vmap`."""

    def __init__(self) -> None:
        self.levels: list[Any] = []


class _Probe(torch.autograd.Function):
    """Passes through the transforms ahead of a call, which would meet them only after its run."""

    @staticmethod
    def forward(_survey: _Survey, *_inputs: Tensor) -> Tensor:
        return torch.zeros(())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.survey = inputs[0]
        ctx.set_materialize_grads(False)
        ctx.survey.levels.append((output, [x.requires_grad for x in inputs[1:]]))

    @staticmethod
    def jvp(ctx: Any, _survey: None, *tangents: Tensor | None) -> Tensor:
        ctx.survey.levels.append((None, [tangent is not None for tangent in tangents]))
        return torch.zeros(())

    @staticmethod
    def vmap(info: Any, _axes: Any, survey: _Survey, *inputs: Tensor) -> tuple[Tensor, None]:
        output = _Probe.apply(survey, *inputs)  # type: ignore[no-untyped-call]
        survey.levels.append(None)
        return output, None


def transformable_call(call: Call, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Return the outputs of a call inside `torch.func`'s transforms, or on dual tensors."""
    _Probe.apply(survey := _Survey(), *inputs)  # type: ignore[no-untyped-call]
    moved: frozenset[int] = frozenset()
    per_row = []
    for level in reversed(survey.levels):
        if level is None:
            per_row.append(moved)
        elif level[0] is None or level[0].requires_grad:
            moved |= {index for index, is_moved in enumerate(level[1]) if is_moved}
    survey.levels.clear()
    wanted = [index in moved for index in range(len(inputs))]
    # torch refuses a backward pass if a saved tensor has been written to, so it saves copies.
    inputs = [x.clone() if want else x for x, want in zip(inputs, wanted, strict=True)]
    return _Operation(call, wanted, per_row)(None, *inputs)[:-1]


def differentiable_gradients(
    call: Call, state: State, inputs: Tensors, cotangents: Tensors
) -> list[Tensor | None]:
    """Return the gradients of a plain call's inputs. Those that are None need none."""
    wanted = [x is not None for x in inputs]
    return _Operation(call, wanted, (), [state]).derive([None, *inputs], False, cotangents, wanted)
