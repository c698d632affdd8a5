import numpy as np
import pyarrow as pa

from bridgecore.testing import Conformance, Native
from bridgecore_tables.example import ColumnMap
from support.exporters import ArrowStream


def columns(array):
    return {str(index): column for index, column in enumerate(array.T)}


def read_column(column):
    column.validate(full=True)
    return column.to_numpy(zero_copy_only=False)


def read_table(table):
    return np.stack([read_column(column) for column in table.columns], 1)


SLICED = {"sliced": lambda x: x[1:]}


class TestArrow(Conformance):
    plugin = "arrow"
    natives = {
        "arrow.table": Native(
            make=lambda a: pa.table(columns(a)),
            read=read_table,
            views=SLICED | {"in two chunks": lambda x: pa.concat_tables([x, x])},
        ),
        "arrow.table.batch": Native(
            make=lambda a: pa.record_batch(columns(a)), read=read_table, views=SLICED
        ),
        "arrow.array": Native(make=pa.array, read=read_column, views=SLICED),
        "arrow.array.chunked": Native(
            make=lambda a: pa.chunked_array([a]),
            read=read_column,
            views=SLICED | {"in two chunks": lambda x: pa.chunked_array(x.chunks * 2)},
        ),
        "mapping": Native(make=lambda a: ColumnMap(columns(a))),
        "arrow.stream": Native(
            make=lambda a: ArrowStream(pa.table(columns(a))),
            read=lambda x: read_table(x.table),
            dtypes=["float32", "bool", "int64", "uint8"],
        ),
    }
