"""What `bridge_module(module, "torch")` returns. Importing this imports torch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from bridgecore import LossError, NoRouteError, convert
from bridgecore.plugin import ModuleCall, Weights, traits_of

__all__ = ["BridgedModule"]


class BridgedModule(nn.Module):
    """Another framework's module, with its weights as parameters and buffers of the same names."""

    def __init__(self, call: ModuleCall, weights: Weights) -> None:
        super().__init__()
        self._call = call
        # These go straight into the tables, as a name may be that of a method, such as `modules`.
        for name, x in convert(weights, "torch", copy=True).items():
            *path, last = name.split(".")
            owner: Any = self
            for step in path:
                owner = owner._modules.setdefault(step, nn.Module())
            if name in call.parameters:
                owner._parameters[last] = nn.Parameter(x, call.parameters[name])
            else:
                owner._buffers[last] = x
        self.train(call.training)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the module, and update the buffers."""
        call, state = self._call, self.bridged_weights()
        if self.training:
            self._check_modes()
        parameters = {name: state.pop(name) for name in call.parameters}
        seed, dtype = None, self._cast_dtype(parameters)
        if self.training in call.random_modes:
            seed = torch.randint(2**31 - 1, (), dtype=torch.int32)
        result, changed = call(parameters, state, seed, self.training, args, kwargs)
        for name, x in changed.items():
            state[name].detach().copy_(x.detach())
        return convert([result], dtype=dtype, keep=object)[0] if dtype else result

    def bridged_weights(self) -> Weights:
        """Return the parameters and buffers that a call gets, by the source's names."""
        return {name: self._weight(name) for name in self._call.specs}

    def extra_repr(self) -> str:
        """Name the source's class and framework."""
        return f"{self._call.name}, in {self._call.framework}"

    def _check_modes(self) -> None:
        for name, part in self.named_modules():
            if not part.training:
                raise NoRouteError(
                    f"{name!r} is in eval mode, but it only holds weights, and the layer would "
                    "still train. Put the source's layer in eval mode before you bridge it."
                )

    def _cast_dtype(self, parameters: Weights) -> str | None:
        """Return the dtype that `to` gave the parameters, which float results then have too."""
        if not parameters:
            return None
        call, (name, x) = self._call, next(iter(parameters.items()))
        if (dtype := str(x.dtype).removeprefix("torch.")) == call.specs[name].dtype:
            return None
        if (
            traits_of(probe := convert(torch.empty(0, dtype=x.dtype), call.framework)).dtype
            != dtype
        ):
            raise LossError(
                f"The parameters are {dtype}, but {call.framework} would compute in {probe.dtype}. "
                "Turn on its 64-bit dtypes, as with jax_enable_x64, or cast the module back."
            )
        return dtype

    def _weight(self, name: str) -> Tensor:
        found: Any = self
        for step in name.split("."):
            tables = found._modules, found._parameters, found._buffers
            # Pruning, parametrizations and FSDP put an attribute in a parameter's place.
            own = [table[step] for table in tables if step in table]
            found = own[0] if own else getattr(found, step)
        return found  # type: ignore[no-any-return]
