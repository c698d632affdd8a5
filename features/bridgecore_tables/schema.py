"""What the columns of a batch hold, and how many rows they have."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import count
from typing import Any, Literal, overload

import numpy as np

from bridgecore import ArgumentError, BridgeError, LossError, NoRouteError
from bridgecore.extend import type_name
from bridgecore.plugin import NUMERIC, resolve
from bridgecore.stored import reduced
from bridgecore_tables.column import TEXT
from bridgecore_tables.times import is_time, zone_name

Unknown = Literal["error", "extra"]

_VERSION = 1
"""The format of `Schema.to_dict`. A change gets the next one, and a fixture in tests/stored."""


@dataclass(frozen=True)
class Attribute:
    """What one column holds.

    Attributes:
        name: The column's name.
        dtype: A dtype's name, such as "float32" or "datetime64[us]", or "string", "bytes" or
            "object".
        shape: The shape of one row. A column of scalars has `()`. An axis whose length
            differs from batch to batch is None.
        sparse: Whether the column is a sparse tensor.
        categories: For a column of codes, the value that each code stands for.
        ordered: Whether the categories' order is the values' order.
        zone: The time zone of a column of times, which holds them in UTC.
        arrow_type: The pyarrow type that a column of Python objects was read from. They go back
            to Arrow in it, so that a map is not taken for a list of pairs.
        unknown: What a value outside the categories is: an "error", or the "extra" code
            `len(categories)`, which decodes to null.
        counted: `schema=` or `dtype=` has named the unit of these times, so a framework that has
            no times gets their counts.
    """

    __module__ = "bridgecore"

    name: str
    dtype: str
    shape: tuple[int | None, ...] = ()
    sparse: bool = False
    categories: tuple[Any, ...] | None = None
    ordered: bool = False
    zone: Any = None
    arrow_type: Any = field(default=None, repr=False, compare=False)
    unknown: Unknown = "error"
    counted: bool = field(default=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        if self.unknown not in ("error", "extra"):
            raise ArgumentError(f"unknown must be 'error' or 'extra'; got {self.unknown!r}.")
        if self.categories is not None:
            object.__setattr__(self, "categories", tuple(self.categories))
            if len(set(self.categories)) != len(self.categories):
                raise LossError(f"The categories of {self.name!r} repeat. List each one once.")

    @cached_property
    def codes(self) -> Mapping[Any, int]:
        """The code of each category."""
        return dict(zip(self.categories or (), count()))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(type(self), *(getattr(self, each.name) for each in fields(self)))


def described(attribute: Attribute) -> str:
    """Return what a column holds, for a message."""
    words = ["sparse"] * attribute.sparse + [attribute.dtype]
    words += [f"of shape {attribute.shape}"] * bool(attribute.shape)
    words += [f"in {attribute.zone}"] * (attribute.zone is not None)
    return " ".join(words + ["codes"] * (attribute.categories is not None))


class ByName(Mapping[str, Any]):
    """A mapping in which an int is a position."""

    __slots__ = ("_items",)
    _items: dict[str, Any]

    def __getitem__(self, key: str | int) -> Any:
        if isinstance(key, str) or not hasattr(key, "__index__"):
            return self._items[key]  # type: ignore[index]
        if not -len(self) <= key < len(self):
            raise IndexError(f"There is no column {key}: there are {len(self)}.")
        return list(self._items.values())[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class Schema(ByName):
    """The `Attribute` of each column, by name or by position. A list picks a smaller schema.

    As `schema=`, it holds a table to its columns, order, dtypes and codes. See docs/schemas.md.
    """

    __module__ = "bridgecore"
    __slots__ = ()

    def __init__(self, attributes: Iterable[Attribute] = ()) -> None:
        self._items = {}
        for attribute in attributes:
            if self._items.setdefault(attribute.name, attribute) is not attribute:
                raise LossError(f"Two attributes are named {attribute.name!r}. Rename one.")

    @classmethod
    def of(cls, table: object, unknown: Unknown = "error") -> Schema:
        """Return a table's columns, in order, with their dtypes and categories.

        Text becomes categories. They are sorted, unless the column's type declares them.

        Args:
            table: A table, a column, a list of records, or a stream of tables to read once.
            unknown: "extra" gives the categories that the table lacks one further code.
        """
        return cls(resolve("bridgecore_tables.inference:attributes_of")(table, unknown))

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as plain values that JSON holds, with a format version."""
        return {"version": _VERSION, "columns": list(map(_written, self.values()))}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Schema:
        """Return the schema that `to_dict` wrote, in this release or an earlier one."""
        try:
            if stored["version"] > _VERSION:
                raise NoRouteError(
                    f"This schema has format version {stored['version']}, and this bridgecore "
                    f"reads versions up to {_VERSION}. Upgrade bridgecore."
                )
            return cls(map(_read, stored["columns"]))
        except BridgeError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"This is no stored schema ({type(error).__name__}: {error}). "
                "Pass what Schema.to_dict() returned."
            ) from None

    @overload
    def __getitem__(self, key: str | int) -> Attribute: ...
    @overload
    def __getitem__(self, key: list[str]) -> Schema: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list) or getattr(key, "ndim", 0) == 1:  # Such as a frame's columns.
            return Schema([self[each] for each in key])
        return super().__getitem__(key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and [*self.values()] == [*other.values()]

    def __hash__(self) -> int:
        return hash(tuple(self._items))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(type(self), [*self.values()])

    def __repr__(self) -> str:
        return f"Schema({[*self.values()]!r})"


def _written(attribute: Attribute) -> dict[str, Any]:
    """Return the fields that differ from their defaults."""
    own = {f.name: getattr(attribute, f.name) for f in fields(Attribute) if f.compare}
    own = {name: item for name, item in own.items() if item != getattr(Attribute, name, None)}
    if attribute.shape:
        own["shape"] = list(attribute.shape)
    if attribute.categories is not None:
        own["categories"] = [_word(attribute, word) for word in attribute.categories]
    if attribute.zone is not None:
        own["zone"] = _word(attribute, zone_name(attribute.zone))
    return own


def _word(attribute: Attribute, word: Any) -> Any:
    if isinstance(word, bytes):
        return {"bytes": word.hex()}
    word = word.item() if isinstance(word, np.generic) and word.dtype.kind in "biufU" else word
    if type(word) in (str, int, bool) or (type(word) is float and math.isfinite(word)):
        return word
    raise LossError(
        f"Column {attribute.name!r} has {word!r}, which JSON does not hold. "
        "Make it text before Schema.of, or pickle the schema."
    )


def _read(own: Mapping[str, Any]) -> Attribute:
    if {type(own[name]) for name in ("name", "dtype")} != {str}:
        raise TypeError("a column's name and dtype are text")
    if not (own["dtype"] in (*NUMERIC, *TEXT, "object") or is_time(own["dtype"])):
        raise ValueError(f"{own['dtype']!r} is no dtype")
    if not all(type(own.get(name, [])) is list for name in ("shape", "categories")):
        raise TypeError("a column's shape and categories are lists")
    if not all(size is None or (type(size) is int and size >= 0) for size in own.get("shape", [])):
        raise ValueError(f"{own['shape']!r} is no shape")
    if (words := own.get("categories")) is not None:
        words = [bytes.fromhex(w["bytes"]) if isinstance(w, dict) else w for w in words]
    return Attribute(**{**own, "categories": words})


def count_rows(columns: Mapping[Any, Any]) -> int:
    """Return the length that the columns share, or raise."""
    first: tuple[object, int] | None = None
    along: tuple[object, object] | None = None
    for name, column in columns.items():
        # xarray names its axes, and two that differ have nothing in common but a length.
        if hasattr(type(column), "dims") and isinstance(column.dims, tuple) and column.dims:
            along = along or (name, column.dims[0])
            if column.dims[0] != along[1]:
                raise LossError(
                    f"Column {name!r} runs along {column.dims[0]!r}, and column {along[0]!r} along "
                    f"{along[1]!r}, so their rows do not belong together. Select or transpose "
                    "them to one first dimension, or pass the Dataset's to_dataframe()."
                )
        rows = _length(name, column)
        first = first or (name, rows)
        if rows != first[1]:
            raise LossError(
                f"Column {name!r} has {rows} rows, and column {first[0]!r} has {first[1]}. "
                "Give all columns one length."
            )
    return first[1] if first else 0


def _length(name: object, column: Any) -> int:
    if hasattr(column, "nnz") or not isinstance(column, (str, bytes, Mapping, set, frozenset)):
        try:
            return int(column.shape[0]) if hasattr(column, "shape") else len(column)
        except (IndexError, TypeError, ValueError):
            pass
    raise NoRouteError(
        f"Column {name!r} is a {type_name(type(column))} with no rows. "
        "Pass an array or a list, with one entry for each row. Put a single record in a list."
    )
