"""Documents and batches. The whole suite runs once for each framework."""

from __future__ import annotations

import copy
import dataclasses
import gc
import importlib
import operator
import pickle
import random
import types
import weakref
from typing import Annotated, ClassVar, Optional

import numpy as np
import pytest

from bridgecore import (
    BridgeError,
    CooTensor,
    Example,
    LossError,
    NoRouteError,
    SizeError,
    concat,
    convert,
    explain,
    framework_of,
    stack,
)
from bridgecore.documents import Document, DocumentArray, Shape
from support.environment import ASKED
from support.frameworks import FRAMEWORKS, NAMES, make, read

FIELD_TYPES = {
    "numpy": "NdArray",
    "torch": "TorchTensor",
    "tensorflow": "TensorFlowTensor",
    "mxnet": "MXNetArray",
    "jax": "JaxArray",
}
WRITABLE = ("numpy", "torch", "mxnet")


def classes(name):
    field = getattr(importlib.import_module(f"bridgecore_{name}"), FIELD_TYPES[name])

    class Image(Document):
        tensor: field[2]
        index: int = 0
        extra: Optional[field]  # noqa: UP045

    class Post(Document):
        img: Image
        score: field[()]
        text: str

    for cls in (Image, Post):  # So that pickle finds them.
        cls.__qualname__ = f"{cls.__name__}_{name}"
        globals()[cls.__qualname__] = cls
    return types.SimpleNamespace(name=name, field=field, Image=Image, Post=Post)


SUITES = {name: classes(name) for name in NAMES}


@pytest.fixture(params=NAMES)
def fw(request):
    return SUITES[request.param]


def f4(values):
    return np.array(values, "f4")


def post(fw, i):
    return fw.Post(img=fw.Image(tensor=f4([i, -i]), index=i), score=f4(i), text=f"t{i}")


@pytest.fixture
def posts(fw):
    return DocumentArray[fw.Post](post(fw, i) for i in range(4))


@pytest.fixture(params=["rows", "columns"])
def either(request, posts):
    return posts.stack() if request.param == "columns" else posts


def records(batch):
    return [
        (read(p.img.tensor).tolist(), p.img.index, read(p.score).tolist(), p.text) for p in batch
    ]


def expected(*rows):
    return [([i, -i], i, i, f"t{i}") for i in rows]


def test_a_document(fw):
    image = fw.Image(tensor=make(fw.name, [1, 2], "float32"))
    assert (image.index, image.extra) == (0, None)
    assert repr(image) == f"Image(tensor=<{fw.name} float32 (2,)>, index=0, extra=None)"
    assert image == fw.Image(tensor=[1, 2]) != fw.Image(tensor=[1, 3])
    assert image != fw.Image(tensor=[1, 2], index=1)
    assert fw.Image(tensor=f4([np.nan, 0])) == fw.Image(tensor=f4([np.nan, 0]))
    assert copy.copy(image).tensor is image.tensor


@pytest.mark.parametrize("source", NAMES)
def test_a_value_from_any_framework_becomes_a_plain_tensor(fw, source):
    value = make(source, [1, 2], "int32")
    image = fw.Image(tensor=[0, 0])
    image.tensor = value
    assert type(image.tensor) is type(make(fw.name, [1], "int32"))
    assert (image.tensor is value) == (source == fw.name)
    assert read(image.tensor).tolist() == read(value).tolist() == [1, 2]


def test_bad_values_name_the_field_and_change_nothing(fw):
    image = fw.Image(tensor=[1, 2])
    for value in ([1, 2, 3], [[1, 2]], None, "text", [f4([1]), f4([2])]):
        with pytest.raises(BridgeError, match="Field 'tensor'"):
            image.tensor = value
        with pytest.raises(BridgeError, match="Field 'tensor'"):
            fw.Image(tensor=value)
    with pytest.raises(AttributeError, match="no field 'tesnor'"):
        image.tesnor = [1, 2]
    with pytest.raises(TypeError, match="no field 'tesnor'"):
        fw.Image(tesnor=[1, 2])
    with pytest.raises(TypeError, match="needs the field 'tensor'"):
        fw.Image()
    with pytest.raises(TypeError, match=r"Field 'img'.*not a Image"):
        fw.Post(img=post(fw, 0), score=1, text="")
    assert read(image.tensor).tolist() == [1, 2]


