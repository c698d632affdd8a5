"""`columns=` as a mapping, which renames columns and joins several into one matrix."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count, repeat
from typing import Any

import numpy as np

from bridgecore import ArgumentError, BridgeError, LossError, convert
from bridgecore.extend import located
from bridgecore.plugin import NUMERIC, Choice
from bridgecore_numpy.hub import Array, check_exact
from bridgecore_streams import arguments
from bridgecore_streams.readers.columns import ColumnReader, cast_dtype
from bridgecore_streams.readers.rows import Rows, allocate, storage_of
from bridgecore_tables.casting import kernel_for
from bridgecore_tables.column import TEXT, Column
from bridgecore_tables.example import Attribute
from bridgecore_tables.sources import array_column
from bridgecore_tables.table import Table, common_dtype
from bridgecore_tables.tiles import write_pieces

DTypes = str | dict[str, str] | None


def chosen(columns: object, dtype: DTypes) -> tuple[tuple[str, ...] | None, DTypes, Groups | None]:
    """Return the source's columns to read, their `dtype=`, and what regroups them, if anything."""
    if not isinstance(columns, Mapping):
        return arguments.names("columns", columns), dtype, None
    groups = Groups(columns, dtype)
    return tuple(groups.uses), groups.dtype, groups


class Groups:
    """The columns of a batch, each of which is one of the source's or a group of them.

    Attributes:
        uses: How many of a batch's columns each of the source's is in.
        dtype: The reader's `dtype=`, by the source's names alone.
        joined: The source's columns that are only in groups, which cast them while joining them.
    """

    def __init__(self, columns: Mapping[Any, Any], dtype: DTypes) -> None:
        self._renamed, self._members = dict[str, str](), dict[str, tuple[str, ...]]()
        self._names = arguments.names("columns", columns) or ()
        for name, value in zip(self._names, columns.values(), strict=True):
            if isinstance(value, Mapping) or value is None:
                raise ArgumentError(
                    f"columns= has {value!r} for {name!r}. Pass a column's name, or a list of them."
                )
            if isinstance(value, Iterable) and not isinstance(value, str):
                self._members[name] = arguments.names(f"columns[{name!r}]", value) or ()
            else:
                self._renamed[name] = str(value)
        parts = (self._members.get(name) or [self._renamed[name]] for name in self._names)
        self.uses = Counter(chain.from_iterable(parts))
        self.joined = self.uses.keys() - self._renamed.values()
        self._asked, self.dtype = dtype, self._by_source(dtype)
        self._groups, self._dtypes = dict[str, Group](), dict[str, str]()

    def _by_source(self, dtype: DTypes) -> DTypes:
        if not isinstance(dtype, dict):
            return dtype
        arguments.check_known("dtype", dtype, [*self._names, *self.uses])
        found = {n: d for n, d in dtype.items() if n in self.uses and n not in self._members}
        for name, source in self._renamed.items():
            if name in dtype and name not in self.uses:
                if source in found or self.uses[source] > 1:
                    raise ArgumentError(
                        f"dtype= names {name!r}, but its column {source!r} has one dtype wherever "
                        f"it is used. Name only {source!r}."
                    )
                found[source] = dtype[name]
        return found

    def outputs(self, readers: Mapping[str, ColumnReader]) -> dict[str, ColumnReader | Group]:
        """Return what makes each of a batch's columns, once the readers have seen a table."""
        for name, members in self._members.items():
            self._groups[name] = Group(name, [readers[m] for m in members], self._asked)
        found = {n: self._groups.get(n) or readers[self._renamed[n]] for n in self._names}
        self._dtypes = {n: each.attribute.dtype for n, each in found.items() if each.attribute}
        return found

    def apply(self, rows: Rows, *, copy: bool) -> Rows:
        """Return the rows under a batch's names. With `copy`, no column shares any memory."""
        out = Rows({}, {}, self._dtypes, rows.length)
        out.owns_objects = copy or (rows.owns_objects and max(self.uses.values()) == 1)
        for name in self._names:
            if group := self._groups.get(name):
                out.values[name], nulls = group.stack(rows)
            else:
                source = self._renamed[name]
                own = rows.only(source).copy() if copy else rows
                out.values[name], nulls = own.values[source], own.nulls.get(source)
            if nulls is not None:
                out.nulls[name] = nulls
        return out


