"""Stacking and unstacking a batch."""

from __future__ import annotations

import gc
import random
import weakref

import numpy as np
import pytest

from bridgecore import (
    LossError,
    concat,
    framework_of,
    stack,
)
from bridgecore.documents import DocumentArray
from support.documents import expected, f4, post, records
from support.frameworks import make, read


def test_stacking_and_unstacking(fw, posts):
    held = posts[1]
    assert posts.stack() is posts.stack() is posts
    column = posts.img.tensor
    assert posts.is_stacked()
    assert column is posts.img.tensor
    assert (framework_of(column), tuple(column.shape), posts.img.extra) == (fw.name, (4, 2), None)
    assert records(posts) == expected(0, 1, 2, 3)
    posts.img.tensor = replacement = make(fw.name, np.ones((4, 2), "f4"))
    assert posts.img.tensor is replacement
    posts.img.tensor = column
    held.text = "detached"
    posts.text.append("more")
    posts.img.unstack().clear()
    assert posts.unstack() is posts.unstack() is posts
    assert not posts.is_stacked()
    assert records(posts) == expected(0, 1, 2, 3)
    assert read(held.img.tensor).tolist() == [1, -1]


def test_a_stacked_batch_holds_one_copy(posts):
    original = weakref.ref(posts[0].img)
    posts.stack()
    gc.collect()
    assert original() is None


def test_modes_are_restored(either):
    before = either.is_stacked()
    for mode, inside in ((either.stacked_mode, True), (either.unstacked_mode, False)):
        with pytest.raises(ZeroDivisionError), mode() as batch:
            _ = 1 / (batch.is_stacked() != inside or batch is not either)
        assert either.is_stacked() is before
    assert records(either) == expected(0, 1, 2, 3)


def test_a_stacked_batch_keeps_its_rows(fw, posts):
    doc = post(fw, 9)
    posts.stack()
    calls = {"append": [doc], "extend": [[doc]], "clear": [], "insert": [0, doc], "pop": []}
    calls |= {"remove": [doc], "reverse": [], "sort": [], "__delitem__": [0], "__iadd__": [[doc]]}
    for name, arguments in calls.items():
        with pytest.raises(RuntimeError, match="unstack"):
            getattr(posts, name)(*arguments)
    with pytest.raises(RuntimeError, match="unstack"):
        random.Random(1).shuffle(posts)
    assert records(posts) == expected(0, 1, 2, 3)


def test_what_does_not_stack(fw, posts):
    images = posts.img
    images[2].extra = [1.0]
    with pytest.raises(LossError, match=r"Field 'img\.extra': It is None in row 0"):
        posts.stack()
    images.extra = [[1.0, 2, 3], [1.0, 2, 3], [7.0], [1.0, 2, 3]]
    with pytest.raises(LossError, match=r"Field 'img\.extra': Shape \(1,\) in row 2"):
        posts.stack()
    images.extra = [np.int32([2**24 + 1]), *[f4([0.5])] * 3]
    if fw.name == "jax":
        with pytest.raises(LossError, match=r"'img\.extra'.*row 0"):
            posts.stack()
        assert not posts.is_stacked()
    else:
        assert read(posts.stack().img.extra).tolist() == [[2**24 + 1], [0.5], [0.5], [0.5]]


def test_an_empty_batch(fw):
    batch = DocumentArray[fw.Post]().stack()
    assert (len(batch), list(batch), batch.text, len(batch.unstack())) == (0, [], [], 0)


def test_stack_and_concat_take_documents_and_batches(fw, posts):
    assert records(stack(list(posts), "numpy")) == expected(0, 1, 2, 3)
    joined = concat([posts[:1], posts[2:].stack(), posts[:0]])
    assert (joined.is_stacked(), records(joined)) == (True, expected(0, 2, 3))


def test_an_exception_outranks_rows_that_do_not_stack(fw, posts):
    def spoil():
        with posts.unstacked_mode():
            posts[0].img.extra = [1]
            raise KeyError

    posts.stack()
    with pytest.raises(KeyError):
        spoil()
    assert (posts.is_stacked(), records(posts)) == (True, expected(0, 1, 2, 3))
