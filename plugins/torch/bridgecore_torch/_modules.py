"""Takes a torch module apart, for `bridge_module`.

Each call runs on a new copy of the module's Python objects, with that call's weights in it.
`functional_call` swaps them into one module and out again, which is wrong beside another thread,
and for checkpointing, which runs layers again in the backward pass.
"""

from __future__ import annotations

import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import debug_unwrap
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from bridgecore import NoRouteError
from bridgecore.plugin import Parts, Weights

_seeding = threading.RLock()


def take_apart(module: nn.Module) -> Parts:
    parameters = dict(module.named_parameters())
    weights: Weights = parameters | dict(module.named_buffers())
    _check(module, weights)
    blanks = {name: torch.empty_like(x, device="meta") for name, x in weights.items()}
    blanks |= {name: nn.Parameter(blanks[name], x.requires_grad) for name, x in parameters.items()}
    blank = _copy(module, {id(weights[name]): x for name, x in blanks.items()}, _own_tensor)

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
        address = x.data_ptr() if x.requires_grad and x.layout is torch.strided else 0
        if address and (other := owners.setdefault(address, name)) != name:
            raise NoRouteError(
                f"{other!r} and {name!r} are two parameters over the same memory, and their copies "
                "would train apart. Tie them by assigning one Parameter to both."
            )


class _Runner:
    """Runs copies of a blank module."""

    def __init__(self, blank: nn.Module, blanks: Weights, originals: Weights) -> None:
        self._blank, self._blanks = blank, blanks
        self._originals = WeakIdKeyDictionary({x: name for name, x in originals.items()})
        self._watched_modes: set[bool] = set()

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
        for name, x in weights.items():
            if not isinstance(blank := self._blanks[name], nn.Parameter):
                # The caller may keep integers in 32 bits. The module may write to a buffer.
                dtype = x.dtype if blank.is_floating_point() else blank.dtype
                weights[name] = x.to(dtype, copy=True)
        module = _copy(self._blank, {id(self._blanks[name]): x for name, x in weights.items()})
        if training != module.training:  # Otherwise the layers that were put in eval mode stay so.
            module.train(training)
        is_new = training not in self._watched_modes
        with _seeded(seed), _Watch(self._originals) if is_new else nullcontext():
            result = module(*args, **kwargs)
        if is_new:
            _refuse_counters(self._blank, module)
            self._watched_modes.add(training)
        return result, {name: x.detach() for name, x in module.named_buffers()}


class _Watch(TorchFunctionMode):
    """Refuses a run that reaches the source's own weights, which would not be trained."""

    def __init__(self, originals: WeakIdKeyDictionary) -> None:
        super().__init__()
        self._originals = originals

    def __torch_function__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for value in (*args, *(kwargs or {}).values()):
            for x in value if isinstance(value, (list, tuple)) else [value]:
                if isinstance(x, Tensor) and x in self._originals:
                    raise NoRouteError(
                        f"The module reaches {self._originals[x]!r} through a closure, a global or "
                        "an object that is no module, where bridge_module cannot replace it. Reach "
                        "it through the module's attributes, as a method does."
                    )
        return op(*args, **(kwargs or {}))


def _refuse_counters(before: nn.Module, after: nn.Module) -> None:
    """Raise if a run added one to a plain attribute, which the next run would not see."""
    layers = dict(after.named_modules())
    for path, layer in before.named_modules():
        for name, count in vars(layer).items():
            found = getattr(layers.get(path), name, None)
            if type(count) is int is type(found) and found == count + 1:
                raise NoRouteError(
                    f"{type(layer).__name__} counts in its attribute {name!r}, but only parameters "
                    "and buffers last from one call to the next. Make it a buffer."
                )


def _own_tensor(x: Tensor) -> Tensor:
    return x.detach().clone()


def _copy(
    value: Any, copies: dict[int, Any], tensor: Callable[[Tensor], Tensor] | None = None
) -> Any:
    """Return a copy of the modules in a value and of what holds them. Other objects are shared.

    `copies` gives the replacements by id. `tensor` copies the tensors that are not among them.
    """
    cls = type(value)
    if id(value) in copies:
        return copies[id(value)]
    if cls in (dict, OrderedDict):
        copy = copies[id(value)] = cls()
        for key, item in value.items():
            copy[key] = _copy(item, copies, tensor)
    elif cls in (list, tuple, set):
        copy = copies[id(value)] = cls([_copy(item, copies, tensor) for item in value])
    elif isinstance(value, nn.Module):
        copy = copies[id(value)] = object.__new__(cls)
        vars(copy).update(_copy(vars(value), copies, tensor))
    elif cls is MethodType:
        copy = MethodType(value.__func__, _copy(value.__self__, copies, tensor))
    elif cls is partial:
        function, *args = (_copy(item, copies, tensor) for item in (value.func, *value.args))
        copy = partial(function, *args, **_copy(value.keywords, copies, tensor))
    elif tensor and isinstance(value, Tensor):
        copy = copies[id(value)] = tensor(value)
    else:
        return value
    return copy


@contextmanager
def _seeded(seed: Tensor | None) -> Iterator[None]:
    """Seed torch's generators for the block, and then put back their state."""
    seeds = None if seed is None else debug_unwrap(seed)  # Under vmap there is one for each row.
    if type(seeds) is not Tensor:  # A trace has fake tensors, and draws nothing.
        yield
        return
    device, number = seeds.device, hash(tuple(seeds.flatten().tolist()))
    others = [] if seeds.is_cpu else [device]
    with _seeding, torch.random.fork_rng(others, device_type=device.type):
        torch.default_generator.manual_seed(number)
        for other in others:
            state = torch.Generator(other).manual_seed(number).get_state()
            torch.get_device_module(other).set_rng_state(state, other)
        yield
