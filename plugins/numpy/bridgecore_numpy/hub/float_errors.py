"""Calls NumPy under fixed settings for floating-point errors, whatever the caller's are.

`np.errstate` takes several times as long as a small cast. NumPy 2 keeps the settings in a context
variable, so there a context that already has them is entered instead.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np


class _Settings:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with np.errstate(**self._settings):
            return function(*arguments)


def _under(**settings: Any) -> Callable[[], Any]:
    """Return `enter`, for `enter().run(function, *arguments)`."""
    if int(np.__version__.partition(".")[0]) < 2:
        return lambda: _Settings(settings)
    context = contextvars.Context()
    context.run(np.seterr, **settings)
    return context.copy  # Only one thread at a time can be in a context.


quietly = _under(all="ignore")
raising_overflow = _under(all="ignore", over="raise")
