"""Hugging Face's datasets in `convert` and in readers, beside what they give themselves."""

import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import CopyRequiredError, LossError, NoRouteError, Schema, convert, explain
from bridgecore._convert import ROUTES
from bridgecore._graph import discovery
from bridgecore.extend import Graph
from bridgecore.streams import Stream, TableReader
from bridgecore_arrow import _gather, hugging_face
from datasets import (
    Array2D,
    Dataset,
    DatasetDict,
    Features,
    Image,
    IterableDataset,
    concatenate_datasets,
    load_from_disk,
)
from support.checks import refused
from support.readers import column

FORMATS = [None, "arrow", "pandas", "polars", "numpy", "torch", "tensorflow", "jax"]
COLUMNS = {
    "id": np.arange(12, dtype="i2"),
    "x": np.arange(12) / 10,
    "e": [np.int8([row, -row]) for row in range(12)],
    "text": list("abcabcabcabc"),
}


@pytest.fixture(scope="module")
def dataset():
    whole = Dataset.from_dict(COLUMNS)
    return concatenate_datasets([whole.select(range(at, at + 4)) for at in (0, 4, 8)])


def own_rows(dataset):
    """Return what the dataset gives, or for Python objects, what it stores."""
    rows = dataset[:] if dataset.format["type"] else dataset.with_format("arrow")[:]
    return {
        name: np.stack(np.asarray(rows[name])) if name == "e" else np.asarray(rows[name])
        for name in ("id", "x", "e")
    }


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("picked", [False, True])
def test_any_format_gives_the_dataset_s_own_values_and_dtypes(dataset, form, picked):
    source = (dataset.shuffle(0).select(range(7)) if picked else dataset).with_format(form)
    streaming = source.with_format(None).to_iterable_dataset().with_format(form)
    results = [convert(each, "example") for each in (source, streaming)]
    results += [TableReader(each, 12).read_example() for each in (source, streaming)]
    for name, expected in own_rows(source).items():
        np.testing.assert_array_equal(convert(source[name], "numpy"), expected)
        for result in results:
            np.testing.assert_array_equal(result[name], expected, strict=True)
            assert list(result["text"]) == list(source.with_format(None)["text"])


def test_a_format_chooses_columns(dataset):
    some = dataset.with_format("numpy", columns=["x", "id"])
    assert convert(some, "arrow").schema == pa.schema({"id": pa.int64(), "x": pa.float32()})
    others = dataset.with_format("numpy", columns=["x"], output_all_columns=True)
    assert convert(others, "arrow").schema.types[:2] == [pa.int16(), pa.float32()]
    assert convert(some["text"], "arrow").to_pylist() == COLUMNS["text"]


def test_transforms_arguments_and_decoders_are_applied(dataset):
    doubled = dataset.with_transform(lambda rows: {"id": np.array(rows["id"]) * 2})
    assert convert(doubled["id"], "numpy").tolist() == column(TableReader(doubled, 5), "id")
    assert convert(doubled, "numpy")[:3].tolist() == [[0], [2], [4]]
    assert convert(dataset.with_format("numpy", ["x"], dtype="f2"), "numpy").dtype == "f2"
    pixels = np.arange(36, dtype="u1").reshape(3, 4, 3)
    for feature in (Image(), Array2D((4, 3), "uint8")):
        images = Dataset.from_dict({"x": list(pixels)}, Features({"x": feature}))
        np.testing.assert_array_equal(convert(images["x"], "numpy"), pixels, strict=True)
        formatted = images.with_format("numpy")
        np.testing.assert_array_equal(
            convert(formatted["x"], "numpy"), formatted[:]["x"], strict=True
        )


def test_a_reader_decodes_only_the_rows_that_it_needs():
    asked = []
    rows = Dataset.from_dict({"id": range(1000)})
    TableReader(rows.with_transform(lambda batch: asked.extend(batch["id"]) or batch), 2)
    assert 0 < len(asked) < 1000


@pytest.mark.parametrize(("longest", "is_large"), [(2, True), (20_000, False)])
def test_short_lists_are_fetched_in_large_blocks_and_long_ones_are_not(longest, is_large):
    ends = np.r_[0:3000, 3000 + longest * np.arange(1025)].astype("i4")
    lists = pa.ListArray.from_arrays(ends, np.zeros(ends[-1], "i1"))
    reader = TableReader(
        Dataset(pa.table({"x": lists}), fingerprint="x"), 8, layout={"x": "ragged"}
    )
    assert (next(reader.blocks()).num_rows > 1024) == is_large


def test_a_value_that_the_format_would_spoil_is_refused():
    huge = Dataset.from_dict({"n": np.uint64([2**63])}).with_format("numpy")
    with pytest.raises(LossError, match=r"'n' does not fit the int64.*with_format\(None\)"):
        convert(huge, "numpy")


