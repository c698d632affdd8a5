"""torch's part in `bridge`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.graph import get_gradient_edge
from torch.func import debug_unwrap

from bridgecore import GradientError
from bridgecore.plugin import Call, Engine, Flat, Run, Spec
from bridgecore_torch._dry_run import dry_run

_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


class Bridged(torch.autograd.Function):
    """A call into another framework, as one node of torch's graph."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, ctx.pullback = call.vjp(inputs, ctx.needs_input_grad[1:])
        ctx.call = call
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if (pullback := ctx.pullback) is None:
            raise GradientError(
                "An earlier backward pass freed this bridged call's state. "
                "Pass retain_graph=True to that pass."
            )
        # once_differentiable would drop the terms that depend on the inputs alone.
        if torch.is_grad_enabled():
            raise ctx.call.refuse("A second derivative (create_graph=True)")
        if not _keeps_graph():
            ctx.call = ctx.pullback = None
        return None, *pullback([_dense(cotangent) for cotangent in cotangents])


class _Entry(torch.autograd.Function):
    """Gives a leaf's memory as a tensor that is no leaf, so that a function may write to it."""

    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return leaf.detach()

    @staticmethod
    def backward(_ctx: Any, cotangent: Tensor | None) -> Tensor | None:
        return cotangent


class TorchEngine(Engine):
    def tracks(self, x: Tensor) -> bool:
        return (x.requires_grad and torch.is_grad_enabled()) or _unsupported(x) is not None

    def is_recording(self) -> bool:
        return torch.is_grad_enabled()

    def closes_over(self, outputs: Sequence[Tensor]) -> bool:
        pending = [get_gradient_edge(x).node for x in outputs if x.requires_grad]
        seen = set()
        while pending:
            if (node := pending.pop()) in seen or node.name() == f"{_Entry.__name__}Backward":
                continue
            if hasattr(node, "variable"):  # It accumulates a leaf's gradient.
                return True
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions if earlier]
        return False

    def attach(self, call: Call, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        for x in inputs:
            if what := _unsupported(x):
                raise call.refuse(what)
        return Bridged.apply(call, *inputs)  # type: ignore[no-any-return, no-untyped-call]

    def vjp(self, function: Flat, inputs: Sequence[Tensor]) -> Run:
        with torch.inference_mode(False), torch.enable_grad():
            leaves = [(x.clone() if x.is_inference() else x).requires_grad_() for x in inputs]
            outputs, rest = function(*map(_Entry.apply, leaves))
        return outputs, rest, partial(_pull_back, outputs, leaves)

    def trace(self, function: Callable[..., None], inputs: Sequence[Spec]) -> None:
        dry_run(function, inputs)

    def shield(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # Importing the compiler takes seconds, and until then nothing is compiled.
        return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function

    def bookmark(self) -> Callable[[], AbstractContextManager[Any]]:
        return partial(_drawing_from, _random_state())


def _unsupported(x: Tensor) -> str | None:
    if debug_unwrap(x, recurse=False) is not x:
        return "A torch.func transform"
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return "torch.jit.trace"
    return None if unpack_dual(x).tangent is None else "A forward-mode derivative"


def _dense(x: Tensor | None) -> Tensor | None:
    return x if x is None or x.layout is torch.strided else x.to_dense()


def _pull_back(
    outputs: Sequence[Tensor], leaves: Sequence[Tensor], cotangents: Sequence[Tensor | None]
) -> Sequence[Tensor | None] | None:
    if not any(output.requires_grad for output in outputs):
        return None
    pairs = zip(outputs, cotangents, strict=True)
    seeded = [(output, seed) for output, seed in pairs if seed is not None and output.requires_grad]
    if not seeded:
        return [None] * len(leaves)
    ends, seeds = zip(*seeded, strict=True)
    # Only the caller knows whether another pass follows. The graph goes with this pullback.
    found = torch.autograd.grad(ends, leaves, seeds, retain_graph=True, allow_unused=True)
    return [_dense(gradient) for gradient in found]


def _random_state() -> tuple[Tensor, list[Tensor]]:
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return torch.get_rng_state(), on_gpus


@contextmanager
def _drawing_from(state: tuple[Tensor, list[Tensor]]) -> Iterator[None]:
    now = _random_state()
    try:
        _set_random_state(*state)
        yield
    finally:
        _set_random_state(*now)


def _set_random_state(on_cpu: Tensor, on_gpus: list[Tensor]) -> None:
    torch.set_rng_state(on_cpu)
    torch.cuda.set_rng_state_all(on_gpus)


ENGINE = TorchEngine()
