"""`bridge`: call a function that was written for one framework from another."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, Literal

from bridgecore import NoRouteError
from bridgecore.extend import type_name


def bridge(
    framework: str | type | ModuleType,
    *,
    result_shapes: object = None,
    dtype: object = None,
    vjp: Callable[..., object] | None = None,
    vmap: Literal["rows", "batched"] = "rows",
    keep: type | tuple[type, ...] | None = None,
) -> Callable[[Callable[..., object]], Callable[..., Any]]:
    """Return a decorator that lets other frameworks call a function, with their gradients.

    Arrays among the arguments arrive in `framework`, and arrays among the results return in the
    caller's framework, on its device. Only arguments are differentiated.

    Args:
        framework: The name or array type of the framework that the function is written for.
        result_shapes: What the function returns, for callers that trace. It is nested like the
            results, with a shape, a `(shape, dtype)` pair or any object with `.shape` and `.dtype`
            for each array. It can also be a function of the call's arguments that returns this.
            Default: trace the function in its own framework.
        dtype: The dtype that arrays arrive in, as for `convert`. A mapping goes by a parameter's
            name or position, or by a key inside an argument.
        vjp: The gradient of a function whose framework has none. `vjp(arguments, result,
            cotangent)` returns a gradient for each of the arguments.
        vmap: Under a caller's `vmap`, `"rows"` calls the function once for each row, and
            `"batched"` calls it once, through its own framework's `vmap`.
        keep: Classes that pass through as they are, as for `convert`.

    Raises:
        GradientError: From a call or its backward pass, if a gradient cannot be carried.
        ShapeError: From a traced call, if its result shapes are unknown or not as declared.
    """
    from bridgecore_bridge.target import Target
    from bridgecore_bridge.wrappers import wrap

    if not isinstance(framework, (str, type, ModuleType)):
        raise NoRouteError(
            f"bridge takes a framework's name or array type, not a {type_name(type(framework))}. "
            'Write @bridge("name") above the function.'
        )
    return partial(wrap, Target.of(framework, result_shapes, dtype, vjp, vmap, keep))
