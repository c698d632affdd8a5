"""Times in another unit, and as counts of that unit."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from bridgecore import ArgumentError, LossError
from bridgecore_tables.column import Chunk, Column, check_times, stored

# A month or a year of duration has no fixed length.
_TIME = re.compile(r"(datetime64\[[YM]|(datetime|timedelta)64\[([WDhms]|[mun]s))]")


def is_time(dtype: str) -> bool:
    """Return whether the name is that of times or durations in one unit."""
    return _TIME.fullmatch(dtype) is not None


def in_unit(column: Column, dtype: str) -> Column:
    """Return the same times in that dtype, or raise for the first that it does not hold."""
    if column.dtype == dtype:
        return column
    check_times(column)
    values, nulls = column.whole()
    if nulls is not None:
        values = np.where(nulls, np.array("NaT", values.dtype), values)
    # An overflow raises or wraps around, by NumPy's version. The way back shows the latter.
    try:
        changed = values.astype(dtype)
        lost = changed.astype(values.dtype).view("i8") != values.astype(column.dtype).view("i8")
    except OverflowError:
        raise LossError(
            f"{column.title} has times that are too far for {dtype}. Ask for a coarser unit."
        ) from None
    if lost.any():
        index = np.unravel_index(lost.argmax(), lost.shape)
        raise LossError(
            f"{column.title} has {values[index]} in row {index[0]}, which does not survive as "
            f"{dtype}. Round the times first, or ask for a unit that holds them."
        )
    facts = {"zone": column.zone, "marked": True, "obstacle": "its unit changes"}
    return stored(column.name, dtype, changed, None, **facts)


def check_unit(column: Column) -> None:
    """Raise unless the column's unit is one that tables have."""
    if column.dtype != "datetime64[D]" and not column.dtype.endswith("s]"):
        raise ArgumentError(
            f"{column.title} can be counted in {column.dtype} only in a tensor of numbers. For "
            "times, ask for s, ms, us or ns, or for dates as datetime64[D]."
        )


def counts_of(column: Column) -> Column:
    """Return times as int64 counts of their unit since 1970 UTC, and durations as counts."""
    check_times(column)

    def read() -> Iterator[Chunk]:
        for values, nulls in column.chunks():
            yield Chunk(values.astype(column.dtype, copy=False).view(np.int64), nulls)

    facts = {"marked": False, "nullable": column.has_nulls(), "zone": None, "exact": True}
    return column.derive(read, "its times become counts", dtype="int64", **facts)


def zone_name(zone: Any) -> Any:
    """Return the name that every library knows a time zone by, or the zone if it has none."""
    if zone is None or isinstance(zone, str):
        return zone
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    if (offset := zone.utcoffset(None)) is not None:
        hours, minutes = divmod(abs(int(offset.total_seconds())) // 60, 60)
        return f"{'-' if offset.days < 0 else '+'}{hours:02}:{minutes:02}" if offset else "UTC"
    found = re.search(r"zoneinfo/([\w/+-]+)", str(zone))  # As dateutil prints its zones.
    return found[1] if found else zone
