"""A batch as a list, and its fields as columns."""

from __future__ import annotations

import operator

import numpy as np
import pytest

from bridgecore import (
    BridgeError,
    LossError,
    NoRouteError,
    framework_of,
)
from bridgecore.documents import DocumentArray
from support.documents import expected, f4, post, records
from support.frameworks import NAMES, make, read


def test_list_operations(fw, posts):
    posts.append(post(fw, 4))
    posts.insert(0, post(fw, 5))
    posts += [post(fw, 6)]
    posts.remove(post(fw, 1))
    del posts[1]
    assert posts.pop().text == "t6"
    posts[1:2] = [post(fw, 7), post(fw, 8)]
    posts[0] = post(fw, 9)
    assert records(posts) == expected(9, 7, 8, 3, 4)
    posts.sort(key=operator.attrgetter("text"))
    posts.reverse()
    assert records(posts + posts[:1] * 2) == expected(9, 8, 7, 4, 3, 9, 9)
    assert (posts.index(post(fw, 7)), posts.count(post(fw, 7)), post(fw, 0) in posts) == (
        2,
        1,
        False,
    )
    posts.clear()
    assert not posts


def test_one_document_type(fw, posts):
    image = fw.Image(tensor=[1, 2])
    with pytest.raises(TypeError, match="row 5: It is a Image, not a Post"):
        posts.extend([post(fw, 4), image])
    with pytest.raises(TypeError, match="row 1"):
        posts[1] = image
    assert records(posts) == expected(0, 1, 2, 3)
    untyped = DocumentArray()
    untyped.append(image)
    with pytest.raises(TypeError, match="not a Image"):
        untyped.append(posts[0])
    with pytest.raises(TypeError, match="Row 0 is a int"):
        DocumentArray([1])


def test_fields_of_an_unstacked_batch(fw, posts):
    assert posts.text == ["t0", "t1", "t2", "t3"]
    assert posts.img.tensor[1] is posts[1].img.tensor
    assert isinstance(posts.img, DocumentArray)
    assert posts.img["index"] == [0, 1, 2, 3]


@pytest.mark.parametrize("source", NAMES)
def test_assigning_a_field(fw, either, source):
    values = f4([[4, -4], [5, -5], [6, -6], [7, -7]])
    either.img.tensor = make(source, values)
    either.score = [make(source, i, "float32") for i in (4, 5, 6, 7)]
    either.img["index"] = np.arange(4, 8)
    either.text = (f"t{i}" for i in range(4, 8))
    assert records(either) == expected(4, 5, 6, 7)
    assert framework_of(either[0].img.tensor) == framework_of(either[0].score) == fw.name
    either.img = DocumentArray([fw.Image(tensor=[1, 1])] * 4).stack()
    assert read(either[3].img.tensor).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("name", "values", "match"),
    [
        ("tensor", np.zeros((2, 2), "f4"), "2 values do not fit 4"),
        ("tensor", np.zeros((4, 3), "f4"), "does not fit"),
        ("tensor", f4(1), "A scalar"),
        ("tensor", [[0, 0], [0, 0], [0], [0, 0]], "row 2"),
        ("tensor", None, "cannot be None"),
        ("index", [7, 7], "2 values"),
        ("index", "abcd", "no rows"),
    ],
)
def test_a_bad_assignment_changes_nothing(either, name, values, match):
    with pytest.raises(BridgeError, match=f"Field '{name}'.*{match}"):
        either.img[name] = values
    assert records(either) == expected(0, 1, 2, 3)


@pytest.mark.parametrize(
    ("key", "rows"),
    [
        (slice(1, 3), [1, 2]),
        (slice(None, None, -1), [3, 2, 1, 0]),
        (slice(-9, 9, 2), [0, 2]),
        (slice(3, 1), []),
        ([3, -4, 3], [3, 0, 3]),
        ([], []),
        ([True, False, False, True], [0, 3]),
    ],
    ids=str,
)
def test_selecting_rows(fw, either, key, rows):
    keys = [key]
    if isinstance(key, list) and key:
        keys.append(make(fw.name, key, "bool" if key[0] is True else "int32"))
    for each in keys:
        part = either[each]
        assert (type(part), part.is_stacked()) == (type(either), either.is_stacked())
        assert records(part) == records(part.unstack()) == expected(*rows)


@pytest.mark.parametrize(
    ("key", "error"),
    [
        ([4], IndexError),
        ([True], LossError),
        ([0.5], TypeError),
        ([[0]], TypeError),
        ("no", KeyError),
    ],
)
def test_bad_selections(either, key, error):
    with pytest.raises(error):
        either[key]


def test_an_array_for_a_plain_field(fw, either):
    either.text = times = np.array(["2020-01-01"] * 4, "M8[ns]")
    assert either.text == list(times)
    either.text = make(fw.name, [1, 2, 3, 4], "int32")
    assert [(type(item), item) for item in either.text] == [(int, i) for i in (1, 2, 3, 4)]
    with pytest.raises(NoRouteError, match="no rows"):
        either.text = make(fw.name, 1, "int32")