def test_columns_have_names_and_fields():
    rows = Dataset.from_list([{"pos": {"x": 1, "y": 2}}, {"pos": None}]).select([1, 0])
    assert convert(rows["pos"]["y"], "polars").to_frame().to_dicts() == [{"y": None}, {"y": 2}]
    assert column(TableReader(rows, 2, columns=["pos.x"]), "pos.x") == [None, 1]


def test_rows_in_order_are_shared(dataset):
    stored = dataset.data.table["x"].chunk(1).to_numpy()
    assert np.shares_memory(convert(dataset, "arrow", copy=False)["x"].chunk(1), stored)
    assert explain(dataset, "arrow").copies is None
    for source in (dataset.shuffle(0), dataset.with_format("numpy")):
        with pytest.raises(CopyRequiredError, match="picked, decoded or cast"):
            convert(source, "arrow", copy=False)


def test_splits_share_a_schema(dataset):
    splits = DatasetDict(train=dataset, test=dataset.select([2]))
    schema = Schema.of(splits["train"])
    assert schema == Schema.of(dataset.to_iterable_dataset())
    for test in (splits["test"], splits["test"].to_iterable_dataset()):
        assert convert(test, "numpy", schema=schema).tolist() == [[2, 0.2, 2, -2, 2]]
        assert column(TableReader(test, 2, schema=schema), "text") == [2]
    assert convert(splits["test"]["text"], "numpy", schema=schema).tolist() == [2]
    assert convert(splits, "numpy", schema=schema)["test"].shape == (1, 5)
    assert convert(splits, "pandas")["test"]["text"].tolist() == ["c"]


def test_a_dataset_is_still_a_stream_of_its_rows(dataset):
    assert next(iter(Stream(dataset.select_columns("id")).batch(2)))["id"].tolist() == [0, 1]


def test_lists_are_padded():
    rows = Dataset.from_dict({"ids": [[1], [2, 3]]}).with_format("torch")
    assert convert(rows, "numpy", pad=0)["ids"].tolist() == [[1, 0], [2, 3]]
    assert convert(rows["ids"], "numpy", pad=0).tolist() == [[1, 0], [2, 3]]


def test_a_streaming_dataset_stays_a_stream_unless_it_is_rows_and_a_table_is_asked(dataset):
    rows = dataset.select_columns(["id"]).to_iterable_dataset()
    assert isinstance(convert(rows.with_format("numpy"), "numpy"), Stream)
    assert [len(frame) for frame in convert(rows.batch(8), "pandas")] == [8, 4]
    assert convert(rows.map(lambda row: {"n": 1}), "pandas").shape == (12, 2)
    unread = IterableDataset.from_generator(lambda: 1 / 0)
    assert explain(unread, "pandas").copies is None
    refused(CopyRequiredError, "until it is read", rows, "pandas", copy=False)


def test_a_dataset_on_disk_pickles_without_its_rows(tmp_path):
    Dataset.from_dict({"id": np.arange(100_000)}).save_to_disk(tmp_path)
    reader = TableReader(load_from_disk(tmp_path), 50_000, shuffle=True)
    assert sorted(column(reader, "id")) == list(range(100_000))
    assert len(pickle.dumps(reader)) < 50_000
    assert sorted(column(pickle.loads(pickle.dumps(reader)), "id")) == list(range(100_000))


def test_without_the_private_indices_the_rows_are_the_same(dataset, monkeypatch):
    source = dataset.shuffle(0).with_format("numpy")
    expected = convert(source, "arrow")
    monkeypatch.setattr(hugging_face, "_has_indices", lambda: False)
    assert convert(source, "arrow").equals(expected)
    assert column(TableReader(source, 5), "x") == expected["x"].to_pylist()


def test_without_this_plugin_readers_work_and_convert_names_the_extra(dataset, sandbox):
    others = [each for each in discovery.current_graph().registries if each.plugin != "datasets"]
    discovery._graph = Graph(others, {})
    ROUTES.clear()
    assert TableReader(dataset, 2).read_schema()["id"].dtype == "int16"
    refused(NoRouteError, r"bridgecore\[datasets\]", dataset, "numpy")


@settings(max_examples=100)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.data(), st.booleans())
def test_rows_are_gathered_from_any_chunks(sizes, data, is_small):
    values = np.arange(sum(sizes))
    table = pa.table({"x": pa.chunked_array(np.split(values, np.cumsum(sizes)[:-1]))})
    chunks = _gather.Chunks(table)
    chunks._is_small = is_small
    for _ in range(2):
        rows = (
            st.lists(st.sampled_from(values.tolist()), max_size=20) if len(values) else st.just([])
        )
        picked = data.draw(rows | rows.map(sorted) | st.slices(len(values)).map(values.__getitem__))
        assert chunks.take(np.array(picked, int))["x"].to_pylist() == list(picked)
