"""Which writes reach a stacked batch."""

from __future__ import annotations

import copy
import operator

import numpy as np
import pytest

from bridgecore import (
    LossError,
    convert,
)
from bridgecore.documents import DocumentArray
from support.documents import WRITABLE, expected, f4, post, records
from support.frameworks import FRAMEWORKS, make, read


def test_rows_are_live(fw, posts):
    row = posts.stack()[-3]
    assert isinstance(row, fw.Post)
    assert row == post(fw, 1)
    row.img.tensor, row.img.index, row.score, row.text = [9, -9], 9, 9, "t9"
    posts[2] = post(fw, 8)
    posts[3].img = post(fw, 3).img
    assert read(posts.img.tensor).tolist() == [[0, 0], [9, -9], [8, -8], [3, -3]]
    assert records(posts) == expected(0, 9, 8, 3)
    assert records([row]) == expected(9)
    with pytest.raises(IndexError):
        posts[4]


def test_a_row_is_a_view(fw, posts):
    row, column = posts.stack()[0].img.tensor, posts.img.tensor
    FRAMEWORKS[fw.name].overwrite(column)
    assert read(row).any() == (fw.name != "tensorflow")
    if fw.name in WRITABLE:
        posts[2].img.tensor[:] = 7
        posts[3].img.tensor = [6, 6]
        assert read(column)[2:].tolist() == [[7, 7], [6, 6]]


def test_a_bad_row_changes_nothing(fw, posts):
    posts.stack().score = np.int32([0, 1, 2, 3])
    for change, match in [
        (lambda: setattr(posts[1].img, "tensor", [7.0]), "'tensor', row 1: Shape"),
        (lambda: setattr(posts[1].img, "tensor", None), "None in only some"),
        (lambda: setattr(posts[1].img, "extra", [1]), "None in only some"),
        (lambda: setattr(posts[1], "score", f4(0.5)), "'score', row 1.*0.5"),
        (lambda: operator.setitem(posts, 1, post(fw, 0.5)), "'score', row 1"),
    ]:
        with pytest.raises(LossError, match=match):
            change()
    assert records(posts) == expected(0, 1, 2, 3)


@pytest.mark.needs("tensorflow")
def test_a_row_never_writes_into_constant_data(posts):
    constant = make("tensorflow", np.zeros((4, 2), "f4"))
    posts.stack().img.tensor = constant
    posts[1].img.tensor = [1, 1]
    assert (read(constant).sum(), read(posts.img.tensor).sum()) == (0, 2)


def test_a_row_write_never_changes_half_of_another_batch(fw, posts):
    posts.stack()
    for other in (posts[:2], posts.copy(), convert(posts, "numpy", readonly=True).copy()):
        other[0] = post(fw, 9)
        assert records(other)[0] == expected(9)[0]
    assert records(posts) == expected(0, 1, 2, 3)
    view = posts[:]
    posts[0], posts[1] = view[1], view[0]
    posts[2], posts[3] = copy.copy(posts[3]), copy.copy(posts[2])
    assert (records(posts), records(view)) == (expected(1, 0, 3, 2), expected(0, 1, 2, 3))


def test_two_fields_of_a_row_can_swap(fw):
    batch = DocumentArray([fw.Image(tensor=f4([1, 1]), extra=f4([2, 2]))] * 2).stack()
    batch[0] = fw.Image(tensor=batch[0].extra, extra=batch[0].tensor)
    assert (read(batch.tensor)[0, 0], read(batch.extra)[0, 0]) == (2, 1)
