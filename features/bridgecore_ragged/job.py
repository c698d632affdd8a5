"""One value's rows on their way to one target: what every ragged route needs to know."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bridgecore import LossError, convert
from bridgecore.extend import HOST, Graph, Kind, Request
from bridgecore.plugin import Traits, c_contiguous
from bridgecore_documents.batches.views import described
from bridgecore_ragged import HUB, LAYOUT, dense
from bridgecore_ragged.padding import Pad
from bridgecore_ragged.reading import AsRows, read

_PYTHON_OBJECTS = Traits()


class Wish(NamedTuple):
    """What a call adds to its request: padding, or a `RaggedTensor` whatever the framework."""

    pad: Pad | None = None
    is_plain: bool = False


_NO_WISH = Wish()


@lru_cache(maxsize=1024)
def changed(request: Request, **changes: Any) -> Request:
    """Return `dataclasses.replace(request, **changes)`, which is too slow to run for each call."""
    return replace(request, **changes)


class Job:
    """The rows of a source, and what the call asks for.

    Attributes:
        asked: The call's request.
        request: The request for the values, without the ragged options.
        source_kind: The kind of the source, or None for a list of rows.
        values: The flat values: a dense tensor, an Arrow array or a Python list.
        kind: Their kind, or None for a list.
        kinds: What the result may be.
        copies: The reason and the bytes of each copy that is made outside the dense route.
    """

    def __init__(self, asked: Request, value: Any) -> None:
        self.asked, self.graph = asked, asked.graph
        self.wish = asked.extra if isinstance(asked.extra, Wish) else _NO_WISH
        self.source = value.source if isinstance(value, AsRows) else value
        is_list = isinstance(self.source, (list, tuple))
        self.source_kind = None if is_list else self.graph.kind_of(self.source)
        pads = self.wish.pad is not None
        self.reading = read(self.graph, self.source, pads=pads, kind=self.source_kind)
        self.rows = self.reading.rows
        self.values = self.rows.flat_values
        self.kind: Kind | None = None
        if hasattr(self.values, "shape"):
            self.kind = described(self.graph, self.values)[0]
        elif type(self.values) is not list:
            self.kind = self.graph.kind_of(self.values)
        self.is_dense = self.kind is not None and self.kind.family.is_dense
        self.request = changed(asked, layout=None, extra=None)
        self.copies: list[tuple[str, int | None]] = []
        if self.reading.copied:
            self._note_copy(self.reading.copied, is_own=self.reading.is_own)
        self.kinds = asked.kinds or self._own_kinds()

    def traits(self) -> Traits:
        """Return the values' traits. Only a conversion tells those of a list."""
        if self.is_dense:
            return described(self.graph, self.values)[1]
        return self.kind.describe(self.values) if self.kind else _PYTHON_OBJECTS

    def dense_kinds(self) -> tuple[Kind, ...]:
        """Return the kinds for the values. A `RaggedTensor` or a column leaves them their own."""
        goal, own = self.kinds[0], self.kind
        if goal.name != HUB and not goal.family.by_column:
            return self.kinds if goal.family.is_dense else kinds_of(self.graph, goal.framework)
        if own is None or not self.is_dense or own.role == "source":
            return kinds_of(self.graph, HOST)
        return (own,) if own.role == "variant" else kinds_of(self.graph, own.framework)

    def tensor_kinds(self) -> tuple[Kind, ...]:
        """Return the kinds for a result that is no longer ragged."""
        if self.kinds[0].layout != LAYOUT:
            return self.kinds
        # A new parameter or variable would be cut off from the gradient of the old one.
        framework = (kinds := self.dense_kinds())[0].framework
        return (
            kinds_of(self.graph, framework)
            if framework in self.graph.engines and framework != HOST
            else kinds
        )

    def row_shape(self) -> tuple[int, ...]:
        """Return the shape of one of the values."""
        if self.kind is None:
            return ()
        return tuple((self.values if self.is_dense else convert(self.values[:0], HOST)).shape)[1:]

    def reshape(self, shape: tuple[int, ...]) -> None:
        """Give the values another shape, and note if that copied them."""
        graph, before = self.graph, self.values
        self.values = after = dense.reshape(before, shape)
        if c_contiguous in graph.kind_of(before).describe(before).unmet:
            is_view = type(before) is np.ndarray and np.may_share_memory(before, after)
            if not is_view and c_contiguous in graph.kind_of(after).describe(after).met:
                self._note_copy("its values are not row-major", is_own=type(before) is np.ndarray)

    def refuse_null_rows(self) -> None:
        """Raise for a null row, unless `fill=` makes it an empty one."""
        for depth, level in enumerate(self.rows.levels()):
            if level.null_rows is not None and not self.asked.fill:
                raise LossError(
                    f"Row {int(level.null_rows.argmax())}{f' along axis {depth}' * bool(depth)} is "
                    "null, and a tensor has no null rows. Pass fill= to make it an empty row."
                )

    def _own_kinds(self) -> tuple[Kind, ...]:
        """Return the kinds for a call without a target."""
        kind = self.source_kind or self.kind
        first = self.source[0] if isinstance(self.source, (list, tuple)) and self.source else None
        if self.kind is self.graph.host() and hasattr(type(first), "__array_namespace__"):
            kind = self.graph.kind_of(first)  # Rows of an array API library were read as NumPy's.
        if kind is None or (kind.role == "source" and kind.layout != LAYOUT):
            return kinds_of(self.graph, HOST)
        if kind.layout == "column" and self.wish.pad:  # A padded matrix is no column.
            return kinds_of(self.graph, HOST)
        is_kept = kind.layout == LAYOUT and kind.role != "source" and not self.wish.pad
        return (kind,) if kind.name == HUB or is_kept else kinds_of(self.graph, kind.framework)

    def _note_copy(self, reason: str, *, is_own: bool) -> None:
        """Values that are certainly the call's own, and can be written, need no second copy."""
        self.copies.append((reason, getattr(self.values, "nbytes", None)))
        if is_own and self.kind and self.kind.writable:
            self.request = changed(self.request, copy=None, readonly=True)


@lru_cache(maxsize=256)
def kinds_of(graph: Graph, name: str) -> tuple[Kind, ...]:
    """Return the kinds that `to=name` stands for."""
    return graph.named(name)
