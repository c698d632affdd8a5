"""A stream's single rows are read as rows or refused, and never flattened into a column."""

import csv

import numpy as np
import pytest

import bridgecore
from bridgecore import Example, NoRouteError, PluginError
from bridgecore.plugin import hookimpl
from bridgecore.streams import Stream, TableReader
from support.readers import column

ROWS = [{"ids": [1, 2, 3]}, {"ids": [4, 5]}]
PADDED = [[1, 2, 3], [4, 5, 0]]
hugging_face = pytest.mark.needs("arrow", "ecosystem")


def padded(source, **options):
    return column(TableReader(source, 2, pad_values={"ids": 0}, **options), "ids")


def streaming():
    from datasets import Dataset

    return Dataset.from_list(ROWS).to_iterable_dataset()


@pytest.mark.parametrize(
    "make",
    [
        lambda: ROWS,
        lambda: iter([{"ids": []}, *ROWS]),
        lambda: Stream(ROWS),
        lambda: iter([{"words": ["a", "b"], "tags": (0, 1)}]),
        lambda: iter(np.ones((2, 3))),
        lambda: iter([([1, 2, 3], [0, 1, 0])]),
        lambda: iter([(1, 2.0), (3, 4.0)]),
        lambda: csv.reader(["1,2", "3,4"]),
        lambda: iter([b"ab", b"cd"]),
        lambda: {(1, 2)},
    ],
)
def test_items_that_may_be_rows_are_refused(make):
    for source in (make, make()):
        with pytest.raises(NoRouteError, match=r"batch them first|not a table|no source"):
            list(TableReader(source, 2))


def test_an_example_says_that_lists_are_columns():
    assert column(TableReader(map(Example, ROWS), 2), "ids") == [1, 2, 3, 4, 5]
    assert column(TableReader(lambda: ROWS[0], 2), "ids") == [1, 2, 3]


@hugging_face
def test_a_streaming_dataset_gives_rows(tmp_path):
    from datasets import IterableDataset, load_dataset

    (tmp_path / "rows.jsonl").write_text('{"ids": [1, 2, 3]}\n{"ids": [4, 5]}\n')
    rows = streaming()
    for source in (
        rows,
        lambda: rows,
        rows.with_format("numpy"),
        rows.with_format("pandas"),
        rows.map(lambda row: row),
        rows.map(lambda batch: batch, batched=True).filter(bool),
        rows.map(lambda row: {"label": 1}),
        IterableDataset.from_generator(lambda: iter(ROWS)),
        load_dataset(str(tmp_path), split="train", streaming=True, cache_dir=tmp_path / ".cache"),
    ):
        assert padded(source) == padded(source, columns="ids") == PADDED


@hugging_face
def test_a_streaming_dataset_keeps_its_dtypes_and_hears_the_epoch():
    from datasets import Dataset

    rows = Dataset.from_dict({"id": np.arange(50, dtype="i2"), "x": np.ones(50)})
    source = rows.to_iterable_dataset().shuffle(seed=0)
    reader = TableReader(source, 50, columns="id")
    epochs = [column(reader, "id") for _ in range(2)]
    assert epochs[0] != epochs[1] == [row["id"] for row in source]
    assert reader.read_schema()["id"].dtype == "int16"


@hugging_face
def test_a_batched_streaming_dataset_gives_batches():
    from datasets import concatenate_datasets

    rows = streaming()
    for source in (
        rows.batch(2),
        rows.batch(1).map(dict).take(2),
        rows.with_format("numpy").batch(2),
        rows.with_format("arrow").batch(2),
        concatenate_datasets([rows.take(1).batch(2), rows.skip(1).batch(2)]),
        Stream(rows.batch(2)),
    ):
        assert padded(source) == PADDED
    taken_apart = rows.batch(2).map(lambda batches: {"ids": batches["ids"][0]}, batched=True)
    with pytest.raises(NoRouteError, match=r"rows or batches.*dataset\.iter"):
        padded(taken_apart)
    assert padded(lambda: map(Example, taken_apart.iter(256))) == PADDED
    with pytest.raises(NoRouteError, match="gives single rows"):
        padded(Stream(rows.with_format("numpy")))


