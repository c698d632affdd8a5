"""Takes a torch module apart, for `bridge_module`.

Each call runs on a new copy of the module's Python objects, with that call's weights in it.
`functional_call` swaps them into one module and out again, which is wrong beside another thread,
and for checkpointing, which runs layers again in the backward pass.
"""

from __future__ import annotations

import copy
import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import debug_unwrap
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from bridgecore import NoRouteError
from bridgecore.plugin import Parts, Weights
from bridgecore_torch._attributes import (
    IN_DRY_RUN,
    copy_of,
    differences,
    name_of,
    own_tensor,
    recorded_tensors,
    stand_ins,
)

_seeding = threading.RLock()


def take_apart(module: nn.Module) -> Parts:
    parameters, weights = dict(module.named_parameters()), _weights_of(module)
    _check(module, weights)
    blanks = {name: torch.empty_like(x, device="meta") for name, x in weights.items()}
    blanks |= {name: nn.Parameter(blanks[name], x.requires_grad) for name, x in parameters.items()}
    blank = _with_blanks(module, blanks)

    @torch.no_grad()
    def assign(values: Weights) -> None:
        for name, value in values.items():
            weights[name].copy_(value)

    return Parts(
        "torch",
        {name: x.detach() for name, x in weights.items()},
        {name: x.requires_grad for name, x in parameters.items()},
        _Runner(blank, blanks, weights),
        inspect.signature(module.forward),
        blank,
        assign,
        module.training,
    )


def _check(module: nn.Module, weights: Weights) -> None:
    if any(isinstance(each, torch.jit.ScriptModule) for each in module.modules()):
        raise NoRouteError(
            "A TorchScript module keeps its weights outside Python. Pass the original module."
        )
    owners: dict[int, str] = {}
    for name, x in weights.items():
        if nn.parameter.is_lazy(x):
            raise NoRouteError(f"{name!r} has no shape yet. Call the lazy module once first.")
        if x.requires_grad and getattr(x, "_backward_hooks", None):
            raise NoRouteError(
                f"{name!r} has a gradient hook, which its copy would lack. Remove the hook, and "
                "change the gradient in the framework that trains."
            )
        address = x.data_ptr() if x.requires_grad and x.layout is torch.strided else 0
        if address and (other := owners.setdefault(address, name)) != name:
            raise NoRouteError(
                f"{other!r} and {name!r} are two parameters over the same memory, and their copies "
                "would train apart. Tie them by assigning one Parameter to both."
            )
    storages = {weights[name].untyped_storage().data_ptr(): name for name in owners.values()}
    for path, x in recorded_tensors(module).items():
        if viewed := storages.get(x.untyped_storage().data_ptr()):
            raise NoRouteError(
                f"The attribute {name_of(path)!r} is a view of {viewed!r}, and would not follow "
                "its training. Take the view in forward."
            )