class Group:
    """Columns that become one matrix, by the rules for a table that becomes a tensor.

    Args:
        name: The matrix's name.
        readers: Those of its columns.
        dtype: The reader's `dtype=`.
    """

    form = layout = None

    def __init__(self, name: str, readers: Sequence[ColumnReader], dtype: DTypes) -> None:
        members = [reader.attribute for reader in readers if reader.attribute]
        self._members = [member.name for member in members]
        self._times = {member.name for member in members if member.counted}
        self._exact = self._times | {m.name for m in members if m.categories is not None}
        asked = dtype.get(name) if isinstance(dtype, dict) else dtype
        asked = asked if isinstance(asked, str) else None  # Categories and units are no group's.
        for member in members:
            if member.name not in self._times and (flaw := _flaw(member, asked)):
                raise LossError(f"Column {member.name!r} of the group {name!r} {flaw}")
        stand_ins = ("int64" if m.name in self._times else m.dtype for m in members)
        common = common_dtype(frozenset(d if d in NUMERIC else "float64" for d in stand_ins))
        final = cast_dtype(common, asked, isinstance(dtype, dict)) or asked or common
        if final not in NUMERIC:
            raise ArgumentError(f"dtype= has {final} for the group {name!r}, which holds numbers.")
        # Without a dtype, nothing may be rounded.
        self._dtype = final if asked == final else None
        choice = Choice(final, self._dtype is not None and NUMERIC[final].is_float)
        dtypes, shapes = {m.dtype for m in members}, [m.shape for m in members if m.shape]
        is_flat = not shapes and dtypes <= NUMERIC.keys()
        kernels = {dtype: kernel_for(dtype, choice) for dtype in dtypes} if is_flat else {}
        self._kernels = [kernels[member.dtype] for member in members] if is_flat else []
        self._has_objects = any(storage_of(dtype).hasobject for dtype in dtypes)
        width = len(members) + sum(math.prod(n or 0 for n in shape) - 1 for shape in shapes)
        self.attribute = Attribute(name, final, (width,))

    def stack(self, rows: Rows) -> tuple[Array, Array | None]:
        """Return the matrix in new memory, and its nulls."""
        columns: dict[str, Any] = {name: rows.values[name] for name in self._members}
        nulls = {name: mask for name, mask in rows.nulls.items() if name in columns}
        for name in self._times:
            if (gaps := np.isnat(columns[name])).any():
                nulls[name] = gaps
            columns[name] = columns[name].view(np.int64)
        columns |= {name: np.ma.MaskedArray(columns[name], mask) for name, mask in nulls.items()}
        is_plain = not (nulls or self._has_objects)
        dtype = self.attribute.dtype
        try:
            for name in self._exact:
                fix = f"Column {name!r} holds codes or counts. Give the group a wider dtype."
                check_exact(np.ma.filled(columns[name], 0), dtype, fix)
            if is_plain and self._kernels:
                # The new memory of `convert` would cost page faults for every block.
                out = allocate((len(rows), len(columns)), storage_of(dtype))
                pieces = zip(repeat(0), count(), columns.values(), repeat(None), self._kernels)
                if write_pieces(out, [*pieces], allocate):
                    return out, None
            to = np.ndarray if is_plain else np.ma.MaskedArray
            matrix = convert(_Members(columns, is_plain=is_plain), to, dtype=self._dtype)
        except BridgeError as error:
            raise located(error, f"In the group {self.attribute.name!r}") from None
        values = np.asarray(matrix).astype(storage_of(dtype), copy=False)
        return values, matrix.mask if np.ma.is_masked(matrix) else None


class _Members(Table):
    def __init__(self, columns: dict[str, Array], *, is_plain: bool) -> None:
        super().__init__(columns)
        self._is_plain = is_plain

    def __len__(self) -> int:
        return len(next(iter(self.source.values())))

    def describe(self) -> Sequence[Column]:
        return [array_column(name, column) for name, column in self.source.items()]

    def names(self) -> Sequence[Any]:
        return [*self.source]

    def numbers(self) -> Sequence[Array | None]:
        return [c if self._is_plain and c.ndim == 1 else None for c in self.source.values()]


def _flaw(member: Attribute, dtype: str | None) -> str | None:
    """Return why the column has no place in a matrix."""
    if member.sparse or None in member.shape:
        return "is sparse, ragged or padded. Give it a name of its own in columns=."
    if member.dtype in TEXT:
        return "holds text. Pass schema=Schema.of(train) or categories= to get its codes."
    if member.dtype.endswith("]"):
        return f"holds times. To count them, pass dtype={{{member.name!r}: {member.dtype!r}}}."
    if member.dtype not in NUMERIC and dtype is None:
        return "holds Python objects. If they are numbers, such as decimals, pass a float dtype=."
    return None
