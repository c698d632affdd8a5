"""The annotations of a document's tensor fields."""

from __future__ import annotations

import re
from collections.abc import Sequence
from types import EllipsisType
from typing import Annotated, Any, ClassVar

from bridgecore import ArgumentError
from bridgecore.plugin import NUMERIC, resolve

Axis = int | str | EllipsisType | None

# Single letters are NumPy's codes too, but they are the usual names for axes.
_DTYPE = re.compile(
    r"(\w+\.)*(u?(int|long|short|byte)\d*|[bc]?(float|double|half)(\d\w*)?|complex\d*|bool_?"
    r"|str|string|object|(datetime|timedelta)64.*|(fp?|bf|[iu])(8|16|32|64)|[fi]4|u1|[<>=|][a-z]\d+)"
)


def _is_dtype(axis: object) -> bool:
    if isinstance(axis, str):
        return axis in NUMERIC or bool(_DTYPE.fullmatch(axis.strip().lower()))
    return isinstance(axis, type) or "dtype" in type(axis).__name__.lower()


class Shape:
    """The shape that a tensor field must have, for use in `Annotated`.

    An axis is a length, `None` for any length, or a name, whose length must be the same wherever
    it appears in one document. One `...` stands for any number of axes.

    Attributes:
        rank: The number of axes, or the least number if there is a `...`.
        lengths: The position and length of each fixed axis. After `...`, positions are negative.
        names: The position and name of each named axis.
    """

    __module__ = "bridgecore.documents"

    def __init__(self, *axes: Axis) -> None:
        for axis in filter(_is_dtype, axes):
            raise ArgumentError(
                f"{axis!r} is a dtype, and a field's brackets hold only its axes. Leave it out, "
                "and cast with convert(documents, dtype=...); or give the axis another name."
            )
        valid = all(
            isinstance(axis, Axis)
            and not (isinstance(axis, bool) or (isinstance(axis, int) and axis < -1))
            for axis in axes
        )
        if not valid or axes.count(...) > 1:
            raise ArgumentError(
                f"{axes} is no shape. Use lengths, names, None and at most one '...'."
            )
        self.axes = tuple(None if axis == -1 else axis for axis in axes)
        self.rank = len(axes) - axes.count(...)
        gap = axes.index(...) if ... in axes else len(axes)
        placed = [(at - len(axes) * (at > gap), axis) for at, axis in enumerate(self.axes)]
        self.lengths = [(at, int(axis)) for at, axis in placed if isinstance(axis, int)]
        self.names = [(at, axis) for at, axis in placed if isinstance(axis, str)]

    def match(self, shape: Sequence[int | None]) -> list[tuple[str, int | None]] | None:
        """Return the lengths of the named axes, or None if the shape does not fit."""
        if len(shape) != self.rank and (len(shape) < self.rank or ... not in self.axes):
            return None
        for at, length in self.lengths:
            if shape[at] not in (length, None):
                return None
        return [(axis, shape[at]) for at, axis in self.names]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and self.axes == other.axes

    def __hash__(self) -> int:
        return hash(self.axes)

    def __repr__(self) -> str:
        return f"Shape({', '.join('...' if axis is ... else repr(axis) for axis in self.axes)})"


class FieldType:
    """The base of names such as `TorchTensor`, which import their framework only when used."""

    reference: ClassVar[str]

    def __class_getitem__(cls, axes: Axis | tuple[Axis, ...]) -> Any:
        shape = Shape(*axes) if isinstance(axes, tuple) else Shape(axes)
        return Annotated[resolve(cls.reference), shape]


def field_type(name: str, reference: str) -> Any:
    """Return the name for fields of the tensor class `"module:Class"`, bare or with a shape."""
    doc = f"A document's tensor field. `{name}[3, 224, 224]` also fixes its shape."
    return type(name, (FieldType,), {"reference": reference, "__doc__": doc})
