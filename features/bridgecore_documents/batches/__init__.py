"""`stack` and `concat`, and the rows of a tensor, in any framework."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from bridgecore.plugin import untraced


def stack(
    items: Iterable[Any],
    to: str | type | None = None,
    *,
    like: object = None,
    dtype: object = None,
    device: object = None,
    pad: object = None,
    layout: object = None,
    keep: type | tuple[type, ...] | None = None,
) -> Any:
    """Return the items as the rows of one new tensor, or of one container of tensors.

    Mixed dtypes are promoted exactly, or raise. The options are those of `convert`; without a
    target, the result is of the first item's kind. Items of different lengths need `pad=` or
    `layout="ragged"`.
    """
    return untraced(_join, "stack", items, to, like, dtype, device, keep, pad, layout)


def collate(
    samples: Iterable[Any],
    to: str | type | None = None,
    *,
    pad: object = None,
    layout: object = None,
    dtype: object = None,
    device: object = None,
    keep: type | tuple[type, ...] | None = None,
) -> Any:
    """Return training samples as one batch. It, or a `partial` of it, is a `collate_fn`.

    It is `stack`, except that numbers and lists of them become tensors too, that a tuple is always
    a record, and that text stays a list.
    """
    return untraced(_join, "collate", samples, to, None, dtype, device, keep, pad, layout)


def concat(
    batches: Iterable[Any],
    to: str | type | None = None,
    *,
    like: object = None,
    dtype: object = None,
    device: object = None,
    keep: type | tuple[type, ...] | None = None,
) -> Any:
    """Return the batches' rows, one after another, as one. It is otherwise like `stack`."""
    return untraced(_join, "concat", batches, to, like, dtype, device, keep, None, None)


def _join(*arguments: Any) -> Any:
    """Import the code that joins, which needs NumPy, and leave it in this function's place."""
    from bridgecore_documents.batches.calls import serve

    globals()["_join"] = serve
    return serve(*arguments)