def test_named_and_free_axes(fw):
    field = fw.field

    class Text(Document):
        ids: Annotated[field, Shape("n")]
        vectors: Annotated[field, Shape(..., "n", None)] | None

    assert field["n", -1] == Annotated[FRAMEWORKS[fw.name].type, Shape("n", None)]
    text = Text(ids=[1, 2], vectors=np.ones((5, 2, 7), "f4"))
    with pytest.raises(LossError, match="Axis 'n' is 2 here, and 3 in 'ids'"):
        text.ids = [1, 2, 3]
    with pytest.raises(LossError, match="does not fit"):
        text.vectors = f4([1, 2])
    for batch in (DocumentArray([text]), DocumentArray([text]).stack()):
        with pytest.raises(LossError, match="Axis 'n'"):
            batch.ids = np.ones((1, 3), "f4")
    assert tuple(text.ids.shape) == (2,)


def test_defaults_inheritance_and_self_reference(fw):
    image = fw.Image

    class Node(image):
        tags: list = []  # noqa: RUF012
        meta: dict = dataclasses.field(default_factory=dict)
        parent: Node | None
        limit: ClassVar[int] = 3

    first, second = Node(tensor=[1, 2]), Node(tensor=[1, 2])
    first.tags.append(1)
    assert (second.tags, second.meta) == ([], {})
    second.parent = first
    assert read(DocumentArray([second]).stack().parent.tensor).tolist() == [[1, 2]]
    first.parent = second
    with pytest.raises(NoRouteError, match="cycle"):
        DocumentArray([second]).stack()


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


def test_stack_and_concat_take_documents_and_batches(fw, posts):
    assert records(stack(list(posts), "numpy")) == expected(0, 1, 2, 3)
    joined = concat([posts[:1], posts[2:].stack(), posts[:0]])
    assert (joined.is_stacked(), records(joined)) == (True, expected(0, 2, 3))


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


def test_an_exception_outranks_rows_that_do_not_stack(fw, posts):
    def spoil():
        with posts.unstacked_mode():
            posts[0].img.extra = [1]
            raise KeyError

    posts.stack()
    with pytest.raises(KeyError):
        spoil()
    assert (posts.is_stacked(), records(posts)) == (True, expected(0, 1, 2, 3))


def test_an_array_for_a_plain_field(fw, either):
    either.text = times = np.array(["2020-01-01"] * 4, "M8[ns]")
    assert either.text == list(times)
    either.text = make(fw.name, [1, 2, 3, 4], "int32")
    assert [(type(item), item) for item in either.text] == [(int, i) for i in (1, 2, 3, 4)]
    with pytest.raises(NoRouteError, match="no rows"):
        either.text = make(fw.name, 1, "int32")


def test_a_field_does_not_densify_without_limit(fw):
    with pytest.raises(SizeError, match=r"'extra'.*GiB"):
        fw.Image(tensor=[1, 2], extra=CooTensor((10**5, 10**5), [1.0], [[0], [0]]))


def test_no_row_is_lost_to_a_table(fw):
    field = fw.field

    class Maybe(Document):
        x: field | None

    with pytest.raises(LossError, match="no rows"):
        convert(DocumentArray([Maybe()]), "example")
    posts = DocumentArray[fw.Post]
    assert len(convert(convert(posts(), "example"), posts)) == 0
    assert len(concat([DocumentArray(), posts([post(fw, 0)])])) == 1
