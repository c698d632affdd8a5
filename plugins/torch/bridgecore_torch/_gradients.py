"""torch's part in `bridge`."""

from __future__ import annotations

import gc
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap

from bridgecore import GradientError
from bridgecore.plugin import Call, Engine, Flat, Run, Spec, traits_of
from bridgecore_torch import _ops
from bridgecore_torch._graphs import Entry, Graph, dense, leaf, nodes
from bridgecore_torch._transforms import differentiable_gradients, transformable_call

_CHEAP_COPY_BYTES = 1 << 16
_COMPARABLE = frozenset({torch.float32, torch.float64, torch.int32, torch.int64})
_WORDS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# These are not public. Without the first, a call in a transform needs an argument from it.
_in_transform: Callable[[], bool] = getattr(torch._C, "_are_functorch_transforms_active", bool)
_has_modes: Callable[[], int] = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 1)


def _keeps_graph() -> bool:
    """Return whether the running backward pass has `retain_graph=True`."""
    try:
        return torch._C._autograd._get_current_graph_task_keep_graph()
    except (AttributeError, TypeError):  # It is not public. The state then goes with the graph.
        return True


class Bridged(torch.autograd.Function):
    """A call into another framework, as one node of torch's graph."""

    @staticmethod
    def forward(
        ctx: Any, call: Call, anchors: list[Tensor | None], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        outputs, ctx.state = call.vjp(inputs, ctx.needs_input_grad[2:])
        ctx.call, ctx.anchors = call, anchors
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if (state := ctx.state) is None:
            raise GradientError(
                "An earlier backward pass freed this bridged call's state. "
                "Pass retain_graph=True to that pass."
            )
        call, anchors = ctx.call, ctx.anchors
        if not _keeps_graph():
            ctx.call = ctx.state = ctx.anchors = None
        if torch.is_grad_enabled() or any(map(_is_transformed, cotangents)):
            return None, None, *differentiable_gradients(call, state, anchors, cotangents)
        if state.copy:
            return None, None, *state(list(map(dense, cotangents)))
        loans: list[Callable[[], None]] = []
        try:
            return None, None, *state([_seed(cotangent, loans) for cotangent in cotangents])
        finally:
            for settle in loans:
                settle()


# The base class's method skips the checks for transforms, which `attach` has made.
_apply: Any = super(torch.autograd.Function, Bridged).apply


class TorchEngine(Engine):
    def tracks(self, x: Tensor) -> bool:
        return (x.requires_grad and torch.is_grad_enabled()) or _is_transformed(x)

    def is_tracing(self) -> bool:
        return _in_transform() or _tracer() is not None

    def is_recording(self) -> bool:
        return torch.is_grad_enabled()

    def closes_over(self, outputs: Sequence[Tensor]) -> bool:
        return any(hasattr(node, "variable") for node in nodes(outputs))  # It is a leaf's.

    def attach(self, call: Call, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if tracer := _tracer():
            raise call.refuse(tracer)
        if _in_transform() or any(map(_is_transformed, inputs)):
            return transformable_call(call, inputs)
        anchors = [_anchor(x) if x.requires_grad else None for x in inputs]
        return _apply(call, anchors, *inputs)  # type: ignore[no-any-return]

    def vjp(self, function: Flat, inputs: Sequence[Tensor]) -> Run:
        with torch.inference_mode(False), torch.enable_grad():
            leaves = list(map(leaf, inputs))
            outputs, rest = function(*Entry.apply(*leaves))  # type: ignore[no-untyped-call]
        return outputs, rest, Graph(leaves, outputs)

    def vmap(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Sequence[Any]:
        return torch.vmap(function, randomness="different")(*inputs)

    def trace(self, function: Callable[..., None], inputs: Sequence[Spec]) -> None:
        # It needs non-public modules. Without them, only calls that declare no shapes fail.
        from bridgecore_torch._dry_run import dry_run

        dry_run(function, inputs)

    def shield(self, function: Callable[..., Any]) -> Callable[..., Any]:
        # Importing the compiler takes seconds, and until then nothing is compiled.
        return torch.compiler.disable(function) if "torch._dynamo" in sys.modules else function

    def equal(self, x: Tensor, y: Tensor) -> bool:
        if (x.shape, x.dtype, x.device) != (y.shape, y.dtype, y.device):
            return False
        if x.data_ptr() == y.data_ptr() and x.stride() == y.stride():
            return True
        is_small = x.nbytes <= _CHEAP_COPY_BYTES and x.dtype in _COMPARABLE
        return (is_small and torch.equal(x, y)) or torch.equal(_words(x), _words(y))

    def lend(self, x: Tensor) -> tuple[Tensor, Callable[[], None]] | None:
        """Sharing with NumPy locks a storage's size for good, so a twin is shared in its place."""
        is_plain = x.is_cpu and x.layout is torch.strided and not (x.is_conj() or x.is_neg())
        if not is_plain or x.is_nested or not x.numel() or traits_of(x).opaque or not x.data_ptr():
            return None
        if not x.untyped_storage().resizable():
            return None
        view = _ops.peek(x)
        twin, reference = _ops.from_host(view).requires_grad_(x.requires_grad), weakref.ref(view)

        def settle() -> None:
            if reference() is not None:
                gc.collect(0)  # JAX lets go of memory in a callback of the collector.
            if reference() is not None:  # A result or the function holds on to the memory.
                _ops.to_host(x)

        return twin, settle


def _seed(cotangent: Tensor | None, loans: list[Callable[[], None]]) -> Tensor | None:
    """Return what to share in place of a cotangent, which may be the user's own tensor."""
    if (x := dense(cotangent)) is None or not x.is_cpu:
        return x
    if x.nbytes <= _CHEAP_COPY_BYTES:
        return x.clone()
    if (loan := ENGINE.lend(x)) is None:
        return x
    loans.append(loan[1])
    return loan[0]


def _words(x: Tensor) -> Tensor:
    """Return the bits as the widest integers that fit: NaN equals itself, and there are fewer."""
    flat = x.detach().resolve_conj().resolve_neg().reshape(-1)
    if flat.stride() != (1,) or flat.storage_offset():
        flat = flat.clone(memory_format=torch.contiguous_format).as_strided(flat.shape, (1,))
    return flat.view(_WORDS[flat.itemsize if flat.nbytes % 8 else 8])


def _is_transformed(x: Tensor | None) -> bool:
    return x is not None and (
        debug_unwrap(x, recurse=False) is not x or unpack_dual(x)[1] is not None
    )


def _tracer() -> str | None:
    """Return the name of an active tracer that would take a call's results for constants."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return "torch.jit.trace"
    proxies = _has_modes() and sys.modules.get("torch.fx.experimental.proxy_tensor")
    return "make_fx or torch.func.linearize" if proxies and proxies.get_proxy_mode() else None


def _anchor(x: Tensor) -> Tensor:
    """Return a tensor whose gradient goes where that of `x` goes now, whatever is written to it."""
    if x.is_leaf:
        return x
    if x.nbytes <= _CHEAP_COPY_BYTES:
        return x.clone()
    anchor: Tensor = Entry.apply(x)[0]  # type: ignore[no-untyped-call]
    anchor.data = x.new_empty(()).expand(x.shape)
    return anchor


ENGINE = TorchEngine()
