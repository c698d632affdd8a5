"""Columns in Arrow's memory, for the plugin of any library that is built on it.

Importing this imports pyarrow. `from_arrow` describes an array as a `Column`, and a subclass of
`ArrowWriter` makes a library's frames from what `to_arrow` returns.
"""

from bridgecore_tables.arrow.c_interface import imported, opened
from bridgecore_tables.arrow.flat import fixed_dtype, flat_values, over_values, timestamp_type
from bridgecore_tables.arrow.nested import (
    LIST_VIEWS,
    by_type,
    copied,
    each_chunk,
    first_failing,
    nbytes,
    parts,
    rebuilt,
    recast,
    spelled_out,
    without_views,
)
from bridgecore_tables.arrow.objects import from_python
from bridgecore_tables.arrow.read import (
    from_arrow,
    holds_objects,
    list_items,
    repeated_field,
)
from bridgecore_tables.arrow.tables import by_schema, plain_values, plain_view, without_columns
from bridgecore_tables.arrow.write import ArrowWriter, to_arrow

__all__ = [
    "LIST_VIEWS",
    "ArrowWriter",
    "by_schema",
    "by_type",
    "copied",
    "each_chunk",
    "first_failing",
    "fixed_dtype",
    "flat_values",
    "from_arrow",
    "from_python",
    "holds_objects",
    "imported",
    "list_items",
    "nbytes",
    "opened",
    "over_values",
    "parts",
    "plain_values",
    "plain_view",
    "rebuilt",
    "recast",
    "repeated_field",
    "spelled_out",
    "timestamp_type",
    "to_arrow",
    "without_columns",
    "without_views",
]
