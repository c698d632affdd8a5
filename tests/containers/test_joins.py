"""What stack and concat make of lists, tuples, text and bad arguments."""

import numpy as np
import pytest

from bridgecore import ArgumentError, LossError, concat, stack


@pytest.mark.parametrize(
    ("join", "items", "expected"),
    [
        (concat, [([1, 2], [3, 4]), ([5, 6], [7, 8])], ([1, 2, 5, 6], [3, 4, 7, 8])),
        (concat, [((1, 2), (3, 4)), ((5,), (7,))], ([1, 2, 5], [3, 4, 7])),
        (concat, [([], []), ([1], ["a"])], ([1], ["a"])),
        (concat, [([1], None), ([2], None)], ([1, 2], None)),
        (concat, [([[1]], 0.5), ([[2]], 1.5)], ([[1], [2]], [0.5, 1.5])),
        (concat, [({"p": [1]}, {"y": [2]})] * 2, ({"p": [1, 1]}, {"y": [2, 2]})),
        (stack, [([1, 2], [3, 4]), ([5, 6], [7, 8])], ([[1, 2], [5, 6]], [[3, 4], [7, 8]])),
        (stack, [([1, 2], 0), ([3, 4], 1)], ([[1, 2], [3, 4]], [0, 1])),
        (stack, [("a", 0), ("b", 1)], (["a", "b"], [0, 1])),
        (concat, [["a"], ["b", "c"]], ["a", "b", "c"]),
        (concat, [[], [None], ("b",)], [None, "b"]),
        (concat, [[["a"], []], [["b", "c"]]], [["a"], [], ["b", "c"]]),
        (concat, [[b"a"], [b"b"]], [b"a", b"b"]),
        (stack, [["a"], ["b"]], [["a"], ["b"]]),
        (stack, ["a", "b"], ["a", "b"]),
    ],
)
def test_tuples_are_records_and_text_is_gathered(join, items, expected):
    assert join(items) == expected
    assert join([{"key": item} for item in items]) == {"key": expected}


def test_text_joins_text_in_any_form():
    forms = [["a"], np.array(["a"]), np.array(["a"], object)]
    for first in forms:
        for second in forms:
            assert concat([[], first, second], "numpy").tolist() == ["a", "a"]
            assert stack([first, second], "numpy").tolist() == [["a"], ["a"]]
    with pytest.raises(LossError):
        concat([["a"], np.ones(1)])


@pytest.mark.needs("tensorflow")
def test_text_joins_into_tensorflow():
    for items in ([["a"], ["b"]], [np.array(["a"]), np.array(["b"])], [["a"], np.array(["b"])]):
        joined = concat(items, "tensorflow")
        assert joined.numpy().tolist() == [b"a", b"b"]
        assert stack(items, "tensorflow").shape == (2, 1)
    assert concat([joined, joined], "numpy").tolist() == [b"a", b"b"] * 2


def test_flat_tuples_and_nested_lists_of_numbers_are_arrays():
    assert stack([(1, 2), (3, 4)]).tolist() == [[1, 2], [3, 4]]
    assert concat([[[1, 2]], [(3, 4)]]).tolist() == [[1, 2], [3, 4]]
    assert concat([b"a", b"b"]).tolist() == [97, 98]
    with pytest.raises(LossError):
        concat([["a"], [1]])


def test_a_list_of_numbers_joins_arrays_in_either_order():
    for parts in ([[1], np.array([1])], [np.array([1]), [1]]):
        assert concat([(part,) for part in parts])[0].tolist() == [1, 1]


@pytest.mark.needs("torch")
def test_torch_s_own_tuples():
    import torch

    assert stack([{"size": torch.Size([1, 2])}] * 2) == {"size": [(1, 2)] * 2}
    assert concat([torch.eye(2).max(0)] * 2).indices.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("join", [stack, concat])
@pytest.mark.parametrize("items", [[], iter(()), np.ones((0, 2)), None, 3, "ab", {"x": np.ones(2)}])
def test_senseless_items(join, items):
    with pytest.raises(ArgumentError, match="Pass") as caught:
        join(items)
    assert isinstance(caught.value, LossError)  # Existing handlers expect one for no items.


def test_dtypes_go_by_name_only_in_a_container():
    joined = stack([{"x": {"y": np.ones(1)}, "z": np.ones(1)}], dtype={"x": "int8"})
    assert (joined["x"]["y"].dtype, joined["z"].dtype) == ("int8", "float64")
    for items in ([np.ones(1)], [1, 2]):
        with pytest.raises(ArgumentError, match="one dtype"):
            stack(items, dtype={"x": "int8"})
