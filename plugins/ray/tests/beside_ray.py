"""The tests that need Ray to be running. test_ray.py runs them."""

import re

import numpy as np
import pyarrow as pa
import pytest
import ray
import torch
from ray.data.extensions import ArrowTensorArray

from bridgecore import (
    ArgumentError,
    CopyRequiredError,
    CsrTensor,
    DenseTensor,
    Example,
    convert,
    explain,
)
from bridgecore.streams import Stream, TableReader
from bridgecore_torch import make_torch_dataset
from support import local_ray
from support.environment import ROOT

ROWS = 100


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with local_ray.cluster():
        yield


@pytest.fixture(scope="module")
def dataset():
    def block(ids):
        images = ArrowTensorArray.from_numpy(ids.repeat(6).reshape(-1, 2, 3).astype("float32"))
        return pa.table({"id": ids, "image": images, "name": [f"é{i}" for i in ids]})

    return ray.data.from_arrow([*map(block, np.arange(ROWS).reshape(4, -1))])


def ids(batches):
    return [int(i) for batch in batches for i in batch["id"]]


def test_ray_is_on_loopback():
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]


def test_a_dataset_is_a_reader_s_source(dataset):
    batches = make_torch_dataset(TableReader(dataset, 16, shuffle=True, seed=0))
    epochs = [list(batches) for _ in range(2)]
    assert ids(epochs[0]) != ids(epochs[1])
    for epoch in epochs:
        assert sorted(ids(epoch)) == [*range(ROWS)]
        assert [len(batch["id"]) for batch in epoch] == [16] * 6 + [4]
        for batch in epoch:
            assert (batch["image"].dtype, batch["image"].shape[1:]) == (torch.float32, (2, 3))
            assert batch["image"][:, 1, 2].tolist() == batch["id"].tolist()
            assert batch["name"] == [f"é{i}" for i in batch["id"].tolist()]
            batch["image"].zero_()  # The next epoch reads the same objects in the store.


def test_blocks_of_nulls_or_empty_lists_may_come_first():
    rows = ray.data.from_items([{"text": None, "ids": []}, {"text": "a", "ids": [7]}])
    (batch,) = TableReader(rows, 2, pad_values={"ids": 0})
    assert (batch["text"].tolist(), batch["ids"].tolist()) == ([None, "a"], [[0], [7]])
    assert batch["ids"].dtype == "int64"


@pytest.mark.parametrize("form", [lambda dataset: dataset, ray.data.Dataset.iterator])
def test_blocks_keep_their_order_however_tasks_finish(form):
    def first_is_slow(batch):
        import time

        time.sleep(0.5 * (0 in batch["id"]))
        return batch

    dataset = ray.data.range(8, override_num_blocks=4).map_batches(first_is_slow, batch_size=None)
    assert ids(TableReader(form(dataset), 3)) == [*range(8)]
    assert not dataset.context.execution_options.preserve_order


def test_stream_and_convert(dataset):
    assert {type(table) for table in Stream(dataset)} == {pa.Table}
    assert explain(dataset, "example").zero_copy is None
    examples = list(convert(dataset, "example"))
    assert (ids(examples), examples[0]["image"].shape) == ([*range(ROWS)], (25, 2, 3))
    assert ids(convert(dataset, "pandas")) == [*range(ROWS)]


def test_tf_data(dataset):
    from bridgecore_tensorflow import make_tf_dataset

    for source in (dataset, TableReader(dataset, 32)):
        batches = make_tf_dataset(source, ["id", "image"])
        assert batches.element_spec["image"].shape == (None, 2, 3)
        assert ids(batches) == [*range(ROWS)]


def test_every_form_of_tensor_column():
    def row(i):
        return {
            "flags": np.array([True, i % 2 == 0]),
            "words": np.array(["é", "long"]),
            "tokens": np.arange(i),
            "frames": np.full((i + 1, 2), i, "int16"),
            "ragged": np.full((i + 1, 2, i + 1), i),
        }

    # Ray gives all columns of a block with one row a fixed shape.
    blocks = ray.data.from_arrow([pa.table({"id": part}) for part in ([0, 1, 2], [3], [4, 5])])
    dataset = blocks.map(lambda given: row(given["id"]))
    found = [each for table in Stream(dataset) for each in table.to_pylist()]
    assert found == [{name: a.tolist() for name, a in row(i).items()} for i in range(6)]
    reader = TableReader(dataset, 2, columns=["tokens"], pad_values={"tokens": -1})
    assert [batch["tokens"].tolist() for batch in reader] == [
        [[-1], [0]],
        [[0, 1, -1], [0, 1, 2]],
        [[0, 1, 2, 3, -1], [0, 1, 2, 3, 4]],
    ]


