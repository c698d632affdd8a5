import numpy as np

from bridgecore.testing import Conformance, Native
from datasets import Dataset

NUMBERS = ["bool", "uint8", "int64", "float32", "float64"]


def table(array):
    return Dataset.from_dict({str(index): column for index, column in enumerate(array.T)})


def read_table(dataset):
    return np.stack([each.to_numpy() for each in dataset.with_format("arrow")[:].columns], 1)


def reversed_rows(dataset):
    return dataset.select(range(len(dataset))[::-1])


class TestDatasets(Conformance):
    plugin = "datasets"
    natives = {
        "datasets.streaming": Native(
            make=lambda a: table(a[:, None]).to_iterable_dataset()["0"] if len(a) else None,
            read=lambda x: next(x.source.with_format("arrow").iter(1 << 30))[0].to_numpy(),
            dtypes=["int64", "float32"],
        ),
        "datasets.table": Native(
            make=table, read=read_table, views={"reversed": reversed_rows}, dtypes=NUMBERS
        ),
        "datasets.column": Native(
            make=lambda a: table(a[:, None])["0"],
            read=lambda x: read_table(x.source)[:, 0],
            views={"reversed": lambda x: reversed_rows(x.source)["0"]},
            dtypes=NUMBERS,
        ),
    }