class _Runner:
    """Runs copies of a blank module. The first calls in each mode check that this is exact."""

    def __init__(self, blank: nn.Module, blanks: Weights, originals: Weights) -> None:
        self._blank, self._blanks = blank, blanks
        self._originals = WeakIdKeyDictionary({x: name for name, x in originals.items()})
        self._checked_modes: set[bool] = set()
        self._after_first_call: dict[bool, nn.Module] = {}

    def __call__(
        self,
        parameters: Weights,
        state: Weights,
        seed: Tensor | None,
        training: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> tuple[Any, Weights]:
        weights = parameters | {name: x.detach() for name, x in state.items()}
        call = _Call(weights, seed, training, args, kwargs)
        if training in self._checked_modes:
            module, result = self._run(self._blank, call)
        else:
            with _Watch(self._originals) as watch:
                module, result = self._run_and_check(call, watch)
        return result, {name: x.detach() for name, x in module.named_buffers()}

    def _run(self, blank: nn.Module, call: _Call, *, extra: bool = False) -> tuple[nn.Module, Any]:
        copies: dict[int, Any] = {}
        for name, x in call.weights.items():
            if not isinstance(place := self._blanks[name], nn.Parameter):
                # The caller may keep integers in 32 bits. The module may write to a buffer.
                x = x.to(x.dtype if place.is_floating_point() else place.dtype, copy=True)
            copies[id(place)] = x
        if extra or IN_DRY_RUN.get():
            stand_ins(blank, copies)
        module = copy_of(blank, copies)
        if call.training != module.training:  # Otherwise layers that were put in eval mode stay so.
            module.train(call.training)
        with _seeded(call.seed, call.weights):
            return module, module(*call.args, **call.kwargs)

    def _run_and_check(self, call: _Call, watch: _Watch) -> tuple[nn.Module, Any]:
        """Refuse a module whose attributes carry state. Caches and scratch values are harmless.

        If the first call changes an attribute, the second also runs as it would have in torch, on
        the changed module. The two runs must agree.
        """
        if (used := self._after_first_call.get(call.training)) is not None:
            seed = torch.randint(2**31 - 1, ()) if call.seed is None else call.seed
            call = call._replace(seed=seed)
            args, kwargs = copy.deepcopy((call.args, call.kwargs))
            twin, expected = self._run(used, call._replace(args=args, kwargs=kwargs), extra=True)
        module, result = self._run(self._blank, call)
        if not watch.saw_only_values:
            return module, result
        after = _with_blanks(module, self._blanks)
        if used is None and differences(self._blank, after):
            self._after_first_call[call.training] = after
            return module, result
        if used is not None:
            twin = _with_blanks(twin, self._blanks)
            moving = {*differences(used, twin)} & {*differences(after, twin)}
            if moving or differences(result, expected):
                path = next(iter(moving or differences(self._blank, used)))
                raise NoRouteError(
                    f"{type(module).__name__} keeps state in its attribute {name_of(path)!r}, but "
                    "only parameters and buffers last from one call to the next. Make it a buffer."
                )
        self._checked_modes.add(call.training)
        self._after_first_call.pop(call.training, None)
        return module, result


class _Call(NamedTuple):
    weights: Weights
    seed: Tensor | None
    training: bool
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class _Watch(TorchFunctionMode):
    """Refuses a run that reaches the source's own weights, which would not be trained."""

    def __init__(self, originals: WeakIdKeyDictionary) -> None:
        super().__init__()
        self._originals, self.saw_only_values = originals, True

    def __torch_function__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is Tensor.__deepcopy__:  # torch's own takes only the leaves of a graph.
            return own_tensor(args[0])
        values = (*args, *(kwargs or {}).values())
        for x in chain.from_iterable(v if isinstance(v, (list, tuple)) else [v] for v in values):
            if not isinstance(x, Tensor):
                continue
            # A trace has fake tensors, and vmap has wrappers.
            self.saw_only_values &= type(x) in (Tensor, nn.Parameter) and debug_unwrap(x) is x
            if x in self._originals:
                raise NoRouteError(
                    f"The module reaches {self._originals[x]!r} through a closure, a global or an "
                    "object that is no module, where bridge_module cannot replace it. Reach it as "
                    "a method does. For a compiled module, pass the original one."
                )
        return op(*args, **(kwargs or {}))


def _weights_of(module: nn.Module) -> Weights:
    return dict(chain(module.named_parameters(), module.named_buffers()))


def _with_blanks(module: nn.Module, blanks: Weights) -> nn.Module:
    """Return a copy of the module with these in the places of its weights."""
    copies = {id(x): blanks[name] for name, x in _weights_of(module).items() if name in blanks}
    return copy_of(module, copies, own_tensor)  # type: ignore[no-any-return]


@contextmanager
def _seeded(seed: Tensor | None, weights: Weights) -> Iterator[None]:
    """Seed torch's generators for the block, and then put back their state."""
    seeds = None if seed is None else debug_unwrap(seed)  # Under vmap there is one for each row.
    if type(seeds) is not Tensor:  # A trace has fake tensors, and draws nothing.
        yield
        return
    number = hash(tuple(seeds.flatten().tolist()))
    devices = list({x.device for x in (seeds, *weights.values()) if not x.is_cpu})
    platform = devices[0].type if devices else "cpu"
    with _seeding, torch.random.fork_rng(devices, device_type=platform):
        torch.default_generator.manual_seed(number)
        for device in devices:
            state = torch.Generator(device).manual_seed(number).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
