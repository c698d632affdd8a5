"""What every table target does alike: the value rules and the sharing rules, column by column."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

from bridgecore import LossError
from bridgecore.plugin import NUMERIC, Cast, Preview, Sharing, cannot_share
from bridgecore_numpy import hub
from bridgecore_numpy.hub.limits import check_size
from bridgecore_tables.adjust import adjusted, without_extra
from bridgecore_tables.column import SPARSE, Column, check_dense
from bridgecore_tables.sources import UNREAD, Matrix
from bridgecore_tables.table import Table

_REASONS_SHOWN = 3


class Writer:
    """Makes one library's frames or vectors. `build` and `preview` serve `registry.build`.

    Attributes:
        contiguous: The library keeps each column in one run of memory.
        keeps_codes: It writes a category's codes, also the one for unknown categories.
    """

    contiguous = False
    keeps_codes = False

    def __init__(self, result: Any) -> None:
        self.result = result

    def is_result(self, source: object) -> bool:
        """Return whether the source is already what this makes."""
        return isinstance(source, self.result)

    def select(self, table: Table) -> list[Column]:
        """Return the columns to write. Row labels without a name have no place among them."""
        return [
            column
            for column in table.columns
            if not (column.is_index and column.name.startswith("__index_level_"))
        ]

    def names(self, table: Table, columns: Sequence[Column]) -> Sequence[Any]:
        """Return the result's names, or raise."""
        return text_names(columns)

    def keeps(self, column: Column, cast: Cast) -> bool:
        """Return whether `adjusted` is sure to leave the column as it is."""
        return _keeps(cast, column.dtype)

    def adjusted(self, column: Column, cast: Cast, *, check: bool) -> Column:
        """Return the column after `dtype=` and `fill=`."""
        return adjusted(column, cast, check=check)

    def fit(self, column: Column) -> Column:
        """Return the column in a form that the library has, without reading it."""
        return column

    def obstacle(self, column: Column) -> str | None:
        """Return why the result cannot share the column's memory, or None."""
        return column.obstacle or memory_obstacle(column)

    def rewrites(self, column: Column) -> bool:
        """Return whether `write` overcomes the column's obstacle without `copy=True`."""
        return False

    def is_immutable(self, column: Column) -> bool:
        """Return whether nobody can write the array that the library makes of the column."""
        return False

    def owed(self, column: Column, sharing: Sharing) -> str | None:
        """Return why the sharing rules ask for a copy of the column, or None."""
        is_spared = sharing.owed and sharing.constant and self.is_immutable(column)
        return None if is_spared else sharing.owed

    def keeps_sparse(self, column: Column) -> bool:
        """Return whether the column, if it is sparse, is written as it is."""
        return False

    def check(self, column: Column) -> None:
        """Raise what `write` would."""

    def write(self, column: Column, *, copy: bool) -> Any:
        """Return the library's array. With `copy`, it shares nothing with the source."""
        raise NotImplementedError

    def write_all(self, columns: Sequence[Column], copies: Sequence[bool]) -> list[Any]:
        """Return each column's array."""
        return [self.write(c, copy=copy) for c, copy in zip(columns, copies, strict=True)]

    def assemble(
        self, table: Table, columns: Sequence[Column], names: Sequence[Any], arrays: list[Any]
    ) -> Any:
        """Return the result."""
        raise NotImplementedError

    def hand_over(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        """Return the result by a faster way than column by column, or None if there is none.

        It is asked only without `dtype=`, `fill=` and `copy=False`. It must give the values, errors
        and sharing of the general way, since `preview` does not ask it.
        """
        return None

    def build(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        """Return the result, which shares each column that it may and can."""
        is_plain = cast.is_uniform and not (cast.requested or sharing.required)
        if is_plain and (result := self.hand_over(table, cast, sharing)) is not None:
            return result
        return self.by_column(table, cast, sharing)

    def by_column(self, table: Table, cast: Cast, sharing: Sharing) -> Any:
        """Return the result in the general way, which describes and writes each column."""
        turned = _column_major(table, cast) if self.contiguous and not sharing.required else None
        if turned is not None:
            table, sharing = turned, sharing._replace(owed=None)
        table = table if sharing.owed else table.pinned()
        given = self._given(table, cast)
        columns = self._adjusted(table, given, cast, sharing, check=False)
        if self.is_result(table.source) and columns == given and not sharing.forced:
            return table.source
        names = self.names(table, columns)
        columns, arrays = self._written(columns, cast, sharing)
        return self.assemble(table, columns, names, arrays)

    def write_some(
        self, table: Table, given: list[Column], cast: Cast, sharing: Sharing
    ) -> tuple[list[Column], list[Any]]:
        """Return some of the table's columns as the general way fits them, and their arrays."""
        columns = self._adjusted(table, self._known_only(given), cast, sharing, check=False)
        return self._written(columns, cast, sharing)

    def preview(self, table: Table, cast: Cast, sharing: Sharing) -> Preview:
        """Raise what `build` would, and say what it copies."""
        table = table.unread()
        given = self._given(table, cast)
        columns = self._adjusted(table, given, cast, sharing, check=True)
        if self.is_result(table.source) and columns == given and not sharing.forced:
            return Preview("table", 0)
        self.names(table, columns)
        columns, reasons = self._fitted(columns, cast, sharing)
        for column in columns:
            self.check(column)
        copied = [column for column, reason in zip(columns, reasons, strict=True) if reason]
        reason = (
            sharing.owed if sharing.owed and sharing.owed in reasons else _summary(columns, reasons)
        )
        return Preview("table", sum(column.stored_bytes() for column in copied), reason)

    def _given(self, table: Table, cast: Cast) -> list[Column]:
        cast.check_names(column.name for column in table.columns)
        return self._known_only(self.select(table))

    def _known_only(self, given: list[Column]) -> list[Column]:
        if self.keeps_codes:
            return given
        return [c if c.vocabulary is None else without_extra(c) for c in given]

    def _adjusted(
        self, table: Table, given: list[Column], cast: Cast, sharing: Sharing, *, check: bool
    ) -> list[Column]:
        """Return the columns after `dtype=`, `fill=` and `layout=`."""
        check &= not sharing.required  # copy=False refuses a cast before its values are checked.
        columns = [
            c if self.keeps(c, cast) else self.adjusted(c, _rules(c, table, cast), check=check)
            for c in given
        ]
        if cast.layout == "dense":
            columns = [c.derive(c.read, SPARSE) if c.obstacle == SPARSE else c for c in columns]
        pairs = zip(given, columns, strict=True)
        if dense := [a for a, b in pairs if a.obstacle == SPARSE and not self.keeps_sparse(b)]:
            check_dense(dense, cast)
        return columns

    def _written(
        self, columns: list[Column], cast: Cast, sharing: Sharing
    ) -> tuple[list[Column], list[Any]]:
        columns, reasons = self._fitted(columns, cast, sharing)
        copies = [
            bool(why and not c.fresh and (self.owed(c, sharing) or not self.rewrites(c)))
            for c, why in zip(columns, reasons, strict=True)
        ]
        return columns, self.write_all(columns, copies)

    def _fitted(
        self, columns: list[Column], cast: Cast, sharing: Sharing
    ) -> tuple[list[Column], list[str | None]]:
        """Return the columns in forms that the library has, and why each is copied."""
        columns = [self.fit(column) for column in columns]
        reasons = [
            self.owed(c, sharing)
            or _why_made(c)
            or self.obstacle(c)
            or _why_index_copies(c, sharing)
            for c in columns
        ]
        if sharing.required and any(reason not in (None, UNREAD) for reason in reasons):
            raise cannot_share(
                f"{cast.framework} cannot share this value: {_summary(columns, reasons)}"
            )
        check_size(sum(c.nbytes for c in compress(columns, reasons) if c.obstacle != SPARSE))
        return columns, reasons


@lru_cache(maxsize=1024)
def _keeps(cast: Cast, dtype: str) -> bool:
    """Return whether the rules leave every column of that dtype as it is."""
    if cast.requested or not cast.is_uniform:
        return False
    return dtype not in NUMERIC or cast.choose(dtype).dtype == dtype


def _why_made(column: Column) -> str | None:
    """Return why Arrow data was made for this result. It is a copy, although it is then shared."""
    return column.obstacle if column.fresh and column.arrow is not None else None


def _why_index_copies(column: Column, sharing: Sharing) -> str | None:
    """Pandas copies the arrays that it is given for columns, but may share those of an index."""
    loose = column.is_index and column.arrow is None and column.native is not None
    return "an index may be the caller's own array" if loose and not sharing.required else None


def _column_major(table: Table, cast: Cast) -> Table | None:
    """Return a column-major copy of a matrix, in one pass and not one for each column."""
    matrix = table.view() if isinstance(table, Matrix) and cast.is_uniform else None
    if matrix is None or matrix.strides[0] == matrix.itemsize or len(matrix) < 2:
        return None
    try:
        return Matrix(hub.copy(matrix.T, cast).T)
    except LossError:
        return None  # The general way raises it with the column's name.


def _rules(column: Column, table: Table, cast: Cast) -> Cast:
    """Return the column's rules. A table's one `dtype=` skips non-numbers, and a float one ints."""
    if column.is_index:
        return cast.with_dtype(None).with_fill(None)
    own = cast.column(column.name)
    if cast.requested is None or table.is_tensor:
        return own
    have, asked = NUMERIC.get(column.dtype), NUMERIC[cast.requested]
    if have is None or (asked.is_float and have.category not in ("float", asked.category)):
        return own.with_dtype(None)
    return own


def memory_obstacle(column: Column, *, contiguous: bool = False) -> str | None:
    """Return why the memory of a column that is one view cannot be shared, or None."""
    values = next(iter(column.read())).values
    if not values.dtype.isnative:
        return "its byte order is not the machine's"
    if not values.flags.aligned:
        return "its elements are packed at uneven addresses"
    return "it is not contiguous" if contiguous and not values.flags.c_contiguous else None


def text_names(columns: Sequence[Column]) -> list[str]:
    """Return the names as strings, or raise if two of them would be the same."""
    seen: dict[str, int] = {}
    for position, column in enumerate(columns):
        name = str(position if column.name is None else column.name)
        if (first := seen.setdefault(name, position)) != position:
            raise LossError(
                f"Columns {first} and {position} would both be named {name!r}, and the target "
                "finds columns by name. Rename one of them."
            )
    return list(seen)


def plain_names(table: Table) -> list[str] | None:
    """Return what `text_names` does without describing a column, or None if it takes more."""
    names = [*map(str, table.names())]
    is_plain = len({*names}) == len(names) and "None" not in names
    return names if is_plain else None


def _summary(columns: Sequence[Column], reasons: Sequence[str | None]) -> str | None:
    found = [
        reason if column.name is None else f"column {column.name!r}: {reason}"
        for column, reason in zip(columns, reasons, strict=True)
        if reason
    ]
    more = [f"and {len(found) - _REASONS_SHOWN:,} more"] * (len(found) > _REASONS_SHOWN)
    return "; ".join(found[:_REASONS_SHOWN] + more) or None