@hugging_face
def test_without_the_private_steps_only_rows_of_lists_are_refused(monkeypatch):
    from bridgecore_arrow import hugging_face as _hugging_face

    monkeypatch.setattr(_hugging_face, "_function", lambda step: step.renamed)
    monkeypatch.setattr(
        _hugging_face, "_batch_functions", _hugging_face._batch_functions.__wrapped__
    )
    assert padded(streaming().map(lambda row: {"label": 1})) == PADDED
    with pytest.raises(NoRouteError, match="rows or batches"):
        padded(streaming())


@pytest.mark.needs("torch")
def test_a_data_loader_says_whether_it_batches():
    import torch
    from torch.utils.data import BatchSampler, DataLoader, TensorDataset

    texts = DataLoader([{"t": "a"}, {"t": "b"}], 2)
    assert column(TableReader(texts, 2), "t") == column(TableReader(Stream(texts), 2), "t")
    assert column(TableReader(bridgecore.convert(TableReader(texts, 1), "torch"), 2), "t") == [
        "a",
        "b",
    ]
    assert column(TableReader(DataLoader(range(3), 2), 3), "0") == [0, 1, 2]
    pairs = TensorDataset(torch.ones(4, 3), torch.ones(4, 3))
    sampled = DataLoader(pairs, None, sampler=BatchSampler(range(4), 2, False))
    assert len(column(TableReader(sampled, 2), "0")) == 4
    with pytest.raises(NoRouteError, match="gives single rows"):
        list(TableReader(DataLoader(pairs, None), 2))
    with pytest.raises(NoRouteError, match="transposed the lists in column 'ids'"):
        list(TableReader(DataLoader(ROWS[:1] * 2, 2), 2))


@pytest.mark.needs("tensorflow")
def test_a_tensorflow_dataset_says_whether_it_batches(monkeypatch):
    import tensorflow as tf

    from bridgecore_tensorflow import _rows

    rows = tf.data.Dataset.from_tensor_slices({"x": np.ones((4, 3))})
    for source in (rows, rows.shuffle(4).map(lambda row: row), rows.batch(2).unbatch()):
        with pytest.raises(NoRouteError, match="gives single rows"):
            list(TableReader(source, 2))
    assert column(TableReader(tf.data.Dataset.range(3).batch(2).prefetch(1), 2), "0") == [0, 1, 2]
    monkeypatch.setattr(_rows, "_is_batched", lambda dataset: dataset.renamed)
    monkeypatch.setattr(_rows, "_shows_steps", _rows._shows_steps.__wrapped__)
    assert len(column(TableReader(rows.batch(2), 2), "x")) == 4


@pytest.mark.needs("torch", "ecosystem")
def test_a_tensor_dict_is_a_table():
    import torch
    from tensordict import TensorDict

    table = TensorDict({"x": torch.arange(4), "y": torch.ones(4, 2)}, batch_size=4)
    for source in (table, [table[:1], table[1:]]):
        for columns in (None, "x"):
            assert column(TableReader(source, 3, columns=columns), "x") == [0, 1, 2, 3]


@pytest.mark.needs("arrow")
@pytest.mark.usefixtures("sandbox")
def test_plugins_sources_do_not_depend_on_their_order(tmp_path):
    from support.readers import write

    class Plugin:
        @hookimpl
        def bridgecore_register(self, registry):
            registry.table_source(
                lambda value, columns: [Example(ROWS[0])] if isinstance(value, str) else None
            )

    bridgecore.register(Plugin())
    assert column(TableReader("rows.own", 3), "ids") == [1, 2, 3]
    with pytest.raises(PluginError, match="both read this str"):
        TableReader(str(write(tmp_path / "a.parquet", id=[1])), 3)
