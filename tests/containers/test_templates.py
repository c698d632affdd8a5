"""`like=` a container of arrays."""

import collections
import dataclasses
import types

import numpy as np
import pytest

from bridgecore import (
    ArgumentError,
    Example,
    NoRouteError,
    Schema,
    convert,
    explain,
    framework_of,
    stack,
    trace,
)
from bridgecore.documents import Document
from bridgecore.streams import Stream, TableReader
from bridgecore_numpy import NdArray
from support.frameworks import NAMES

Moments = collections.namedtuple("Moments", "mean count")


@dataclasses.dataclass
class State:
    layers: object
    moments: object
    name: object


def template(target="numpy"):
    layers = [{"w": np.zeros((2, 3), "f2")}]
    return State(convert(layers, target), Moments(np.zeros(3), 0), "new")


def saved():
    layers = {0: {"w": np.ones((2, 3), "f4")}}
    return {"name": "old", "moments": {"count": 7, "mean": [1, 2, 3]}, "layers": layers}


@pytest.mark.parametrize("target", NAMES)
def test_the_result_has_the_template_s_types_and_its_own_values(target):
    like = template(target)
    y = convert(saved(), like=like)
    assert (type(y), type(y.layers), type(y.moments)) == (State, list, Moments)
    assert (y.name, y.moments.count, y.moments.mean.tolist()) == ("old", 7, [1, 2, 3])
    weight = y.layers[0]["w"]
    assert (framework_of(weight), convert(weight, "numpy").dtype) == (target, "f4")
    assert (convert(weight, "numpy").sum(), convert(like.layers[0]["w"], "numpy").sum()) == (6, 0)


@pytest.mark.parametrize("call", [convert, explain])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x["moments"].pop("count"), r"At \.moments: The value lacks 'count'"),
        (lambda x: x["layers"][0].update(b=1), r"At \.layers\[0\]: The value has 'b'"),
        (lambda x: x.update(layers={"00": x["layers"][0]}), "lacks 0 and has '00'"),
        (lambda x: x["layers"].update({"0": {}}), "has '0', which the template lacks"),
        (lambda x: x.update(layers=None), r"At \.layers: .*NoneType where .* list"),
        (
            lambda x: x["layers"][0].update(w=np.ones((3, 2))),
            r"At \.layers\[0\]\['w'\]: .*\(3, 2\), and the template \(2, 3\)",
        ),
        (lambda x: x["moments"].update(mean=[1]), r"At \.moments\.mean: .*shape \(1,\)"),
        (lambda x: x["moments"].update(mean=None), r"At \.moments\.mean: .*NoneType where"),
        (lambda x: x.update(layers=np.ones(1)), r"At \.layers: .*ndarray where .* list"),
        (lambda x: x.update(name=np.ones(1)), r"At \.name: .*ndarray where .* str"),
        (lambda x: x.update(name={"a": np.ones(1)}), r"At \.name: .*dict where .* str"),
    ],
)
def test_a_mismatch_raises_with_its_path(call, spoil, message):
    spoil(x := saved())
    with pytest.raises(ArgumentError, match=message):
        call(x, like=template())


def test_options_ties_and_plans():
    leaf = np.ones(2)
    x, like = {"a": leaf, "b": leaf, "c": leaf}, types.SimpleNamespace(a=leaf, b=leaf, c=leaf)
    with trace() as recorded:
        y = convert(x, like=like, dtype={"c": "int8"}, copy=True)
    assert (y.a is y.b, y.a is leaf, y.c.dtype) == (True, False, "i1")
    assert ".c" in str(recorded)
    assert [step.path for step in explain(x, like=like, copy=True).steps] == [".a"]
    with pytest.raises(NoRouteError, match="names 'd'"):
        convert(x, like=like, dtype={"d": "int8"})
    with pytest.raises(ArgumentError, match="only one"):
        convert(x, "numpy", like=like)


def test_a_file_of_arrays_is_restored_leaf_by_leaf(tmp_path):
    arrays = {f"w{number}": np.full(2, number) for number in range(20)}
    np.savez(tmp_path / "saved.npz", **arrays)
    with np.load(tmp_path / "saved.npz") as file:
        y = convert(file, like=types.SimpleNamespace(**arrays), copy=True)
    assert [array[0] for array in vars(y).values()] == list(range(20))


def test_tables_streams_and_joins():
    like = Moments(np.zeros(2), np.zeros(2))
    table = Example({"count": np.arange(4), "mean": np.ones(4)})
    rows = [{"count": np.array(0), "mean": np.array(1.0)}, {"count": np.array(1), "mean": 1.0}]
    batch = {"count": np.arange(2), "mean": np.ones(2)}
    for y in (
        next(iter(Stream(TableReader(table, 2)).convert(like=like))),
        next(iter(Stream(iter([batch])).convert(like=like).prefetch())),
        stack(rows, like=like),
    ):
        assert (type(y), y.count.tolist(), y.mean.tolist()) == (Moments, [0, 1], [1, 1])


@pytest.mark.needs("pandas")
def test_each_leaf_takes_its_own_labels():
    import pandas as pd

    like = [pd.Series([0, 0], index=list(names)) for names in ("ab", "cd")]
    y = convert([np.ones(2), np.ones(2)], like=like)
    assert [list(each.index) for each in y] == [["a", "b"], ["c", "d"]]
    frame = pd.DataFrame({"mean": [1.0], "count": [2]})
    assert convert(frame, like=Moments(np.zeros(1), np.zeros(1))).count.tolist() == [2]


def test_sharing_at_every_level_is_refused():
    x = [np.ones(1)]
    for _ in range(40):
        x = [x, x]
    with pytest.raises(MemoryError, match="shared at so many levels"):
        convert(x, like=x)


def test_static_fields_come_from_the_template():
    @dataclasses.dataclass
    class Trainer:
        weights: object
        apply: object = dataclasses.field(metadata={"pytree_node": False})

    y = convert({"weights": np.ones(1)}, like=Trainer(np.zeros(1), len))
    assert (y.weights.tolist(), y.apply) == ([1], len)


def test_padding_and_documents_in_a_template():
    class Note(Document):
        x: NdArray

    like = Moments(np.zeros((2, 2)), Note(x=np.zeros(1)))
    y = convert({"mean": [[1], [1, 2]], "count": {"x": np.ones(1)}}, like=like, pad={"mean": 0})
    assert (y.mean.tolist(), type(y.count), y.count.x.tolist()) == ([[1, 0], [1, 2]], Note, [1])


def test_a_schema_applies_before_the_template():
    table = Example({"mean": np.ones(2), "count": np.arange(2), "other": np.ones(2)})
    schema = Schema.of({"count": np.arange(2), "mean": np.ones(2)})
    y = convert(table, like=Moments(np.zeros(2), np.zeros(2)), schema=schema)
    assert (y.mean.tolist(), y.count.tolist()) == ([1, 1], [0, 1])


def test_text_stands_for_a_position_only_where_the_template_lacks_that_text():
    x = {"1": np.ones(1), "0": np.zeros(1)}
    assert [leaf[0] for leaf in convert(x, like=[np.ones(1)] * 2)] == [0, 1]
    with pytest.raises(ArgumentError, match="lacks 0"):
        convert(x, like={0: np.ones(1), "0": np.ones(1), "1": np.ones(1)})