def test_null_and_sliced_tensor_rows():
    column = ArrowTensorArray.from_numpy(np.arange(16).reshape(4, 2, 2)).take([3, 1, None, 2])
    (table,) = Stream(ray.data.from_arrow(pa.table({"x": column}).slice(1)))
    assert table["x"].to_pylist() == [[[4, 5], [6, 7]], None, [[8, 9], [10, 11]]]


def test_emptied_blocks(dataset):
    assert ids(TableReader(dataset.filter(lambda row: row["id"] > 90), 4)) == [*range(91, ROWS)]


def test_a_failing_task_ends_no_epoch_in_silence():
    with pytest.raises(Exception, match="ZeroDivisionError"):
        list(TableReader(ray.data.range(4).map(lambda row: {"id": 1 // (row["id"] - 3)}), 2))


def test_shards_see_each_row_once_in_each_epoch(dataset):
    @ray.remote(num_cpus=0)
    def consume(shard):
        reader = TableReader(shard, 8)
        return [[int(i) for batch in reader for i in batch["id"]] for _ in range(2)]

    shards = dataset.streaming_split(2, equal=True)
    for first, second in zip(*ray.get([*map(consume.remote, shards)], timeout=120), strict=True):
        assert len(first) == len(second)
        assert sorted(first + second) == [*range(ROWS)]


def test_a_rank_does_not_split_its_shard_again(dataset, monkeypatch):
    for name, answer in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(torch.distributed, name, lambda answer=answer: answer)
    (shard,) = dataset.streaming_split(1)
    assert sorted(ids(make_torch_dataset(TableReader(shard, 8)))) == [*range(ROWS)]
    assert len(ids(make_torch_dataset(TableReader(dataset.iterator(), 5)))) == ROWS // 2


def test_a_task_cannot_write_into_the_object_store():
    @ray.remote
    def scribble(values):
        assert not values["array"].flags.writeable
        assert not values["dense"].data.flags.writeable  # So it came out of band.
        with pytest.raises(CopyRequiredError):
            convert(values["array"][::-1], "torch", copy=False)
        tensors = convert(values, "torch")
        for tensor in (tensors["array"], tensors["dense"], tensors["example"]["x"]):
            tensor.zero_()
        tensors["sparse"].values().zero_()
        return str(tensors["dense"].dtype)

    ones = np.ones((300, 300), "float32")
    stored = ray.put(
        {
            "array": ones,
            "dense": convert(ones, DenseTensor, dtype="bfloat16"),
            "sparse": convert(ones, CsrTensor),
            "example": Example({"x": ones + 0}),
        }
    )
    assert ray.get(scribble.remote(stored)) == "torch.bfloat16"
    after = convert(ray.get(stored), "numpy")
    assert all((x == 1).all() for x in (after.pop("example")["x"], *after.values()))


@pytest.mark.parametrize("batch_format", ["numpy", "pyarrow", "pandas"])
def test_convert_in_map_batches(dataset, batch_format):
    def doubled(batch):
        image = convert(convert(batch, "example"), "torch")["image"]
        return convert({"image": image.mul_(2)}, "numpy")

    result = dataset.map_batches(doubled, batch_format=batch_format, batch_size=None)
    assert sorted(row["image"][0, 0] for row in result.take_all()) == [*range(0, 2 * ROWS, 2)]


def test_the_docs():
    text = (ROOT / "docs" / "ray.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^~~~python\n(.*?)^~~~", text, re.S | re.M)
    assert blocks
    exec("\n".join(blocks), {"__name__": "example"})


def test_without_ray_s_private_calls(dataset, monkeypatch):
    from bridgecore_ray import _ops

    class Renamed:
        get_context = dataset.iterator().get_context
        iter_batches = dataset.iterator().iter_batches

    monkeypatch.setattr(_ops, "Dataset", object)
    for tables in (_ops.dataset_tables(dataset), _ops.iterator_tables(Renamed())):
        assert [n for table in tables for n in table["id"].to_pylist()] == [*range(ROWS)]
        assert not dataset.context.execution_options.preserve_order


def test_a_dataset_resumes_within_an_epoch(dataset):
    def make():
        return TableReader(dataset, 8, shuffle=True, shard=(1, 2))

    first, other = make(), make()
    batches = iter(first)
    next(batches), next(batches)
    other.load_state_dict(first.state_dict())
    assert ids(other) == ids(batches) != []


@pytest.mark.parametrize("wrap", [Stream, lambda shard: TableReader(shard, 8, shuffle=True)])
def test_a_shard_resumes_only_between_epochs(dataset, wrap):
    first, other = (wrap(dataset.streaming_split(1)[0]) for _ in range(2))
    within = [first.state_dict() for _ in first][0]  # noqa: RUF015  The epoch has to end.
    with pytest.raises(ArgumentError, match=r"cannot resume within an epoch.*shard=\(rank"):
        other.load_state_dict(within)
    other.load_state_dict(first.state_dict())
    assert other.state_dict()["epoch"] == 1
    assert sorted(row for batch in other for row in np.asarray(batch["id"])) == [*range(ROWS)]
