"""Columns and tables in host memory, written once for every table plugin.

A plugin describes its frame as a `Table` of `Column`s, which copies nothing. From there `gather`
makes a tensor, and each target's `Writer` makes its own frame. Importing this imports NumPy.
A library that is built on Arrow also uses `bridgecore_tables.arrow`.
"""

from bridgecore_tables.column import (
    SPARSE,
    Chunk,
    Column,
    check_times,
    decoded,
    from_array,
    has_nat,
    stored,
)
from bridgecore_tables.labels import has_labels, indexes_of, is_small
from bridgecore_tables.objects import OBJECTS, from_objects, objects_of
from bridgecore_tables.table import Blocks, Table, Vector, column_blocks, common_of, one_block
from bridgecore_tables.vocabularies import vocabulary
from bridgecore_tables.writer import Writer, plain_names, text_names

__all__ = [
    "OBJECTS",
    "SPARSE",
    "Blocks",
    "Chunk",
    "Column",
    "Table",
    "Vector",
    "Writer",
    "check_times",
    "column_blocks",
    "common_of",
    "decoded",
    "from_array",
    "from_objects",
    "has_labels",
    "has_nat",
    "indexes_of",
    "is_small",
    "objects_of",
    "one_block",
    "plain_names",
    "stored",
    "text_names",
    "vocabulary",
]
