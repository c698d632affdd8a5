"""Batches to other frameworks, to tables and to pickles."""

from __future__ import annotations

import copy
import pickle

import numpy as np
import pytest

from bridgecore import (
    Example,
    LossError,
    NoRouteError,
    concat,
    convert,
    explain,
    framework_of,
)
from bridgecore.documents import Document, DocumentArray
from support.documents import expected, post, records
from support.environment import ASKED
from support.frameworks import NAMES, read


@pytest.mark.parametrize("target", NAMES)
def test_convert(fw, either, target):
    result = convert(either, target)
    assert (type(result), result.is_stacked()) == (type(either), either.is_stacked())
    assert (framework_of(result[1].img.tensor), records(result)) == (target, expected(0, 1, 2, 3))
    assert framework_of(either[1].score) == fw.name
    assert framework_of(convert(either[1], target).img.tensor) == target
    paths = {step.path for step in explain(either, target, copy=True).steps}
    assert len(paths) == (2 if either.is_stacked() else 8)
    assert framework_of(result.copy().stack().score) == target
    assert read(convert(either, target, dtype={"score": "int8"})[1].score).dtype == "int8"


@pytest.mark.needs("tensorflow")
def test_convert_to_a_device(either):
    result = convert(either, "tensorflow", device="cpu:1")
    column = result.img.tensor
    assert (column if either.is_stacked() else column[0]).device.endswith("CPU:1")


@pytest.mark.parametrize(
    "table", ["example", *(name for name in ("pandas", "arrow", "polars") if name in ASKED)]
)
def test_to_a_table_and_back(fw, either, table):
    flat = convert(either, table)
    assert list(convert(flat, "example")) == ["img.tensor", "img.index", "score", "text"]
    back = convert(flat, DocumentArray[fw.Post])
    assert back.is_stacked()
    assert (framework_of(back.img.tensor), records(back)) == (fw.name, expected(0, 1, 2, 3))
    assert records(convert(flat, like=either)) == records(back)
    assert explain(flat, type(either)).target == "DocumentArray[Post]"


def test_tables_that_do_not_fit(fw):
    images = DocumentArray[fw.Image]
    with pytest.raises(NoRouteError, match="no column 'tensor'"):
        convert({"index": [1]}, images)
    with pytest.raises(NoRouteError, match="'other' is no field"):
        convert({"tensor": np.ones((1, 2)), "other": [1]}, images)
    with pytest.raises(LossError, match="Field 'tensor'"):
        convert({"tensor": np.ones((1, 3))}, images)
    assert len(convert(Example({"tensor": np.ones((3, 2))}, padding=1), images)) == 2


def test_pickle(fw, either):
    again = pickle.loads(pickle.dumps(either))
    assert (type(again), again.is_stacked(), again == either) == (
        type(either),
        either.is_stacked(),
        True,
    )
    assert type(pickle.loads(pickle.dumps(either[1]))) is fw.Post
    assert pickle.loads(pickle.dumps(type(either).collate))(either) == either
    assert copy.deepcopy(either) == either


def test_a_pickled_row_leaves_the_other_rows_behind(fw):
    batch = DocumentArray([fw.Image(tensor=[0, 0])] * 1000).stack()
    batch.extra = np.zeros((1000, 100), "f4")
    assert max(len(pickle.dumps(part)) for part in (batch[5], batch[5:7])) < 5000


def test_no_row_is_lost_to_a_table(fw):
    field = fw.field

    class Maybe(Document):
        x: field | None

    with pytest.raises(LossError, match="no rows"):
        convert(DocumentArray([Maybe()]), "example")
    posts = DocumentArray[fw.Post]
    assert len(convert(convert(posts(), "example"), posts)) == 0
    assert len(concat([DocumentArray(), posts([post(fw, 0)])])) == 1


@pytest.mark.needs("pandas")
def test_a_selection_of_no_rows_comes_back_from_pandas(posts):
    back = convert(convert(posts.stack()[[]], "pandas"), type(posts))
    assert (len(back), tuple(back.score.shape)) == (0, (0,))
