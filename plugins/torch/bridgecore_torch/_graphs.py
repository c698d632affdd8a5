"""The graph that a bridged torch function recorded. Every derivative of the run comes from it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from bridgecore import GradientError
from bridgecore.plugin import Tape

Tensors = Sequence[Tensor | None]


class Entry(torch.autograd.Function):
    """Gives leaves' memory as tensors that are no leaves, so that a function may write to them."""

    @staticmethod
    def forward(ctx: Any, *leaves: Tensor) -> Tensors:
        ctx.set_materialize_grads(False)
        return tuple(map(Tensor.detach, leaves))

    @staticmethod
    def backward(_ctx: Any, *cotangents: Tensor | None) -> Tensors:
        return cotangents


class Graph(Tape):
    """A run's graph. Its backward passes are recorded too, if they are to be differentiated."""

    def __init__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.inputs, self._outputs, self._depth = inputs, outputs, 0

    def __call__(self, cotangents: Tensors) -> Tensors | None:
        if not any(output.requires_grad for output in self._outputs):
            return None
        return self._pull_back(self._outputs, self.inputs, cotangents)

    def replay(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Callable[..., Any]]:
        return self._outputs, self

    def vjp(
        self, function: Callable[..., list[Tensor]], inputs: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Callable[..., Any]]:
        inputs = list(map(leaf, inputs))
        self._depth += 1
        try:
            outputs = function(*inputs)
        finally:
            self._depth -= 1
        return outputs, partial(self._pull_back, outputs, inputs)

    def ones_like(self, x: Tensor) -> Tensor:
        return torch.ones_like(x)

    @contextmanager
    def context(self) -> Iterator[None]:
        with torch.inference_mode(False), torch.enable_grad():
            yield

    def _pull_back(
        self, outputs: Sequence[Tensor], leaves: Sequence[Tensor], cotangents: Tensors
    ) -> Tensors:
        pairs = zip(outputs, cotangents, strict=True)
        seeded = [(end, seed) for end, seed in pairs if seed is not None and end.requires_grad]
        if not seeded:
            return [None] * len(leaves)
        ends, seeds = zip(*seeded, strict=True)
        # Only the caller knows whether another pass follows. The graph goes with this object.
        grad = partial(torch.autograd.grad, ends, leaves, retain_graph=True, allow_unused=True)
        if not self._depth:
            gradients = grad(seeds)
            if any(gradient is None for gradient in gradients):
                _custom_nodes(ends)
            return list(map(dense, gradients))
        custom = _custom_nodes(ends)
        hooks = [node.register_hook(partial(_require_graph, node.name())) for node in custom]
        try:
            return list(map(dense, grad(list(map(leaf, seeds)), create_graph=True)))
        finally:
            for hook in hooks:
                hook.remove()


def _custom_nodes(outputs: Sequence[Tensor]) -> list[Any]:
    """Return the nodes of custom functions. Raise for one that hides the weights that it uses."""
    custom: list[Any] = [node for node in nodes(outputs) if isinstance(node, BackwardCFunction)]
    if any(node.name() == "CheckpointFunctionBackward" for node in custom):
        raise GradientError(
            "This bridged function has a reentrant checkpoint, which hides the weights in it from "
            "the gradient. Pass use_reentrant=False to checkpoint."
        )
    return custom


def _require_graph(name: str, gradients: Tensors, cotangents: Tensors) -> None:
    """Raise if a custom backward function was not recorded, as torch would take it for constant."""
    if not any(seed is not None and seed.requires_grad for seed in cotangents):
        return
    for gradient in gradients:
        if gradient is None or (gradient.requires_grad and not _is_marked_once(gradient)):
            continue
        if gradient.requires_grad or gradient.any():
            raise GradientError(
                f"{name} in this bridged function can be differentiated only once, so it has no "
                "second or forward-mode derivative. Write it in torch's own operations."
            )


def _is_marked_once(gradient: Tensor) -> bool:
    return gradient.grad_fn is not None and gradient.grad_fn.name() == "torch::autograd::Error"


def nodes(outputs: Sequence[Tensor]) -> Iterator[Any]:
    """Yield the nodes that the outputs depend on, up to the inputs of bridged functions."""
    pending = [torch.autograd.graph.get_gradient_edge(x).node for x in outputs if x.requires_grad]
    seen = set()
    while pending:
        if (node := pending.pop()) not in seen and node.name() != f"{Entry.__name__}Backward":
            seen.add(node)
            yield node
            pending += [earlier for earlier, _ in node.next_functions if earlier]


def leaf(x: Tensor) -> Tensor:
    """Return the tensor, which must be the bridge's own, as one that requires grad."""
    return (x.clone() if x.is_inference() else x).requires_grad_()


def dense(x: Tensor | None) -> Tensor | None:
    return x if x is None or x.layout is torch.strided else x.to_dense()
