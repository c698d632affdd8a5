"""A `Dataset` keeps its kind without a target, and gives its names as `like=`."""

import numpy as np

from bridgecore import convert
from datasets import ClassLabel, Dataset, Features, Value

FEATURES = Features({"x": Value("float64"), "y": ClassLabel(names=["no", "yes"])})
DATASET = Dataset.from_dict({"x": [0.5, 1.5, 2.5], "y": [0, 1, 0]}, FEATURES)


def test_it_keeps_its_kind_and_its_features():
    assert convert(DATASET) is convert(DATASET, Dataset) is convert([DATASET])[0] is DATASET
    result = convert(DATASET.select([2, 1]), dtype="float32")
    assert result.to_dict() == {"x": [2.5, 1.5], "y": [0, 1]}
    assert result.features == Features({"x": Value("float32"), "y": FEATURES["y"]})


def test_like_gives_names():
    values = np.arange(6.0).reshape(3, 2)
    result = convert(values, like=DATASET)
    values[:] = 0
    assert result.to_dict() == {"x": [0, 2, 4], "y": [1, 3, 5]}
    assert result.map(lambda row: {"z": row["x"] + 1})["z"][:] == [1, 3, 5]
    assert convert(values[:2], like=DATASET).column_names == ["0", "1"]
    assert convert({"p": [1, 2, 3], "q": [1, 2, 3]}, like=DATASET).column_names == ["p", "q"]
    assert convert(values[:, :1], like=DATASET.with_format("numpy", ["y"])).column_names == ["y"]
