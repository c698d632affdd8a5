"""Example, Schema and Attribute."""

import pickle

import numpy as np
import pytest

from bridgecore import Attribute, Example, LossError, NoRouteError, Schema, convert, explain
from support.checks import refused
from support.environment import ROOT
from support.frameworks import make, read
from support.table_libraries import SAMPLES, VOCABULARY


def test_it_is_a_mapping_with_positions():
    images = np.zeros((2, 3, 4), "f4")
    example = Example({"image": images, "caption": ["a", None], "label": [1, 2]}, padding=1)
    assert example["image"] is example[0] is example[-3] is images
    assert (list(example), example.num_rows, example.padding) == (
        ["image", "caption", "label"],
        2,
        1,
    )
    assert 0 not in example
    assert example.schema == Schema(
        [
            Attribute("image", "float32", (3, 4)),
            Attribute("caption", "string"),
            Attribute("label", "int64"),
        ]
    )
    back = pickle.loads(pickle.dumps(example))
    assert (back.schema, back.padding, back["label"]) == (example.schema, 1, [1, 2])
    with pytest.raises(IndexError):
        example[3]


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        (({"a": [1], "b": [1, 2]},), LossError, "'b' has 2 rows"),
        (({1: [1]},), NoRouteError, "names are strings"),
        (({"a": "text"},), NoRouteError, "no rows"),
        (({"a": [1]}, [Attribute("b", "int64")]), NoRouteError, "no column"),
        (({"a": [1]}, (), 2), LossError, "padding=2"),
    ],
)
def test_bad_examples(arguments, error, match):
    with pytest.raises(error, match=match):
        Example(*arguments)


@pytest.mark.parametrize("kind", SAMPLES)
def test_every_column_comes_back_from_an_example(library, other, kind):
    example = convert(library.frame(c=(kind, SAMPLES[kind])), "example")
    assert other.columns(convert(example, other.name)) == {"c": SAMPLES[kind]}


def test_a_frame_becomes_a_dict_of_tensors(library, target):
    frame = library.frame(
        x=("float64", [0.5, None, 1.0]),
        n=("int32", [1, None, 3]),
        e=("embedding", SAMPLES["embedding"]),
        t=("text", ["a", "é", None]),
    )
    example = convert(frame, "example")
    assert example.schema["e"] == Attribute("e", "float32", (2,))
    refused(LossError, r"At \['n'\].*null at index \[1\]", example, target, fill={"t": ""})
    batch = convert(example, target, dtype="float32", fill={"x": 0, "n": -1, "t": "?"})
    assert type(batch) is dict
    assert [read(batch[name]).dtype for name in "xne"] == ["float32", "int32", "float32"]
    assert [read(batch[name]).tolist() for name in "xn"] == [[0.5, 0, 1], [1, -1, 3]]
    if target == "tensorflow":
        assert batch["t"].numpy().tolist() == [b"a", "é".encode(), b"?"]
    else:
        assert list(batch["t"]) == ["a", "é", "?"]
        assert type(batch["t"]) is (np.ndarray if target == "numpy" else list)


def test_declared_categories_are_codes(library):
    example = convert(library.frame(c=("category", SAMPLES["category"])), "example")
    if library.name == "arrow":
        assert example["c"].tolist() == SAMPLES["category"]
        return
    assert example.schema["c"] == Attribute("c", "int64", categories=VOCABULARY, ordered=True)
    assert convert(example, "numpy", fill=-1)["c"].tolist() == [0, -1, 2]
    assert convert(example, "numpy", fill="mid")["c"].tolist() == [0, 1, 2]
    refused(LossError, "no category 'huge'", example, "numpy", fill="huge")


def test_a_code_outside_the_categories(library):
    example = Example({"c": np.array([0, 2])}, [Attribute("c", "int64", categories=["a", "b"])])
    refused(LossError, "code 2 in row 1", example, library.name)


def test_without_a_target_columns_keep_their_framework(target):
    example = Example(
        {"x": make(target, [0.5], "float32"), "n": make(target, [1], "int32"), "t": ["a"]}
    )
    assert convert(example) is convert(example, "example") is example
    assert explain(example).zero_copy
    half = convert(example, dtype="float16")
    assert (type(half["x"]), half["t"]) == (type(example["x"]), ["a"])
    assert [a.dtype for a in half.schema.values()] == ["float16", "int32", "string"]


@pytest.mark.needs("tensorflow")
def test_a_null_among_tensorflow_s_strings():
    refused(LossError, "Column 't' has a null in row 1", Example({"t": ["a", None]}), "tf")


def test_lists_of_numbers_are_columns(target):
    nested = convert([Example({"x": [[1, 2], [3, 4]]})], target)
    assert read(nested[0]["x"]).tolist() == [[1, 2], [3, 4]]


def test_tensors_of_any_rank_become_embeddings(library):
    images = np.arange(24, dtype="f4").reshape(2, 3, 4)
    frame = convert(Example({"image": images}), library.name)
    assert library.columns(frame) == {"image": images.tolist()}
    np.testing.assert_array_equal(convert(frame["image"], "numpy"), images)


def test_an_example_cannot_write_to_its_frame(library):
    frame = library.frame(x=("float64", [1.0]))
    column = convert(frame, "example")["x"]
    assert column.flags.writeable != explain(frame, "example").zero_copy
    assert not np.shares_memory(column, convert(frame, "example", copy=True)["x"])


@pytest.mark.needs("pandas", "torch")
def test_the_training_example(python):
    output = python(f"import runpy; runpy.run_path({str(ROOT / 'examples' / 'frame.py')!r})")
    assert "Column 'age' has a null in row" in output
    assert float(output.rpartition("R² on unseen patients: ")[2].split()[0]) > 0.3
