"""Gives a result the labels of `like=`, by its kind's `label` function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from bridgecore._graph.references import resolve
from bridgecore._planning.request import Request


def labeller(request: Request, like: object) -> Callable[[Any, Any, Any], Any] | None:
    """Return `label(source, whole, result)`, or None if the target has no labels.

    `whole` is what was converted: the source, or the one value that a container stood for.
    """
    if like is None or not request.kinds or request.kinds[0].label is None:
        return None
    give = resolve(request.kinds[0].label)

    def label(source: Any, whole: Any, result: Any) -> Any:
        kind = request.graph.kind_of(whole)
        is_named = (kind.role != "source" and kind.is_named) or kind.family.is_named
        if _takes_source(give):
            named = resolve(is_named)(kind, whole) if is_named else kind.label is not None
            return give(result, like, source, named)
        if not (is_named or kind.label):
            give(result, like)
        return result

    return label


@lru_cache(maxsize=64)
def _takes_source(give: Callable[..., Any]) -> bool:
    return len(inspect.signature(give).parameters) >= 4
